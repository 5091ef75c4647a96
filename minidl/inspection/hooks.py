"""Standing between the library and its own calls, for the length of a `with`."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from minidl.device import Device
from minidl.function import Function
from minidl.ops.arithmetic import Unary

Around = Callable[..., Any]  # is given the call that it stands in for, and then that call's arguments


chains: dict[tuple[Any, str], list[Around]] = defaultdict(list)  # the wrappers of each call, outermost first


@contextmanager
def around(owner: Any, name: str, wrapper: Around, outermost: bool = False) -> Iterator[None]:
    """Send calls of a function, a method or a class method through `wrapper`, with `self` or `cls` as an argument."""
    chain, original = chains[owner, name], inspect.getattr_static(owner, name)
    of_class = isinstance(original, classmethod)

    def call(*args: Any, **options: Any) -> Any:
        function = original.__func__ if of_class else original
        for each in reversed(chain):
            function = partial(each, function)
        return function(*args, **options)

    with ExitStack() as undo:
        if not chain:
            undo.enter_context(patch.object(owner, name, classmethod(call) if of_class else call))
        # A replay would run the kernels without any of the Python that we are watching.
        undo.enter_context(patch.object(Device, "can_capture", False))
        chain.insert(0 if outermost else len(chain), wrapper)
        undo.callback(chain.remove, wrapper)
        yield


def op_name(kind: type[Function], args: tuple[Any, ...]) -> str:
    """`RmsNorm` is rms_norm. One Function serves all the simple activations, so those go by their formulas."""
    if issubclass(kind, Unary):
        formula = args[1].__name__
        long_names = {"exponential": "exp", "logarithm": "log", "square_root": "sqrt", "hyperbolic_tangent": "tanh"}
        return (long_names | {"absolute": "abs"}).get(formula, formula)
    irregular = {"MatMul": "matmul", "SwiGlu": "swiglu", "PRelu": "prelu", "GatedRmsNorm": "rms_norm_gated"}
    words = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in kind.__name__)
    return irregular.get(kind.__name__, words.lstrip("_"))
