"""The Tensor: an array, and a note of where it came from. Its arithmetic is in minidl.ops."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from minidl import formulas
from minidl.array import BFLOAT16, BOOL, FLOAT32, FLOATS, INT64, Array, Shape, as_dtype, wide
from minidl.dispatch import get_device
from minidl.tape import Source

Axes = int | tuple[int, ...] | None


class Tensor:
    """An n-dimensional array on a device, which can find the gradient of whatever is computed from it.

    `data` is anything that NumPy can read, and is copied. Unless `dtype` says otherwise, floats become float32 and
    integers int64.

    Operators, indexing and methods mean what they do in NumPy. But `transpose(a, b)` swaps two axes, and only
    `reshape` and `detach` share storage. `to` moves to a device, `clone` copies, and `copy_` writes in place.
    """

    array: Array
    source: Source | None = None  # None for a leaf: a tensor that no recorded operation made
    _wants_grad = False
    _grad: Tensor | None = None

    def __init__(self, data: Any, *, dtype: Any = None, device: str = "cpu", requires_grad: bool = False) -> None:
        values = np.asarray(data)
        kind = "f" if values.dtype == BFLOAT16 else values.dtype.kind
        if kind not in "biuf":
            raise TypeError(f"Tensor: expected real numbers or booleans, got {values.dtype}")
        dtype = {"b": BOOL, "f": FLOAT32}.get(kind, INT64) if dtype is None else as_dtype(dtype)
        if kind == "u" and dtype == INT64 and values.size and values.max() >= 2**63:
            raise OverflowError(f"Tensor: {values.max()} does not fit in an int64")
        self.array = Array.from_numpy(values.astype(dtype, copy=False), get_device(device))
        self.requires_grad = requires_grad

    @staticmethod
    def wrap(array: Array) -> Tensor:
        tensor = object.__new__(Tensor)
        tensor.array = array
        return tensor

    # What it is

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.array.size

    @property
    def dtype(self) -> np.dtype:
        """A NumPy dtype, which equals its own name: `t.dtype == "float32"`."""
        return self.array.dtype

    @property
    def device(self) -> str:
        return self.array.device.name

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len: a tensor of shape () has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        text = np.array2string(self.numpy().astype(wide(self.dtype)), precision=4, separator=", ", prefix="Tensor(")
        text += f", shape={self.shape}" if self.size == 0 or self.size > np.get_printoptions()["threshold"] else ""
        text += f", dtype='{self.dtype}'" if self.dtype not in (FLOAT32, INT64, BOOL) else ""
        text += f", device={self.device!r}" if self.device != "cpu" else ""
        text += (
            f", from={type(self.source.node).__name__}" if self.source else ", requires_grad=True" * self._wants_grad
        )
        return f"Tensor({text})"

    # Gradients

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` goes through it: a leaf that asked for a gradient, or what was computed from one."""
        return self._wants_grad or self.source is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and self.dtype not in FLOATS:
            raise TypeError(f"requires_grad: only floating-point tensors have gradients, and this one is {self.dtype}")
        if not wanted and self.source is not None:
            raise RuntimeError("requires_grad: this tensor is on the tape. Use detach() for one that is not")
        self._wants_grad = bool(wanted)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found for this leaf since it was last set to None."""
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(f"grad: expected a Tensor or None, got {type(grad).__name__}")
            given, needed = ((t.shape, str(t.dtype), t.device) for t in (grad, self))
            if given != needed:
                raise ValueError(f"grad: the shape, dtype and device must be the tensor's {needed}, got {given}")
        self._grad = grad

    def backward(self, grad: Any = None) -> None:
        """Add this tensor's gradient to the `grad` of every leaf that it depends on, and free the tape."""
        function.backward(self, grad)

    def detach(self) -> Tensor:
        """The same storage, off the tape."""
        return Tensor.wrap(self.array)

    # Getting the numbers out

    def numpy(self) -> np.ndarray:
        """A copy, on the host."""
        return self.array.numpy()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"item: a tensor of shape {self.shape} is not one number")
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a Tensor cannot be given to NumPy without a copy")
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        """So that `words[logits.argmax()]` works."""
        if self.dtype != INT64 or self.ndim:
            raise TypeError(
                f"only an integer tensor of shape () can be an index, and this is {self.dtype} {self.shape}"
            )
        return self.item()

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        """For `copy.deepcopy` and `pickle`: the values, without the gradient or the tape."""
        return rebuild, (type(self), self.numpy(), self.device, self.requires_grad)

    __hash__ = object.__hash__  # by identity, although == compares elements

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return numpy_calls.ufunc(function, method, args, options)

    def __array_function__(self, function: Any, _: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return numpy_calls.on_copies(function, args, options)

    @property
    def data(self) -> NoReturn:
        """PyTorch's, which would otherwise be accepted, and do nothing."""
        raise AttributeError("data: read with detach() or numpy(), and write with copy_() under minidl.no_grad()")

    @data.setter
    def data(self, _: Any) -> None:
        raise AttributeError("data: write with copy_() under minidl.no_grad()")

    # fmt: off
    # Copies and views
    def to(self, device: str) -> Tensor: return convert.to_device(self, device)
    def astype(self, dtype: Any) -> Tensor: return convert.astype(self, as_dtype(dtype))
    def clone(self) -> Tensor: return convert.Convert.apply(self, self.dtype)
    def reshape(self, *shape: Any) -> Tensor: return shapes.reshape(self, shape)
    def transpose(self, a: int, b: int) -> Tensor: return shapes.transpose(self, a, b)
    @property
    def T(self) -> Tensor: return shapes.Permute.apply(self, tuple(reversed(range(self.ndim))))
    def __getitem__(self, index: Any) -> Tensor: return indexing.select(self, index)

    # Reductions
    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor: return reduce.total(self, axis, keepdims)
    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor: return reduce.mean(self, axis, keepdims)
    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor: return reduce.maximum(self, axis, keepdims)
    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return reduce.argmax(self, axis, keepdims)

    # Arithmetic
    def abs(self) -> Tensor: return arithmetic.absolute(self)
    def exp(self) -> Tensor: return arithmetic.exp(self)
    def log(self) -> Tensor: return arithmetic.log(self)
    def sqrt(self) -> Tensor: return arithmetic.sqrt(self)
    def tanh(self) -> Tensor: return arithmetic.tanh(self)
    def __abs__(self) -> Tensor: return arithmetic.absolute(self)
    def __neg__(self) -> Tensor: return arithmetic.negative(self)
    def __add__(self, other: Any) -> Tensor: return arithmetic.add(self, other)
    def __radd__(self, other: Any) -> Tensor: return arithmetic.add(other, self)
    def __sub__(self, other: Any) -> Tensor: return arithmetic.subtract(self, other)
    def __rsub__(self, other: Any) -> Tensor: return arithmetic.subtract(other, self)
    def __mul__(self, other: Any) -> Tensor: return arithmetic.multiply(self, other)
    def __rmul__(self, other: Any) -> Tensor: return arithmetic.multiply(other, self)
    def __truediv__(self, other: Any) -> Tensor: return arithmetic.divide(self, other)
    def __rtruediv__(self, other: Any) -> Tensor: return arithmetic.divide(other, self)
    def __pow__(self, other: Any) -> Tensor: return arithmetic.power(self, other)
    def __rpow__(self, other: Any) -> Tensor: return arithmetic.power(other, self)
    def __matmul__(self, other: Any) -> Tensor: return products.matmul(self, other)
    def __rmatmul__(self, other: Any) -> Tensor: return products.matmul(other, self)

    # Comparisons, and logic on the masks that they give
    def __eq__(self, other: Any) -> Any: return logic.compare(formulas.equal, self, other)
    def __ne__(self, other: Any) -> Any: return logic.compare(formulas.not_equal, self, other)
    def __lt__(self, other: Any) -> Tensor: return logic.compare(formulas.less, self, other)
    def __le__(self, other: Any) -> Tensor: return logic.compare(formulas.less_or_equal, self, other)
    def __gt__(self, other: Any) -> Tensor: return logic.compare(formulas.less, other, self)
    def __ge__(self, other: Any) -> Tensor: return logic.compare(formulas.less_or_equal, other, self)
    def __and__(self, other: Any) -> Tensor: return logic.on_masks("&", formulas.multiply, self, other)
    def __or__(self, other: Any) -> Tensor: return logic.on_masks("|", formulas.add, self, other)
    def __invert__(self) -> Tensor: return logic.on_masks("~", formulas.equal, self, False)

    # Writing in place
    def copy_(self, values: Any) -> Tensor: return inplace.assign("copy_", self, ..., values)
    def __setitem__(self, index: Any, values: Any) -> None: inplace.assign("item assignment", self, index, values)
    def __iadd__(self, other: Any) -> Tensor: return inplace.update("+=", arithmetic.add, self, other)
    def __isub__(self, other: Any) -> Tensor: return inplace.update("-=", arithmetic.subtract, self, other)
    def __imul__(self, other: Any) -> Tensor: return inplace.update("*=", arithmetic.multiply, self, other)
    def __itruediv__(self, other: Any) -> Tensor: return inplace.update("/=", arithmetic.divide, self, other)
    # fmt: on


def rebuild(kind: type[Tensor], values: np.ndarray, device: str, requires_grad: bool) -> Tensor:
    tensor = object.__new__(kind)
    Tensor.__init__(tensor, values, dtype=values.dtype, device=device, requires_grad=requires_grad)
    return tensor


# The ops take and return Tensors, so they can be imported only now that the class exists.
from minidl import function  # noqa: E402
from minidl.ops import arithmetic, convert, indexing, inplace, logic, numpy_calls, products, reduce, shapes  # noqa: E402
