"""Moves a costly loop invariant in front of its loop, if the first iteration is sure to reach it.

So it warns only where the program would. If it fails, it exits to the start of the loop, and CPython does what comes
before it and raises. Unlike a cached invariant, it leaves the loop as plain as back ends like it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sot.ir import recipes
from sot.ir.aliasing import root_of
from sot.ir.graph import (
    Block,
    Exit,
    Fault,
    Graph,
    Jump,
    Loop,
    Node,
    Snapshot,
    Statement,
    Value,
    nodes,
    regions,
    statements,
)
from sot.passes.editing import Site, Substitution, Uses, defined_in, may_raise, used_values
from sot.passes.invariants import invariant_nodes, steady_nodes
from sot.passes.sharing import Sharing, is_costly, is_reference


def _may_leave(statement: Statement, policy: Fault) -> bool:
    """Whether what follows it may not be reached."""
    inside = list(statements([statement]))
    labels = {each.label for each in inside if isinstance(each, Block | Loop)}
    return any(
        isinstance(each, Exit)
        or (isinstance(each, Jump) and each.label not in labels)
        or (isinstance(each, Loop) and not each.counter)
        or (isinstance(each, Node) and may_raise(each, policy))
        for each in inside
    )


def _may_be_kept(value: Value | None, sharing: Sharing, uses: Uses) -> bool:
    """If so, the program could tell that all iterations got one object."""
    if not (value and is_reference(value)) or sharing.is_transient(root_of(value)):
        return False
    return root_of(value) is value or any(
        isinstance(user, Jump | Loop) or (isinstance(user, Node) and user.op.is_opaque) for user in uses[value]
    )


def _movable(loop: Loop, invariants: dict[Node, None], sharing: Sharing, uses: Uses, policy: Fault) -> Iterator[Node]:
    staying = defined_in([loop])
    for statement in loop.body:
        is_ready = statement in invariants and staying.isdisjoint(used_values(statement))
        if is_ready and isinstance(statement, Node) and not _may_be_kept(statement.result, sharing, uses):
            staying.discard(statement.result)
            yield statement
        elif _may_leave(statement, policy):
            return


def _worth_moving(movable: list[Node], policy: Fault) -> list[Node]:
    """The costly nodes, what they need, and the checks. Cheap arithmetic is better fused into its readers."""
    needed: set[Value] = set()
    chosen = []
    for node in reversed(movable):
        if node.result in needed or is_costly(node) or may_raise(node, policy):
            needed.update(used_values(node))
            chosen.append(node)
    return chosen[::-1] if any(map(is_costly, chosen)) else []


def _first_snapshot(loop: Loop) -> Snapshot | None:
    """The loop's own, as it is in the first iteration. None if it holds a parameter that has no value yet."""
    start = Substitution()
    start.values.update(zip(loop.label.parameters, loop.arguments, strict=True))
    if loop.counter:
        start.values[loop.counter.index] = loop.counter.first
    if any(start.operand(value) is None for value in used_values(loop.snapshot)):
        return None
    recipe = recipes.with_operands(loop.snapshot.recipe, start.operand)
    return replace(loop.snapshot, recipe=recipe, operands=list(map(start.operand, loop.snapshot.operands)))


def _require_a_trip(graph: Graph, loop: Loop, node: Node) -> bool:
    """Whether the body runs at least once. If the inputs decide that, it becomes a precondition."""
    g = Site(graph, node).builder()
    has_a_trip = not loop.counter or g.can_assume(loop.counter.stop - loop.counter.first - 1)
    graph.preconditions = list(g.preconditions)
    return has_a_trip


def hoist_loop_invariants(graph: Graph) -> None:
    loops = [(region, each) for region in regions(graph.body) for each in region if isinstance(each, Loop)]
    sharing = uses = None
    for region, loop in reversed(loops):  # Inner ones first, so that a node can leave several.
        if not (any(map(is_costly, nodes(loop.body))) and loop.repeats):
            continue
        steady = steady_nodes(loop)
        if not any(map(is_costly, steady)):
            continue
        sharing, uses = sharing or Sharing(graph), uses or Uses(graph.body)
        movable = _movable(loop, invariant_nodes(loop, steady, sharing.aliasing), sharing, uses, graph.policy)
        moved = _worth_moving(list(movable), graph.policy)
        if not (moved and (start := _first_snapshot(loop)) and _require_a_trip(graph, loop, moved[0])):
            continue
        for node in moved:
            loop.body.remove(node)
            if node.snapshot:  # A guess that keeps failing must still be given up.
                on_frequent = node.snapshot.on_frequent
                node.snapshot = replace(start, on_frequent=on_frequent) if on_frequent else start
        place = region.index(loop)
        region[place:place] = moved
