"""Symbolic integers. Every Python int in a graph is a `Size`: a constant, or a polynomial over atoms.

Polynomials are kept in one normal form, so `==` means "equal for certain" and `!=` says nothing.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Literal, TypeAlias
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from sot.ir.graph import Value

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
MAX_SIZE = 2**47  # No address space holds more.
UNKNOWN_ESTIMATE = 100

Size: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"

_serials = itertools.count()


class Atom:
    """An integer that is not a sum or a product. It depends only on atoms with smaller serials."""

    def __init__(self, lowest: int, highest: int, hint: int | None, estimate: int) -> None:
        self.serial = next(_serials)
        self.lowest, self.highest = max(lowest, INT64_MIN), min(highest, INT64_MAX)
        self.hint = hint  # Its value in the traced call, if the inputs alone determine it.
        self.estimate = estimate  # Steers choices that cannot change a result.
        self.is_restless = False  # It has had so many values that specialising on it is futile.
        self.may_be_short = False  # It has been too small for an earlier translation, so slices must clamp.
        self.is_short = False  # Longer ones have their own translation, so nothing need be assumed for speed.
        self.lower_bounds: tuple[Size, ...] = ()
        self.upper_bounds: tuple[Size, ...] = ()

    @property
    def expr(self) -> Expr:
        return Expr({(self,): 1})


class Symbol(Atom):
    """An int value of the graph, or a size or stride of an array value."""

    def __init__(
        self,
        value: Value,
        part: Literal["value", "shape", "strides"] = "value",
        axis: int = 0,
        *,
        lowest: int = INT64_MIN,
        highest: int = INT64_MAX,
        hint: int | None = None,
        estimate: int = UNKNOWN_ESTIMATE,
    ) -> None:
        super().__init__(lowest, highest, hint, estimate if hint is None else hint)
        self.value, self.part, self.axis = value, part, axis


class Function(Atom):
    """`min`, `max`, or floor division by a positive constant."""

    def __init__(self, apply: Callable[[int, int], int], left: Size, right: Size) -> None:
        (low_left, high_left), (low_right, high_right) = interval(left), interval(right)
        left_hint, right_hint = hint(left), hint(right)
        super().__init__(
            apply(low_left, low_right),
            apply(high_left, high_right),
            None if left_hint is None or right_hint is None else apply(left_hint, right_hint),
            apply(estimate(left), estimate(right)),
        )
        self.apply, self.operands = apply, (left, right)
        if apply is min:
            self.upper_bounds = self.operands
        elif apply is max:
            self.lower_bounds = self.operands


class Expr:
    """A polynomial that is not constant."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Expr and self.terms == other.terms

    def __bool__(self) -> bool:
        raise TypeError("a symbolic size has no truth value")

    def __add__(self, other: Size) -> Size:
        return _collect(itertools.chain(self.terms.items(), terms(other)))

    def __mul__(self, other: Size) -> Size:
        return _collect(
            (tuple(sorted(left + right, key=_serial)), factor * other_factor)
            for left, factor in self.terms.items()
            for right, other_factor in terms(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, divisor: int) -> Size:
        assert divisor > 0
        whole = _collect((atoms, factor // divisor) for atoms, factor in self.terms.items() if factor % divisor == 0)
        rest = self - whole * divisor
        return whole + (rest // divisor if isinstance(rest, int) else _function(operator.floordiv, rest, divisor))

    def __repr__(self) -> str:
        return format_size(self, lambda symbol: f"s{symbol.serial}")


def _serial(atom: Atom) -> int:
    return atom.serial


def terms(size: Size) -> Iterable[tuple[Monomial, int]]:
    return size.terms.items() if isinstance(size, Expr) else (((), size),)


def sorted_terms(size: Size) -> list[tuple[Monomial, int]]:
    """Older atoms first, so that partial sums are invariant in inner loops; the constant last."""
    return sorted(terms(size), key=lambda term: [atom.serial for atom in reversed(term[0])] or [math.inf])


def _collect(parts: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, factor in parts:
        total[monomial] = total.get(monomial, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    return Expr(total) if any(total) else total.get((), 0)


_functions: WeakValueDictionary[tuple[object, Size, Size], Function] = WeakValueDictionary()


def _function(apply: Callable[[int, int], int], left: Size, right: Size) -> Expr:
    known = _functions.get((apply, left, right))
    if known is None:
        known = _functions[apply, left, right] = Function(apply, left, right)
    return known.expr


def minimum(left: Size, right: Size) -> Size:
    low, high = interval(left - right)
    return left if high <= 0 else right if low >= 0 else _function(min, left, right)


def maximum(left: Size, right: Size) -> Size:
    low, high = interval(left - right)
    return right if high <= 0 else left if low >= 0 else _function(max, left, right)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The polynomial quotient, if the divisor is a single term that divides every term."""
    (atoms_below, factor_below), *others = terms(divisor)
    quotient = []
    for monomial, factor in terms(dividend):
        remaining = list(monomial)
        if others or not factor_below or factor % factor_below:
            return None
        for atom in atoms_below:
            if atom not in remaining:
                return None
            remaining.remove(atom)
        quotient.append((tuple(remaining), factor // factor_below))
    return _collect(quotient)


def slope_of(size: Size, atom: Atom) -> Size | None:
    """What the atom is multiplied by. None if it has a higher power."""
    if any(monomial.count(atom) > 1 for monomial, _ in terms(size)):
        return None
    having = ((monomial, factor) for monomial, factor in terms(size) if atom in monomial)
    return _collect((tuple(other for other in monomial if other is not atom), factor) for monomial, factor in having)


def interval(size: Size) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    lowest = highest = 0
    for monomial, factor in size.terms.items():
        low = high = factor
        for atom in monomial:
            corners = (low * atom.lowest, low * atom.highest, high * atom.lowest, high * atom.highest)
            low, high = min(corners), max(corners)
        lowest, highest = lowest + low, highest + high
    return lowest, highest


def fits_int64(size: Size) -> bool:
    low, high = interval(size)
    return low >= INT64_MIN and high <= INT64_MAX


def atoms(size: Size) -> Iterator[Atom]:
    return (atom for monomial, _ in terms(size) for atom in monomial)


def symbols(size: Size) -> Iterator[Symbol]:
    for atom in atoms(size):
        if isinstance(atom, Function):
            for operand in atom.operands:
                yield from symbols(operand)
        else:
            assert isinstance(atom, Symbol)
            yield atom


def hint(size: Size) -> int | None:
    """The value in the traced call, if the inputs alone determine it."""
    if any(atom.hint is None for atom in atoms(size)):
        return None
    return estimate(size)


def estimate(size: Size) -> int:
    if isinstance(size, int):
        return size
    return sum(factor * math.prod(atom.estimate for atom in monomial) for monomial, factor in size.terms.items())


def substitute(size: Size, replace: Callable[[Symbol], Size]) -> Size:
    def rebuild(atom: Atom) -> Size:
        if isinstance(atom, Symbol):
            return replace(atom)
        assert isinstance(atom, Function)
        left, right = (substitute(operand, replace) for operand in atom.operands)
        if atom.apply is operator.floordiv:
            assert isinstance(right, int)
            return left // right
        return minimum(left, right) if atom.apply is min else maximum(left, right)

    return sum(factor * product(map(rebuild, monomial)) for monomial, factor in terms(size))


def format_size(size: Size, name: Callable[[Symbol], str]) -> str:
    """As a Python expression."""

    def format_atom(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return name(atom)
        assert isinstance(atom, Function)
        left, right = (format_size(operand, name) for operand in atom.operands)
        if atom.apply is not operator.floordiv:
            return f"{atom.apply.__name__}({left}, {right})"
        return f"(({left}) // {right})" if " " in left else f"({left} // {right})"

    text = ""
    for monomial, factor in sorted_terms(size):
        factors = [str(abs(factor))] * (abs(factor) != 1 or not monomial) + [format_atom(atom) for atom in monomial]
        text += (" - " if factor < 0 else " + ") + " * ".join(factors)
    return text[3:] if text.startswith(" + ") else "-" + text[3:]
