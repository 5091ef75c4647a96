"""Where compiled kernels are kept, and how to tell that their source has changed."""

import hashlib
import logging
import os
import re
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE = Path(__file__).parent
compiling = logging.getLogger("minidl.compiling")  # told each kernel's name as its compilation begins


def cache_folder() -> Path:
    return Path(os.environ.get("MINIDL_CACHE") or user_cache_path("minidl"))


@cache
def fingerprint(module: str) -> str:
    """A hash of a minidl module's source, and of every minidl module that it imports, however indirectly.

    A compiled kernel contains the helpers that it calls, so an edit to any of them makes it stale.
    """
    sources: dict[Path, bytes] = {}
    waiting = [module]
    while waiting:
        stem = PACKAGE.joinpath(*waiting.pop().split(".")[1:])
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if path in sources or stem == PACKAGE or not path.exists():  # a name inside a module has no file
            continue
        sources[path] = path.read_bytes()
        for parent, names in re.findall(r"from (minidl[\w.]*) import (\([^)]*|.*)", sources[path].decode()):
            waiting += [parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", names))]
    return hashlib.sha256(b"".join(sources[path] for path in sorted(sources))).hexdigest()[:16]
