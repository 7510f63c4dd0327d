"""The tangents of solvers and matrix factorisations, written as the rules in `closed_forms` are."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from sot.autograd.closed_forms import derivative, matmul, matrix_product, total
from sot.autograd.terms import Dual
from sot.ir.types import BOOL, ArrayType, ObjectType
from sot.ops.primitives import Call, Slot, Unbox
from sot.ops.registry import NotNative


def _solved(a: Any, b: Any) -> Any:
    is_native = a.ndim == 2 and b.ndim <= 2
    return np.linalg.solve(a, b) if is_native else matrix_product(np.linalg.inv(a), b)


def _solution_change(y: Dual, a: Dual, b: Dual, seen: Callable[[Any], Any]) -> Any:
    """`seen` gives the matrix that a solver takes its argument for."""
    if b.ndim == 1 and a.ndim > 2:
        raise NotNative("a stack of matrices and one vector")
    terms = ([b.d] if b.is_active else []) + ([-matrix_product(seen(a.d), y)] if a.is_active else [])
    return _solved(seen(a), total(terms))


def _symmetric(a: Any, lower: bool = True) -> Any:
    """From the one triangle that LAPACK reads."""
    a = a if lower else a.mT
    return np.tril(a) + np.tril(a, -1).mT


@derivative(np.linalg.solve, "scipy.linalg.solve")
def solve(y: Dual, a: Dual, b: Dual, lower: bool = False, *, check_finite: bool = True, assume_a: Any = None) -> Any:
    if assume_a in ("pos", "sym", "positive definite", "symmetric"):
        return _solution_change(y, a, b, partial(_symmetric, lower=lower))
    if assume_a not in (None, "gen", "general"):
        raise NotNative("this structure of matrix")
    return _solution_change(y, a, b, lambda matrix: matrix)


@derivative("scipy.linalg.solve_triangular")
def solve_triangular(
    y: Dual, a: Dual, b: Dual, trans: Any = 0, lower: bool = False, *, check_finite: bool = True
) -> Any:
    triangle = np.tril if lower else np.triu
    return _solution_change(y, a, b, lambda matrix: triangle(matrix) if trans in (0, "N") else triangle(matrix).mT)


@derivative("scipy.linalg.cho_solve")
def cho_solve(y: Dual, c_and_lower: Any, b: Dual, *, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower
    value, change = (np.tril(np.where(lower, each, each.mT)) for each in (factor, factor.d))
    half = change @ value.mT
    return solve(y, Dual.of(value @ value.mT, half + half.mT if factor.is_active else None), b)


@derivative(np.linalg.inv, "scipy.linalg.inv")
def inv(y: Dual, a: Dual) -> Any:
    return -matrix_product(matrix_product(y, a.d), y)


@derivative(np.linalg.slogdet)
def slogdet(y: Dual, a: Dual) -> Any:
    return None if y.place == (0,) else np.sum(np.linalg.inv(a).mT * a.d, axis=(-2, -1))


def cofactors(a: Any) -> Any:
    """The gradient of a determinant, found without an inverse. The graph calls it for a singular matrix."""
    left, values, right = np.linalg.svd(a)
    others = np.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None]).prod(axis=-2, keepdims=True)
    return np.linalg.det(left @ right)[..., None, None] * ((left * others) @ right)


@derivative(cofactors)
def cofactors_change(y: Dual, a: Dual) -> Any:
    turn = matrix_product(np.linalg.inv(a), a.d)
    trace = np.sum(turn * y.call(np.eye, a.shape[-1], dtype=y.dtype), axis=(-2, -1), keepdims=True)
    return y * trace - matrix_product(y, turn.mT)


@derivative(np.linalg.det, "scipy.linalg.det")
def det(y: Dual, a: Dual) -> Any:
    g, kind = y.g, ArrayType.dense(y.dtype, a.shape)
    slopes = g.allocate(kind)

    def if_singular() -> None:
        call = g.value(Call(cofactors, (Slot(0),), (), is_fresh=True), [a.operand], ObjectType())
        g.assign(slopes, g.value(Unbox(), [call], kind))

    def otherwise() -> None:
        g.assign(slopes, (y.call(np.linalg.inv, a).mT * (y[..., None, None] if y.ndim else y)).operand)

    is_zero: Any = np.equal(y, 0.0)
    g.either(g.new((y.call(np.any, is_zero) if y.ndim else is_zero).operand, BOOL), if_singular, otherwise)
    return np.sum(y.wrap(slopes) * a.d, axis=(-2, -1))


@derivative(np.linalg.cholesky)
def cholesky(y: Dual, a: Dual, *, upper: bool = False) -> Any:
    factor = y.mT if upper else y
    inverse = np.linalg.inv(factor)
    inner = matrix_product(matrix_product(inverse, _symmetric(a.d, not upper)), inverse.mT)
    change = matrix_product(factor, 0.5 * (np.tril(inner) + np.tril(inner, -1)))
    return change.mT if upper else change


@derivative("scipy.linalg.cholesky")
def scipy_cholesky(y: Dual, a: Dual, lower: bool = False, *, check_finite: bool = True) -> Any:
    return cholesky(y, a, upper=not lower)


@derivative("scipy.linalg.cho_factor")
def cho_factor(y: Dual, a: Dual, lower: bool = False, *, check_finite: bool = True) -> Any:
    """What the other triangle holds is not defined."""
    return cholesky(Dual.of((np.tril if lower else np.triu)(y), None), a, upper=not lower)


@derivative(np.linalg.svdvals)
def svdvals(y: Dual, a: Dual) -> Any:
    left, _, right = np.linalg.svd(a, full_matrices=False)
    return np.sum(left * matrix_product(a.d, right.mT), axis=-2)


@derivative(np.linalg.svd)
def svd(y: Dual, a: Dual, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if y.place == (1,) or not compute_uv:
        return svdvals(y, a)
    if not full_matrices or a.shape[-1] == a.shape[-2]:
        return _singular_vectors(y, a)
    raise NotNative("the vectors that complete a basis")


def _singular_vectors(y: Dual, a: Dual) -> Any:
    left, values, right = np.linalg.svd(a, full_matrices=False)
    is_left = y.place == (0,)
    own, other, change = (left, right.mT, a.d) if is_left else (right.mT, left, a.d.mT)
    moved = matrix_product(change, other)
    inner, across = matrix_product(own.mT, moved), values[..., None, :]
    turn = _over_gaps(inner * across + (inner * across).mT, values * values)
    found = matrix_product(own, turn) + (moved - matrix_product(own, inner)) / across
    return found if is_left else found.mT


def _over_gaps(matrix: Any, values: Any) -> Any:
    """Divides by the differences of the values, and clears the diagonal."""
    is_own = matrix.call(np.eye, values.shape[-1], dtype=bool)
    gaps = np.where(is_own, 1.0, values[..., None, :] - values[..., None])
    return matrix.times(matrix, np.where(is_own, 0.0, 1 / gaps))


@derivative(np.linalg.pinv)
def pinv(y: Dual, a: Dual) -> Any:
    """For a rank that does not change."""
    rows, columns = (y.call(np.eye, size) for size in a.shape[-2:])
    product = partial(reduce, matrix_product)
    outside = product([y, y.mT, a.d.mT, rows - matrix_product(a, y)]) + product(
        [columns - matrix_product(y, a), a.d.mT, y.mT, y]
    )
    return outside - product([y, a.d, y])


@derivative(np.linalg.eigvalsh)
def eigvalsh(y: Dual, a: Dual, UPLO: Any = "L") -> Any:
    vectors = np.linalg.eigh(a, UPLO)[1]
    return np.sum(vectors * matrix_product(_symmetric(a.d, UPLO.upper() == "L"), vectors), axis=-2)


@derivative(np.linalg.eigh)
def eigh(y: Dual, a: Dual, UPLO: Any = "L") -> Any:
    if y.place == (0,):
        return eigvalsh(y, a, UPLO)
    values = np.linalg.eigh(a, UPLO)[0]
    inner = matrix_product(y.mT, matrix_product(_symmetric(a.d, UPLO.upper() == "L"), y))
    return matrix_product(y, _over_gaps(inner, values))


@derivative(np.linalg.matrix_power)
def matrix_power(y: Dual, a: Dual, n: Any) -> Any:
    if not isinstance(n, int) or n < 0:
        raise NotNative("the power is negative, or not a constant")
    if n < 2:
        return a.d * n
    half: Any = np.linalg.matrix_power(a, n // 2)
    root = Dual.of(half, matrix_power(y, a, n // 2))
    square = matmul(y, root, root)
    return matmul(y, Dual.of(matrix_product(half, half), square), a) if n % 2 else square
