"""Vector forms of the functions for which NumPy's own loops are scalar.

Each formula covers the usual arguments in double precision. Other lanes go to the C library, which also raises their
faults, so special values are NumPy's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from sot.ir.types import DTYPES
from sot.ops.lanes import Lanes

_DOUBLE, _BITS = DTYPES["d"], DTYPES["L"]
_PRECISION = 192  # bits after the point
_HALF_PI = (3_14159265358979323846264338327950288419716939937510582097494459 << _PRECISION - 1) // 10**62
_LOG_OF_2 = (69314718055994530941723212145817656807550013436025525412068001 << _PRECISION) // 10**62
_LARGEST_ANGLE = 2.0**20  # Below it, a count of quarter turns times 32 bits is exact.
_NEGLIGIBLE = 2.0**-60  # Beside 1, its square adds nothing; and that could underflow.
_ROUNDER = 1.5 * 2**52  # Adding it rounds to a whole number, which is left in the lowest bits.


class Formula(NamedTuple):
    is_unusual: Callable[..., Lanes]
    usual: Callable[..., Sequence[Lanes]]  # It is given ones in the unusual lanes.


def _reduced(x: Lanes, period: int, piece_count: int) -> tuple[Lanes, Lanes]:
    """What is left after the nearest multiple, and bits that end in that multiple's count."""
    rounded = x.apply("fmuladd", 2**_PRECISION / period, _ROUNDER)
    count = rounded - _ROUNDER
    for number in range(1, piece_count + 1):
        rest = period % 2 ** (_PRECISION + 1 - 32 * number) if number < piece_count else 0
        x, period = count.apply("fmuladd", (rest - period) / 2**_PRECISION, x), rest
    return x, rounded.view(_BITS)


def _polynomial(x: Lanes, factors: list[float]) -> Lanes:
    return reduce(lambda total, factor: total.apply("fmuladd", x, factor), reversed(factors[:-1]), x.like(factors[-1]))


def _alternating(first_power: int) -> list[float]:
    return [(-1) ** (term + 1) / math.factorial(first_power + 2 * term) for term in range(8)]


def _is_negligible(x: Lanes) -> Lanes:
    return x.apply("fabs") < _NEGLIGIBLE


def _sine_and_cosine(x: Lanes) -> tuple[Lanes, Lanes]:
    """Within 2 ULP, by Taylor's series."""
    is_negligible = _is_negligible(x)
    rest, quadrant = _reduced(is_negligible.select(x.like(0), x), _HALF_PI, 4)
    square = rest * rest
    odd = (square * rest).apply("fmuladd", _polynomial(square, _alternating(3)), rest)
    even = square.apply("fmuladd", _polynomial(square, _alternating(2)), 1)
    sine, cosine = (
        ((each & 1).equals(0).select(odd, even).view(_BITS) ^ ((each & 2) << 62)).view(_DOUBLE)
        for each in (quadrant, quadrant + 1)
    )
    return is_negligible.select(x, sine), cosine


def _is_outside(x: Lanes, smallest: float, largest: float) -> Lanes:
    """Not so zero and NaN."""
    size = x.apply("fabs")
    return (size >= largest) | ((size < smallest) & ~size.equals(0))


def _is_unusual_angle(x: Lanes) -> Lanes:
    return _is_outside(x, 2.0**-1022, _LARGEST_ANGLE)


def _is_unusual_exponent(real: Lanes, imag: Lanes) -> Lanes:
    return ~(real.apply("fabs") < 300) | imag.is_nan() | _is_outside(imag, 2.0**-500, _LARGEST_ANGLE)


def _complex_exponential(real: Lanes, imag: Lanes) -> list[Lanes]:
    rest, doublings = _reduced(_is_negligible(real).select(real.like(0), real), _LOG_OF_2, 2)
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(14)])
    magnitude = (series.view(_BITS) + (doublings << 52)).view(_DOUBLE)
    return [magnitude * part for part in reversed(_sine_and_cosine(imag))]


def _are_unusual_sides(x: Lanes, y: Lanes) -> Lanes:
    return _is_outside(x, 2.0**-500, 2.0**500) | _is_outside(y, 2.0**-500, 2.0**500)


def _is_unusual_division(x: Lanes, y: Lanes) -> Lanes:
    """Also if the quotient has too many digits to be exact."""
    sizes = [each.apply("fabs").view(DTYPES["l"]) for each in (x, y)]
    return _are_unusual_sides(x, y) | y.equals(0) | (sizes[0] - sizes[1] > 50 << 52)


def _modulus(x: Lanes, y: Lanes) -> list[Lanes]:
    """Exact: the quotient can only be rounded up to the next whole number."""
    dividend, divisor = x.apply("fabs"), y.apply("fabs")
    rest = (-(dividend / divisor).apply("trunc")).apply("fma", divisor, dividend)
    return [(rest + (rest < 0).select(divisor, 0)).apply("copysign", x)]


FORMULAS = {
    "sin": Formula(_is_unusual_angle, lambda x: _sine_and_cosine(x)[:1]),
    "cos": Formula(_is_unusual_angle, lambda x: _sine_and_cosine(x)[1:]),
    "cexp": Formula(_is_unusual_exponent, _complex_exponential),
    "hypot": Formula(_are_unusual_sides, lambda x, y: [x.apply("fmuladd", x, y * y).apply("sqrt")]),
    "fmod": Formula(_is_unusual_division, _modulus),
}
