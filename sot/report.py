"""What `sot.stats` and `sot.explain` tell."""

from __future__ import annotations

import linecache
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from sot.utils.errors import BreakGraphError

if TYPE_CHECKING:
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


@dataclass(frozen=True)
class Break:
    """A place where CPython takes over, for one step or for a whole frame."""

    reason: str
    filename: str
    lineno: int
    hint: str

    @staticmethod
    def of(error: BreakGraphError) -> Break:
        return Break(error.detail, error.filename, error.lineno, error.hint)

    def __str__(self) -> str:
        source = linecache.getline(self.filename, self.lineno).strip()
        lines = [
            f"{self.filename}:{self.lineno}: {self.reason}",
            *[f"    {source}"] * bool(source),
            f"    hint: {self.hint}",
        ]
        return "\n".join(lines)


class Rewrite(NamedTuple):
    """A rule that fired."""

    name: str  # Of the pass.
    filename: str
    lineno: int  # Where the result was computed.
    lines: tuple[int, ...]  # All of that file's lines that the match took in.
    is_builtin: bool

    def __str__(self) -> str:
        others = f" (lines {', '.join(map(str, self.lines))})" if len(self.lines) > 1 else ""
        source = linecache.getline(self.filename, self.lineno).strip()
        heading = f"{self.filename}:{self.lineno}: {'built-in ' * self.is_builtin}{self.name}{others}"
        return "\n".join([heading, *[f"    {source}"] * bool(source)])


@dataclass
class Findings:
    graphs: list[Graph] = field(default_factory=list)
    breaks: list[Break] = field(default_factory=list)
    fallbacks: list[Break] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)

    def add_break(self, found: Break) -> None:
        """Breaks on one line are told together."""
        for index, known in enumerate(self.breaks):
            if (known.filename, known.lineno) == (found.filename, found.lineno):
                self.breaks[index] = replace(found, reason=f"{known.reason}; {found.reason}")
                return
        self.breaks.append(found)


@dataclass
class Report(Findings):
    """One call as sot ran it."""

    result: Any = None

    def __str__(self) -> str:
        counts = [(len(self.graphs), "graph"), (len(self.breaks), "graph break"), (len(self.fallbacks), "fallback")]
        counts += [(len(self.rewrites), "rewrite")] * bool(self.rewrites)
        summary = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts)
        details = [f"break at {each}" for each in self.breaks] + [f"fallback at {each}" for each in self.fallbacks]
        details += [f"rewrite at {each}" for each in dict.fromkeys(self.rewrites)]
        return "\n".join([summary, *details])
