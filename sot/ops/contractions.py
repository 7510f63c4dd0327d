"""Products that sum over named or numbered axes."""

from __future__ import annotations

import re
import string
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import ALL_FAULTS, Value
from sot.ops import elementwise as ew
from sot.ops.arguments import as_axes, as_dtype, as_size, as_sizes, is_integer, need_array
from sot.ops.casts import cast
from sot.ops.creation import as_array, empty
from sot.ops.idioms import (
    flat,
    laid_out,
    owned_like,
    require_settled_order,
    reshaped,
    slice_along,
)
from sot.ops.indexing import assign
from sot.ops.layout import broadcast, iteration_order
from sot.ops.primitives import Reduce
from sot.ops.products import dot, matmul
from sot.ops.reductions import emit_reduce
from sot.ops.registry import NotNative, implements
from sot.ops.shapes import expand_dims, permute, reshape, transpose
from sot.ops.ufuncs import apply, common_dtype

_MOST_TERMS = 1 << 24  # Where they cannot fuse with their sum, they are all in memory at once.
_CROSS_EXAMPLE = np.cross((1, 0, 0), (0, 1, 0))


@implements(np.inner)
def inner(g: Builder, a: Any, b: Any, /) -> Value:
    return dot(g, a, transpose(g, as_array(g, b)))


@implements(np.vdot)
def vdot(g: Builder, a: Any, b: Any, /) -> Value:
    left, right = flat(g, as_array(g, a)), flat(g, as_array(g, b))
    with g.muting(ALL_FAULTS):
        return dot(g, apply(g, np.conjugate, left) if left.array.dtype.kind == "c" else left, right)


