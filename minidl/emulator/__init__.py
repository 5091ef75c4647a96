"""Run `numba.cuda` kernels without a card, find their faults, and count what they would cost.

`compiler` turns a kernel into steps by the `rules`, and `machine` runs the steps. docs/emulator.md is the manual.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minidl.dispatch import get_device
from minidl.emulator.costs import Cost
from minidl.emulator.errors import CompileError, Fault, KernelError, LaunchError
from minidl.emulator.report import Report
from minidl.emulator.runner import run

__all__ = ["CompileError", "Cost", "Fault", "KernelError", "LaunchError", "Report", "run", "watch"]


@contextmanager
def watch() -> Iterator[list[Report]]:
    """Collect the report, with its costs, of each kernel that `device="emulator"` launches inside the `with`."""
    device: Any = get_device("emulator")
    outer, reports = device.reports, []  # type: ignore[var-annotated]
    device.reports = reports
    try:
        yield reports
    finally:
        device.reports = outer
        if outer is not None:
            outer.extend(reports)
