"""The right answers for a handout's tests, without the code that computes them."""

import json
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from minidl.classroom.forbidding import allowed

RECORDED = "recorded.npz"


class Recording:
    """Nested answers, kept as a JSON outline that refers to arrays by number. So reading one runs no code."""

    def __init__(self) -> None:
        self.outlines: dict[str, Any] = {}
        self.arrays: dict[str, Any] = {}

    def flatten(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, dict):
            return {"dict": [self.flatten(item) for item in value.items()]}
        if isinstance(value, tuple | list):
            return {"tuple" if isinstance(value, tuple) else "list": [self.flatten(item) for item in value]}
        if not isinstance(value, np.ndarray | np.generic):
            raise TypeError(f"a reference function returned a {type(value).__name__}, which cannot be recorded")
        number = str(len(self.arrays))
        self.arrays[number] = np.array(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": number}

    def rebuild(self, outline: Any) -> Any:
        if not isinstance(outline, dict):
            return outline
        ((kind, inside),) = outline.items()
        if kind in ("array", "scalar"):
            return self.arrays[inside].copy() if kind == "array" else self.arrays[inside][()]
        return {"dict": dict, "tuple": tuple, "list": list}[kind](map(self.rebuild, inside))

    def save(self, path: Path) -> None:
        np.savez_compressed(path, outlines=np.frombuffer(json.dumps(self.outlines).encode(), np.uint8), **self.arrays)


@cache
def read_recording(path: Path) -> Recording:
    recording = Recording()
    if path.exists():
        with np.load(path) as file:
            recording.arrays = dict(file)
        recording.outlines = json.loads(recording.arrays.pop("outlines").tobytes())
    return recording


class Reference:
    """One test's view of private/reference.py. If that is `module`, answers are added to `recording`, and if there is
    no module, they are taken from it."""

    def __init__(self, test: str, module: ModuleType | None, recording: Recording | None) -> None:
        self._test, self._module, self._recording = test, module, recording
        self._calls: Counter[str] = Counter()

    def __getattr__(self, function: str) -> Callable[..., Any]:
        return partial(self._call, function)

    def _call(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        self._calls[function] += 1
        key = f"{self._test}: call {self._calls[function]} of {function}"
        if self._module is None:
            if self._recording is None or key not in self._recording.outlines:
                raise AssertionError(f"{RECORDED} has no answer for {key}. The test has changed since it was recorded.")
            return self._recording.rebuild(self._recording.outlines[key])
        with allowed():
            answer = getattr(self._module, function)(*args, **kwargs)
        if self._recording is not None:
            self._recording.outlines[key] = self._recording.flatten(answer)
        return answer
