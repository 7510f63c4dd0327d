"""Traces one frame from one position, and completes its graph and guards."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from sot import native
from sot.executor.executor import Departure, Executor, Site
from sot.executor.exits import Sites
from sot.executor.fetching import guard_against_aliases
from sot.executor.inputs import History
from sot.executor.paths import Retrace
from sot.executor.values import Function
from sot.frontend.flow import Flow
from sot.guards.records import GuardSet, Kind
from sot.ir.aliasing import Aliasing
from sot.ir.graph import Exit, Fault, Graph, Loop, Node, Snapshot, statements
from sot.ir.structure import structure
from sot.passes import optimize
from sot.passes.editing import drop_unused_inputs
from sot.passes.operations import CallLog
from sot.report import Rewrite


@dataclass
class Trace:
    graph: Graph
    guards: GuardSet
    departures: dict[Snapshot, Departure]
    flows: dict[Flow, set[int]]  # The frame's own and all that were inlined, with the positions that were traced.
    rewrites: list[Rewrite]
    is_debugged: bool


def _guard_fault_policy(graph: Graph, guards: GuardSet) -> None:
    """Underflow leaves no trace in a result, and a fault that raises must do so before any later effect."""
    found = list(statements(graph.body))
    if any(isinstance(each, Node) and each.op.may_fault for each in found):
        is_ordered = any(isinstance(each, Node) and each.op.has_effect for each in found)
        is_ordered |= any(
            isinstance(each, Loop) or (isinstance(each, Exit) and not each.snapshot.is_return) for each in found
        )
        wanted = Fault.UNDER | Fault.RAISES if is_ordered else Fault.UNDER
        graph.policy = Fault(native.fault_policy() & wanted)
        guards.add(Kind.FAULT_POLICY, None, wanted, graph.policy)


class _TracedFrame:
    def __init__(self, ex: Executor) -> None:
        self.ex = ex

    def apply_users_passes(self, graph: Graph) -> list[Rewrite]:
        if not self.ex.log.all_passes:
            return []
        from sot.executor.replacements import apply_users_passes

        return apply_users_passes(self.ex, graph)

    def guard_memory_and_faults(self, graph: Graph) -> None:
        drop_unused_inputs(graph)
        graph.overlapping_inputs = not self.ex.inputs.guard_disjoint(Aliasing(graph).written, graph.inputs)
        _guard_fault_policy(graph, self.ex.guards)


def trace(
    sites: Sites,
    flow: Flow,
    position: int,
    function: FunctionType,
    slots: Sequence[Any],
    history: History,
    failures: dict[Site, int],
    *,
    needs_one_graph: bool,
    passes: tuple[str, ...] = (),
) -> Trace:
    """`history` and `failures` are what earlier translations of this position have learnt."""
    while True:
        guards = GuardSet(function, slots, (*flow.names, *[""] * len(slots)))
        ex = Executor(sites, guards, history, failures, needs_one_graph=needs_one_graph)
        ex.log = CallLog(passes)
        with suppress(Retrace):
            return _trace_with(ex, flow, position)


def _trace_with(ex: Executor, flow: Flow, position: int) -> Trace:
    count, guards = len(flow.names), ex.guards
    root, *origins = guards.roots
    for header, members in flow.loops.items():
        if position in members:
            ex.inputs.varying.update(origins[index] for index in flow.assigned_in(header))
    values: list[Any] = [ex.inputs.unread(origin) for origin in origins]
    values += [native.UNBOUND] * (count - len(values))
    if position == 0:
        parameters = flow.parameter_count
        values[parameters:] = [native.UNBOUND] * (count - parameters)
    entry = ex.trace_frame(
        Function(flow.code, root, root if position == 0 else None), position, values[:count], values[count:]
    )

    guard_against_aliases(ex)
    graph = Graph(flow.code.co_name, list(ex.inputs.values), list(ex.g.preconditions), structure(entry))
    rewrites = optimize(graph, _TracedFrame(ex))
    ex.inputs.guard_distinct(ex.written_objects)
    ex.inputs.commit_history()
    graph.register_names = [origin.text for origin in guards.origins]
    exits = (each.snapshot for each in statements(graph.body) if isinstance(each, Exit))
    return Trace(
        graph,
        guards,
        {snapshot: ex.departures[snapshot] for snapshot in exits if snapshot in ex.departures},
        ex.flows,
        rewrites,
        ex.is_debugged,
    )
