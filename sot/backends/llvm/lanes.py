"""Machine arithmetic on one number or a vector of them.

Every floating-point fault but underflow leaves an infinity or a NaN, and most arithmetic passes those on. So only
the results that nothing has passed on are `unchecked`, and testing those finds any fault.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sot.backends.llvm.text import COLD, HOT, Code, Module
from sot.ir.graph import Fault
from sot.ir.types import DTYPES, DType
from sot.ops.lanes import Complex
from sot.ops.vector_maths import FORMULAS

BOOL, WORD = DTYPES["?"], DTYPES["l"]
_EXACT = {"fabs", "floor", "ceil", "trunc", "rint", "copysign"}
_PASSING_ON = {"sqrt", "fmuladd", "fma"}
_PURE = "willreturn memory(none)"
_OPERAND = re.compile(r"%[\w.]+|0x\w+")


class Step(NamedTuple):
    result: Vector
    instruction: str | None  # None if it cannot be repeated.
    operands: tuple[Vector, ...]


class Machine(Code):
    """A function body that also keeps track of faults."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.is_watching = False
        self.unchecked: dict[str, Vector] = {}
        self.reported: list[tuple[Vector, Fault]] = []
        self.trail: list[Step] = []

    def suspect(self, result: Vector) -> Vector:
        if self.is_watching and result.dtype.kind == "f":
            self.unchecked[result.name] = result
            self.trail.append(Step(result, None, ()))
        return result

    def computed(self, result: Vector, *operands: Vector, passed_on: int | None = None) -> Vector:
        """Follows the instruction that made `result`. It passes on its first operands, by default all of them."""
        if self.is_watching and result.dtype.kind == "f":
            self.follow(result, operands, passed_on)
        return result

    def follow(self, result: Vector, operands: tuple[Vector, ...], passed_on: int | None = None) -> None:
        for operand in operands[:passed_on]:
            self.unchecked.pop(operand.name, None)
        self.unchecked[result.name] = result
        self.trail.append(Step(result, self.last_instruction, operands))

    def repeat(self, trail: list[Step]) -> None:
        """Does scalar arithmetic again where LLVM can neither move nor fold it, so that the flags are its own."""
        if all(step.instruction for step in trail):
            self.call("i64", "sot_take_faults")
        names: dict[str, str] = {}
        for result, instruction, operands in trail:
            for operand in operands:
                if operand.name not in names:
                    self.do(f"store volatile {operand}, ptr {(slot := self.slot(operand.type))}")
                    names[operand.name] = self.value(f"load volatile {operand.type}, ptr {slot}")
            if instruction:
                names[result.name] = self.value(_OPERAND.sub(lambda found: names[found[0]], instruction))
                self.do(f"store volatile {result.type} {names[result.name]}, ptr {self.slot(result.type)}")

    def take_findings(self) -> tuple[list[Vector], list[tuple[Vector, Fault]]]:
        findings = list(self.unchecked.values()), self.reported
        self.unchecked, self.reported, self.trail = {}, [], []
        return findings


def scalar_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def vector_type(dtype: DType, width: int) -> str:
    return scalar_type(dtype) if width == 1 else f"<{width} x {scalar_type(dtype)}>"


def suffix(dtype: DType, width: int) -> str:
    """How intrinsics spell the type."""
    return f"v{width}" * (width > 1) + (f"f{8 * dtype.itemsize}" if dtype.kind == "f" else scalar_type(dtype))


def part_dtype(dtype: DType) -> DType:
    return DTYPES[dtype.char.lower()] if dtype.kind == "c" else dtype


