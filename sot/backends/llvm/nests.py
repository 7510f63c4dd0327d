"""Loop nests: what one pass over memory computes, and in which order. Nothing here depends on the target."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TypeAlias

from sot.ir import sizes
from sot.ir.aliasing import root_of
from sot.ir.graph import Node, Operand, Value, is_array, operand_key
from sot.ir.sizes import Size
from sot.ir.types import DTYPES, DType
from sot.ops.elementwise import Elementwise
from sot.ops.primitives import (
    Assign,
    Convert,
    Count,
    Fill,
    Map,
    Reduce,
    Reinterpret,
    Walk,
    Window,
    array_operand,
    dtype_of,
)

_UNROLLED_REDUCTION = 4
_SHORT_AXIS = 4


@dataclass(frozen=True)
class Access:
    """Element (i, j, ...) lies `offset + i * strides[0] + ...` bytes into a root. Without one, that is its value."""

    root: Value | None
    dtype: DType
    offset: Size
    strides: tuple[Size, ...]


@dataclass(frozen=True)
class Scalar:
    key: object
    dtype: DType
    operand: Operand = field(compare=False)


@dataclass(frozen=True)
class Operation:
    """Operands are earlier terms of the nest, by number. Without a function, it converts its operand."""

    function: Elementwise | None
    dtype: DType
    operands: tuple[int, ...]
    may_fault: bool
    name: str = field(compare=False)
    node: Node = field(compare=False)


Term: TypeAlias = Access | Scalar | Operation


@dataclass
class Nest:
    """Axes are in loop order, and vectors run along the last one."""

    node: Node
    extents: list[Size]
    reduced: list[bool]
    terms: list[Term]
    result: int
    target: Access | None  # None if everything is reduced to one number.
    reduction: Reduce | None

    @property
    def reads(self) -> list[Access]:
        return [term for term in self.terms if isinstance(term, Access) and term.root]

    @property
    def accesses(self) -> list[Access]:
        return [term for term in (*self.terms, self.target) if isinstance(term, Access)]

    @property
    def operations(self) -> list[Operation]:
        return [term for term in self.terms if isinstance(term, Operation)]

    @property
    def may_fault(self) -> bool:
        return any(each.may_fault for each in self.operations) or bool(self.reduction and self.reduction.may_fault)

    @property
    def cost(self) -> int:
        """Of one element, in about a thirtieth of a nanosecond."""
        widths = sum(max(1, access.dtype.itemsize // 4) for access in self.accesses)
        return 1 + widths + sum(each.function.cost if each.function else 1 for each in self.operations)

    def inputs(self, operation: Operation) -> tuple[DType, ...]:
        return tuple(self.terms[index].dtype for index in operation.operands)

    def is_library_loop(self, term: Term) -> bool:
        return isinstance(term, Operation) and bool(
            term.function and not term.function.formula(self.inputs(term), False)
        )

    def needed_for(self, index: int, is_known: Callable[[int], bool]) -> Iterator[int]:
        """The terms to evaluate for one, in order."""
        needed, pending = {index}, [index]
        while pending:
            term = self.terms[number := pending.pop()]
            if isinstance(term, Operation) and not is_known(number):
                pending += set(term.operands) - needed
                needed.update(term.operands)
        return iter(sorted(needed))


def byte_offset(value: Value) -> Size:
    """Of a view's first element from its root's."""
    offset: Size = 0
    while value.node and value.node.op.is_view:
        op, base = value.node.op, array_operand(value.node)
        if isinstance(op, Window):
            offset += sum(
                walk.start * stride for walk, stride in zip(op.walks(value.node), base.array.strides, strict=True)
            )
        else:
            assert isinstance(op, Reinterpret)
            offset += op.offset
        value = base
    return offset


def compose(inner: Sequence[Walk], outer: Sequence[Walk]) -> tuple[Walk, ...]:
    return tuple(
        walk
        if walk.axis is None
        else Walk(
            walk.start + walk.step * outer[walk.axis].start, walk.step * outer[walk.axis].step, outer[walk.axis].axis
        )
        for walk in inner
    )


def _broadcast(operand: Operand, walks: Sequence[Walk]) -> tuple[Walk, ...]:
    shape = operand.array.shape if isinstance(operand, Value) and is_array(operand) else ()
    return tuple(
        Walk(0, 0, None) if size == 1 else walk
        for size, walk in zip(shape, walks[len(walks) - len(shape) :], strict=True)
    )


class _Terms:
    def __init__(self, rank: int, is_deferred: Callable[[Value], bool]) -> None:
        self._rank, self._is_deferred = rank, is_deferred
        self.numbers: dict[Term, int] = {}
        self.terms: list[Term] = []
        self._known: dict[tuple[Value, tuple[Walk, ...]], int] = {}

    def add(self, term: Term) -> int:
        if term not in self.numbers:
            self.numbers[term] = len(self.terms)
            self.terms.append(term)
        return self.numbers[term]

    def access(
        self, root: Value | None, dtype: DType, offset: Size, strides: Sequence[Size], walks: Sequence[Walk]
    ) -> Access:
        along: list[Size] = [0] * self._rank
        for stride, walk in zip(strides, walks, strict=True):
            offset += stride * walk.start
            if walk.axis is not None:
                along[walk.axis] += stride * walk.step
        return Access(root, dtype, offset, tuple(along))

    def memory(self, value: Value, walks: Sequence[Walk]) -> Access:
        return self.access(root_of(value), value.array.dtype, byte_offset(value), value.array.strides, walks)

    def converted(self, operand: Operand, dtype: DType, walks: Sequence[Walk], node: Node) -> int:
        if not (isinstance(operand, Value) and is_array(operand)):
            return self.add(Scalar(operand_key(operand), dtype, operand))
        number = self.element(operand, _broadcast(operand, walks))
        if operand.array.dtype == dtype:
            return number
        return self.add(Operation(None, dtype, (number,), Convert(operand.array.dtype, dtype).may_fault, "cast", node))

    def element(self, value: Value, walks: tuple[Walk, ...]) -> int:
        if not self._is_deferred(value):
            return self.add(self.memory(value, walks))
        if (value, walks) not in self._known:
            assert value.node
            self._known[value, walks] = self.computed(value.node, walks)
        return self._known[value, walks]

    def computed(self, node: Node, walks: tuple[Walk, ...]) -> int:
        op = node.op
        assert node.result
        dtype = dtype_of(node.result)
        if isinstance(op, Window):
            return self.element(array_operand(node), compose(op.walks(node), walks))
        if isinstance(op, Count):
            return self.add(self.access(None, DTYPES["l"], 0, [1], walks))
        if isinstance(op, Convert | Fill):
            return self.converted(node.operands[0], dtype, walks, node)
        assert isinstance(op, Map)
        operands = tuple(
            self.converted(each, wanted, walks, node) for each, wanted in zip(node.operands, op.inputs, strict=True)
        )
        return self.add(Operation(op.function, dtype, operands, op.may_fault, op.alias or op.function.name, node))


def build_nest(node: Node, is_deferred: Callable[[Value], bool]) -> Nest:
    op = node.op
    shape = (array_operand(node) if isinstance(op, Assign | Reduce) else node.result).array.shape  # type: ignore[union-attr]
    terms = _Terms(len(shape), is_deferred)
    walks = tuple(Walk(0, 1, axis) for axis in range(len(shape)))
    if not isinstance(op, Reduce):
        written = array_operand(node) if isinstance(op, Assign) else node.result
        assert written
        result = (
            terms.converted(node.operands[1], written.array.dtype, walks, node)
            if isinstance(op, Assign)
            else terms.computed(node, walks)
        )
        return _arrange(
            Nest(node, list(shape), [False] * len(shape), terms.terms, result, terms.memory(written, walks), None)
        )

    source, reduced = array_operand(node), [axis in op.axes for axis in range(len(shape))]
    target = None
    if node.result and is_array(node.result):
        kept = [
            Walk(0, 0, None) if reduced[walk.axis or 0] else walk
            for walk in walks
            if op.keepdims or not reduced[walk.axis or 0]
        ]
        target = terms.memory(node.result, kept)
    lengths = [shape[axis] for axis in op.axes]
    count = sizes.product(lengths)
    if target and isinstance(count, int) and 0 < count <= _UNROLLED_REDUCTION:
        result = -1
        for picks in product(*(range(sizes.estimate(length)) for length in lengths)):
            fixed = dict(zip(op.axes, picks, strict=True))
            term = terms.element(
                source,
                tuple(Walk(fixed[axis], 0, None) if reduced[axis] else walks[axis] for axis in range(len(shape))),
            )
            result = (
                term
                if result < 0
                else terms.add(Operation(op.function, op.dtype, (result, term), op.may_fault, op.alias, node))
            )
        extents = [1 if is_reduced else size for size, is_reduced in zip(shape, reduced, strict=True)]
        return _arrange(Nest(node, extents, [False] * len(shape), terms.terms, result, target, None))
    return _arrange(Nest(node, list(shape), reduced, terms.terms, terms.element(source, walks), target, op))


def _inner_cost(nest: Nest, axis: int) -> float:
    """What an element costs if vectors run along this axis."""
    total = 0.0
    for access in nest.accesses:
        stride = abs(sizes.estimate(access.strides[axis]))
        weight = 1.5 if access is nest.target else 1.0
        total += weight * (0.2 if not stride else 1 if stride == access.dtype.itemsize else 3 + min(stride, 4096) / 512)
    extent = nest.extents[axis]
    return total * (1 + _SHORT_AXIS / max(sizes.estimate(extent), 1)) + 8 * nest.reduced[axis] / max(
        sizes.estimate(extent), 1
    )


def _with_axes(nest: Nest, groups: list[list[int]]) -> Nest:
    """Each group of axes becomes one, with the stride of its last."""

    def moved(term: Term) -> Term:
        if not isinstance(term, Access):
            return term
        return replace(term, strides=tuple(term.strides[group[-1]] if group else 0 for group in groups))

    target = nest.target and moved(nest.target)
    assert target is None or isinstance(target, Access)
    return replace(
        nest,
        extents=[sizes.product(nest.extents[axis] for axis in group) for group in groups],
        reduced=[nest.reduced[group[0]] if group else not target for group in groups],
        terms=list(map(moved, nest.terms)),
        target=target,
    )


def _arrange(nest: Nest) -> Nest:
    """Joins axes that are one run in memory, and orders the loops: kept axes, reduced axes, the vector axis."""
    accesses = nest.accesses
    axes = [axis for axis, extent in enumerate(nest.extents) if extent != 1]
    axes.sort(key=lambda axis: -sum(abs(sizes.estimate(access.strides[axis])) for access in accesses))
    groups: list[list[int]] = []
    for axis in axes:
        previous = groups[-1][-1] if groups else None
        if (
            previous is not None
            and nest.reduced[previous] == nest.reduced[axis]
            and all(access.strides[previous] == access.strides[axis] * nest.extents[axis] for access in accesses)
        ):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    nest = _with_axes(nest, groups or [[]])
    inner = min(reversed(range(len(nest.extents))), key=lambda axis: _inner_cost(nest, axis))
    outer = sorted((axis for axis in range(len(nest.extents)) if axis != inner), key=nest.reduced.__getitem__)
    nest = _with_axes(nest, [[axis] for axis in (*outer, inner)])
    if nest.reduction and not any(nest.reduced):
        nest.reduction = None
    return nest
