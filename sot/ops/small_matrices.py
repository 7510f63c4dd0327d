"""Factorisations of matrices so small that calling LAPACK would cost more than the arithmetic.

Each also says whether the matrix was well conditioned. If not, LAPACK must do the work after all, so that the
rounding of a hard case, and whether it counts as singular, are NumPy's.
"""

from __future__ import annotations

import operator
from functools import reduce

from sot.ops.lanes import Lanes

Matrix = list[list[Lanes]]

LARGEST = 6
_SMALLEST_PIVOT = 2.0**-10  # Relative to the largest element.
_SAFE_RANGE = 2.0**150


def _magnitude(matrix: Matrix) -> Lanes:
    """Not finite if an element is not."""
    return reduce(operator.add, (each.apply("fabs") for row in matrix for each in row)) * (1 / len(matrix))


def _is_trustworthy(pivots: list[Lanes], scale: Lanes) -> Lanes:
    in_range = (scale < _SAFE_RANGE) & (scale > 1 / _SAFE_RANGE)
    return reduce(operator.and_, (pivot > scale * _SMALLEST_PIVOT for pivot in pivots), in_range)


def _eliminate(rows: Matrix) -> tuple[list[Lanes], Lanes]:
    """Makes the square part upper triangular. Returns the pivots' reciprocals, and whether the swaps are odd."""
    is_odd, reciprocals = ~rows[0][0].like(0).equals(0), []
    for step in range(len(rows)):
        for other in range(step + 1, len(rows)):
            swaps = rows[other][step].apply("fabs") > rows[step][step].apply("fabs")
            is_odd ^= swaps
            for column in range(step, len(rows[step])):
                upper, lower = rows[step][column], rows[other][column]
                rows[step][column], rows[other][column] = swaps.select(lower, upper), swaps.select(upper, lower)
        reciprocals.append(rows[step][step].like(1) / rows[step][step])
        for row in rows[step + 1 :]:
            factor = -(row[step] * reciprocals[-1])
            for column in range(step + 1, len(row)):
                row[column] = factor.apply("fmuladd", rows[step][column], row[column])
    return reciprocals, is_odd


def _pivot_sizes(rows: Matrix) -> list[Lanes]:
    return [row[index].apply("fabs") for index, row in enumerate(rows)]


def solve(a: Matrix, b: Matrix) -> tuple[Matrix, Lanes]:
    size, rows = len(a), [left + right for left, right in zip(a, b, strict=True)]
    reciprocals, _ = _eliminate(rows)
    solution = [row[size:] for row in rows]
    for step in reversed(range(size)):
        solution[step] = [each * reciprocals[step] for each in solution[step]]
        for index in range(step):
            pairs = zip(solution[step], solution[index], strict=True)
            solution[index] = [(-rows[index][step]).apply("fmuladd", known, rest) for known, rest in pairs]
    return solution, _is_trustworthy(_pivot_sizes(rows), _magnitude(a)) & (_magnitude(b) < _SAFE_RANGE)


def invert(a: Matrix) -> tuple[Matrix, Lanes]:
    return solve(a, [[a[0][0].like(row == column) for column in range(len(a))] for row in range(len(a))])


def determinant(a: Matrix) -> tuple[Matrix, Lanes]:
    """Through logarithms, as NumPy does, because its rounding shows."""
    rows = [list(row) for row in a]
    _, is_odd = _eliminate(rows)
    is_negative = reduce(operator.xor, (row[index] < 0 for index, row in enumerate(rows)), is_odd)
    size = reduce(operator.add, (pivot.apply("log") for pivot in _pivot_sizes(rows))).apply("exp")
    return [[is_negative.select(-size, size)]], _is_trustworthy(_pivot_sizes(rows), _magnitude(a))


def cholesky(a: Matrix) -> tuple[Matrix, Lanes]:
    lower = [[a[0][0].like(0)] * len(a) for _ in a]
    squares = []
    for column in range(len(a)):
        for row in range(column, len(a)):
            rest = a[row][column]
            for earlier in range(column):
                rest = (-lower[row][earlier]).apply("fmuladd", lower[column][earlier], rest)
            squares += [rest] * (row == column)
            lower[row][column] = rest.apply("sqrt") if row == column else rest / lower[column][column]
    return lower, _is_trustworthy(squares, _magnitude(a))
