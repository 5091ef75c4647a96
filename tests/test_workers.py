"""How CPU kernels are shared among threads, replayed, and compiled ahead."""

import os
import re
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba import prange
from numba.core.codegen import JITCodeLibrary

import minidl
from minidl import Tensor, ops
from minidl.cpu.attention import flash
from minidl.cpu.compiling import OPTIONS
from minidl.cpu.launching.parts import in_parts
from minidl.cpu.launching.recording import BATCH
from minidl.cpu.pipeline import Pipeline
from minidl.cpu.polynomials import ROUNDER
from minidl.cpu.vector import VECTOR_BYTES
from tests.programs import run_python

KERNELS = """
import os, time, numba, numpy as np, psutil
from numba import get_thread_id, prange
from minidl.cpu import jit
from minidl.cpu.launching.workers import workers

jit.threads_from = 0

@jit.kernel
def visit(visits, owners, busy, effort):
    for i in prange(len(visits)):
        for _ in range(effort):
            busy[i] = (busy[i] * 7 + 1) % 1009
        visits[i] += 1
        owners[i] = get_thread_id()

@jit.kernel
def unfit(out, x):
    for i in prange(len(out)):
        out[i] = x.reshape(i + 1, -1)[0, 0]

def owners_of(count, effort):
    visits, owners, busy = np.zeros((3, count), np.int64)
    visit(visits, owners, busy, effort)
    assert (visits == 1).all()
    return set(owners.tolist())

def all_take_part():
    return any(len(owners_of(64, 200_000)) == numba.get_num_threads() for _ in range(200))
"""


@pytest.fixture
def run(tmp_path):
    """A kernel needs a file for its source, and the number of threads is fixed when Numba is imported."""

    def run(program, threads, policy="active"):
        (tmp_path / "kernels.py").write_text(KERNELS)
        path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
        environment = {"NUMBA_NUM_THREADS": str(threads), "MINIDL_CACHE": str(tmp_path), "PYTHONPATH": path}
        return run_python(f"from kernels import *\n{program}", OMP_WAIT_POLICY=policy, **environment)

    return run


@pytest.mark.parametrize("policy", ["passive", pytest.param("active", marks=pytest.mark.slow)])
def test_each_iteration_runs_once_on_a_thread_that_the_job_has(run, policy):
    program = """
rng = np.random.default_rng(0)
for number in range(20_000):
    numba.set_num_threads(threads := int(rng.integers(1, 6)))
    assert owners_of(int(rng.integers(70)), int(rng.integers(300))) <= set(range(threads))
    if number % 500 == 0:
        time.sleep(0.003 * rng.random())  # so that jobs also arrive as the threads fall asleep
numba.set_num_threads(3)
print(all_take_part())"""
    assert run(program, 5, policy) == "True"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a thread's state")
def test_threads_sleep_when_idle_and_a_child_starts_its_own(run):
    program = """
assert all_take_part()
def running():
    return sum(psutil.Process(thread.id).status() == "running" for thread in psutil.Process().threads())
while running() > 1:
    time.sleep(0.01)
if os.fork() == 0:
    os._exit(not all_take_part())
print(os.wait()[1], all_take_part())"""
    assert run(program, 2) == "0 True"


def test_a_part_that_fails_is_an_error_and_the_next_job_runs(run):
    program = """
try:
    unfit(np.zeros(8), np.zeros(8))
except RuntimeError as error:
    print(error, all_take_part())"""
    assert run(program, 2) == "a CPU kernel failed: the shapes of its arrays do not agree True"


def compiled_afresh(function):
    """As a kernel is, but without the cache, which keeps no LLVM code to look at."""
    return numba.njit(in_parts(function), pipeline_class=Pipeline, **OPTIONS)


def test_a_kernel_is_optimised_only_once(monkeypatch):
    def clear(out):
        for i in prange(len(out)):
            out[i] = 0

    compiled_afresh(clear)(0, 1, 0, np.ones(3))  # what Numba compiles for itself is not our concern
    for name in "_optimize_functions", "_optimize_final_module":  # this fails if Numba no longer has the name
        monkeypatch.setattr(JITCodeLibrary, name, lambda *_: pytest.fail("Numba's own passes ran"))
    compiled_afresh(clear)(0, 1, 0, out := np.ones(3))
    assert not out.any()


def test_a_shared_loop_stores_whole_vectors():
    def double(out, x):
        for i in prange(len(x)):
            out[i] = x[i] + x[i]

    compiled, out = compiled_afresh(double), np.zeros(100, np.float32)
    compiled(1, 2, 0, out, np.ones_like(out))
    assert out.tolist() == [0] * 50 + [2] * 50
    (code,) = compiled.inspect_llvm().values()
    assert re.search(r"store <\d+ x float>", code) and "gather" not in code


