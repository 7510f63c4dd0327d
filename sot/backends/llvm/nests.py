"""Loop nests: what one pass over memory computes, and in which order. Nothing here depends on the target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from sot.ir.graph import Node, Operand, Value
from sot.ir.sizes import Size
from sot.ir.types import DType
from sot.ops.elementwise import LOGICAL_AND, LOGICAL_OR, Elementwise, conversion_exits, conversion_faults
from sot.ops.movement import Compress, Expand, Scan, Scatter
from sot.ops.primitives import Reduce, dtype_of
from sot.ops.selection import POSITION

Shifts: TypeAlias = tuple[tuple[int, Size], ...]  # Integer terms, by number, each with a factor.

_FAR = 4096  # Stands for the stride of a gather.


class Position(NamedTuple):
    """An index into one axis of an array: `start + step * i` along a nest's axis, plus multiples of terms."""

    start: Size
    step: Size
    axis: int | None
    shifts: Shifts = ()


@dataclass(frozen=True)
class Access:
    """Element (i, j, ...) lies `offset + i * strides[0] + ...` bytes into a root, plus the shifts of a gather.
    Without a root, that number is its value."""

    root: Value | None
    dtype: DType
    offset: Size
    strides: tuple[Size, ...]
    shifts: Shifts = ()
    origin: tuple[Value, tuple[Position, ...]] | None = field(default=None, compare=False)  # Before axes are arranged.


@dataclass(frozen=True)
class Scalar:
    key: object
    dtype: DType
    operand: Operand = field(compare=False)

    @property
    def narrows(self) -> bool:
        """Whether converting it may overflow."""
        return isinstance(self.operand, Value) and conversion_faults(dtype_of(self.operand), self.dtype)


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


def operands_of(term: Term) -> tuple[int, ...]:
    if isinstance(term, Access):
        return tuple(number for number, _ in term.shifts)
    return term.operands if isinstance(term, Operation) else ()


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
    ramps: set[int]  # Terms that rise by at most one from each element of their own array to the next.
    mask: int | None = None
    resumes: Size = 0  # Unless it is zero, a reduction goes on from what its target holds.

    @property
    def keeps_order(self) -> bool:
        return isinstance(self.node.op, Scatter | Compress | Expand | Scan)

    @property
    def can_settle_early(self) -> bool:
        """An `any` or `all` whose remaining elements have no warnings to give."""
        return bool(self.reduction and self.reduction.function in (LOGICAL_AND, LOGICAL_OR)) and not self.may_fault

    @property
    def is_divisible(self) -> bool:
        """Whether threads can share it."""
        return not self.keeps_order or (isinstance(self.node.op, Scan) and len(self.extents) > 1)

    @property
    def tiled_axis(self) -> int | None:
        """For a reduction of whole vectors: a kept axis along which some of them are the same."""
        if not self.reduction or self.reduced[-1] or not self.operations or any(map(self.is_library_loop, self.terms)):
            return None
        vectors = [read for read in self.reads if read.strides[-1] != 0]
        kept = (axis for axis in reversed(range(len(self.extents) - 1)) if not self.reduced[axis])
        return next((axis for axis in kept if any(read.strides[axis] == 0 for read in vectors)), None)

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
    def exits_midway(self) -> bool:
        """Whether it can find, while it runs, something that only NumPy may handle."""
        return any(
            each.function is POSITION if each.function else conversion_exits(self.inputs(each)[0], each.dtype)
            for each in self.operations
        )

    @property
    def cost(self) -> int:
        """Of one element, in about a thirtieth of a nanosecond."""
        widths = sum(max(1, access.dtype.itemsize // 4) for access in self.accesses)
        return 1 + widths + sum(each.function.cost if each.function else 1 for each in self.operations)

    def part(self, axis: int, start: Size, length: Size) -> Nest:
        def moved(access: Access) -> Access:
            return replace(access, offset=access.offset + start * access.strides[axis])

        return replace(
            self,
            extents=[length if each == axis else extent for each, extent in enumerate(self.extents)],
            terms=[moved(term) if isinstance(term, Access) else term for term in self.terms],
            target=self.target and moved(self.target),
        )

    def cost_of(self, number: int) -> int:
        terms = (self.terms[each] for each in self.needed_for(number, lambda _: False))
        return sum(each.function.cost if each.function else 1 for each in terms if isinstance(each, Operation))

    def inputs(self, operation: Operation) -> tuple[DType, ...]:
        return tuple(self.terms[index].dtype for index in operation.operands)

    def is_library_loop(self, term: Term) -> bool:
        return isinstance(term, Operation) and bool(
            term.function and not term.function.formula(self.inputs(term), False)
        )

    def _leaves(self, number: int) -> list[Access]:
        terms = (self.terms[each] for each in self.needed_for(number, lambda _: False, through_shifts=True))
        return [term for term in terms if isinstance(term, Access)]

    def moving_shifts(self, access: Access, axis: int = -1) -> Shifts:
        return tuple(
            shift for shift in access.shifts if any(each.strides[axis] != 0 for each in self._leaves(shift[0]))
        )

    def ramp_of(self, access: Access, axis: int = -1) -> int | None:
        """The term that alone moves a gather along the axis, if that mostly reads adjacent elements."""
        moving = self.moving_shifts(access, axis)
        if len(moving) != 1 or access.strides[axis] != 0 or moving[0][1] != access.dtype.itemsize:
            return None
        number = moving[0][0]
        is_plain = all(each.strides[axis] in (0, 1) and not each.shifts for each in self._leaves(number))
        return number if number in self.ramps and is_plain else None

    def typical_stride(self, access: Access, axis: int = -1) -> Size:
        if not self.moving_shifts(access, axis):
            return access.strides[axis]
        return _FAR if self.ramp_of(access, axis) is None else access.dtype.itemsize

    def needed_for(self, index: int, is_known: Callable[[int], bool], *, through_shifts: bool = False) -> Iterator[int]:
        """The terms to evaluate for one, in order."""
        needed, pending = {index}, [index]
        while pending:
            term = self.terms[number := pending.pop()]
            if (through_shifts or isinstance(term, Operation)) and not is_known(number):
                pending += set(operands_of(term)) - needed
                needed.update(operands_of(term))
        return iter(sorted(needed))
