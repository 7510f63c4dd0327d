"""Keeps in a register the element that one iteration stores and the next one loads, as in `a[i] = f(a[i - 1])`."""

from __future__ import annotations

from sot.ir import sizes
from sot.ir.aliasing import Aliasing
from sot.ir.graph import (
    Block,
    Compare,
    Graph,
    If,
    Jump,
    Label,
    Loop,
    Node,
    Region,
    Value,
    is_array,
    nodes,
    regions,
    statements,
    values_in,
)
from sot.ir.sizes import Size
from sot.ir.types import BOOL
from sot.ops.primitives import Load, Store, array_operand, size_operands
from sot.passes.editing import checks_sizes


def _may_write(region: Region, array: Value, aliasing: Aliasing) -> bool:
    targets = (array_operand(node, index) for node in nodes(region) for index in node.op.writes)
    return any(is_array(target) and aliasing.may_alias(target, array) for target in targets)


def _indices_at(load: Node, loop: Loop, iteration: Size) -> list[Size]:
    assert loop.counter
    index = loop.counter.index
    return [
        sizes.substitute(size, lambda symbol: iteration if symbol.value is index else symbol.expr)
        for size in size_operands(load, 1)
    ]


def _feeding_store(load: Node, loop: Loop, aliasing: Aliasing) -> Node | None:
    """The store that every iteration makes last, to the element that the next one loads first."""
    assert loop.counter and loop.counter.index.symbol
    body, array = loop.body, array_operand(load)
    changing = {*loop.label.parameters, *(node.result for node in nodes(body))}
    changing.update(*(each.label.parameters for each in statements(body) if isinstance(each, Block | Loop)))
    if any(value in changing for operand in load.operands for value in values_in(operand)):
        return None
    wanted = _indices_at(load, loop, loop.counter.index.symbol.expr + 1)
    for place, store in enumerate(body):
        if isinstance(store, Node) and isinstance(store.op, Store) and store.operands[0] is array:
            is_skipped = any(isinstance(each, Jump) and each.label is loop.label for each in statements(body[:place]))
            is_overwritten = _may_write(body[: body.index(load)] + body[place + 1 :], array, aliasing)
            if size_operands(store, 2) == wanted and not is_skipped and not is_overwritten:
                return store
    return None


def _first_load(load: Node, loop: Loop) -> Region:
    """Loads ahead of the loop, if that runs at all. The block's parameter is the element."""
    assert loop.counter and load.result
    runs, loaded, label = Value(BOOL), Value(load.result.type), Label([Value(load.result.type)])
    runs.node = Node(Compare(">="), (loop.counter.stop - loop.counter.first, 1), runs, load.location)
    loaded.node = Node(Load(), (load.operands[0], *_indices_at(load, loop, loop.counter.first)), loaded, load.location)
    return [runs.node, Block(label, [If(runs, True, [loaded.node, Jump(label, [loaded])]), Jump(label, [None])])]


def _carry(loop: Loop, aliasing: Aliasing) -> Region:
    """Returns what must run before the loop."""
    before: Region = []
    for load in list(loop.body):
        if not isinstance(load, Node) or checks_sizes(load):
            break
        if isinstance(load.op, Load) and load.result and (store := _feeding_store(load, loop, aliasing)):
            before += _first_load(load, loop)
            assert isinstance(before[-1], Block)
            loop.body.remove(load)
            load.result.node = None
            loop.label.parameters.append(load.result)
            loop.arguments.append(before[-1].label.parameters[0])
            for jump in statements(loop.body):
                if isinstance(jump, Jump) and jump.label is loop.label:
                    jump.arguments.append(store.operands[1])
    return before


def carry_recurrences(graph: Graph) -> None:
    loops = [
        (region, each) for region in regions(graph.body) for each in region if isinstance(each, Loop) and each.counter
    ]
    aliasing = Aliasing(graph) if loops else None
    for region, loop in loops:
        assert aliasing
        place = region.index(loop)
        region[place:place] = _carry(loop, aliasing)
