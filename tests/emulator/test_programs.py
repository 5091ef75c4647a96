"""Whole numba.cuda programs, under `minidl emulate`. `install` changes Numba for good, so each has its own process."""

import subprocess
import sys

import pytest

from tests.programs import ROOT, run_python

START = """\
import math, sys
import numba, numpy as np, pytest
from numba import cuda, float32, guvectorize, int32, vectorize
from numpy.testing import assert_allclose, assert_array_equal

@cuda.jit
def scale(out, x, factor):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = factor * x[i]

host = np.arange(100, dtype=np.float32)
"""

PROGRAMS = {
    "arrays": """
x = cuda.to_device(host)
out = cuda.device_array_like(x)
assert np.isnan(out.copy_to_host()).all()
scale[4, 32](out, x, 3)
cuda.synchronize()
host[:] = 0  # the device has its own copy
assert_array_equal(out.copy_to_host(), 3 * np.arange(100))
scale[1, 10](out[:10], x[90:], 1)
out[99] = -1
assert out[0] == 90 and out.reshape(10, 10).T[9, 9] == -1 and [len(part) for part in out.split(60)] == [60, 40]
assert cuda.is_cuda_array(out) and isinstance(out, cuda.cudadrv.devicearray.DeviceNDArray)
scale.forall(100)(host, x, 2)  # a host array is copied there and back
assert host[99] == 198
for mistake in lambda: out + 1, lambda: out[[1, 2]], lambda: out.copy_to_host(np.zeros(100)):
    pytest.raises(TypeError, mistake)
pytest.raises(AttributeError, lambda: out.sum()).match("copy_to_host")
pytest.raises(ValueError, cuda.to_device, host[::2]).match("contiguous")
pytest.raises(ValueError, scale, out, x, 1).match("needs a grid and a block")
""",
    "streams": """
assert cuda.is_available() and cuda.get_current_device().MAX_THREADS_PER_BLOCK == 1024 and len(cuda.gpus) == 1
stream, start, end = cuda.stream(), cuda.event(), cuda.event()
result = cuda.pinned_array(100, np.float32)
with cuda.gpus[0], cuda.pinned(host), cuda.defer_cleanup(), stream.auto_synchronize():
    start.record(stream)
    x = cuda.to_device(host, stream=stream)
    scale[4, 32, stream](x, x, 2)
    x.copy_to_host(result, stream=stream)
    end.record(stream)
assert_array_equal(result, 2 * host)
assert cuda.event_elapsed_time(start, end) > 0
""",
    "signatures": """
@cuda.jit("int32(float32)", device=True)
def whole(x):
    return x * 1.5

@cuda.jit(numba.void(float32[:], int32))
def kernel(out, n):
    out[0], out[1] = n, whole(n)

kernel[1, 1](out := np.zeros(2, np.float32), 3.9)
assert out.tolist() == [3, 4]
pytest.raises(ValueError, kernel[1, 1], np.zeros(2), 3).match("is declared for")

TABLE = cuda.to_device(np.ones(1))
look_up = cuda.jit(lambda out: scale(out, TABLE, 1))
for value in 1, 5:  # a global device array is not frozen
    TABLE[0] = value
    look_up[1, 1](out)
    assert out[0] == value
""",
    "random": """
from numba.cuda import random

@cuda.jit
def draw(out, states):
    i = cuda.grid(1)
    out[i, 0] = random.xoroshiro128p_uniform_float32(states, i)
    out[i, 1] = random.xoroshiro128p_normal_float64(states, i)

states = random.create_xoroshiro128p_states(64, seed=1)
same = states.copy_to_host()  # Numba's generator also runs on the CPU
draw[2, 32](out := np.zeros((64, 2)), states)
assert out[:, 0].tolist() == [random.xoroshiro128p_uniform_float32(same, i) for i in range(64)]
assert_allclose(out[:, 1], [random.xoroshiro128p_normal_float64(same, i) for i in range(64)], 1e-6)
assert_array_equal(states.copy_to_host(), same)
""",
    "processes": """
import multiprocessing

def work(factor):
    scale[4, 32](host, cuda.to_device(host), factor)
    return host[1]

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(work, [5]) == 5
""",
    "ufuncs": """
total, largest = cuda.reduce(lambda a, b: a + b), cuda.reduce(lambda a, b: max(a, b))
assert [total(host), largest(host), total(host[:0])] == [4950, 99, 0]
assert total(cuda.to_device(host), size=7, init=100) == 121

@vectorize(["float32(float32, float32)", "float64(float64, float64)"], target="cuda")
def length(a, b):
    return math.sqrt(a**2 + b**2)

assert length(host, 2.0).dtype == np.float32 and length(host, np.ones(100)).dtype == np.float64
assert_allclose(length(cuda.to_device(host.reshape(100, 1)), host).copy_to_host(), np.hypot(host[:, None], host), 1e-6)
assert_allclose(length.reduce(host), np.linalg.norm(host), 1e-6)
pytest.raises(TypeError, length, host * 1j, host)

@guvectorize(["void(float32[:], float32, float32[:], float32[:])"], "(n),()->(n),()", target="cuda")
def shift(row, by, out, first):
    first[0] = row[0]
    for j in range(len(row)):
        out[j] = row[j] + by

shifted, firsts = shift(host.reshape(5, 2, 10), 1)
assert_array_equal(shifted.ravel(), host + 1)
assert_array_equal(firsts, host[::10].reshape(5, 2))
""",
}


