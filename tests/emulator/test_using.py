"""The emulator as a learner meets it: `print`, `breakpoint()`, a notebook's cells, and a laptop with no CUDA."""

import linecache
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numba import cuda

import minidl
from minidl import emulator
from tests.emulator.specimens import SPECIMENS


def python(folder, source, typed=""):
    """Run a script in a process of its own, and return what it printed."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    path = os.pathsep.join(filter(None, [str(Path(minidl.__file__).parent.parent), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, "PYTHONBREAKPOINT": ""}
    done = subprocess.run([sys.executable, script], input=typed, capture_output=True, text=True, env=env, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_print_speaks_for_each_thread_in_order(capsys):
    def kernel(x):
        i = cuda.grid(1)
        if i != 1:
            print("thread", i, "has", x[i], x.shape)

    emulator.run(kernel, 2, 2, np.float32([0.5, 1, 0.1, 3]))
    lines = ["thread 0 has 0.5 (4,)", "thread 2 has 0.1 (4,)", "thread 3 has 3.0 (4,)"]
    assert capsys.readouterr().out.splitlines() == lines


def test_breakpoint_shows_one_threads_variables_and_steps(tmp_path):
    source = """
        import sys
        import numpy as np
        from numba import cuda
        from minidl import emulator

        sys.breakpointhook = lambda: None  # as good as a notebook's, with no debugger attached

        @cuda.jit(device=True)
        def double(value):
            twice = 2 * value
            return twice

        @cuda.jit
        def kernel(x):
            i = cuda.grid(1)
            unused = 100 + i
            if i == 5:
                breakpoint()
            y = double(x[i])
            x[i] = y

        x = np.arange(8)
        emulator.run(kernel, 2, 4, x)
        print("ended with", x[5])
    """
    typed = ["print('first', i, unused, x[6], threadIdx)", "next", "step", "print('inside', value)", "next"]
    shown = python(tmp_path, source, "\n".join([*typed, "print('after', y, x[i])", "continue", ""]))
    assert "Stopped in thread 1 of block 1." in shown
    for words in "first 5 105 6 (1,)", "-> twice = 2 * value", "inside 5", "after 10 5", "ended with 10":
        assert words in shown


def test_the_same_launch_gives_the_same_bits_even_with_a_race():
    def launch(_):
        specimen = SPECIMENS["shared_counter"]
        args = specimen.arguments()
        return str(emulator.run(specimen.kernel.py_func, specimen.grid, specimen.block, *args)), args[0].tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(launch, range(8)))) == 1


def test_kernels_in_a_notebooks_cells(monkeypatch):
    scope = {"cuda": cuda, "__name__": "__main__"}

    def cell(number, source):  # as IPython runs one: there is no file, and the source is only in linecache
        name = f"<cell-{number}>"
        monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(keepends=True), name))
        exec(compile(source, name, "exec"), scope)

    cell(1, "SHIFT = 0\ndef value(i):\n    return i\n")
    cell(2, "def kernel(x):\n    i = cuda.grid(1)\n    x[i + SHIFT] = value(i)\n")
    x = np.zeros(3)
    assert emulator.run(scope["kernel"], 1, 3, x).faults == []
    assert x.tolist() == [0, 1, 2]

    cell(3, "SHIFT = 1\ndef value(i):\n    return 10 + i\n")
    (fault,) = emulator.run(scope["kernel"], 1, 3, x).faults
    assert str(fault).endswith('File "<cell-2>", line 3\n    x[i + SHIFT] = value(i)')
    assert x.tolist() == [0, 10, 11]


def test_arrays_of_any_layout_are_changed_in_place():
    def kernel(out, x):
        row, column = cuda.grid(2)
        out[row, column] = x[row, column]

    memory, x = np.zeros((4, 6)), np.broadcast_to(np.arange(4), (3, 4))
    assert emulator.run(kernel, 1, (3, 4), memory[::-1, 1::2].T, x).faults == []
    np.testing.assert_array_equal(memory, np.outer([3, 2, 1, 0], [0, 1, 0, 1, 0, 1]))


def test_importing_it_loads_no_kernels_no_cuda_and_no_plotting(tmp_path):
    source = """
        import sys
        import minidl.emulator
        print(*(name for name in sys.modules if name.startswith(("minidl.cuda", "numba.cuda", "cuda", "matplotlib"))))
    """
    assert python(tmp_path, source).split() == []


def test_it_needs_no_cuda_package(tmp_path):
    """Where numba-cuda is installed, it is hidden, and `numba.cuda` is the module that comes with Numba."""
    source = """
        import sys
        sys.meta_path[:] = [finder for finder in sys.meta_path if "cuda" not in type(finder).__name__.lower()]
        sys.modules.update(dict.fromkeys(["numba_cuda", "cuda", "nvidia"]))

        import numpy as np
        from numba import cuda
        import minidl
        from tests.emulator.specimens import SPECIMENS

        assert "numba_cuda" not in cuda.__file__
        for each in SPECIMENS.values():
            assert [fault.kind for fault in each.run().faults] == [each.fault] * bool(each.fault)
        x = minidl.Tensor(np.ones((16, 16)), dtype="bfloat16", device="emulator")
        print((x @ x).astype("float32").sum().item())
    """
    assert python(tmp_path, source).split() == ["4096.0"]