def _paired_axes(g: Builder, axes: Any, left_rank: int, right_rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if is_integer(axes):
        depth = g.constant(as_size(g, axes), "the number of axes")
        if not 0 <= depth <= min(left_rank, right_rank):
            raise NotNative("there are not so many axes")
        axes = tuple(range(-depth, 0)), tuple(range(depth))
    if not isinstance(axes, list | tuple) or len(axes) != 2:
        raise NotNative("the axes are not a pair")
    return as_axes(g, tuple(as_sizes(g, axes[0])), left_rank), as_axes(g, tuple(as_sizes(g, axes[1])), right_rank)


@implements(np.tensordot)
def tensordot(g: Builder, a: Any, b: Any, axes: Any = 2) -> Value:
    left, right = as_array(g, a), as_array(g, b)
    summed = _paired_axes(g, axes, left.array.rank, right.array.rank)
    if len(summed[0]) != len(summed[1]):
        raise NotNative("the axes do not pair up")
    for own, other in zip(*summed, strict=True):
        g.require_equal(left.array.shape[own], right.array.shape[other], "the summed sizes differ")
    shape: list[sizes.Size] = []
    matrices: list[Value] = []
    for operand, gone in zip((left, right), summed, strict=True):
        kept = [axis for axis in range(operand.array.rank) if axis not in gone]
        groups = (gone, kept) if matrices else (kept, gone)
        merged = [sizes.product(operand.array.shape[axis] for axis in group) for group in groups]
        matrices.append(reshaped(g, permute(g, operand, [*groups[0], *groups[1]]), merged))
        shape += [operand.array.shape[axis] for axis in kept]
    return reshape(g, dot(g, *matrices), tuple(shape))


def _without_ellipses(subscripts: str, operands: list[Value]) -> str:
    """Names the axes that each `...` stands for, if the result has one too."""
    given, _, output = subscripts.partition("->")
    terms = [each.strip() for each in given.split(",")]
    if "..." not in output or len(terms) != len(operands):
        return subscripts
    unused = "".join(each for each in string.ascii_letters if each not in subscripts)
    widths = [operand.array.rank - len(term) + 3 for term, operand in zip(terms, operands, strict=True)]
    labels = unused[: max((width for term, width in zip(terms, widths, strict=True) if "..." in term), default=0)]
    named = (term.replace("...", labels[len(labels) - width :], 1) for term, width in zip(terms, widths, strict=True))
    return f"{','.join(named)}->{output.replace('...', labels, 1)}"


def _parse(subscripts: Any, operands: list[Value]) -> tuple[list[str], str]:
    """The labels of each operand's axes, and of the result's."""
    subscripts = _without_ellipses(subscripts, operands) if isinstance(subscripts, str) else subscripts
    match = isinstance(subscripts, str) and re.fullmatch(
        r"([a-zA-Z,]+)(?:->([a-zA-Z]+|))?", subscripts.replace(" ", "")
    )
    if not match or ("->" in match[0] and "->" not in subscripts):
        raise NotNative("einsum is native for plain letters")
    inputs, letters = match[1].split(","), match[1].replace(",", "")
    output = "".join(sorted(each for each in letters if letters.count(each) == 1)) if match[2] is None else match[2]
    if (
        [len(labels) for labels in inputs] != [operand.array.rank for operand in operands]
        or any(len(set(labels)) < len(labels) for labels in (*inputs, output))
        or not all(inputs)
        or not set(output) <= set(letters)
    ):
        raise NotNative("the labels repeat, or do not match the operands")
    return inputs, output


def _aligned(g: Builder, operand: Value, own: str, labels: str) -> Value:
    """A view with an axis for each label."""
    ordered = permute(g, operand, [own.index(label) for label in labels if label in own])
    return expand_dims(g, ordered, tuple(axis for axis, label in enumerate(labels) if label not in own))


def _matrix_factors(g: Builder, operands: list[Value], inputs: list[str], labels: str) -> list[Value] | None:
    """The two matrices, if the labels are rows, columns and the axis between them."""
    wanted = (labels[0] + labels[2], labels[2] + labels[1])
    given = {frozenset(own): (operand, own) for operand, own in zip(operands, inputs, strict=True)}
    if len(operands) != 2 or given.keys() != set(map(frozenset, wanted)):
        return None
    left, right = (_aligned(g, *given[frozenset(pair)], pair) for pair in wanted)
    return [left, right] if g.decide_equal(left.array.shape[1], right.array.shape[0]) else None


@implements(np.einsum)
def einsum(g: Builder, subscripts: Any, /, *arrays: Any) -> Value:
    operands = [need_array(each) for each in arrays]
    inputs, output = _parse(subscripts, operands)
    labels = output + "".join(sorted(set("".join(inputs)) - set(output)))
    summed, dtype = tuple(range(len(output), len(labels))), common_dtype(*operands)
    if dtype.kind == "b" or (len(operands) == 1 and not summed):
        raise NotNative("the result is boolean or a view")
    if len(output) > 1:
        require_settled_order(g, [operand.array for operand in operands])
    factors = [_aligned(g, operand, own, labels) for operand, own in zip(operands, inputs, strict=True)]
    order, shape = iteration_order(factors, len(labels)), broadcast(g, factors)[0]
    with g.muting(ALL_FAULTS):
        is_c_matrix = len(output) == 2 and len(summed) == 1 and order.index(0) < order.index(1)
        if is_c_matrix and (matrices := _matrix_factors(g, operands, inputs, labels)):
            return matmul(g, *matrices)
        if sizes.estimate(sizes.product(shape)) > max(_MOST_TERMS, *(sizes.estimate(x.array.size) for x in operands)):
            raise NotNative("there are too many terms")
        terms = need_array(cast(g, factors[0], dtype))
        for factor in factors[1:]:
            terms = apply(g, np.multiply, terms, factor)
        if len(factors) > 2:
            terms = laid_out(g, terms, order)
        if not summed:
            return apply(g, np.add, terms, dtype.type(0))  # NumPy adds each product to a zero, which clears -0.0.
        return emit_reduce(g, Reduce(ew.ADD, summed, dtype), terms)


@implements(np.cross)
def cross(g: Builder, a: Any, b: Any) -> Value:
    vectors = [as_array(g, a), as_array(g, b)]
    dtype = as_dtype(common_dtype(*vectors))
    if dtype.kind in "bc" or not all(each.array.rank and g.decide_equal(each.array.shape[-1], 3) for each in vectors):
        raise NotNative("cross is native for real vectors of three elements")
    left, right = ([slice_along(g, each, -1, index) for index in range(3)] for each in vectors)
    result = empty(g, (*broadcast(g, [left[0], right[0]])[0], 3), dtype)
    with g.initialising():
        for index, (first, second) in enumerate([(1, 2), (2, 0), (0, 1)]):
            products = (apply(g, np.multiply, left[i], right[j]) for i, j in ((first, second), (second, first)))
            assign(g, slice_along(g, result, -1, index), apply(g, np.subtract, *products))
    return owned_like(g, result, _CROSS_EXAMPLE)
