"""The ops that back ends implement. Everything else in this package is written with them."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

from sot import native
from sot.ir import sizes
from sot.ir.graph import Namer, Node, Op, Operand, Value, type_of
from sot.ir.sizes import Expr, Size
from sot.ir.types import ArrayType, DType, ScalarType
from sot.ops.elementwise import Elementwise, conversion_faults
from sot.ops.spelling import dtype_source, function_source, shape_source


def size_operands(node: Node, start: int) -> list[Size]:
    found = [size for size in node.operands[start:] if isinstance(size, int | Expr)]
    assert len(found) == len(node.operands) - start
    return found


def array_operand(node: Node, index: int = 0) -> Value:
    operand = node.operands[index]
    assert isinstance(operand, Value)
    return operand


def result_array(node: Node) -> ArrayType:
    assert node.result
    return node.result.array


def dtype_of(operand: Operand) -> DType:
    kind = type_of(operand)
    assert isinstance(kind, ScalarType | ArrayType)
    return kind.dtype


class Semantics(enum.Enum):
    """The same operation behaves in three ways."""

    UFUNC = enum.auto()
    SCALAR = enum.auto()  # An operator on NumPy scalars, which also warns of integer overflow.
    PYTHON = enum.auto()  # Never warns; whoever emits it checks for what Python would raise.


@dataclass(frozen=True)
class Map(Op):
    """Converts its operands to `inputs`, broadcasts them and applies a function."""

    function: Elementwise
    inputs: tuple[DType, ...]
    semantics: Semantics = Semantics.UFUNC
    narrows: bool = False  # Converting an operand may overflow.
    alias: str = ""  # What a warning calls it, if it is a part of another function.
    may_raise: bool = False  # In Python, where machine code gives an infinity or a NaN for the next check to find.
    is_quiet: bool = False  # It is part of a gradient, which never warns.

    @property
    def is_check(self) -> bool:
        return self.may_raise

    @property
    def may_fault(self) -> bool:
        kind = self.inputs[-1].kind
        warns = any(dtype.kind in self.function.faults for dtype in self.inputs)
        wraps = self.semantics is Semantics.SCALAR and kind in "iu" and kind in self.function.scalar_formulas
        return self.semantics is not Semantics.PYTHON and not self.is_quiet and (warns or wraps or self.narrows)

    def source(self, node: Node, name: Namer) -> str:
        names = [
            text if text.isidentifier() or (text[0].isdigit() and " " not in text) else f"({text})"
            for text in map(name, node.operands)
        ]
        on_arrays = node.result and isinstance(node.result.type, ArrayType)
        if self.function.symbol and (
            self.semantics is not Semantics.UFUNC or (on_arrays and self.function.name not in ("where", "power"))
        ):
            return self.function.symbol.format(*names)
        call = f"{function_source(self.function.function)}({', '.join(map(name, node.operands))})"
        assert node.result
        kind = node.result.type
        if isinstance(kind, ScalarType) and kind.is_python:
            return f"{kind}({call})"
        return f"{call}[()]" if self.function.name == "where" and not on_arrays else call

    def __str__(self) -> str:
        return self.function.name


@dataclass(frozen=True)
class Convert(Op):
    """A copy with the result's dtype and layout, or a scalar of the result's type."""

    given: DType
    wanted: DType
    is_checked: bool = False  # Whoever emits it has made sure that the value fits.

    @property
    def may_fault(self) -> bool:
        return not self.is_checked and conversion_faults(self.given, self.wanted)

    def source(self, node: Node, name: Namer) -> str:
        assert node.result
        kind, operand = node.result.type, name(node.operands[0])
        if isinstance(kind, ScalarType):
            given = type_of(node.operands[0])
            is_cast = isinstance(given, ScalarType) and not given.is_python and not kind.is_python
            return f"{operand}.astype({kind})" if is_cast else f"{kind}({operand})"
        assert isinstance(kind, ArrayType)
        dtype, axes = dtype_source(kind.dtype), range(kind.rank)
        order = "C" if kind.is_dense() else "F" if kind.is_dense(axes[::-1]) else "K"
        if order != "K" or kind.is_dense(array_operand(node).array.order):
            return f"{operand}.astype({dtype}, order={order!r})"
        return f"{operand}.transpose({kind.order}).astype({dtype}, 'C').transpose({tuple(map(kind.order.index, axes))})"


def _creation_source(function: str, kind: ArrayType, name: Namer, *fill: str) -> str:
    shape, dtype = shape_source(kind.shape, name), dtype_source(kind.dtype)
    if kind.is_dense():
        return f"np.{function}({', '.join((shape, *fill, dtype))})"
    model = f"np.ndarray({shape}, {dtype}, strides={shape_source(kind.strides, name)})"
    return f"np.{function}_like({', '.join((model, *fill))})"


@dataclass(frozen=True)
class Allocate(Op):
    zeroed: bool = False

    def source(self, node: Node, name: Namer) -> str:
        return _creation_source("zeros" if self.zeroed else "empty", result_array(node), name)

    def __str__(self) -> str:
        return "zeros" if self.zeroed else "empty"


@dataclass(frozen=True)
class Fill(Op):
    """An array of one scalar, which has the array's dtype."""

    def source(self, node: Node, name: Namer) -> str:
        return _creation_source("full", result_array(node), name, name(node.operands[0]))


