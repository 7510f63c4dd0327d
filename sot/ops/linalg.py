"""Inverses, solves, determinants and Cholesky factors, through the loops that NumPy itself calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from sot.ir.builder import Builder
from sot.ir.graph import Namer, Node, Op, Operand, Value
from sot.ir.sizes import Size
from sot.ir.types import DTYPES, SCALAR_TYPES, ArrayType
from sot.ops import small_matrices
from sot.ops.arguments import need_array
from sot.ops.casts import cast
from sot.ops.creation import as_array
from sot.ops.lanes import Lanes
from sot.ops.registry import NotNative, implements
from sot.ops.spelling import function_source


@dataclass(frozen=True)
class Factorise(Op):
    """A gufunc of `np.linalg` on matrices, or on stacks of equal length. Exits where NumPy raises `LinAlgError`."""

    function: Any
    gufunc: np.ufunc
    small: Callable[..., tuple[small_matrices.Matrix, Lanes]]
    makes_loops = True

    @property
    def is_check(self) -> bool:
        return self.function is not np.linalg.det

    @property
    def may_fault(self) -> bool:
        return not self.is_check

    def source(self, node: Node, name: Namer) -> str:
        return f"{function_source(self.function)}({', '.join(map(name, node.operands))})"

    def __str__(self) -> str:
        return str(self.function.__name__)


def _square(g: Builder, a: Any) -> Value:
    matrix = as_array(g, a)
    if matrix.array.rank not in (2, 3) or not all(g.can_expect(size - 1) for size in matrix.array.shape):
        raise NotNative("it is neither a matrix nor a stack of them, or it may be empty")
    if matrix.array.rank == 3 and matrix.array.order[0] != 0:
        raise NotNative("the stack is interleaved")
    g.require_equal(matrix.array.shape[-2], matrix.array.shape[-1], "the matrix is not square")
    return matrix


def _factorise(g: Builder, op: Factorise, operands: list[Value], shape: tuple[Size, ...]) -> Operand:
    """NumPy works in double precision, and rounds back if every operand was single."""
    dtypes = [each.array.dtype for each in operands]
    work = DTYPES["D" if any(dtype.kind == "c" for dtype in dtypes) else "d"]
    kind = ArrayType.dense(work, shape) if shape else SCALAR_TYPES[work.type]
    result = g.value(op, [need_array(cast(g, each, work)) for each in operands], kind)
    return (
        cast(g, result, DTYPES[{"d": "f", "D": "F"}[work.char]])
        if all(dtype.char in "fF" for dtype in dtypes)
        else result
    )


@implements(np.linalg.inv)
def inv(g: Builder, a: Any) -> Operand:
    matrix = _square(g, a)
    return _factorise(
        g, Factorise(np.linalg.inv, _umath_linalg.inv, small_matrices.invert), [matrix], matrix.array.shape
    )


@implements(np.linalg.cholesky)
def cholesky(g: Builder, a: Any, /) -> Operand:
    matrix, op = _square(g, a), Factorise(np.linalg.cholesky, _umath_linalg.cholesky_lo, small_matrices.cholesky)
    return _factorise(g, op, [matrix], matrix.array.shape)


@implements(np.linalg.det)
def det(g: Builder, a: Any) -> Operand:
    matrix, op = _square(g, a), Factorise(np.linalg.det, _umath_linalg.det, small_matrices.determinant)
    return _factorise(g, op, [matrix], matrix.array.shape[:-2])


@implements(np.linalg.solve)
def solve(g: Builder, a: Any, b: Any) -> Operand:
    matrix, right = _square(g, a), as_array(g, b)
    shape, is_vector = right.array.shape, (matrix.array.rank, right.array.rank) == (2, 1)
    if not (is_vector or right.array.rank == matrix.array.rank) or not all(g.can_expect(size - 1) for size in shape):
        raise NotNative("the right-hand side is broadcast, or may be empty")
    if matrix.array.rank == 3 and not g.decide_equal(matrix.array.shape[0], shape[0]):
        raise NotNative("the stacks are broadcast")
    g.require_equal(matrix.array.shape[-1], shape[0 if is_vector else -2], "the sizes differ")
    op = Factorise(np.linalg.solve, _umath_linalg.solve1 if is_vector else _umath_linalg.solve, small_matrices.solve)
    return _factorise(g, op, [matrix, right], shape)
