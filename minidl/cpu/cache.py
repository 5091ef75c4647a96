"""Compiled kernels on disk, so that only the first run waits for the compiler.

Numba's own `cache=True` misses an edit to a helper in another file, and fails where no folder is writable.
"""

import contextlib
import hashlib
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from minidl.fingerprint import cache_folder, compiling, fingerprint


class KernelCache(NullCache):
    """One file for each signature of one function. A Numba dispatcher asks it before compiling."""

    def __init__(self, module: str, name: str) -> None:
        self.module = module
        self.name = name

    def path(self, arguments: Any, processor: Any) -> Path:
        key = repr((fingerprint(self.module), str(arguments), processor, numba.__version__, sys.version))
        return cache_folder() / "cpu" / f"{self.name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"

    def load_overload(self, arguments: Any, context: Any) -> CompileResult | None:
        context.refresh()
        try:
            saved = pickle.loads(self.path(arguments, context.codegen().magic_tuple()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            compiling.info(self.name)
            return None
        return CompileResult._rebuild(context, *saved)

    def save_overload(self, arguments: Any, compiled: CompileResult) -> None:
        path = self.path(arguments, compiled.codegen.magic_tuple())
        draft = path.with_suffix(f".{uuid.uuid4().hex}")  # another process must never see half a file
        with contextlib.suppress(OSError):  # without a cache we are slower, but no less right
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(dumps(compiled._reduce()))
            draft.replace(path)
