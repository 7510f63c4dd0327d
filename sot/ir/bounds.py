"""Proves that a size is not negative, which is how bounds checks and slice clamps disappear.

The newest atom is replaced by one of its bounds until intervals or a known fact decide. What is left once
only inputs remain may instead be assumed, and is then tested once, before the graph starts.
"""

from __future__ import annotations

import operator
from collections.abc import Collection

from sot.ir.sizes import Atom, Expr, Function, Size, atoms, fits_int64, hint, interval, slope_of

_MAX_STEPS = 60


class Prover:
    def __init__(self, facts: Collection[Size], may_assume: bool) -> None:
        self._facts, self._may_assume = facts, may_assume
        self._steps = 0

    def conditions(self, size: Size) -> list[Size] | None:
        """Sizes of the inputs that, if none is negative, imply `size >= 0`. None if there is no proof."""
        low, high = interval(size)
        if low >= 0:
            return []
        self._steps += 1
        if high < 0 or self._steps > _MAX_STEPS:
            return None
        assert isinstance(size, Expr)
        involved = set(atoms(size))
        if any(not involved.isdisjoint(atoms(fact)) and interval(size - fact)[0] >= 0 for fact in self._facts):
            return []
        if self._may_assume and (value := hint(size)) is not None:
            return [size] if value >= 0 and fits_int64(size) else None
        for atom in sorted(involved, key=lambda atom: -atom.serial):
            if (found := self._eliminate(size, atom)) is not None:
                return found
        return None

    def _eliminate(self, size: Expr, atom: Atom) -> list[Size] | None:
        slope = slope_of(size, atom)
        if slope is None:
            return None
        low, high = interval(slope)
        if low < 0 < high:
            return None
        rising, rest_of_size = low >= 0, size - slope * atom.expr

        if isinstance(atom, Function) and atom.apply is operator.floordiv:
            dividend, divisor = atom.operands
            multiple = dividend - divisor + 1 if rising else dividend
            return self.conditions(slope * multiple + rest_of_size * divisor + divisor - 1)
        if isinstance(atom, Function) and atom.apply is (min if rising else max):
            first = self.conditions(slope * atom.operands[0] + rest_of_size)
            second = None if first is None else self.conditions(slope * atom.operands[1] + rest_of_size)
            return None if first is None or second is None else first + second
        bounds = atom.lower_bounds if rising else atom.upper_bounds
        if not bounds and atom.hint is None:
            bounds = (atom.lowest if rising else atom.highest,)
        for bound in bounds:
            if (found := self.conditions(slope * bound + rest_of_size)) is not None:
                return found
        return None
