"""Keeps in a register the element that one iteration stores and the next one loads, as in `a[i] = f(a[i - 1])`."""

from __future__ import annotations

from collections import defaultdict
from typing import TypeGuard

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
    Statement,
    Value,
    is_array,
    nodes,
    regions,
    values_in,
)
from sot.ir.sizes import Size
from sot.ir.types import BOOL
from sot.ops.primitives import Load, Store, array_operand, size_operands
from sot.passes.editing import defined_in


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


def _feeding_stores(load: Node, loop: Loop, aliasing: Aliasing) -> dict[Jump, Node] | None:
    """For each way round the loop, its last store, which is to the element that the next iteration loads."""
    assert loop.counter and loop.counter.index.symbol
    array, wanted = array_operand(load), _indices_at(load, loop, loop.counter.index.symbol.expr + 1)
    arrivals: defaultdict[Label, dict[Jump, Statement | None]] = defaultdict(dict)
    before_load: list[Statement | None] = []

    def follow(region: Region, last_write: Statement | None) -> None:
        for statement in region:
            before_load.extend([last_write] * (statement is load))
            if isinstance(statement, Node | Loop) and _may_write([statement], array, aliasing):
                last_write = statement
            if isinstance(statement, Jump):
                arrivals[statement.label][statement] = last_write
            if isinstance(statement, If | Block | Loop):
                follow(statement.body, last_write)
            if isinstance(statement, Block):
                writes = set(arrivals[statement.label].values())
                last_write = writes.pop() if len(writes) == 1 else statement

    def feeds(write: Statement | None) -> TypeGuard[Node]:
        is_store = isinstance(write, Node) and isinstance(write.op, Store) and write.operands[0] is array
        return isinstance(write, Node) and is_store and size_operands(write, 2) == wanted

    if not any(map(feeds, nodes(loop.body))):
        return None
    follow(loop.body, None)
    stores = {jump: write for jump, write in arrivals[loop.label].items() if feeds(write)}
    return stores if before_load == [None] and len(stores) == len(arrivals[loop.label]) else None


def _first_load(load: Node, loop: Loop) -> Block:
    """Its parameter is the element. If that is out of range, the first iteration does not load it."""
    assert loop.counter and load.result
    array, indices = array_operand(load), _indices_at(load, loop, loop.counter.first)
    loaded, label, body = Value(load.result.type), Label([Value(load.result.type)]), Region()
    for index, size in zip(indices, array.array.shape, strict=True):
        for margin in (each for each in (index, size - 1 - index) if sizes.interval(each)[0] < 0):
            fits = Value(BOOL)
            fits.node = Node(Compare(">="), (margin, 0), fits, load.location)
            body += [fits.node, If(fits, False, [Jump(label, [None])])]
    loaded.node = Node(Load(), (array, *indices), loaded, load.location)
    return Block(label, [*body, loaded.node, Jump(label, [loaded])])


def _carry(loop: Loop, aliasing: Aliasing) -> Region:
    """Returns what must run before the loop."""
    before, changing = Region(), defined_in(loop.body) | set(loop.label.parameters)
    loads = [(region, each) for region in regions(loop.body) for each in region if isinstance(each, Node)]
    for region, load in loads:
        if not (isinstance(load.op, Load) and load.result):
            continue
        is_steady = not any(value in changing for operand in load.operands for value in values_in(operand))
        if is_steady and (stores := _feeding_stores(load, loop, aliasing)):
            before.append(first := _first_load(load, loop))
            region.remove(load)
            load.result.node = None
            loop.label.parameters.append(load.result)
            loop.arguments.append(first.label.parameters[0])
            for jump, store in stores.items():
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
