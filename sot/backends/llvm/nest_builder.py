"""Builds the nest of a node, taking in the arrays that were deferred to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

from sot.backends.llvm.nests import Access, Nest, Operation, Position, Scalar, Shifts, Term
from sot.ir import sizes
from sot.ir.aliasing import root_of
from sot.ir.graph import Node, Operand, Value, is_array, operand_key
from sot.ir.sizes import Size
from sot.ir.types import DTYPES, DType
from sot.ops.elementwise import ADD
from sot.ops.movement import Compress, Expand, Gather, Scan, Scatter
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
from sot.ops.reductions import UNROLLED_REDUCTION, identity

_INDEX = DTYPES["l"]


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


FIRST = Position(0, 0, None)


def along_axes(rank: int) -> tuple[Position, ...]:
    return tuple(Position(0, 1, axis) for axis in range(rank))


def _scaled(shifts: Shifts, factor: Size) -> Shifts:
    return tuple((term, own * factor) for term, own in shifts if factor != 0)


def compose(walks: Sequence[Walk], positions: Sequence[Position]) -> tuple[Position, ...]:
    """From positions in a view to positions in its base."""

    def through(walk: Walk) -> Position:
        start, step, axis, shifts = FIRST if walk.axis is None else positions[walk.axis]
        return Position(walk.start + walk.step * start, walk.step * step, axis, _scaled(shifts, walk.step))

    return tuple(map(through, walks))


def in_base(view: Value, positions: tuple[Position, ...]) -> tuple[Value, tuple[Position, ...]]:
    """The same elements in the nearest array that is not a window on another."""
    while view.node and isinstance(view.node.op, Window):
        positions, view = compose(view.node.op.walks(view.node), positions), array_operand(view.node)
    return view, positions


def _broadcast(array: Value, positions: Sequence[Position]) -> tuple[Position, ...]:
    shape = array.array.shape
    own = positions[len(positions) - len(shape) :]
    return tuple(FIRST if size == 1 else position for size, position in zip(shape, own, strict=True))


class _Terms:
    def __init__(self, rank: int, is_deferred: Callable[[Value], bool]) -> None:
        self._rank, self._is_deferred = rank, is_deferred
        self._numbers: dict[Term, int] = {}
        self._known: dict[tuple[Value, tuple[Position, ...]], int] = {}
        self.terms: list[Term] = []
        self.ramps: set[int] = set()

    def add(self, term: Term) -> int:
        if term not in self._numbers:
            self._numbers[term] = len(self.terms)
            self.terms.append(term)
        return self._numbers[term]

    def _access(self, first: Access, strides: Sequence[Size], positions: Sequence[Position]) -> Access:
        along: list[Size] = [0] * self._rank
        offset, shifts = first.offset, first.shifts
        for stride, position in zip(strides, positions, strict=True):
            offset += stride * position.start
            shifts += _scaled(position.shifts, stride)
            if position.axis is not None:
                along[position.axis] += stride * position.step
        return replace(first, offset=offset, strides=tuple(along), shifts=shifts)

    def memory(self, value: Value, positions: Sequence[Position]) -> Access:
        first = Access(root_of(value), value.array.dtype, byte_offset(value), (), origin=(value, tuple(positions)))
        return self._access(first, value.array.strides, positions)

    def converted(self, operand: Operand, dtype: DType, positions: Sequence[Position], node: Node) -> int:
        if not (isinstance(operand, Value) and is_array(operand)):
            return self.add(Scalar(operand_key(operand), dtype, operand))
        number = self.element(operand, _broadcast(operand, positions))
        if operand.array.dtype == dtype:
            return number
        return self.add(Operation(None, dtype, (number,), Convert(operand.array.dtype, dtype).may_fault, "cast", node))

    def looked_up(self, indices: Sequence[Operand], positions: Sequence[Position], node: Node) -> list[Position]:
        return [Position(0, 0, None, ((self.converted(each, _INDEX, positions, node), 1),)) for each in indices]

    def element(self, value: Value, positions: tuple[Position, ...]) -> int:
        if not self._is_deferred(value):
            return self.add(self.memory(value, positions))
        if (value, positions) not in self._known:
            assert value.node
            self._known[value, positions] = self.computed(value.node, positions)
        return self._known[value, positions]

    def computed(self, node: Node, positions: tuple[Position, ...]) -> int:
        op = node.op
        assert node.result
        dtype = dtype_of(node.result)
        if isinstance(op, Window):
            return self.element(array_operand(node), compose(op.walks(node), positions))
        if isinstance(op, Count):
            return self.add(self._access(Access(None, _INDEX, 0, ()), [1], positions))
        if isinstance(op, Convert | Fill):
            return self.converted(node.operands[0], dtype, positions, node)
        if isinstance(op, Gather):
            base, indices = array_operand(node), node.operands[1:]
            end = op.axis + len(positions) - base.array.rank + len(indices)
            found = self.looked_up(indices, positions[op.axis : end], node)
            self.ramps.update(each.shifts[0][0] for each in found if op.is_ramp)
            return self.element(base, (*positions[: op.axis], *found, *positions[end:]))
        assert isinstance(op, Map)
        pairs = zip(node.operands, op.inputs, strict=True)
        operands = tuple(self.converted(each, wanted, positions, node) for each, wanted in pairs)
        return self.add(Operation(op.function, dtype, operands, op.may_fault, op.alias or op.function.name, node))


def is_nest(node: Node) -> bool:
    """Whether it is computed by loops of our own, unless it is deferred."""
    is_computed = is_array(node.result) and isinstance(node.op, Map | Convert | Fill | Count | Gather)
    return is_computed or isinstance(node.op, Reduce | Assign | Scatter | Compress | Expand | Scan)


def iteration_shape(node: Node) -> tuple[Size, ...]:
    """The elements that a node's loops visit."""
    if isinstance(node.op, Scatter):
        shapes = [array_operand(node, index).array.shape for index in range(2, len(node.operands))]
        rank = max(map(len, shapes))
        columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
        common = [next((size for size in column if size != 1), 1) for column in columns]
        return (*common, *array_operand(node).array.shape[len(shapes) :])
    model = array_operand(node) if isinstance(node.op, Assign | Reduce | Compress | Expand) else node.result
    assert model
    return model.array.shape


