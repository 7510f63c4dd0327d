"""Removes the nodes and parameters that nothing needs."""

from __future__ import annotations

from collections import defaultdict

from sot.ir.graph import (
    Block,
    Graph,
    If,
    Jump,
    Label,
    Loop,
    Node,
    Operand,
    Region,
    Statement,
    Value,
    direct_operands,
    geometry_values,
    snapshot_of,
    statements,
    values_in,
)


def _must_run(node: Node) -> bool:
    return node.op.has_effect or node.op.is_check or node.op.may_fault


def _needed_values(graph: Graph) -> set[Value]:
    incoming: defaultdict[Value, list[Operand]] = defaultdict(list)
    pending: list[Operand] = []
    seen_snapshots = set()

    def need_inputs_of(statement: Statement) -> None:
        if isinstance(statement, Loop) and statement.counter:
            pending.extend(statement.counter[1:])
        elif not isinstance(statement, Jump | Loop):
            pending.extend(direct_operands(statement))
        if (snapshot := snapshot_of(statement)) and snapshot not in seen_snapshots:
            seen_snapshots.add(snapshot)
            pending.extend(snapshot.operands)

    for statement in statements(graph.body):
        if isinstance(statement, Jump | Loop):
            for parameter, argument in zip(statement.label.parameters, statement.arguments, strict=True):
                incoming[parameter] += [] if argument is None else [argument]
        if not isinstance(statement, Node) or _must_run(statement):
            need_inputs_of(statement)
            if isinstance(statement, Node) and statement.result:
                pending.append(statement.result)

    needed: set[Value] = set()
    while pending:
        for value in values_in(pending.pop()):
            if value not in needed:
                needed.add(value)
                pending += [*incoming[value], *geometry_values(value)]
                if value.node:
                    need_inputs_of(value.node)
    return needed


def _sweep(region: Region, needed: set[Value], kept: dict[Label, list[bool]]) -> None:
    region[:] = [each for each in region if not isinstance(each, Node) or _must_run(each) or each.result in needed]
    for statement in region:
        if isinstance(statement, Block | Loop):
            label = statement.label
            kept[label] = [parameter in needed for parameter in label.parameters]
            label.parameters = [parameter for parameter in label.parameters if parameter in needed]
        if isinstance(statement, Jump | Loop):
            statement.arguments = [
                each for each, keep in zip(statement.arguments, kept[statement.label], strict=True) if keep
            ]
        if isinstance(statement, If | Block | Loop):
            _sweep(statement.body, needed, kept)


def remove_dead_code(graph: Graph) -> None:
    _sweep(graph.body, _needed_values(graph), {})