@dataclass(frozen=True)
class Count(Op):
    """0, 1, 2 and so on."""

    def source(self, node: Node, name: Namer) -> str:
        return f"np.arange({name(result_array(node).shape[0])})"


@dataclass(frozen=True)
class Reduce(Op):
    """Combines the elements along some axes, in the result's dtype. With no axes left it gives a scalar."""

    function: Elementwise
    axes: tuple[int, ...]
    dtype: DType
    keepdims: bool = False
    alias: str = "reduce"
    in_c_order: bool = False  # Otherwise the result is laid out like the operand.
    is_quiet: bool = False
    makes_loops = True

    @property
    def may_fault(self) -> bool:
        return self.dtype.kind in self.function.faults and not self.is_quiet

    def source(self, node: Node, name: Namer) -> str:
        options = f"axis={self.axes}, dtype={dtype_source(self.dtype)}" + ", keepdims=True" * self.keepdims
        call = f"{function_source(self.function.function)}.reduce({name(node.operands[0])}, {options})"
        return f"np.ascontiguousarray({call})" if self.in_c_order else call

    def __str__(self) -> str:
        return f"reduce[{self.function.name}, {self.axes}]"


@dataclass(frozen=True)
class MatrixProduct(Op):
    """NumPy's own loop, and so its BLAS, on two matrices or two stacks of the result's dtype."""

    @property
    def may_fault(self) -> bool:
        return True

    def source(self, node: Node, name: Namer) -> str:
        return " @ ".join(map(name, node.operands))


@dataclass(frozen=True)
class Load(Op):
    """One element. The indices are in range."""

    def source(self, node: Node, name: Namer) -> str:
        return f"{name(node.operands[0])}[{', '.join(map(name, node.operands[1:])) or '()'}]"


@dataclass(frozen=True)
class Store(Op):
    """Operands: the array, a scalar of its dtype, and indices in range."""

    @property
    def writes(self) -> tuple[int, ...]:
        return (0,)

    def source(self, node: Node, name: Namer) -> str:
        target, value, *indices = map(name, node.operands)
        return f"{target}[{', '.join(indices) or '()'}] = {value}"


@dataclass(frozen=True)
class Assign(Op):
    """Broadcasts the second operand into the first, as if it were read in full beforehand. The dtypes agree."""

    makes_loops = True

    @property
    def writes(self) -> tuple[int, ...]:
        return (0,)

    def source(self, node: Node, name: Namer) -> str:
        return f"{name(node.operands[0])}[...] = {name(node.operands[1])}"


class Walk(NamedTuple):
    """A view's index into one axis of its base: `start + step * i`, where i runs along the view's `axis`."""

    start: Size
    step: Size
    axis: int | None


class Window(Op):
    """A view whose indices map to its base's axis by axis, so that it also applies to unevaluated arrays."""

    is_view = True

    def walks(self, node: Node) -> list[Walk]:
        raise NotImplementedError


@dataclass(frozen=True)
class Slice(Window):
    """Operands: the base, and a start for each of its axes. Result axes that nothing maps to have size 1."""

    axes: tuple[int | None, ...]
    steps: tuple[int, ...]

    def walks(self, node: Node) -> list[Walk]:
        return [Walk(*parts) for parts in zip(size_operands(node, 1), self.steps, self.axes, strict=True)]

    def source(self, node: Node, name: Namer) -> str:
        base, shape = array_operand(node), result_array(node).shape
        items: list[str] = []
        next_axis = 0
        for (start, step, axis), size in zip(self.walks(node), base.array.shape, strict=True):
            if axis is None:
                items.append(name(start))
                continue
            items += ["None"] * (axis - next_axis)
            next_axis = axis + 1
            stop = start + shape[axis] * step
            if isinstance(step, int) and step < 0:
                # Counted from the end, so that it can lie before the first element.
                items.append(f"{name(start - size)}:{name(stop - size)}:{step}")
            else:
                bounds = f"{'' if start == 0 else name(start)}:{'' if stop == size else name(stop)}"
                items.append(bounds + f":{step}" * (step != 1))
        items += ["None"] * (len(shape) - next_axis) + ["..."] * (not shape)
        return f"{name(base)}[{', '.join(items)}]"

    def __str__(self) -> str:
        items = ("_" if axis is None else f"{axis}:{step}" for axis, step in zip(self.axes, self.steps, strict=True))
        return f"slice[{', '.join(items)}]"