class _NestBuilder:
    def __init__(self, node: Node, is_deferred: Callable[[Value], bool]) -> None:
        self.node, self.shape = node, iteration_shape(node)
        self.terms, self.positions = _Terms(len(self.shape), is_deferred), along_axes(len(self.shape))

    def _nest(self, result: int, target: Access | None, reduction: Reduce | None = None) -> Nest:
        reduced = [bool(reduction and axis in reduction.axes) for axis in range(len(self.shape))]
        return Nest(self.node, list(self.shape), reduced, self.terms.terms, result, target, reduction, self.terms.ramps)

    def _operand(self, index: int) -> int:
        operand = self.node.operands[index]
        return self.terms.converted(operand, dtype_of(operand), self.positions, self.node)

    def build(self) -> Nest:
        node, op, terms = self.node, self.node.op, self.terms
        if isinstance(op, Reduce):
            return self._reduction(op)
        if isinstance(op, Scatter):
            return self._scatter(op)
        written = array_operand(node) if op.writes else node.result
        assert written
        if isinstance(op, Compress):
            return replace(self._nest(self._operand(1), terms.memory(written, [FIRST])), mask=self._operand(0))
        target = terms.memory(written, self.positions)
        if isinstance(op, Expand):
            values = terms.add(terms.memory(array_operand(node, 2), [FIRST]))
            return replace(self._nest(values, target), mask=self._operand(1))
        if isinstance(op, Scan):
            running = Reduce(op.function, (len(self.shape) - 1,), op.dtype, alias="accumulate")
            return self._nest(self._operand(0), target, running)
        if isinstance(op, Assign):
            return self._nest(terms.converted(node.operands[1], target.dtype, self.positions, node), target)
        return self._nest(terms.computed(node, self.positions), target)

    def _scatter(self, op: Scatter) -> Nest:
        node, terms, array = self.node, self.terms, array_operand(self.node)
        indices = node.operands[2:]
        end = len(self.shape) - array.array.rank + len(indices)
        target = terms.memory(array, (*terms.looked_up(indices, self.positions[:end], node), *self.positions[end:]))
        result = terms.converted(node.operands[1], target.dtype, self.positions, node)
        if op.function:
            operands = (terms.add(target), result)
            result = terms.add(Operation(op.function, target.dtype, operands, op.may_fault, op.function.name, node))
        return self._nest(result, target)

    def _reduction(self, op: Reduce) -> Nest:
        node, terms = self.node, self.terms
        target = None
        if node.result and is_array(node.result):
            kept = [FIRST if axis in op.axes else each for axis, each in enumerate(self.positions)]
            target = terms.memory(node.result, [each for each in kept if op.keepdims or each is not FIRST])
        lengths = [self.shape[axis] for axis in op.axes]
        count = sizes.product(lengths)
        if not (target and isinstance(count, int) and 0 < count <= UNROLLED_REDUCTION):
            return self._nest(self._operand(0), target, op)

        zero = identity(op.function, op.dtype)  # A sum starts from it, which turns -0.0 into 0.0.
        is_float_sum = op.function is ADD and op.dtype.kind in "fc"
        addends = [terms.add(Scalar(operand_key(zero), op.dtype, zero))] if is_float_sum else []
        for picks in product(*(range(sizes.estimate(length)) for length in lengths)):
            fixed = {axis: Position(pick, 0, None) for axis, pick in zip(op.axes, picks, strict=True)}
            positions = tuple(fixed.get(axis, each) for axis, each in enumerate(self.positions))
            addends.append(terms.element(array_operand(node), positions))
        total = reduce(
            lambda *pair: terms.add(Operation(op.function, op.dtype, pair, op.may_fault, op.alias, node)), addends
        )
        self.shape = tuple(1 if axis in op.axes else size for axis, size in enumerate(self.shape))
        return self._nest(total, target)


def build_nest(node: Node, is_deferred: Callable[[Value], bool]) -> Nest:
    """Its axes are the node's own, still to be arranged."""
    return _NestBuilder(node, is_deferred).build()
