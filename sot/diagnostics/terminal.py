"""A report as text."""

from __future__ import annotations

from collections.abc import Iterator

from sot.diagnostics.coverage import library_calls
from sot.report import Recompile, Report, source_lines
from sot.utils.wording import counted

_MOST_REASONS = 3
TOO_SMALL = "nothing was compiled: there is too little NumPy work or arithmetic to pay for entering native code"


def grouped_recompiles(report: Report) -> list[list[Recompile]]:
    """Those of one place and with one remedy, the largest group first."""
    groups: dict[tuple[str, int, str], list[Recompile]] = {}
    for each in report.recompiles:
        groups.setdefault((each.filename, each.lineno, each.hint), []).append(each)
    return sorted(groups.values(), key=len, reverse=True)


def first_reasons(group: list[Recompile]) -> list[str]:
    reasons = list(dict.fromkeys(each.reason for each in group))
    others = len(reasons) - _MOST_REASONS
    return reasons[:_MOST_REASONS] + [f"and {others} more like these"] * (others > 0)


def is_too_small(report: Report) -> bool:
    return bool(report.translations) and not (report.graphs or report.breaks or report.fallbacks)


def _sections(report: Report) -> Iterator[str]:
    yield report.summary
    yield f"time: {report.times}"
    if is_too_small(report):
        yield TOO_SMALL
    yield from (f"fallback at {each}" for each in report.fallbacks)
    yield from (f"break at {each}" for each in report.breaks)
    for group in grouped_recompiles(report):
        function, filename, lineno, _, hint = group[0]
        yield f"recompile at {filename}:{lineno}: {function} was translated again {counted(len(group), 'time')}"
        yield from (f"    {reason}" for reason in first_reasons(group))
        yield f"    hint: {hint}"
    for (filename, lineno), names in library_calls(report).items():
        yield f"library call at {filename}:{lineno}: {', '.join(names)}, in the graph but at its usual speed"
        yield from source_lines(filename, lineno)
    yield from (f"rewrite at {each}" for each in dict.fromkeys(report.rewrites))


def format_report(report: Report) -> str:
    return "\n".join(_sections(report))
