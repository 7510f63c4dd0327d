"""Vector sine and cosine. NumPy's own loops for doubles are scalar."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import reduce
from typing import TYPE_CHECKING

from sot.backends.llvm.text import COLD
from sot.ir.types import DTYPES

if TYPE_CHECKING:
    from sot.backends.llvm.lanes import Vector

_DOUBLE, _BITS = DTYPES["d"], DTYPES["L"]
_HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459") / 2
_LARGEST = 2.0**20  # Below it, a count of quarter turns times 32 bits is exact.
_NEGLIGIBLE = 2.0**-60  # Its square could underflow, and adds nothing.
_ROUNDER = 1.5 * 2**52  # Adding it rounds to a whole number, which is left in the lowest bits.
_TERMS = 8


def _pieces_of_half_pi() -> list[float]:
    pieces = [Fraction(0)]
    for bits in (31, 63, 95):
        pieces.append(Fraction(round((_HALF_PI - sum(pieces)) * 2**bits), 2**bits))
    return [*map(float, pieces[1:]), float(_HALF_PI - sum(pieces))]


def _series(square: Vector, first_power: int) -> Vector:
    """Taylor's, from its second term on, divided by that term's power."""
    factors = [(-1) ** (term + 1) / math.factorial(first_power + 2 * term) for term in reversed(range(_TERMS))]
    return reduce(lambda total, factor: total.apply("fmuladd", square, factor), factors[1:], square.like(factors[0]))


def _near_zero(x: Vector, quarter_turns_ahead: int) -> Vector:
    is_negligible = x.apply("fabs") < _NEGLIGIBLE
    rest = is_negligible.select(x.like(0), x)
    rounded = rest.apply("fmuladd", 2 / math.pi, _ROUNDER)
    turns, quadrant = rounded - _ROUNDER, rounded.view(_BITS) + quarter_turns_ahead
    for piece in _pieces_of_half_pi():
        rest = turns.apply("fmuladd", -piece, rest)
    square = rest * rest
    sine = (square * rest).apply("fmuladd", _series(square, 3), rest)
    cosine = square.apply("fmuladd", _series(square, 2), 1)
    magnitude = (quadrant & 1).equals(0).select(sine, cosine)
    result = (magnitude.view(_BITS) ^ ((quadrant & 2) << 62)).view(_DOUBLE)
    return result if quarter_turns_ahead else is_negligible.select(x, result)


def sine_or_cosine(name: str, x: Vector) -> Vector:
    """Within 2 ULP. Large, infinite and subnormal lanes go to the C library, which also raises their faults."""
    code, size = x.code, x.apply("fabs")
    is_unusual = (size >= _LARGEST) | ((size < 2.0**-1022) & ~size.equals(0))
    usual = _near_zero(is_unusual.select(x.like(0), x), int(name == "cos"))
    result = code.slot(x.type)
    code.store(str(usual), result)
    with code.when(is_unusual.fold("or").name, COLD), code.loop(0, x.width) as lane:
        is_wanted, number = (each.made_by(f"extractelement {each}, i64 {lane}", width=1) for each in (is_unusual, x))
        with code.when(is_wanted.name):
            changed = f"insertelement {x.type} {code.load(x.type, result)}, {number.apply(name)}, i64 {lane}"
            code.store(str(x.made_by(changed)), result)
    return x.made_by(f"load {x.type}, ptr {result}")
