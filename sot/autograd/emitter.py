"""Emits derivative code into regions. That code never warns, and its arithmetic needs no checks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from typing import cast as typed

from sot.ir import sizes
from sot.ir.builder import BasicBlock, Builder
from sot.ir.graph import (
    ALL_FAULTS,
    Block,
    Counter,
    If,
    Jump,
    Label,
    Loop,
    Node,
    Op,
    Operand,
    Precondition,
    Region,
    Snapshot,
    Value,
    is_array,
    type_of,
)
from sot.ir.sizes import Expr, Size, Symbol
from sot.ir.types import DTYPES, INT, SCALAR_TYPES, ArrayType, DType, Type
from sot.ops import elementwise as ew
from sot.ops.arguments import is_constant, is_number, shape_of
from sot.ops.casts import element_of
from sot.ops.layout import iteration_order, stretch
from sot.ops.movement import Gather, Scan, Scatter
from sot.ops.primitives import (
    Allocate,
    Assign,
    Convert,
    Fill,
    Load,
    Map,
    Reduce,
    Reinterpret,
    Semantics,
    Store,
    Window,
    array_operand,
    dtype_of,
)
from sot.ops.reductions import emit_reduce
from sot.ops.shapes import permute
from sot.utils.errors import BreakGraphError, Reason


def quiet(op: Op) -> Op:
    """The same op without NumPy's floating-point warnings, which lets it move, fuse and vanish freely."""
    if not op.may_fault:
        return op
    if isinstance(op, Reduce | Scan) or (isinstance(op, Map) and op.inputs[-1].kind in "fc"):
        return replace(op, is_quiet=True)
    if isinstance(op, Convert) and op.wanted.kind in "fc":
        return replace(op, is_checked=True)
    return replace(op, may_warn=False) if isinstance(op, Scatter) else op


def is_float(leaf: Any) -> bool:
    return (is_array(leaf) or is_number(leaf)) and dtype_of(leaf).kind == "f"


def order_of(kind: ArrayType) -> tuple[int, ...]:
    return tuple(range(kind.rank)) if kind.is_dense() else kind.order


def dense_like(kind: ArrayType, shape: Sequence[Size] | None = None) -> ArrayType:
    return ArrayType.dense(kind.dtype, kind.shape if shape is None else shape, order_of(kind))


def derivative_type(operand: Operand) -> Type:
    kind = type_of(operand)
    return dense_like(kind) if isinstance(kind, ArrayType) else SCALAR_TYPES[dtype_of(operand).type]


def common_shape(operands: Sequence[Operand]) -> list[Size]:
    """Of operands that are known to broadcast."""
    rank = max(len(shape_of(each)) for each in operands)
    columns = zip(*((1,) * (rank - len(shape_of(each))) + shape_of(each) for each in operands), strict=True)
    return [next((size for size in column if size != 1), 1) for column in columns]


def view_type(view: Node) -> ArrayType:
    """What the type of a view has to be, given its base. Only its shape and dtype are read."""
    assert view.result
    base, kind = array_operand(view).array, view.result.array
    if isinstance(view.op, Window):
        strides: list[Size] = [0] * kind.rank
        for walk, stride in zip(view.op.walks(view), base.strides, strict=True):
            if walk.axis is not None:
                strides[walk.axis] = stride * walk.step
        return replace(kind, strides=tuple(strides), writeable=base.writeable)
    assert isinstance(view.op, Reinterpret)
    if view.op.attribute:
        return replace(kind, strides=base.strides)
    is_possible = all(
        sizes.estimate(size) == 1 or sizes.estimate(own) == sizes.estimate(dense)
        for size, own, dense in zip(
            base.shape, base.strides, ArrayType.dense(base.dtype, base.shape).strides, strict=True
        )
    )
    if not is_possible and all(sizes.estimate(stride) < 0 for stride in base.strides[-1:]):
        raise BreakGraphError(Reason.NO_DERIVATIVE, "a reversed array is reshaped", *view.location[:2])
    return replace(ArrayType.dense(kind.dtype, kind.shape), writeable=base.writeable)


