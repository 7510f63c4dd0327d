"""The memory of the tape: a variable for what is saved once, and a column for what is saved in a loop.

A column is an ordinary array with a row for each iteration, so a tape can be differentiated in turn. It is allocated
in full if the trip counts are known beforehand, and otherwise doubled as needed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sot.autograd.emitter import Emitter
from sot.autograd.survey import Loops, Survey
from sot.autograd.variables import Variable
from sot.ir import sizes
from sot.ir.graph import Compare, Loop, Operand, Region, Statement, Value
from sot.ir.sizes import Size, Symbol
from sot.ir.types import BOOL, INT, SCALAR_TYPES, ArrayType, DType, Type
from sot.ops.indexing import Span, load, window
from sot.ops.primitives import Convert, Store, dtype_of
from sot.passes.editing import splice

_FIRST_CAPACITY = 512  # elements


def _vector(dtype: DType, name: str) -> Variable:
    return Variable(ArrayType.dense(dtype, [Symbol(Value(INT)).expr]), name)


def _reserve(g: Emitter, vector: Variable, needed: Size) -> None:
    old = vector.get(g)

    def grow() -> None:
        larger = g.allocate(ArrayType.dense(old.array.dtype, [2 * needed]))
        g.assign(window(g, larger, [Span(0, old.array.size)]), old)
        vector.set(g, larger)

    g.either(g.value(Compare(">="), [old.array.size, needed], BOOL), lambda: None, grow)


class Stack:
    """A vector that grows at its end."""

    def __init__(self, dtype: DType, name: str) -> None:
        self._dtype, self.elements, self._top = dtype, _vector(dtype, name), Variable(INT, "top")

    def clear(self, g: Emitter, length: Size = 0) -> None:
        """The caller fills the first elements."""
        self.elements.set(g, g.allocate(ArrayType.dense(self._dtype, [length + _FIRST_CAPACITY])))
        self._top.set(g, length)

    def part(self, g: Emitter, start: Size, kind: ArrayType) -> Value:
        return g.laid_over(window(g, self.elements.get(g), [Span(start, kind.size)]), kind)

    def push(self, g: Emitter, operand: Operand, kind: ArrayType) -> Size:
        """Returns where the elements start."""
        start: Size = self._top.get(g)
        self._top.set(g, start + kind.size)
        _reserve(g, self.elements, start + kind.size)
        g.assign(self.part(g, start, kind), g.converted(operand, self._dtype))
        return start


@dataclass(eq=False)
class Slot:
    """Before each of its statements, the forward pass saves what the function beside it emits."""

    kind: Type
    loops: Loops
    sources: list[tuple[Statement, Callable[[], Operand]]]
    variable: Variable
    top: Variable | None = None  # If rows are packed: the elements in use.
    offsets: Slot | None = field(default=None)

    @property
    def size(self) -> Size:
        return self.kind.size if isinstance(self.kind, ArrayType) else 1


class Columns:
    def __init__(self, g: Emitter, survey: Survey) -> None:
        self._g, self._survey = g, survey
        self._slots: list[Slot] = []
        self._counts: defaultdict[Loop, Variable] = defaultdict(lambda: Variable(INT, "rows"))

    def _new_slot(
        self, kind: Type, loops: Loops, sources: list[tuple[Statement, Callable[[], Operand]]], name: str
    ) -> Slot:
        if not loops:
            return Slot(kind, loops, sources, Variable(kind, name, self._survey.is_outer))
        return Slot(kind, loops, sources, _vector(dtype_of(Value(kind)), f"{name}_tape".lstrip("_")))

    def add(
        self, kind: Type, sources: list[tuple[Statement, Callable[[], Operand]]], loops: Loops, name: str = ""
    ) -> Slot:
        slot = self._new_slot(kind, loops, sources, name)
        is_rare = (
            loops and isinstance(kind, ArrayType) and len(sources) == 1 and self._survey.is_conditional(sources[0][0])
        )
        if loops and (is_rare or not self._survey.is_invariant(slot.size)):
            slot.top, slot.offsets = Variable(INT, "top"), self._new_slot(INT, loops, [], "offsets")
            self._slots.append(slot.offsets)
        self._slots.append(slot)
        return slot

    def has_fixed_rows(self, loops: Loops) -> bool:
        return all(
            (trips := self._survey.trips(each)) is not None and self._survey.is_invariant(trips) for each in loops
        )

    def count(self, loop: Loop) -> Variable:
        """Of the iterations that have begun, less those that the backward pass has begun."""
        return self._counts[loop]

    def _row(self, loops: Loops, size: Callable[[Size], Size] | None) -> Size:
        """`size` translates for the backward pass."""
        if not self.has_fixed_rows(loops):
            count: Size = self.count(loops[-1]).get(self._g)
            return count if size else count - 1
        row: Any = 0
        for loop in loops:
            assert loop.counter
            row = row * self._survey.trips(loop) + loop.counter.index.operand - loop.counter.first
        return size(row) if size else row

    def read(self, slot: Slot, like: Value, size: Callable[[Size], Size]) -> Operand:
        """`like` is a new value of the type that the backward pass expects."""
        g = self._g
        if not slot.loops:
            found: Operand = slot.variable.get(g, like)
            return found
        column = slot.variable.get(g)
        offset: Any = (
            self.read(slot.offsets, Value(INT), size) if slot.offsets else self._row(slot.loops, size) * size(slot.size)
        )
        if isinstance(like.type, ArrayType):
            return g.laid_over(window(g, column, [Span(offset, like.type.size)]), like.type)
        element = load(g, column, [offset])
        if like.type == element.type:
            return element
        g.emit(Convert(dtype_of(like), dtype_of(like)), [element], like)
        return like.operand

    def _is_sized_ahead(self, slot: Slot) -> bool:
        return not slot.top and self.has_fixed_rows(slot.loops)

    def _write(self, slot: Slot, operand: Operand) -> None:
        g = self._g
        if not slot.loops:
            slot.variable.set(g, operand)
            return
        offset = slot.top.get(g) if slot.top else self._row(slot.loops, None) * slot.size
        if slot.top and slot.offsets:
            self._write(slot.offsets, offset)
            slot.top.set(g, offset + slot.size)
        if not self._is_sized_ahead(slot):
            _reserve(g, slot.variable, offset + slot.size)
        column = slot.variable.get(g)
        if isinstance(slot.kind, ArrayType):
            g.assign(g.laid_over(window(g, column, [Span(offset, slot.size)]), slot.kind), operand)
        else:
            g.emit(Store(), [column, g.copy(operand, SCALAR_TYPES[column.array.dtype.type]), offset], None)

    def _allocate(self, slot: Slot) -> None:
        assert isinstance(slot.variable.kind, ArrayType)
        rows: Any = map(self._survey.trips, slot.loops)
        length = sizes.product(rows) * slot.size if self._is_sized_ahead(slot) else _FIRST_CAPACITY
        column = self._g.allocate(ArrayType.dense(slot.variable.kind.dtype, [length]))
        column.name = slot.variable.name
        slot.variable.set(self._g, column)

    def insert_saves(self, region: Region) -> None:
        """Adds to the forward pass all that fills the tape."""
        g = self._g
        before: defaultdict[Statement, Region] = defaultdict(list)
        for slot in self._slots:
            if slot.loops:
                with g.into(before[slot.loops[0]]):
                    self._allocate(slot)
        saves: defaultdict[Statement, Region] = defaultdict(list)
        for slot in self._slots:
            for statement, source in slot.sources:
                with g.into(saves[statement]):
                    self._write(slot, source())
        for loop, count in self._counts.items():
            with g.into([]) as counting:
                count.set(g, count.get(g) + 1)
            saves[loop.body[0]][:0] = counting
        splice(region, {each: [*saves[each], *before[each], each] for each in {**saves, **before}})
