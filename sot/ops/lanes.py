"""The machine arithmetic in which elementwise ops are written. A back end supplies it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from sot.ir.graph import Fault
from sot.ir.types import DType

Other: TypeAlias = "Lanes | int | float"


class Lanes(Protocol):
    """One real number or a vector of them. Integers wrap, and comparisons give booleans."""

    @property
    def dtype(self) -> DType: ...

    def __add__(self, other: Other) -> Lanes: ...
    def __sub__(self, other: Other) -> Lanes: ...
    def __mul__(self, other: Other) -> Lanes: ...
    def __truediv__(self, other: Other) -> Lanes: ...
    def __and__(self, other: Other) -> Lanes: ...
    def __or__(self, other: Other) -> Lanes: ...
    def __xor__(self, other: Other) -> Lanes: ...
    def __lshift__(self, other: Other) -> Lanes: ...
    def __rshift__(self, other: Other) -> Lanes: ...
    def __lt__(self, other: Other) -> Lanes: ...
    def __le__(self, other: Other) -> Lanes: ...
    def __gt__(self, other: Other) -> Lanes: ...
    def __ge__(self, other: Other) -> Lanes: ...
    def __neg__(self) -> Lanes: ...
    def __invert__(self) -> Lanes: ...
    def equals(self, other: Other) -> Lanes: ...
    def is_nan(self) -> Lanes: ...
    def is_infinite(self) -> Lanes: ...
    def astype(self, dtype: DType) -> Lanes: ...

    def view(self, dtype: DType) -> Lanes:
        """The same bits."""

    def like(self, constant: float) -> Lanes:
        """A constant of the same type."""

    def select(self, if_true: Lanes, if_false: Other) -> Lanes: ...

    def divide_toward_zero(self, divisor: Lanes) -> tuple[Lanes, Lanes]:
        """Quotient and remainder. The divisor is not zero, and the quotient fits."""

    def apply(self, function: str, *others: Other) -> Lanes:
        """A function of the C maths library."""

    def call_library(self, function: str, *others: Lanes) -> Sequence[Lanes]:
        """The same, for one that may return the parts of a complex number."""

    def overflows(self, operation: str, other: Lanes) -> Lanes:
        """Whether the integer "add", "sub" or "mul" wraps."""

    def report(self, fault: Fault) -> None:
        """Raises a fault where these booleans are true."""


@dataclass(frozen=True, slots=True)
class Complex:
    real: Lanes
    imag: Lanes

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def times_fused(self, other: Complex) -> Complex:
        """As NumPy multiplies arrays. Escape-time loops show the difference."""
        real = self.real.apply("fmuladd", other.real, -(self.imag * other.imag))
        return Complex(real, self.real.apply("fmuladd", other.imag, self.imag * other.real))

    def equals(self, other: Complex) -> Lanes:
        return self.real.equals(other.real) & self.imag.equals(other.imag)

    def is_nan(self) -> Lanes:
        return self.real.is_nan() | self.imag.is_nan()

    def is_infinite(self) -> Lanes:
        return self.real.is_infinite() | self.imag.is_infinite()


Element: TypeAlias = "Lanes | Complex"


def select(condition: Lanes, if_true: Element, if_false: Element) -> Element:
    if isinstance(if_true, Complex):
        assert isinstance(if_false, Complex)
        return Complex(condition.select(if_true.real, if_false.real), condition.select(if_true.imag, if_false.imag))
    assert not isinstance(if_false, Complex)
    return condition.select(if_true, if_false)


def truth(element: Element) -> Lanes:
    if isinstance(element, Complex):
        return truth(element.real) | truth(element.imag)
    return element if element.dtype.kind == "b" else ~element.equals(0)
