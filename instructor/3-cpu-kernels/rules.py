"""The arithmetic must be yours: compiled by Numba, with no way out to NumPy's BLAS or to Python."""

import ctypes
import dis

import numba
import numpy as np
from numba.extending import is_jitted

WAYS_OUT = {"dot": np.dot, "vdot": np.vdot, "matmul": np.matmul, "linalg": np.linalg, "objmode": numba.objmode}


def instructions(code):
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, type(code)):  # an inner function
            yield from instructions(constant)


def own_work(kernel, name, seen=()):
    """Fail unless this kernel, and each helper that it calls, does its own arithmetic."""
    assert is_jitted(kernel) and kernel.targetoptions.get("nopython"), (
        f"{name} must be an @njit function, whose loops you write yourself."
    )
    function = kernel.py_func
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    names = function.__globals__ | dict(zip(function.__code__.co_freevars, cells, strict=True))
    for step in instructions(function.__code__):
        value = names.get(step.argval) if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else None
        operator = "MATRIX_MULTIPLY" in step.opname or (step.opname == "BINARY_OP" and "@" in step.argrepr)
        attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in WAYS_OUT
        alias = any(value is each for each in WAYS_OUT.values()) or isinstance(value, ctypes._CFuncPtr)
        assert not (operator or attribute or alias), (
            f"{name} uses {'@' if operator else step.argval}, which hands the work to a library. "
            "Write the loops yourself."
        )
        if is_jitted(value) and value not in (kernel, *seen):
            own_work(value, step.argval, (kernel, *seen))
