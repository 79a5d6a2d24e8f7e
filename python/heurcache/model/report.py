"""What was chosen for a problem, from among what, and why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .errors import printable

_HEADER = ("", "algorithm", "time", "workspace", "remark")


@dataclass(frozen=True)
class CandidateReport:
    """One algorithm. `rejected` says why it cannot be chosen; `note` is any other remark."""

    name: str
    seconds: float | None
    workspace: int
    rejected: str | None = None
    note: str | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """`path` names the whole tree of plans, as `using` takes it. `note` says why a problem that
    was due to be measured was not. `based_on` has the measurements that a guess rests on."""

    problem: str
    chosen: str
    origin: str
    path: str
    candidates: list[CandidateReport]
    children: list[Report]
    note: str | None = None
    based_on: tuple[str, ...] = ()

    @property
    def seconds(self) -> float | None:
        """The measured time of the choice."""
        return next((c.seconds for c in self.candidates if c.name == self.chosen), None)

    def __repr__(self) -> str:
        return printable("\n".join(self._lines()))

    def _repr_html_(self) -> str:
        from html import escape

        def row(tag: str, cells: tuple[str, ...]) -> str:
            opening = f'<{tag} style="text-align: left">'
            return f"<tr>{''.join(f'{opening}{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        rows = "".join([row("th", _HEADER), *(row("td", cells) for cells in self._rows())])
        children = "".join(child._repr_html_() for child in self.children)
        basis = "".join(f"<p>based on {escape(line)}</p>" for line in self.based_on)
        return (
            f"<div><code>{escape(self.problem)}</code><p>{escape(self._verdict())}</p>"
            f'<table>{rows}</table>{basis}<div style="margin-left: 2em">{children}</div></div>'
        )

    def _verdict(self) -> str:
        return f"chosen: {self.path} ({self.origin})" + (f"; {self.note}" if self.note else "")

    def _rows(self) -> Iterator[tuple[str, ...]]:
        for candidate in self.candidates:
            remark = (candidate.rejected or candidate.note or "").replace("\n", " ")
            mark = "*" if candidate.name == self.chosen else ""
            seconds, size = format_seconds(candidate.seconds), format_bytes(candidate.workspace)
            yield mark, printable(candidate.name), seconds, size, printable(remark)

    def _lines(self) -> Iterator[str]:
        yield self.problem
        yield self._verdict()
        rows = [_HEADER, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            yield "  ".join(map(str.ljust, row, widths)).rstrip()
        yield from (f"based on {line}" for line in self.based_on)
        for child in self.children:
            yield from (f"    {line}".rstrip() for line in ["", *child._lines()])


class Rules(str):
    """Text that also shows unquoted at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.2f} s"


def format_bytes(count: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