@pytest.mark.skipif(VECTOR_BYTES < 64, reason="LLVM leaves a loop over eight numbers as it is")
def test_attention_takes_its_exponentials_in_vectors():
    """If LLVM unrolls the loop over a tile's lanes before it looks for vectors, the kernel takes twice as long."""
    q, spaces = np.ones((1, 1, 1, 4), np.float32), np.ones((1, 4, flash.KEYS, VECTOR_BYTES // 4), np.float32)
    compiled = compiled_afresh(flash.forward.__wrapped__)
    compiled(0, 1, 0, q.copy(), np.ones((1, 1, 1), np.float32), q, q, q, np.ones((1, 1), bool), 1, True, 1.0, spaces)
    (code,) = compiled.inspect_llvm().values()
    rounder = f"0x{np.float64(ROUNDER).view(np.uint64):X}"  # each exp adds it once
    assert re.search(rf"fadd.* x float>.*{rounder}", code)
    assert len(re.findall(rf"fadd[a-z ]* float .*{rounder}", code)) < VECTOR_BYTES // 4


def test_a_replay_runs_no_python_for_each_kernel():
    @minidl.capture
    def chain(x):
        for _ in range(10 * BATCH):
            x = ops.softmax(x).sum(0, keepdims=True) * x
        return x

    x, calls = Tensor(np.ones((2, 2), np.float32)), []
    for _ in range(5):
        chain(x)
    sys.setprofile(lambda frame, event, _: calls.append(event))
    result = chain(x)
    sys.setprofile(None)
    assert result.tolist() == [[1, 1], [1, 1]] and calls.count("call") < 10 * BATCH


PLAN = """
import logging, sys, minidl
from minidl.training import compile_ahead, recipes
from minidl.runtime.device import get_device
from minidl.runtime.dtypes import FLOAT32
sizes = dict(width=24, layers=1, head_size=6, experts=3, hidden=10, context=16)
plan = compile_ahead.Plan(minidl.models.Config(**sizes), recipes.RECIPES["muon"], 16, FLOAT32)
"""


@pytest.mark.slow
def test_two_helpers_share_out_what_a_training_step_needs(tmp_path):
    program = """
helpers = [compile_ahead.start_helper(plan, get_device("cpu")) for _ in range(2)]
assert [helper.wait() for helper in helpers] == [0, 0]
from minidl.cpu.cache import KernelCache
KernelCache.save_overload = lambda cache, *_: print(cache.name)
minidl.train(settings=sizes, steps=3, device="cpu", out=os.environ["MINIDL_CACHE"] + "/run")"""
    compiled = run_python(f"import os\n{PLAN}{program}", MINIDL_CACHE=str(tmp_path)).split()
    assert set(compiled) <= {"leader", "worker", "each_identity"}  # the threads, and a capture's copies of its results
    assert len(list(tmp_path.glob("cpu/*"))) > 50


@pytest.mark.slow
def test_the_bar_counts_kernels_until_the_first_step(tmp_path):
    program = """
import io, os
sys.stderr = screen = io.StringIO()
screen.isatty = lambda: True
minidl.train(settings=sizes, steps=3, device="cpu", out=os.environ["MINIDL_CACHE"] + "/run")
print(screen.getvalue())"""
    shown = run_python(PLAN + program, MINIDL_CACHE=str(tmp_path), NUMBA_NUM_THREADS="2")
    counts = [tuple(map(int, found)) for found in re.findall(r"kernel (\d+)/(\d+) \|.*\| compiling \w+", shown)]
    (total,) = {total for _, total in counts}
    assert counts == sorted(counts) and counts[0][0] < total / 2 < counts[-1][0]
    assert 0 <= len(list(tmp_path.glob("cpu/*"))) - total < 10  # validation and the threads need a few more
    assert shown.rindex("kernel ") < shown.index("step 3/3")


def test_a_kernel_that_another_process_is_compiling_is_waited_for(tmp_path):
    program = """
import logging, sys, minidl, minidl.cpu.elementwise
logging.basicConfig(stream=sys.stdout, format="%(message)s", level="INFO")
print(flush=True), input(), minidl.Tensor([5.0]) + 2"""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"MINIDL_CACHE": str(tmp_path)}}
    processes = [subprocess.Popen([sys.executable, "-c", program], **options) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        os.write(process.stdin.fileno(), b"\n")
    assert sorted(process.communicate()[0].strip() for process in processes) == [b"", b"each_add"]
