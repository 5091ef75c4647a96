"""What a launch found: its faults and its costs, for a program, a terminal or a notebook."""

from __future__ import annotations

import base64
import html
import io
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from minidl.emulator.costs import Cost, Trace
from minidl.emulator.errors import Fault, Site

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HEADINGS = ("line", "transactions", "fewest", "bank conflicts", "idle lanes", "bytes/flop", "source")


@dataclass(repr=False, eq=False)
class Report:
    """What one launch did. A notebook shows it as its faults and its table of costs."""

    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    checked: bool
    faults: list[Fault]
    warnings: list[str]  # of things that are wrong only if their result is used
    lines: dict[Site, Cost] = field(default_factory=dict)  # by (file, line); empty if costs were not counted
    accesses: np.ndarray | None = None  # (blocks, threads per block): each thread's global loads, stores and atomics
    _traces: list[Trace] = field(default_factory=list)

    @property
    def total(self) -> Cost:
        """The costs of all the lines together."""
        return sum(self.lines.values(), Cost())

    def table(self) -> str:
        """The costs of each line that has any."""
        rows = [HEADINGS, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in rows)

    def picture(self, array: str | None = None, line: int | None = None) -> Figure:
        """Draw which of the first block's threads touched which element: of every array or one, on any line or one."""
        from minidl.emulator.picture import draw

        return draw(self._traces, math.prod(self.block), array, line)

    def _rows(self) -> list[tuple[str, ...]]:
        def row(label: str, cost: Cost, source: str) -> tuple[str, ...]:
            traffic = [f"{n:,}" if cost.transactions else "" for n in (cost.transactions, cost.fewest_transactions)]
            conflicts = f"{cost.bank_conflicts:,}" if cost.shared_requests else ""
            intensity = f"{cost.bytes_per_flop:.3g}" if cost.flops else ""
            return label, *traffic, conflicts, f"{cost.idle_share:.0%}", intensity, source

        several_files = len({site.file for site in self.lines}) > 1
        rows = [
            row(f"{Path(site.file).name}:" * several_files + str(site.line), cost, site.source)
            for site, cost in self.lines.items()
            if cost.transactions or cost.shared_requests or cost.flops
        ]
        return [*rows, row("all", self.total, "")]

    def verdict(self) -> str:
        """The faults and warnings, as text."""
        count = len(self.faults)
        found = f"{count} fault{'s' * (count > 1)}" if count else "no faults"
        unchecked = "" if self.checked else " (races and unwritten memory were not checked)"
        heading = f"{self.kernel}, grid {self.grid}, block {self.block}: {found}{unchecked}"
        return "\n\n".join([heading, *map(str, self.faults), *(f"warning: {each}" for each in self.warnings)])

    def __repr__(self) -> str:
        return f"{self.verdict()}\n\n{self.table()}" if self.lines else self.verdict()

    def _repr_html_(self) -> str:
        parts = [f'<pre style="white-space: pre-wrap">{html.escape(self.verdict())}</pre>']
        if self.lines:
            parts.append("<table><tr>" + "".join(f"<th>{heading}</th>" for heading in HEADINGS) + "</tr>")
            for *numbers, source in self._rows():
                cells = "".join(f"<td>{html.escape(number)}</td>" for number in numbers)
                parts.append(f'<tr>{cells}<td style="text-align: left"><code>{html.escape(source)}</code></td></tr>')
            parts.append("</table>")
        if self._traces:
            image = io.BytesIO()
            self.picture().savefig(image, format="png")
            data = base64.b64encode(image.getvalue()).decode()
            parts.append(f'<img alt="Which thread touched which element" src="data:image/png;base64,{data}">')
        return "\n".join(parts)
