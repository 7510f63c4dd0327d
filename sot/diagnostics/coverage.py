"""Works out who runs each line of the functions in a report."""

from __future__ import annotations

import enum
import linecache
import os
from types import CodeType
from typing import NamedTuple

import sot
from sot.ir.graph import nodes
from sot.ops.primitives import Call
from sot.report import Report


class Runner(enum.Enum):
    NATIVE = "native"
    LIBRARY = "library call"
    PYTHON = "Python"


class Line(NamedTuple):
    number: int
    text: str
    runner: Runner | None  # None if there is nothing to run, or if tracing never came by.


class Listing(NamedTuple):
    function: str
    filename: str
    lines: list[Line]


def library_calls(report: Report) -> dict[tuple[str, int], list[str]]:
    """The functions that compiled graphs call through Python, by line."""
    found: dict[tuple[str, int], dict[str, None]] = {}
    for translation in report.translations:
        for node in nodes(translation.graph.body) if translation.is_compiled else ():
            if isinstance(node.op, Call):
                name = getattr(node.op.function, "__name__", "a function")
                found.setdefault((node.location.filename, node.location.line), {})[name] = None
    return {place: list(names) for place, names in found.items()}


def _own_lines(code: CodeType) -> set[int]:
    return {line for *_, line in code.co_lines() if line}


def _runners(report: Report) -> dict[tuple[str, int], Runner]:
    left = [code for each in report.translations if not each.is_compiled for code in list(each.lines)[:1]]
    runners = {
        (code.co_filename, line): Runner.PYTHON for code in (*left, *report.fallen_back) for line in _own_lines(code)
    }
    for translation in report.translations:  # A loop that was compiled at first may have ended up in CPython.
        runner = Runner.NATIVE if translation.is_compiled else Runner.PYTHON
        runners |= {(code.co_filename, line): runner for code, lines in translation.lines.items() for line in lines}
    runners |= {place: Runner.LIBRARY for place in library_calls(report) if runners.get(place) is not Runner.PYTHON}
    return runners | {(each.filename, each.lineno): Runner.PYTHON for each in report.breaks}


def listings(report: Report) -> list[Listing]:
    """One for each function that was traced or fell back, and whose source can be found."""
    runners = _runners(report)
    codes = [*(code for each in report.translations for code in each.lines), *report.fallen_back]
    spans = {
        (code.co_filename, code.co_firstlineno, max(end or 0 for _, end, *_ in code.co_positions())): code
        for code in codes
        if not code.co_filename.startswith(sot.__path__[0] + os.sep)
    }
    found = []
    for (filename, first, last), code in spans.items():
        is_nested = any(
            other[0] == filename and other[1] <= first and last <= other[2] and other != (filename, first, last)
            for other in spans
        )
        texts = linecache.getlines(filename)[first - 1 : last]
        if texts and not is_nested:
            indent = len(texts[0]) - len(texts[0].lstrip())
            lines = [
                Line(
                    number,
                    (text[indent:] if text[:indent].isspace() else text).rstrip(),
                    runners.get((filename, number)),
                )
                for number, text in enumerate(texts, first)
            ]
            found.append(Listing(code.co_qualname, filename, lines))
    return found
