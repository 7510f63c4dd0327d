"""What `sot.stats` and `sot.explain` tell."""

from __future__ import annotations

import linecache
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sot import native
from sot.utils.errors import BreakGraphError, CallSite
from sot.utils.reasons import BreakGraphReasonBase
from sot.utils.wording import counted, duration

if TYPE_CHECKING:
    from types import CodeType

    from sot.backends.notes import FusedLoop
    from sot.ir.graph import Graph


@dataclass
class Stats:
    """Counters since the process started."""

    translations: int = 0
    native_runs: int = 0
    breaks: int = 0
    fallbacks: int = 0
    internal_errors: int = 0
    disk_cache_hits: int = 0


COUNTS = Stats()


def source_lines(filename: str, lineno: int) -> list[str]:
    """The line, indented for a report, or nothing if there is no source."""
    source = linecache.getline(filename, lineno).strip()
    return [f"    {source}"] * bool(source)


@dataclass(frozen=True)
class Break:
    """A place where CPython takes over, for one step or for a whole frame."""

    reason: str
    filename: str
    lineno: int
    hint: str
    kind: type[BreakGraphReasonBase] = BreakGraphReasonBase
    calls: tuple[CallSite, ...] = ()  # The inlined calls that lead to it, outermost first.
    times_taken: int = 0  # How often compiled code was left here.
    is_in_loop: bool = False
    is_in_python: bool = False  # So little of the code around it can be compiled that CPython runs all of that.

    @staticmethod
    def of(error: BreakGraphError) -> Break:
        place, kind = (error.filename, error.lineno), error.reason.kind
        return Break(error.detail, *place, error.hint, kind, error.calls[:-1], is_in_loop=error.is_in_loop)

    @property
    def costs_its_loop(self) -> bool:
        return self.is_in_loop and self.is_in_python

    @property
    def frequency(self) -> str:
        if self.costs_its_loop:
            return "leaves its whole loop to CPython"
        if self.times_taken:
            return f"taken {counted(self.times_taken, 'time')}"
        return "leaves the code around it to CPython" if self.is_in_python else ""

    def __str__(self) -> str:
        lines = [f"{self.filename}:{self.lineno}: {self.reason}", *source_lines(self.filename, self.lineno)]
        lines += [f"    called from {call.function} at {call.filename}:{call.lineno}" for call in reversed(self.calls)]
        lines.append("    " + ", ".join(filter(None, [self.kind.__name__, self.frequency])))
        return "\n".join([*lines, f"    hint: {self.hint}"])


class Recompile(NamedTuple):
    """A translation that was needed because a guard of an earlier one failed."""

    function: str
    filename: str
    lineno: int
    reason: str
    hint: str


class Rewrite(NamedTuple):
    """A rule that fired."""

    name: str  # Of the pass.
    filename: str
    lineno: int  # Where the result was computed.
    lines: tuple[int, ...]  # All of that file's lines that the match took in.
    is_builtin: bool

    def __str__(self) -> str:
        others = f" (lines {', '.join(map(str, self.lines))})" if len(self.lines) > 1 else ""
        heading = f"{self.filename}:{self.lineno}: {'built-in ' * self.is_builtin}{self.name}{others}"
        return "\n".join([heading, *source_lines(self.filename, self.lineno)])


class Times(NamedTuple):
    """Where one thread's time went, in seconds."""

    native: float = 0
    library: float = 0
    python: float = 0
    compiling: float = 0
    native_runs: int = 0
    library_calls: int = 0

    @property
    def running(self) -> float:
        return self.native + self.library + self.python

    def __str__(self) -> str:
        parts = [
            ("native code", self.native, f", {counted(self.native_runs, 'run')}"),
            ("library calls", self.library, f", {counted(self.library_calls, 'call')}"),
            ("Python", self.python, ""),
        ]
        total = self.running or 1
        shares = (f"{name} {duration(seconds)} ({seconds / total:.0%}{count})" for name, seconds, count in parts)
        return ", ".join(shares) + f"; compiling {duration(self.compiling)}" * bool(self.compiling)


@dataclass(eq=False)
class Translation:
    """One trace of a function, from its start or from a point of re-entry."""

    number: int
    site: CallSite
    graph: Graph
    program: native.Program | None  # None if CPython runs this stretch.
    guards: list[str]
    loops: list[FusedLoop]
    lines: dict[CodeType, set[int]]  # All that it covers.
    exits: list[tuple[BreakGraphError, native.Plan | None]]  # One for each way to a break.
    was_given_up: bool = False

    @property
    def is_compiled(self) -> bool:
        return self.program is not None and not self.was_given_up


@dataclass
class Findings:
    graphs: list[Graph] = field(default_factory=list)
    breaks: list[Break] = field(default_factory=list)
    fallbacks: list[Break] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    recompiles: list[Recompile] = field(default_factory=list)
    translations: list[Translation] = field(default_factory=list)
    fallen_back: list[CodeType] = field(default_factory=list)

    def rank_breaks(self) -> None:
        """Lists the breaks of all translations, one for each line, the costliest first."""
        by_line: dict[tuple[str, int], dict[str, Break]] = {}
        for translation in self.translations:
            for error, plan in translation.exits:
                reasons = by_line.setdefault((error.filename, error.lineno), {})
                known = reasons.get(error.detail) or Break.of(error)
                taken = native.times_taken(translation.program, plan) if translation.program and plan else 0
                is_in_python = not translation.is_compiled  # The latest translation counts.
                reasons[error.detail] = replace(known, times_taken=known.times_taken + taken, is_in_python=is_in_python)
        merged = (
            replace(
                next(iter(reasons.values())),
                reason="; ".join(reasons),
                times_taken=sum(each.times_taken for each in reasons.values()),
            )
            for reasons in by_line.values()
        )
        self.breaks = sorted(merged, key=lambda each: (not each.costs_its_loop, -each.times_taken))


@dataclass(repr=False)
class Report(Findings):
    """One call as sot ran it."""

    result: Any = None
    title: str = ""
    times: Times = field(default_factory=Times)

    @property
    def summary(self) -> str:
        counts = [(len(self.graphs), "graph"), (len(self.breaks), "graph break"), (len(self.fallbacks), "fallback")]
        optional = [(len(self.recompiles), "recompilation"), (len(self.rewrites), "rewrite")]
        return ", ".join(counted(*each) for each in counts + [each for each in optional if each[0]])

    def __repr__(self) -> str:
        from sot.diagnostics.terminal import format_report

        return format_report(self)

    def html(self) -> str:
        """The report as one page that loads nothing else."""
        from sot.diagnostics.page import format_page

        return format_page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page to a file."""
        Path(path).write_text(self.html(), encoding="utf-8", errors="backslashreplace")

    def _repr_html_(self) -> str:
        from sot.diagnostics.page import embed

        return embed(self.html())
