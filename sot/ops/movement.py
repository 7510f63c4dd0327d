"""The primitives whose elements do not stay in place: gathers, scatters, masks, searches and scans."""

from __future__ import annotations

from dataclasses import dataclass

from sot.ir.graph import Namer, Node, Op
from sot.ir.types import DType
from sot.ops.elementwise import Elementwise
from sot.ops.primitives import result_array
from sot.ops.spelling import dtype_source, function_source


@dataclass(frozen=True)
class Gather(Op):
    """Operands: an array, and positions in range for its axes from `axis` on. Their common shape replaces those."""

    axis: int = 0
    is_ramp: bool = False  # Neighbouring positions rise by at most one, so most runs of them are consecutive.
    takes_all: bool = False  # No element is left out.

    def source(self, node: Node, name: Namer) -> str:
        base, *positions = map(name, node.operands)
        kind, taken = result_array(node), f"{base}[{':, ' * self.axis}{', '.join(positions)}]"
        if kind.is_dense() and not self.axis:
            return taken
        back = tuple(kind.order.index(axis) for axis in range(kind.rank))
        return (
            f"{taken}.copy()"
            if kind.is_dense()
            else f"{taken}.transpose({kind.order}).copy().transpose({back}).copy('K')"
        )


@dataclass(frozen=True)
class Scatter(Op):
    """Operands: the target, values of its dtype, and positions in range for its first axes. It goes in C order, and
    with a function it combines each value with what is there."""

    function: Elementwise | None = None
    may_warn: bool = False
    makes_loops = True

    @property
    def writes(self) -> tuple[int, ...]:
        return (0,)

    @property
    def may_fault(self) -> bool:
        return self.may_warn

    def source(self, node: Node, name: Namer) -> str:
        target, values, *positions = map(name, node.operands)
        if self.function:
            return f"{function_source(self.function.function)}.at({target}, ({', '.join(positions)},), {values})"
        return f"{target}[{', '.join(positions)}] = {values}"


@dataclass(frozen=True)
class Compress(Op):
    """Operands: a mask and an array of its shape. The result's size is the number of true elements."""

    def source(self, node: Node, name: Namer) -> str:
        return f"{name(node.operands[1])}[{name(node.operands[0])}]"


@dataclass(frozen=True)
class Expand(Op):
    """Operands: the target, a mask of its shape, and a dense vector with a value for each true element."""

    makes_loops = True

    @property
    def writes(self) -> tuple[int, ...]:
        return (0,)

    def source(self, node: Node, name: Namer) -> str:
        return "{}[{}] = {}".format(*map(name, node.operands))


@dataclass(frozen=True)
class Search(Op):
    """NumPy's own loop for "argmax" or "argmin", along the last axis of a dense array."""

    name: str
    makes_loops = True

    def source(self, node: Node, name: Namer) -> str:
        return f"{name(node.operands[0])}.{self.name}(-1)"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Scan(Op):
    """Running totals along the last axis, in order."""

    function: Elementwise
    dtype: DType
    is_quiet: bool = False

    @property
    def may_fault(self) -> bool:
        return self.dtype.kind in self.function.faults and not self.is_quiet

    def source(self, node: Node, name: Namer) -> str:
        options = f"axis=-1, dtype={dtype_source(self.dtype)}"
        return f"{function_source(self.function.function)}.accumulate({name(node.operands[0])}, {options})"

    def __str__(self) -> str:
        return f"scan[{self.function.name}]"
