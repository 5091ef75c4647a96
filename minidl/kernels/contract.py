"""What a contract is."""

from collections.abc import Callable


class Contract:
    """A kernel's name, arguments and meaning. `reference` gives the meaning in a few lines of NumPy."""

    def __init__(self, reference: Callable[..., None], outputs: int) -> None:
        self.reference = reference
        self.outputs = outputs  # the kernel writes this many of its first arguments
        self.name = reference.__name__
        self.family = reference.__module__.rpartition(".")[2]
        self.__doc__ = reference.__doc__


def contract(outputs: int) -> Callable[[Callable[..., None]], Contract]:
    return lambda reference: Contract(reference, outputs)
