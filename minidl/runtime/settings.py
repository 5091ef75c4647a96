"""Numbers that may change between the calls of a captured function without a new capture: an optimizer's, for one."""

from typing import Any

from minidl.runtime.recording import current


class Settings(dict[str, Any]):
    """A dict whose numbers a capture guards only if the function reads them in Python.

    What is read through `each_call` or `fill_each_call` is read again at each replay, and needs no guard.
    """

    def __getitem__(self, key: str) -> Any:
        if current.recorder is not None and key in self:
            current.recorder.watcher.watch_setting(self, key)
        return dict.__getitem__(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)

    def __setitem__(self, key: str, value: Any) -> None:
        if current.trace is not None and key in self:
            current.trace.assign(self, key, value)
        dict.__setitem__(self, key, value)
