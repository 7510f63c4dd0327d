"""Traces one frame from one position, and completes its graph and guards."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from sot import native
from sot.executor.executor import Departure, Executor, Site
from sot.executor.exits import Sites
from sot.executor.inputs import History
from sot.executor.loops import Retrace
from sot.executor.values import Function
from sot.frontend.flow import Flow
from sot.guards.records import GuardSet, Kind
from sot.ir.aliasing import Aliasing
from sot.ir.graph import (
    Exit,
    Fault,
    Graph,
    Loop,
    Node,
    direct_operands,
    geometry_values,
    snapshot_of,
    statements,
    values_in,
)
from sot.ir.structure import structure
from sot.passes import optimize


@dataclass
class Trace:
    graph: Graph
    guards: GuardSet
    departures: list[Departure]
    codes: list[CodeType]  # The frame's own, and all that were inlined.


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


def _drop_unused_inputs(graph: Graph) -> None:
    operands = [size for size, _ in graph.preconditions]
    used = {value for size in operands for value in values_in(size)}
    for statement in statements(graph.body):
        snapshot = snapshot_of(statement)
        for operand in (*direct_operands(statement), *(snapshot.operands if snapshot else ())):
            used.update(values_in(operand))
        if isinstance(statement, Node):
            used.update(geometry_values(statement.result))
        for parameter in getattr(getattr(statement, "label", None), "parameters", ()):
            used.update(geometry_values(parameter))
    used.update(*(geometry_values(value) for value in list(used)))
    graph.inputs = [value for value in graph.inputs if value in used]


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
) -> Trace:
    """`history` and `failures` are what earlier translations of this position have learnt."""
    while True:
        guards = GuardSet(function, slots, (*flow.names, *[""] * len(slots)))
        with suppress(Retrace):
            return _trace_with(
                Executor(sites, guards, history, failures, needs_one_graph=needs_one_graph), flow, position
            )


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

    graph = Graph(flow.code.co_name, list(ex.inputs.values), list(ex.g.preconditions), structure(entry))
    optimize(graph)
    _drop_unused_inputs(graph)
    graph.overlapping_inputs = not ex.inputs.guard_disjoint(Aliasing(graph).written, graph.inputs)
    ex.inputs.guard_distinct(ex.written_objects)
    ex.inputs.commit_history()
    _guard_fault_policy(graph, guards)
    graph.register_names = [origin.text for origin in guards.origins]
    exits = (each.snapshot for each in statements(graph.body) if isinstance(each, Exit))
    return Trace(
        graph,
        guards,
        [ex.departures[snapshot] for snapshot in exits if snapshot in ex.departures],
        [each.code for each in ex.flows],
    )
