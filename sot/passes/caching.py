"""Runs a costly loop invariant only once, where the first iteration is not sure to reach it.

The node stays where it is, behind a flag, and the loop carries its result from the first iteration that gets there.
So it never runs if the program would not have run it, and its errors, warnings and snapshot keep their place.
"""

from __future__ import annotations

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
    Value,
    geometry_values,
    nodes,
    regions,
    statements,
)
from sot.ir.types import BOOL, ScalarType
from sot.passes.editing import Uses, defined_in, used_values
from sot.passes.invariants import invariant_nodes, steady_nodes
from sot.passes.sharing import Sharing, is_costly

_LEAST_SIZE = 64  # Smaller arrays are computed on the stack in about the time that carrying them takes.


def _gather(region: Region, node: Node, invariants: dict[Node, None], uses: Uses) -> tuple[Region, int]:
    """Takes out the node and what only it needs. Returns them, and the earliest place to which they can go.

    An earlier place keeps the branch out of the way of fusion.
    """
    place = region.index(node)
    group = {node}
    needed = {*used_values(node), *(node.snapshot.operands if node.snapshot else ())}
    taken = [region.pop(place)]
    for index in reversed(range(place)):
        earlier = region[index]
        if not isinstance(earlier, Node) or earlier.op.has_effect or earlier.op.is_check or earlier.result is None:
            break
        if earlier.result in needed:
            if not (earlier in invariants and uses[earlier.result] <= group):
                break
            group.add(earlier)
            needed.update(used_values(earlier))
            taken.append(region.pop(index))
        place = index
    return taken[::-1], place


def _thread(region: Region, site: Block, path: set[object], labels: set[Label], state: list[Operand | None]) -> None:
    """Passes `state`, the flag and the result so far, along every jump within the loop."""
    (result,) = site.label.parameters
    for statement in region:
        if statement is site:
            flag, known = state
            assert isinstance(flag, Value)
            site.body.insert(0, If(flag, True, [Jump(site.label, [known])]))
            state = [True, result]
        elif isinstance(statement, Jump) and statement.label in labels:
            statement.arguments = [*statement.arguments, *state]
        elif isinstance(statement, Block | Loop) and statement in path:
            own = [Value(BOOL, "is_known"), Value(result.type, result.name)]
            statement.label.parameters = [*statement.label.parameters, *own]
            statement.label.cached.update(own)
            if isinstance(statement, Loop):
                statement.arguments, state = [*statement.arguments, *state], [*own]
            _thread(statement.body, site, path, labels | {statement.label}, state)
            state = [*own]
        elif isinstance(statement, If | Block | Loop):
            _thread(statement.body, site, path, labels, state)


def _run_once(loop: Loop, node: Node, invariants: dict[Node, None], uses: Uses) -> Block:
    result = node.result
    assert result
    region = next(each for each in regions(loop.body) if node in each)
    group, place = _gather(region, node, invariants, uses)
    node.result = computed = Value(result.type, result.name)
    computed.node, result.node = node, None
    label = Label([result])
    site = Block(label, [*group, Jump(label, [computed])], runs_once=True)
    region.insert(place, site)
    enclosing = (each for each in statements([loop]) if isinstance(each, Block | Loop))
    _thread([loop], site, {each for each in enclosing if site in statements(each.body)}, set(), [False, None])
    return site


def _can_be_carried(value: Value, loop: Loop, sharing: Sharing) -> bool:
    if isinstance(value.type, ScalarType):
        return not value.type.is_python
    return sharing.is_transient(value) and defined_in([loop]).isdisjoint(geometry_values(value))


def cache_loop_invariants(graph: Graph) -> None:
    cached: set[Value] = set()
    done: set[Node] = set()
    sharing = uses = None
    for loop in [each for each in statements(graph.body) if isinstance(each, Loop)]:
        if not (any(is_costly(node, _LEAST_SIZE) for node in nodes(loop.body)) and loop.repeats):
            continue
        steady = [node for node in steady_nodes(loop, cached) if node not in done]
        if not any(is_costly(node, _LEAST_SIZE) for node in steady):
            continue
        # What is carried here changes neither who reads a value nor which memory it has.
        sharing, uses = sharing or Sharing(graph), uses or Uses(graph.body)
        invariants = invariant_nodes(loop, steady, sharing.aliasing)
        for node in reversed(invariants):
            result = node.result
            if node not in done and result and is_costly(node, _LEAST_SIZE) and _can_be_carried(result, loop, sharing):
                done.update(nodes(_run_once(loop, node, invariants, uses).body))
                cached.add(result)
