"""Whether an assignment could overwrite what it has yet to read."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator

from sot.backends.llvm.footprints import are_disjoint, box_of, known_facts
from sot.backends.llvm.nest_builder import along_axes, in_base
from sot.backends.llvm.nests import Access, Nest, Position
from sot.ir.aliasing import Aliasing, root_of
from sot.ir.graph import Graph, Node, Value, is_array
from sot.ir.sizes import Size
from sot.ops.movement import Gather
from sot.ops.primitives import Window, array_operand


class Overlap(enum.IntEnum):
    NONE = enum.auto()
    POSSIBLE = enum.auto()  # Different roots, which may turn out to share memory.
    LIKELY = enum.auto()


def _walks_in_root(view: Value) -> tuple[Position, ...] | None:
    base, walks = in_base(view, along_axes(view.array.rank))
    return walks if base is root_of(view) else None


def _are_disjoint(first: Value, second: Value, facts: list[Size]) -> bool:
    mine, theirs = box_of(first), box_of(second)
    return mine.base is theirs.base and are_disjoint(mine, theirs, facts)


def _are_parallel(first: Value, second: Value) -> bool:
    """Two rows of a matrix, say: either the same elements in the same order, or none in common."""
    mine, theirs = _walks_in_root(first), _walks_in_root(second)
    if mine is None or theirs is None:
        return False
    return all(a == b or (a.axis is None and b.axis is None) for a, b in zip(mine, theirs, strict=True))


def _views_read(operand: object, is_deferred: Callable[[Value], bool], seen: set[Value]) -> Iterator[Value]:
    if isinstance(operand, Value) and is_array(operand) and operand not in seen:
        seen.add(operand)
        node = root_of(operand).node
        if node and is_deferred(operand):
            for each in node.operands:
                yield from _views_read(each, is_deferred, seen)
        else:
            yield operand


def hazards(
    graph: Graph, aliasing: Aliasing, node: Node, nest: Nest, is_deferred: Callable[[Value], bool]
) -> tuple[Overlap, list[Access]]:
    """For an assignment: how it overlaps its source, and the reads that must be tested at run time."""
    target, written = array_operand(node), nest.target
    assert written
    facts = known_facts(graph)
    shared = [view for view in _views_read(node.operands[1], is_deferred, set()) if root_of(view) is written.root]
    near = [view for view in shared if not _are_disjoint(view, target, facts)]
    if near and not all(read == written for read in nest.reads if read.root is written.root):
        is_plain = all(_reaches_unchanged(node.operands[1], view, is_deferred) for view in near)
        if not (
            is_plain and all(_are_parallel(view, target) and view.array.shape == target.array.shape for view in near)
        ):
            return Overlap.LIKELY, []
    others = [
        read
        for read in nest.reads
        if read.root and read.root is not written.root and aliasing.may_alias(read.root, target)
    ]
    if any(read.shifts for read in others):
        return Overlap.LIKELY, []
    return Overlap.POSSIBLE if others else Overlap.NONE, others


def _reaches_unchanged(operand: object, view: Value, is_deferred: Callable[[Value], bool]) -> bool:
    """Whether no gather or view of a deferred array rearranges the elements of `view` on their way."""
    pending, seen = [operand], set()
    while pending:
        value = pending.pop()
        if isinstance(value, Value) and is_deferred(value) and value not in seen:
            seen.add(value)
            assert value.node
            if isinstance(value.node.op, Window | Gather) and view in _views_read(value, is_deferred, set()):
                return False
            pending += value.node.operands
    return True