def constant(code: Machine, number: Any, dtype: DType, width: int = 1) -> Any:
    if dtype.kind == "c":
        return Complex(*(constant(code, part, part_dtype(dtype), width) for part in (number.real, number.imag)))
    if dtype.kind == "f":
        text = f"0x{struct.unpack('Q', struct.pack('d', float(dtype.type(number))))[0]:016X}"
    else:
        bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
        text = str(
            int(number) % 2**bits if dtype.kind == "b" else (int(number) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
        )
    return Vector(code, dtype, width, text if width == 1 else f"splat ({scalar_type(dtype)} {text})")


def each_part(change: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Applies a function of vectors to real vectors, or to both parts of complex ones."""
    if isinstance(first, Complex):
        return Complex(
            change(first.real, *(each.real for each in others)), change(first.imag, *(each.imag for each in others))
        )
    return change(first, *others)


def parts(element: Any) -> list[Vector]:
    return [element.real, element.imag] if isinstance(element, Complex) else [element]  # type: ignore[list-item]


@dataclass(frozen=True, eq=False, slots=True)
class Vector:
    """Implements `sot.ops.lanes.Lanes`."""

    code: Machine
    dtype: DType
    width: int
    name: str

    @property
    def type(self) -> str:
        return vector_type(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def made_by(self, instruction: str, dtype: DType | None = None, width: int | None = None) -> Vector:
        return Vector(
            self.code, self.dtype if dtype is None else dtype, width or self.width, self.code.value(instruction)
        )

    def like(self, number: float) -> Vector:
        made: Vector = constant(self.code, number, self.dtype, self.width)
        return made

    def _other(self, other: Any) -> Vector:
        return other if isinstance(other, Vector) else self.like(other)

    def _binary(self, operation: str, other: Any) -> Vector:
        return self.made_by(f"{operation} {self}, {self._other(other).name}")

    def _hiding(self, neutral: float) -> Vector:
        """LLVM would fold `x * 1` or `x - 0` away, and so neither quiet a signalling NaN nor flag it."""
        is_programs = self.code.is_watching or self.width == 1  # Not a step of a formula that cannot fault.
        for number in (neutral, -neutral) if is_programs and self.dtype.kind == "f" and self.name[0] != "%" else ():
            if self.name == self.like(number).name:
                single: Vector = constant(self.code, number, self.dtype)
                return single.hidden().spread(self.width)
        return self

    def _arithmetic(self, operation: str, other: Any) -> Vector:
        left, right = (each._hiding(float(operation == "mul")) for each in (self, self._other(other)))
        return self.code.computed(left._binary("f" * (self.dtype.kind == "f") + operation, right), left, right)

    def __add__(self, other: Any) -> Vector:
        return self._arithmetic("add", other)

    def __sub__(self, other: Any) -> Vector:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Any) -> Vector:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Any) -> Vector:
        other = self._other(other)._hiding(1.0)
        return self.code.computed(self._binary("fdiv", other), self, other, passed_on=1)

    def __and__(self, other: Any) -> Vector:
        return self._binary("and", other)

    def __or__(self, other: Any) -> Vector:
        return self._binary("or", other)

    def __xor__(self, other: Any) -> Vector:
        return self._binary("xor", other)

    def __lshift__(self, other: Any) -> Vector:
        return self._binary("shl", other)

    def __rshift__(self, other: Any) -> Vector:
        return self._binary("ashr" if self.dtype.kind == "i" else "lshr", other)

    def _passing_on(self, result: Vector, *others: Vector) -> Vector:
        """For an op that cannot fault itself."""
        if self.name in self.code.unchecked:
            self.code.follow(result, (self, *others), passed_on=1)
        return result

    def __neg__(self) -> Vector:
        return self._passing_on(self.made_by(f"fneg {self}")) if self.dtype.kind == "f" else self.like(0) - self

    def __invert__(self) -> Vector:
        return self ^ -1

    def _order(self, relation: str, other: Any) -> Vector:
        other = self._other(other)
        if self.dtype.kind != "f":
            return self.made_by(f"icmp {'s' if self.dtype.kind == 'i' else 'u'}{relation} {self}, {other.name}", BOOL)
        if self.width == 1:
            return self.made_by(f"fcmp o{relation} {self}, {other.name}", BOOL)
        # The ordinary vector comparison flags every NaN as invalid; NumPy's does not.
        name = f"llvm.experimental.constrained.fcmp.{suffix(self.dtype, self.width)}"
        arguments = (str(self), str(other), f'metadata !"o{relation}"', 'metadata !"fpexcept.maytrap"')
        return Vector(self.code, BOOL, self.width, self.code.call(vector_type(BOOL, self.width), name, *arguments))

    def __lt__(self, other: Any) -> Vector:
        return self._order("lt", other)

    def __le__(self, other: Any) -> Vector:
        return self._order("le", other)

    def __gt__(self, other: Any) -> Vector:
        return self._order("gt", other)

    def __ge__(self, other: Any) -> Vector:
        return self._order("ge", other)

    def equals(self, other: Any) -> Vector:
        return self.made_by(
            f"{'fcmp oeq' if self.dtype.kind == 'f' else 'icmp eq'} {self}, {self._other(other).name}", BOOL
        )

    def is_nan(self) -> Vector:
        return self.made_by(f"fcmp uno {self}, {self.name}", BOOL)

    def is_infinite(self) -> Vector:
        return self._intrinsic("fabs").equals(np.inf)

    def is_not_finite(self) -> Vector:
        return self.made_by(f"fcmp ueq {self._intrinsic('fabs')}, {self.like(np.inf).name}", BOOL)

    def astype(self, dtype: DType) -> Vector:
        given, wanted = self.dtype, vector_type(dtype, self.width)
        sign = "s" if (dtype if given.kind == "f" else given).kind == "i" else "u"
        if wanted == self.type:
            return Vector(self.code, dtype, self.width, self.name)
        if given.kind == dtype.kind == "f":
            if dtype.itemsize > given.itemsize:
                return self._passing_on(self.made_by(f"fpext {self} to {wanted}", dtype))
            return self.code.computed(self.made_by(f"fptrunc {self} to {wanted}", dtype), self)
        if "f" in (given.kind, dtype.kind):
            operation = f"fpto{sign}i" if given.kind == "f" else f"{sign}itofp"
        else:
            operation = "trunc" if dtype.itemsize < given.itemsize else "sext" if sign == "s" else "zext"
        return self.made_by(f"{operation} {self} to {wanted}", dtype)

    def view(self, dtype: DType) -> Vector:
        return self.made_by(f"bitcast {self} to {vector_type(dtype, self.width)}", dtype)

    def select(self, if_true: Any, if_false: Any) -> Vector:
        chosen: Vector = if_true.made_by(f"select {self}, {if_true}, {if_true._other(if_false)}")
        return chosen

    def divide_toward_zero(self, divisor: Any) -> tuple[Vector, Vector]:
        code, operation = self.code, "sdiv" if self.dtype.kind == "i" else "udiv"
        if self.width == 1:
            return self._binary(operation, divisor), self._binary(operation.replace("div", "rem"), divisor)
        # Processors divide vectors only as floats, which is exact while the integers fit the mantissa.
        inexact = DTYPES["f" if self.dtype.itemsize <= 2 else "d"]
        fits = "true"
        if self.dtype.itemsize == 8:
            bias = 2**51 if self.dtype.kind == "i" else 0
            fits = (((self + bias) | (divisor + bias)).view(DTYPES["L"]) < 2**52).fold("and").name
        result = Variable(code, self.dtype, self.width)
        with code.when(fits, HOT):
            result.set(self.astype(inexact)._binary("fdiv", divisor.astype(inexact)).astype(self.dtype))
        with code.when(code.value(f"xor i1 {fits}, true"), COLD):
            result.set(self._binary(operation, divisor))
        quotient = result.get()
        return quotient, self - quotient * divisor

    def _intrinsic(self, function: str, *others: Vector) -> Vector:
        name = f"llvm.{function}.{suffix(self.dtype, self.width)}"
        return Vector(self.code, self.dtype, self.width, self.code.call(self.type, name, str(self), *map(str, others)))

    def apply(self, function: str, *others: Any) -> Vector:
        operands = [self._other(other) for other in others]
        if function in _EXACT or self.dtype.kind != "f":
            result = self._intrinsic(function, *operands)
            return self._passing_on(result, *operands) if self.dtype.kind == "f" else result
        if function in _PASSING_ON:
            return self.code.computed(self._intrinsic(function, *operands), self, *operands)
        (result,) = self.call_library(function, *operands)
        return result

    def call_library(self, function: str, *others: Any) -> list[Vector]:
        code, operands, count = self.code, (self, *others), 1 + (function == "cexp")
        if self.width == 1:
            name, attributes = function + "f" * (self.dtype.itemsize == 4), _PURE
        else:
            name, attributes = _vector_function(code.module, function, self.width, len(operands)), ""
        kind = self.type if count == 1 else f"{{{self.type}, {self.type}}}"
        called = code.call(kind, name, *map(str, operands), attributes=attributes)
        if count == 1:
            return [code.computed(Vector(code, self.dtype, self.width, called), *operands, passed_on=0)]
        return [code.suspect(self.made_by(f"extractvalue {kind} {called}, {part}")) for part in range(count)]

    def overflows(self, operation: str, other: Any) -> Vector:
        name = f"llvm.{'s' if self.dtype.kind == 'i' else 'u'}{operation}.with.overflow.{suffix(self.dtype, 1)}"
        pair = f"{{{self.type}, i1}}"
        return self.made_by(f"extractvalue {pair} {self.code.call(pair, name, str(self), str(other))}, 1", BOOL)

    def report(self, fault: Fault) -> None:
        if self.code.is_watching:
            self.code.reported.append((self, fault))

    def shuffle(self, picks: list[int], other: Vector | None = None) -> Vector:
        if len(picks) == 1:
            return self.made_by(f"extractelement {self}, i64 {picks[0]}", width=1)
        source = (
            f"<1 x {self.type}> {self.code.value(f'bitcast {self} to <1 x {self.type}>')}"
            if self.width == 1
            else str(self)
        )
        second = f"{source[: source.index('>') + 1]} poison" if other is None else str(other)
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.made_by(f"shufflevector {source}, {second}, {mask}", width=len(picks))

    def hidden(self) -> Vector:
        """The same single number, which LLVM cannot fold."""
        bits = self.view(np.dtype(f"u{self.dtype.itemsize}")) if self.dtype.kind == "f" else None
        return Vector(self.code, bits.dtype, 1, self.code.hide(bits.type, bits.name)).view(self.dtype) if bits else self

    def spread(self, width: int) -> Vector:
        """A single number in every lane."""
        if width == 1:
            return self
        kind = vector_type(self.dtype, width)
        first = self.code.value(f"insertelement {kind} poison, {self}, i64 0")
        return self.made_by(
            f"shufflevector {kind} {first}, {kind} poison, <{width} x i32> zeroinitializer", width=width
        )

    def fold(self, function: str) -> Vector:
        """Of integer lanes, by one of LLVM's reductions."""
        if self.width == 1:
            return self
        name = f"llvm.vector.reduce.{function}.{suffix(self.dtype, self.width)}"
        return Vector(self.code, self.dtype, 1, self.code.call(scalar_type(self.dtype), name, str(self)))


class Variable:
    """A number or vector that changes in a loop."""

    def __init__(self, code: Machine, dtype: DType, width: int = 1) -> None:
        self._code, self._dtype, self._width = code, part_dtype(dtype), width
        self._slots = [code.slot(vector_type(self._dtype, width)) for _ in range(1 + (dtype.kind == "c"))]

    def get(self) -> Any:
        kind = vector_type(self._dtype, self._width)
        loaded = [Vector(self._code, self._dtype, self._width, self._code.load(kind, slot)) for slot in self._slots]
        return Complex(*loaded) if len(loaded) == 2 else loaded[0]

    def set(self, element: Any) -> None:
        for part, slot in zip(parts(element), self._slots, strict=True):
            self._code.store(str(part), slot)


def _vector_function(module: Module, function: str, width: int, arity: int) -> str:
    """Of doubles. It is compiled once for each module."""
    if (function, width) in module.helpers:
        return module.helpers[function, width]
    code, formula = Machine(module), FORMULAS[function]
    operands = [Vector(code, DTYPES["d"], width, f"%x{index}") for index in range(arity)]
    is_unusual: Any = formula.is_unusual(*operands)
    usual = formula.usual(*(is_unusual.select(each.like(1), each) for each in operands))
    results = [Variable(code, DTYPES["d"], width) for _ in usual]
    for result, value in zip(results, usual, strict=True):
        result.set(value)
    with code.when(is_unusual.fold("or").name, COLD), code.loop(0, width) as lane:
        is_wanted, first, *others = (
            each.made_by(f"extractelement {each}, i64 {lane}", width=1) for each in (is_unusual, *operands)
        )
        with code.when(is_wanted.name):
            for result, number in zip(results, first.call_library(function, *others), strict=True):
                result.set(operands[0].made_by(f"insertelement {result.get()}, {number}, i64 {lane}"))
    kind, returned = operands[0].type, results[0].get().name
    if len(results) == 2:
        kind, returned = f"{{{kind}, {kind}}}", "poison"
        for part, result in enumerate(results):
            returned = code.value(f"insertvalue {kind} {returned}, {result.get()}, {part}")
    code.do(f"ret {kind} {returned}")
    header = f"internal {kind} @NAME({', '.join(map(str, operands))}) noinline"
    return module.helpers.setdefault((function, width), module.define(code, header, f"vector_{function}"))
