"""Removes writes that nothing can see: those that are overwritten, and those to an array that is never read.

An exit between two writes does no harm as long as CPython then goes on to the second. So only a node that may raise
stands in the way.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TypeAlias

from sot.ir.aliasing import Aliasing, is_fresh, root_of
from sot.ir.graph import Graph, Node, Region, Value, is_array, nodes, regions
from sot.ir.sizes import Size
from sot.ops.primitives import Allocate, Assign, Fill, Slice, Store, array_operand, size_operands
from sot.passes.editing import may_raise, operands_of, splice, users

Box: TypeAlias = tuple[tuple[Size, Size], ...]  # A start and a stop for each axis.

_MOST_ARRAYS = _MOST_BOXES = 8  # That are followed at once, which keeps the time linear.


def _whole(array: Value) -> Box:
    return tuple((0, size) for size in array.array.shape)


def _written_box(node: Node) -> tuple[Value, Box]:
    """The array that is written, as far up its slices as the elements form a box."""
    array = array_operand(node)
    box = tuple((at, at + 1) for at in size_operands(node, 2)) if isinstance(node.op, Store) else _whole(array)
    while (view := array.node) and isinstance(view.op, Slice) and set(view.op.steps) <= {0, 1}:
        if any(span != (0, 1) for axis, span in enumerate(box) if axis not in view.op.axes):
            break  # An axis that the slice added may have been cut to nothing.
        spans = [(start, (0, 1) if axis is None else box[axis]) for start, _, axis in view.op.walks(view)]
        array, box = array_operand(view), tuple((start + low, start + high) for start, (low, high) in spans)
    return array, box


def _joined(first: Box, second: Box) -> Box | None:
    differing = [axis for axis, (one, other) in enumerate(zip(first, second, strict=True)) if one != other]
    if len(differing) == 1:
        (axis,) = differing
        for (start, middle), (next_start, stop) in ((first[axis], second[axis]), (second[axis], first[axis])):
            if middle == next_start:
                return (*first[:axis], (start, stop), *first[axis + 1 :])
    return None


def _add_box(boxes: list[Box], box: Box) -> None:
    for other in boxes:
        if joined := _joined(box, other):
            boxes.remove(other)
            return _add_box(boxes, joined)
    boxes[:] = [*boxes[1 - _MOST_BOXES :], box]
    return None


class _Overwrites:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._aliasing: Aliasing | None = None
        self.dead: list[Node] = []

    def _forget_read(self, later: dict[Value, list[Box]], node: Node) -> None:
        is_plain_write = isinstance(node.op, Assign | Store)
        for read in filter(is_array, () if node.op.is_view else node.operands[is_plain_write:]):
            for array in list(later):
                if root_of(array) is not root_of(read):
                    self._aliasing = self._aliasing or Aliasing(self._graph)
                    if not self._aliasing.may_alias(array, read):
                        continue
                del later[array]

    def scan(self, region: Region) -> None:
        later: dict[Value, list[Box]] = {}  # What is going to be written before it is read.
        for node in reversed(region):
            if not isinstance(node, Node):
                later.clear()
                continue
            if isinstance(node.op, Assign | Store):
                if node.operands[0] is node.operands[1]:
                    self.dead.append(node)
                    continue
                array, box = _written_box(node)
                boxes = later.setdefault(array, [])
                if box in boxes or _whole(array) in boxes:
                    self.dead.append(node)
                    continue
                _add_box(boxes, box)
                if len(later) > _MOST_ARRAYS:
                    del later[next(iter(later))]
            is_filled = isinstance(node.op, Allocate | Fill)
            if is_filled and node.result and _whole(node.result) in later.pop(node.result, ()):
                node.op, node.operands = Allocate(), ()
            if may_raise(node, self._graph.policy):
                later.clear()
            elif later:
                self._forget_read(later, node)


def _unread_writes(graph: Graph, writes: list[Node]) -> list[Node]:
    by_root = defaultdict(list)
    for node in writes:
        if is_fresh(root := root_of(array_operand(node))):
            by_root[root].append(node)
    for user in users(graph.body) if by_root else ():
        is_addressing = isinstance(user, Node) and (user.op.is_view or isinstance(user.op, Assign | Store))
        for operand in filter(is_array, operands_of(user)[is_addressing:]):
            by_root.pop(root_of(operand), None)
    return [node for found in by_root.values() for node in found]


def remove_dead_stores(graph: Graph) -> None:
    writes = [node for node in nodes(graph.body) if isinstance(node.op, Assign | Store)]
    if not writes:
        return
    overwrites = _Overwrites(graph)
    for region in regions(graph.body):
        overwrites.scan(region)
    if dead := [*overwrites.dead, *_unread_writes(graph, writes)]:
        splice(graph.body, {node: [] for node in dead})
