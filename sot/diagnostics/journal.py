"""Passes what the translator does on to the log, the info collector and the report that is being written."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType
from typing import Any

from sot import native
from sot.backends.notes import Notes
from sot.diagnostics.steps import Stopwatch
from sot.executor.tracing import Trace
from sot.frontend.flow import Flow
from sot.guards.checking import show
from sot.guards.entries import Entry
from sot.ir.graph import is_array, nodes
from sot.report import COUNTS, Break, Recompile, Report, Translation
from sot.utils import logs
from sot.utils.errors import BreakGraphError, CallSite, Reason
from sot.utils.settings import ENV_EXPORT, selected_info

REPORT: ContextVar[Report | None] = ContextVar("report", default=None)


@dataclass(eq=False)
class Label:
    """The little that is kept of every compiled graph, so that the collector can be turned on later."""

    name: str
    op_count: int
    arrays: dict[int, str]  # The names of its input arrays, by register.
    text: str
    is_new: bool = True


LABELS: dict[int, Label] = {}  # By the id of the program, for as long as its entry lives.


@contextmanager
def recording(report: Report) -> Iterator[None]:
    """Fills the report with whatever this thread translates and runs."""
    token, stopwatch = REPORT.set(report), Stopwatch()
    try:
        yield
    finally:
        report.times = stopwatch.stop()
        REPORT.reset(token)
        report.rank_breaks()


def _collect(class_name: str, *args: Any) -> None:
    if selected_info():
        from sot.utils import info_collector

        info_collector.InfoCollector().attach(getattr(info_collector, class_name), *args)


def note_start(flow: Flow, position: int, slots: Sequence[Any]) -> None:
    COUNTS.translations += 1
    code = flow.code
    logs.log(2, "translating %s from line %d", code.co_qualname, flow.instructions[position].line)
    if logs.wants(3):
        import dis

        logs.log(3, "bytecode of %s:\n%s", code.co_qualname, dis.Bytecode(code).dis().rstrip())
    if logs.wants(4):
        variables = (f"{name} = {show(value)}" for name, value in zip(flow.names, slots, strict=False))
        logs.log(4, "variables: %s", ", ".join(variables))
    _collect("CompileCountInfo", *CallSite.at(code, code.co_firstlineno))


def note_recompile(recompile: Recompile) -> None:
    logs.log(2, "recompiling %s because a guard failed: %s", recompile.function, recompile.reason)
    _collect("RecompileReasonInfo", *recompile)
    if report := REPORT.get():
        report.recompiles.append(recompile)


def _collect_reason(error: BreakGraphError) -> None:
    _collect("BreakGraphReasonInfo", error.reason.kind(error.detail, error.filename, error.lineno))


def note_break(error: BreakGraphError) -> None:
    logs.log(1, "graph break: %s", error)
    _collect_reason(error)


def note_fallback(code: CodeType, error: BreakGraphError) -> None:
    COUNTS.fallbacks += 1
    logs.log(1, "fallback: %s", error)
    _collect_reason(error)
    if report := REPORT.get():
        report.fallbacks.append(Break.of(error))
        report.fallen_back.append(code)


def wants_notes() -> bool:
    return bool(REPORT.get() or ENV_EXPORT.get())


def _translation(number: int, site: CallSite, traced: Trace, entry: Entry, notes: Notes) -> Translation:
    lines = {
        flow.code: {flow.instructions[position].line for position in positions}
        for flow, positions in traced.flows.items()
    }
    exits = [
        (each.error, notes.plans.get(snapshot))
        for snapshot, each in traced.departures.items()
        if each.error and each.error.reason is not Reason.RAISES
    ]
    return Translation(number, site, traced.graph, entry.program, entry.describe(), notes.loops, lines, exits)


def note_entry(number: int, site: CallSite, traced: Trace, entry: Entry, notes: Notes | None) -> None:
    name, graph = f"SIR_{number}", traced.graph
    if notes and (report := REPORT.get()):
        report.translations.append(_translation(number, site, traced, entry, notes))
        if entry.program:
            report.graphs.append(graph)
            report.rewrites += traced.rewrites
    logs.log(2, "%s of %s %s", name, graph.name, "is compiled" if entry.program else "is left to CPython")
    if logs.wants(3):
        logs.log(3, "%s", str(graph))
    if logs.wants(4):
        logs.log(4, "guards:\n  %s", "\n  ".join(entry.describe()))
    if entry.program:
        arrays = {value.register or 0: value.name or "value" for value in graph.inputs if is_array(value)}
        text = str(graph) if "subgraph_info" in selected_info() else ""
        LABELS[id(entry.program)] = Label(f"{name} ({graph.name})", sum(1 for _ in nodes(graph.body)), arrays, text)
        weakref.finalize(entry, LABELS.pop, id(entry.program), None).atexit = False


def note_giving_up(program: native.Program) -> None:
    logs.log(2, "a graph is left to CPython, because entering it has cost more than it saved")
    report = REPORT.get()
    for translation in report.translations if report else ():
        translation.was_given_up |= translation.program is program
