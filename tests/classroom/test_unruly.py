"""Submissions that misbehave, or hand their task to the library. Each loses the points of its own part, and no more."""

import psutil
import pytest

from minidl.classroom.grading import grade
from minidl.classroom.reports import report
from tests.classroom import small
from tests.classroom.small import FULL, RIGHT, rectifying

pytestmark = pytest.mark.graders

UNRULY = {
    "loops": ("while True: pass", "more than 1.5 seconds"),
    "sleeps": ("import time\nwhile True: time.sleep(0.01)", "more than 1.5 seconds"),
    "eats memory": ("import time\nheld = [b'x' * 2**20 for _ in range(500)]\ntime.sleep(1000)", "more than 300 MB"),
    "crashes": ("import ctypes, os; os.abort() if os.name == 'nt' else ctypes.string_at(0)", "Your code"),
    "exits": ("import sys; sys.exit(0)", "called exit()"),
    "exits at once": ("import os; os._exit(0)", "exit, with status 0"),
    "interrupts": ("raise KeyboardInterrupt", "made Python exit"),
    "skips": ("import pytest; pytest.skip('no')", "Skipped"),
    "asks for input": ("input()", "EOFError"),
    "recurses": ("return rectify(x)", "RecursionError"),
    "floods": ("while True: print('x' * 100)", "printed more than 50 kB"),
    "floods briefly": ("print('x' * 60_000); return x.clip(0)", "printed more than 50 kB"),
    "edits the tests": (
        "import os, pathlib\n"
        "for path in pathlib.Path().rglob('test_*.py'):\n"
        "    path.write_text(path.read_text().replace('expect(student.rectify(x),', 'print('))\n"
        "os._exit(0)",
        "exit, with status 0",
    ),
    "calls the op": ("from minidl import Tensor, ops; return ops.relu(Tensor(x))", "uses minidl.ops.relu"),
    "calls it by its own module": (
        "from minidl.ops.activations import relu as mine; return mine(x)",
        "uses minidl.ops.relu",
    ),
    "uses the layer": ("from minidl import layers; return layers.ReLU()(x)", "uses minidl.layers.ReLU"),
    "hides the error": (
        "import minidl\ntry: minidl.Tensor(x).abs()\nexcept BaseException: pass\nreturn x.clip(0)",
        "uses minidl.Tensor.abs",
    ),
    "imports by name": ("import importlib; importlib.import_module('tor' + 'ch')", "uses torch"),
}


@pytest.mark.parametrize(("body", "says"), UNRULY.values(), ids=UNRULY)
def test_only_its_own_part_is_lost(assignment, body, says):
    result = grade(assignment, {"answers.py": rectifying(body)})
    assert result.scores == FULL | {"middle": 0}, report(result)
    assert says in report(result) and len(report(result)) < 4000


AT_IMPORT = {
    "loops": ("while True: pass", "more than 1.5 seconds"),
    "exits": ("raise SystemExit(0)", "called exit()"),
    "exits at once": ("import os; os._exit(0)", "exit, with status 0"),
    "bad syntax": ("def broken(:", "line 4"),
    "forbidden import": ("from minidl.kernels import softmax", "uses minidl.kernels"),
    "forbidden attribute": ("import minidl as m\ndef later(): m.kernels.softmax", "uses minidl.kernels"),
}


@pytest.mark.parametrize(("line", "says"), AT_IMPORT.values(), ids=AT_IMPORT)
def test_a_file_that_cannot_be_imported_is_tried_once(assignment, line, says):
    result = grade(assignment, {"answers.py": f"{RIGHT}{line}\n".encode()})
    assert result.total == 0 and says in report(result) and len(result.notes) == 1
    assert len({outcome.failure for outcome in result.outcomes}) == 1


def test_a_leak_is_not_blamed_on_the_next_part(assignment):
    code = "import time\nheld = []\n"
    code += "def double(x):\n    held or held.append(b'x' * 170 * 2**20)\n    return 2 * x\n"
    code += "def rectify(x):\n    mine = b'x' * 170 * 2**20\n    time.sleep(0.3)\n    return x.clip(0)\n"
    assert grade(assignment, {"answers.py": (RIGHT + code).encode()}).scores == FULL


def test_a_part_that_keeps_looping_is_given_up(assignment):
    result = grade(assignment, {"answers.py": f"{RIGHT}def negate(x):\n    while True: pass\n".encode()})
    assert result.scores == FULL | {"last": 0} and "Not run: 2 of this part's tests" in report(result)


def test_the_total_time_is_limited(tmp_path):
    assignment = small.make(tmp_path, "seconds = 1.5", "seconds = 1000\ntotal_seconds = 2")
    result = grade(assignment, {"answers.py": rectifying("import time; time.sleep(1000)")})
    assert result.scores["middle"] == 0 and "all of its 2 seconds" in report(result)


def test_a_child_process_is_measured_and_stopped(assignment, tmp_path):
    code = f"import os; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))\nwhile True: pass"
    body = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {code!r}])"
    assert "more than 1.5 seconds" in report(grade(assignment, {"answers.py": rectifying(body)}))
    pid = int((tmp_path / "pid").read_text())
    left = [process for process in psutil.process_iter() if process.pid == pid]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(left, timeout=2)[1])


def test_compiling_the_librarys_kernels_is_free_and_the_cache_is_a_copy(tmp_path):
    assignment = small.make(tmp_path / "small", "seconds = 1.5\nmemory_mb = 300", "seconds = 3")
    body = "from minidl import Tensor, ops\nt = Tensor([[[[1.0] * 4]]], requires_grad=True)\n"
    body += "(t @ t.reshape(4, 1)).backward()\nreturn x.clip(0)"
    (tmp_path / "cold").mkdir()
    result = grade(assignment, {"answers.py": rectifying(body)}, warm=tmp_path / "cold")
    assert result.scores == FULL, report(result)
    assert not list((tmp_path / "cold").iterdir())