@dataclass(frozen=True)
class Transpose(Window):
    permutation: tuple[int, ...]

    def walks(self, node: Node) -> list[Walk]:
        return [Walk(0, 1, self.permutation.index(axis)) for axis in range(len(self.permutation))]

    def source(self, node: Node, name: Namer) -> str:
        return f"{name(node.operands[0])}.transpose({self.permutation})"

    def __str__(self) -> str:
        return f"transpose{list(self.permutation)}"


@dataclass(frozen=True)
class Broadcast(Window):
    """Each size of the base is the result's or 1, which may be known only at run time."""

    @staticmethod
    def step(size: Size, wanted: Size) -> Size:
        return 1 if size == wanted else sizes.minimum(sizes.maximum(size - 1, 0), 1)

    def walks(self, node: Node) -> list[Walk]:
        given, wanted = array_operand(node).array.shape, result_array(node).shape
        first = len(wanted) - len(given)
        return [Walk(0, self.step(size, wanted[axis]), axis) for axis, size in enumerate(given, first)]

    def source(self, node: Node, name: Namer) -> str:
        return f"np.broadcast_to({name(node.operands[0])}, {shape_source(result_array(node).shape, name)})"


@dataclass(frozen=True)
class Reinterpret(Op):
    """The base's memory, from `offset` bytes on, with the result's dtype, shape and strides."""

    attribute: str = ""  # "real" or "imag"; otherwise it is a reshape.
    offset: int = 0
    is_view = True

    def source(self, node: Node, name: Namer) -> str:
        method = self.attribute or f"reshape({shape_source(result_array(node).shape, name)})"
        return f"{name(node.operands[0])}.{method}"


@dataclass(frozen=True)
class CheckedArithmetic(Op):
    """A sum, difference or product of Python ints. Exits if it leaves 64 bits."""

    operation: str  # "add", "sub" or "mul"

    @property
    def is_check(self) -> bool:
        return True

    def source(self, node: Node, name: Namer) -> str:
        left, right = (text if " " not in text else f"({text})" for text in map(name, node.operands))
        symbol = {"add": "+", "sub": "-", "mul": "*"}[self.operation]
        return f"{left} {symbol} {right}"

    def __str__(self) -> str:
        return f"checked_{self.operation}"


class Slot(NamedTuple):
    """Where an operand goes among the arguments of a library call."""

    position: int


@dataclass(frozen=True, eq=False)
class Call(Op):
    """Calls Python with boxed operands, and exits if that raises. The result is an object."""

    function: Any
    arguments: tuple[Any, ...]  # Constants and slots, nested in tuples, lists and slices.
    keywords: tuple[tuple[str, Any], ...] = ()
    written: tuple[int, ...] = ()
    is_ordered: bool = False  # It changes state that the graph does not see.
    is_fresh: bool = False  # The result shares nothing with the operands.
    is_all_or_nothing: bool = False
    is_opaque = True

    @property
    def writes(self) -> tuple[int, ...]:
        return self.written

    @property
    def has_effect(self) -> bool:
        return self.is_ordered or bool(self.written)

    @property
    def is_check(self) -> bool:
        return True

    @property
    def is_unrepeatable(self) -> bool:
        return self.has_effect and not self.is_all_or_nothing

    @property
    def may_return_operand(self) -> bool:
        return not self.is_fresh

    def source(self, node: Node, name: Namer) -> str:
        def spell(part: Any) -> str:
            if isinstance(part, Slot):
                return name(node.operands[part.position])
            if isinstance(part, slice):
                return f"slice{spell((part.start, part.stop, part.step))}"
            if isinstance(part, tuple | list):
                inner = ", ".join(map(spell, part))
                return f"[{inner}]" if isinstance(part, list) else f"({inner}{',' * (len(part) == 1)})"
            return function_source(part)

        parts = [*map(spell, self.arguments), *(f"{key}={spell(part)}" for key, part in self.keywords)]
        return f"{function_source(self.function)}({', '.join(parts)})"

    def __str__(self) -> str:
        return f"call[{getattr(self.function, '__name__', self.function)}]"


@dataclass(frozen=True)
class Unbox(Op):
    """An object as a value of the result's type; exits if it has another. A second operand picks an item first."""

    field: str | None = None  # An attribute or a dict's key to pick first.
    is_opaque = True

    @property
    def is_check(self) -> bool:
        return True

    def source(self, node: Node, name: Namer) -> str:
        if self.field is not None:
            return f"{function_source(native.field)}({name(node.operands[0])}, {self.field!r})"
        return name(node.operands[0]) + "".join(f"[{name(index)}]" for index in node.operands[1:])

    def __str__(self) -> str:
        return "unbox" if self.field is None else f"unbox[{self.field}]"


@dataclass(frozen=True)
class Same(Op):
    """Whether two objects are one."""

    def source(self, node: Node, name: Namer) -> str:
        return " is ".join(map(name, node.operands))


@dataclass(frozen=True)
class Length(Op):
    """Of a list or tuple."""

    def source(self, node: Node, name: Namer) -> str:
        return f"len({name(node.operands[0])})"