def emulate(folder, source, *options, arguments=()):
    (folder / "script.py").write_text(source)
    command = [sys.executable, "-m", "minidl", "emulate", *options, str(folder / "script.py"), *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs_unchanged(name, tmp_path):
    done = emulate(tmp_path, START + PROGRAMS[name] + "if __name__ == '__main__': print('reached the end')")
    assert (done.returncode, done.stdout, done.stderr) == (0, "reached the end\n", "")


def test_it_is_run_as_python_would_run_it(tmp_path):
    (tmp_path / "beside.py").write_text("VALUE = 7")
    source = "import sys, beside\nif __name__ == '__main__': print(sys.argv[1:]); sys.exit(beside.VALUE)"
    done = emulate(tmp_path, source, arguments=["--costs", "-h"])
    assert (done.returncode, done.stdout) == (7, "['--costs', '-h']\n")


@pytest.mark.parametrize("ending", ["", "sys.exit(3)", "1 / 0"])
def test_a_file_that_it_leaves_open_loses_nothing(ending, tmp_path):
    source = f"import sys\nfile = open(sys.argv[1], 'w')\ndef helper(): pass\nfile.write('kept')\n{ending}"
    emulate(tmp_path, source, arguments=[str(tmp_path / "results.txt")])
    assert (tmp_path / "results.txt").read_text() == "kept"


def test_a_fault_stops_it_at_the_launch_and_shows_only_its_own_lines(tmp_path):
    source = START + "scale[4, 32](host[1:], host[:-1], 2)\nprint('reached the end')"
    done = emulate(tmp_path, source)
    assert done.returncode == 1 and not done.stdout and "KernelError: scale, grid (4,)" in done.stderr
    assert {line.split('"')[1] for line in done.stderr.splitlines() if "File " in line} == {str(tmp_path / "script.py")}
    unchecked = emulate(tmp_path, source, "--no-checks", "--costs")
    assert unchecked.returncode == 0 and "transactions" in unchecked.stdout


def test_install_serves_a_notebook_and_leaves_minidls_own_kernels_working():
    program = f"""
import minidl
minidl.emulator.install()
{START}
with minidl.emulator.watch() as reports:
    scale[4, 32](host, host, 2)
print(reports[0].total.transactions, minidl.Tensor(host, device="emulator").sum().item())"""
    assert run_python(program) == "26 9900.0"