class Emitter(Builder):
    """A builder that appends to a region. `exit_at` gives the snapshot for a line, or with None a shared one."""

    def __init__(
        self,
        exit_at: Callable[..., Snapshot],
        raising_exit: Snapshot,
        preconditions: dict[Precondition, None],
    ) -> None:
        super().__init__(self)
        self.exit_at, self.raising_exit, self.preconditions = exit_at, raising_exit, preconditions
        self.location = raising_exit.location
        self.muted = ALL_FAULTS
        self.has_selections = False  # Whether values that are not selected, and may be NaN, have cotangents.

    def snapshot(self, speculative: bool = False) -> Snapshot:
        return self.exit_at(None)

    def raising_snapshot(self) -> Snapshot:
        return self.raising_exit

    def note_effect(self) -> None:
        """An exit starts the whole gradient again, so none needs to follow an effect."""

    def failed_guesses(self) -> int:
        return 0

    @property
    def region(self) -> Region:
        return typed(Region, self.block.nodes)

    @contextmanager
    def into(self, region: Region) -> Iterator[Region]:
        previous, self.block = self.block, BasicBlock(nodes=typed(list[Node], region))
        try:
            yield region
        finally:
            self.block = previous

    def exit_for(self, node: Node) -> Snapshot | None:
        """Each snapshot costs code, so a node that can only run out of memory has none for its own line."""
        if node.op.is_view or isinstance(node.op, Load | Store):
            return None
        if node.snapshot and node.snapshot.on_frequent:
            return replace(
                self.exit_at(node.location, node.snapshot.on_frequent), on_frequent=node.snapshot.on_frequent
            )
        if node.op.is_unrepeatable:
            return self.raising_exit
        return self.exit_at(node.location if node.op.is_check or node.op.may_fault else None)

    def emit(self, op: Op, operands: Sequence[Operand], result: Value | None, speculative: bool = False) -> None:
        node = Node(quiet(op), tuple(operands), result, self.location, None, self.muted)
        node.snapshot = self.exit_for(node)
        if result:
            result.node = node
        self.region.append(node)

    def either(self, condition: Value, if_true: Callable[[], object], if_false: Callable[[], object]) -> None:
        label = Label()
        with self.into([]) as first:
            if_true()
        with self.into([If(condition, True, [*first, Jump(label, [])])]) as body:
            if_false()
        self.region.append(Block(label, [*body, Jump(label, [])]))

    @contextmanager
    def repeating(self, trips: Size) -> Iterator[Expr]:
        label, index = Label(), Value(INT, "step")
        highest = max(sizes.interval(trips)[1] - 1, 0)
        index.symbol = Symbol(index, lowest=0, highest=highest, estimate=max(sizes.estimate(trips) // 2, 1))
        index.symbol.lower_bounds, index.symbol.upper_bounds = (0,), (trips - 1,)
        with self.into([]) as body:
            yield index.symbol.expr
        self.region.append(Loop(label, [], Counter(index, 0, trips), [*body, Jump(label, [])], self.snapshot()))

    def view(self, op: Op, operands: Sequence[Operand], like: ArrayType, shape: Sequence[Size]) -> Value:
        result = self.value(op, operands, replace(like, shape=tuple(shape)))
        assert result.node
        result.type = view_type(result.node)
        return result

    def reshaped(self, array: Value, shape: Sequence[Size]) -> Value:
        """In C order. It copies unless the array is dense."""
        dense = (
            array if array.array.is_dense() else self.copy(array, ArrayType.dense(array.array.dtype, array.array.shape))
        )
        return self.view(Reinterpret(), [dense], dense.array, shape)

    def laid_over(self, flat: Value, kind: ArrayType) -> Value:
        """A dense vector seen as an array of this dense type."""
        order = order_of(kind)
        stored = flat if kind.rank == 1 else self.reshaped(flat, [kind.shape[axis] for axis in order])
        return stored if kind.is_dense() else permute(self, stored, [order.index(axis) for axis in range(kind.rank)])

    def number(self, operand: Operand, dtype: DType) -> Operand:
        """A NumPy scalar."""
        operand = element_of(self, operand)
        if is_constant(operand):
            constant: Operand = dtype.type(operand)
            return constant
        if type_of(operand) == SCALAR_TYPES[dtype.type]:
            return operand
        return self.value(Convert(dtype_of(operand), dtype), [operand], SCALAR_TYPES[dtype.type])

    def converted(self, operand: Operand, dtype: DType) -> Operand:
        if not (is_array(operand) and operand.array.rank):
            return self.number(operand, dtype)
        kind = ArrayType.dense(dtype, operand.array.shape, order_of(operand.array))
        return (
            operand
            if operand.array.dtype == dtype
            else self.value(Convert(operand.array.dtype, dtype), [operand], kind)
        )

    def zeros(self, kind: Type) -> Any:
        """An array is one that fuses with its readers."""
        if isinstance(kind, ArrayType):
            return self.value(Fill(), [kind.dtype.type(0)], kind)
        return kind.cls(0)

    def allocate(self, kind: ArrayType, *, zeroed: bool = False) -> Value:
        return self.value(Allocate(zeroed), [], kind)

    def copy(self, operand: Operand, kind: Type) -> Any:
        """A new array of this dense type, to which the operand broadcasts, or a number of this type."""
        if not isinstance(kind, ArrayType):
            operand = element_of(self, operand)
            if is_constant(operand) or type_of(operand) == kind:
                return kind.cls(operand) if is_constant(operand) else operand
            return self.value(Convert(dtype_of(operand), dtype_of(Value(kind))), [operand], kind)
        if not shape_of(operand):
            return self.value(Fill(), [self.number(operand, kind.dtype)], kind)
        return self.value(Convert(dtype_of(operand), kind.dtype), [self.spread(operand, kind)], kind)

    def new(self, operand: Operand, kind: Type) -> Value:
        """Like `copy`, but a number too is a value of its own."""
        copied = self.copy(operand, kind)
        return copied if is_array(copied) else self.value(Convert(dtype_of(copied), dtype_of(copied)), [copied], kind)

    def spread(self, operand: Operand, kind: ArrayType) -> Value:
        """For reading: the operand with the shape of this type."""
        if not shape_of(operand):
            return self.value(Fill(), [self.number(operand, kind.dtype)], dense_like(kind))
        assert isinstance(operand, Value)
        own = (1,) * (kind.rank - operand.array.rank) + operand.array.shape
        if operand.array.rank == kind.rank and all(
            size != 1 or size == wanted for size, wanted in zip(own, kind.shape, strict=True)
        ):
            return operand
        return stretch(
            self, operand, [wanted if size == 1 else size for size, wanted in zip(own, kind.shape, strict=True)]
        )

    def assign(self, target: Value, source: Operand) -> None:
        source = source if shape_of(source) else self.number(source, target.array.dtype)
        self.emit(Assign() if target.array.rank else Store(), [target, source], None)

    def map(
        self, function: ew.Elementwise, operands: Sequence[Operand], dtype: DType, output: DType | None = None
    ) -> Value:
        """The operands are known to broadcast. They are converted to `dtype`, apart from the condition of `where`."""
        inputs = (DTYPES["?"], dtype, dtype) if function is ew.WHERE else (dtype,) * len(operands)
        operands = list(map(self.converted, operands, inputs))
        shape = common_shape(operands)
        rank = len(shape)
        output = dtype if output is None else output
        kind = ArrayType.dense(output, shape, iteration_order(operands, rank)) if rank else SCALAR_TYPES[output.type]
        semantics = Semantics.UFUNC if rank or function is ew.WHERE else Semantics.SCALAR
        return self.value(Map(function, inputs, semantics), operands, kind)

    def gather(self, array: Value, positions: Sequence[Operand]) -> Value:
        shape = (*common_shape(positions), *array.array.shape[len(positions) :])
        return self.value(Gather(), [array, *positions], ArrayType.dense(array.array.dtype, shape))

    def total(self, terms: Sequence[Operand], dtype: DType) -> Operand:
        result, *others = terms
        for term in others:
            result = self.map(ew.ADD, [result, term], dtype)
        return result

    def sum(self, array: Value, axes: Sequence[int], *, keepdims: bool = False) -> Value:
        return emit_reduce(self, Reduce(ew.ADD, tuple(axes), array.array.dtype, keepdims), array) if axes else array
