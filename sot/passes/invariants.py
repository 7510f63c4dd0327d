"""Finds the nodes that give the same result in every iteration of a loop."""

from __future__ import annotations

from collections.abc import Collection

from sot.ir.aliasing import Aliasing
from sot.ir.graph import If, Loop, Node, Value, nodes, statements
from sot.ops.primitives import Load
from sot.passes.editing import defined_in, used_values
from sot.passes.sharing import is_function_of_operands, is_reference


def steady_nodes(loop: Loop, settled: Collection[Value] = ()) -> list[Node]:
    """Those that depend on nothing that the loop defines, `settled` aside. They may yet read memory that it writes."""
    varying = defined_in([loop]).difference(settled)
    found = []
    for node in nodes(loop.body):
        if node.result in settled or node.op.has_effect or not varying.isdisjoint(used_values(node)):
            continue
        if not node.result or is_function_of_operands(node):
            varying.discard(node.result)
            found.append(node)
    return found


def _unaffected_by_writes(loop: Loop, steady: list[Node], aliasing: Aliasing) -> list[Node]:
    sources = aliasing.sources
    written = {source for node in nodes(loop.body) for at in node.op.writes for source in sources(node.operands[at])}
    varying: set[Value | None] = set()
    found = []
    for node in steady:
        touched = () if node.op.is_view else filter(is_reference, (*node.operands, node.result))
        if varying.isdisjoint(used_values(node)) and all(written.isdisjoint(sources(each)) for each in touched):
            found.append(node)
        else:
            varying.add(node.result)
    return found


def _branch_inputs(loop: Loop, through: list[Node]) -> set[Value]:
    """The loop's conditions, and what these nodes make them of."""
    found = {each.condition for each in statements(loop.body) if isinstance(each, If)}
    for node in reversed(through):
        if node.result in found:
            found.update(used_values(node))
    return found


def may_be_waiting(loop: Loop, aliasing: Aliasing) -> bool:
    """Whether it is a `while` loop that tests a flag in an array, which only another thread could change."""
    if loop.counter:
        return False
    fixed = _unaffected_by_writes(loop, steady_nodes(loop), aliasing)
    on_scalars = [node for node in nodes(loop.body) if not any(map(is_reference, node.operands))]
    tested_alone, tested = _branch_inputs(loop, fixed), _branch_inputs(loop, on_scalars)
    return any(
        node.result in (tested if isinstance(node.op, Load) else tested_alone) and any(map(is_reference, node.operands))
        for node in fixed
    )


def invariant_nodes(loop: Loop, steady: list[Node], aliasing: Aliasing) -> dict[Node, None]:
    """In their order. There are none in a loop that waits for another thread, which may have written anything."""
    if any(may_be_waiting(each, aliasing) for each in statements([loop]) if isinstance(each, Loop)):
        return {}
    found = _unaffected_by_writes(loop, steady, aliasing)
    polled = _branch_inputs(loop, found)  # A long `for` loop can wait too.
    return dict.fromkeys(node for node in found if node.result not in polled)
