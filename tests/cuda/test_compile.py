"""Every kernel compiles for a T4, an A100 and an H100, with no float64 and nothing spilled. No card is needed."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

import minidl.cuda
from minidl import dispatch, formulas, kernels
from minidl.array import FLOAT32, Array
from minidl.device import Gpu
from tests.cuda.calls import CALLS, Call, blank, each_array, normal

pytest.importorskip("numba_cuda", reason="needs the `cuda` extra")
from minidl.cuda import compiler

CARDS = {(7, 5): 64, (8, 0): 99, (9, 0): 227}  # the KB of shared memory that a block may have. sm_86 has 99


class Planner(Gpu):
    """A card that only notes what it is asked to launch."""

    name = "planner"
    processors = 40

    def __init__(self, capability):
        super().__init__()
        self.capability, self.has_tensor_cores, self.launches = capability, capability >= (8, 0), {}

    def allocate(self, size):
        return None

    def launch(self, kernel, grid, block, *args, shared_bytes=0):
        assert 0 < grid < 2**31
        self.launches[kernel, tuple(map(compiler.kind_of, args))] = shared_bytes


def launches_of(call, capability):
    device = Planner(capability)
    if call.suits(capability):
        args = [each_array(lambda x: Array.empty(x.shape, x.dtype, device), value) for value in call.values()]
        with call.forced(device):
            dispatch.run(call.contract, *args)
    return device.launches


@cache
def check(kernel, signature, capability, shared_bytes):
    compiled, name = compiler.compile_kernel(kernel, signature, capability), f"{kernel.__name__} for {capability}"
    assert ".f64" not in compiled.ptx, f"{name} uses float64"
    assert not re.search(r"\b(atom|red)\.\S*\.f32", compiled.ptx), f"{name} uses a floating-point atomic"
    stack = [int(size) for size in re.findall(r"(\d+) (?:bytes )?stack", compiled.report)]
    assert stack and max(stack) == 0, f"{name} keeps values outside its registers:\n{compiled.report}"
    static = max(int(size) for size in re.findall(r"(\d+) bytes smem", compiled.report))
    assert static + shared_bytes <= CARDS[capability] * 1024, f"{name} needs too much shared memory"


SMALL = [call for call in CALLS if not call.large or call.rung]
FORMULAS = [
    Call(name, kernels.elementwise, (blank(FLOAT32, 4), formula, *[normal(FLOAT32, 4)] * formula.__code__.co_argcount))
    for name, formula in vars(formulas).items()
    if getattr(formula, "__module__", None) == formulas.__name__ and name not in ("compile_with", "uniform")
]


@pytest.mark.compile
@pytest.mark.parametrize("call", SMALL + FORMULAS, ids=lambda call: call.name)
def test_a_call_compiles(call):
    launches = [(*launch, card, shared) for card in CARDS for launch, shared in launches_of(call, card).items()]
    assert launches
    for launch in launches:
        check(*launch)


def test_no_kernel_and_no_contract_is_missed():
    written = {
        node.name
        for path in Path(minidl.cuda.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.FunctionDef) and any(ast.unparse(x).startswith("cuda.jit") for x in node.decorator_list)
    }
    small = [call for call in CALLS if not call.large]
    assert {kernel.__name__ for call in small for kernel, _ in launches_of(call, (9, 0))} == written
    assert {call.contract.name for call in small} == set(kernels.__all__)
