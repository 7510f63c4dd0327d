"""The tangents of library functions, and of the composites that are left whole.

A rule takes the result and then the function's own arguments. Each that is an array or a run-time number is a `Dual`,
whose tangent is its `.d`. A rule is linear in tangents, and does to them only what is compiled natively, so that
reverse mode can transpose it. It raises `NotNative` for a form that it does not cover.
"""

from __future__ import annotations

import math
import operator
import string
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from sot.autograd.terms import Dual, Term
from sot.ir import sizes
from sot.ir.types import ArrayType
from sot.ops.indexing import Span, window
from sot.ops.registry import NotNative

R = TypeVar("R", bound=Callable[..., Any])

# SciPy's functions are listed by name, because sot never imports it.
RULES: dict[Any, Callable[..., Any]] = {}


def derivative(*functions: Any) -> Callable[[R], R]:
    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _is_active(argument: Any) -> bool:
    return isinstance(argument, Dual) and argument.is_active


def _change(argument: Any) -> Any:
    return argument.d if _is_active(argument) else 0.0


def total(terms: Sequence[Any]) -> Any:
    return reduce(operator.add, terms)


def _axes(a: Term, axis: Any) -> tuple[int, ...]:
    given = range(a.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if not all(isinstance(each, int) for each in given):
        raise NotNative("an axis is not a constant")
    return tuple(sorted(each % a.ndim for each in given)) if a.ndim else ()


def _sum(a: Any, axes: tuple[int, ...], keepdims: bool = False) -> Any:
    return np.sum(a, axis=axes, keepdims=bool(keepdims)) if axes else a


def _kept(result: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    """The result of a reduction, ready to broadcast against its operand."""
    return result if keepdims or not result.ndim else np.expand_dims(result, axes)


def _count(a: Term, axes: tuple[int, ...]) -> Any:
    return sizes.product(a.shape[axis] for axis in axes)


def _c_ordered(a: Any) -> Any:
    return a.call(np.array, a, order="C")


def _along_last(a: Any, axis: Any) -> Any:
    return a.reshape([sizes.product(a.shape)]) if axis is None else np.moveaxis(a, axis, -1)


def _indices(a: Any) -> list[Any]:
    """Along each axis, ready to broadcast."""
    return [a.call(np.arange, size)[(..., *[None] * (a.ndim - 1 - axis))] for axis, size in enumerate(a.shape)]


def _scanned(function: Any, a: Any) -> Any:
    return function(_c_ordered(a), axis=-1)


@derivative(np.sum, np.ndarray.sum)
def sum_(y: Dual, a: Dual, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None) -> Any:
    return _sum(a.d if where is None else np.where(where, a.d, 0.0), _axes(a, axis), keepdims)


@derivative(np.nansum)
def nansum(y: Dual, a: Dual, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(y, a, axis, keepdims=keepdims, where=~np.isnan(a))


@derivative(np.mean, np.ndarray.mean)
def mean(y: Dual, a: Dual, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _sum(a.d, _axes(a, axis), keepdims) / _count(a, _axes(a, axis))


@derivative(np.average)
def average(
    y: Dual, a: Dual, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    axes = _axes(a, axis)
    if weights is None:
        return None if y.place == (1,) else mean(y, a, axis, keepdims=keepdims)
    given = weights if isinstance(weights, Dual) else y.stacked(weights)
    others = tuple(each for each in range(a.ndim) if each not in axes)
    shares, changes = (each if given.ndim == a.ndim else np.expand_dims(each, others) for each in (given, given.d))
    if y.place == (1,):
        return _sum(changes, axes, keepdims)
    moved = shares * a.d + changes * (a - _kept(y, axes, keepdims))
    return _sum(moved, axes, keepdims) / _sum(shares, axes, keepdims)


@derivative(np.sort)
def sort(y: Dual, a: Dual, axis: Any = -1, kind: Any = None) -> Any:
    values, tangents = (each if axis is not None else _along_last(each, None) for each in (a, a.d))
    positions = _indices(values)
    positions[axis or 0] = np.argsort(values, axis=axis or 0, kind="stable")
    return tangents.gather(*positions)


@derivative(np.median)
def median(y: Dual, a: Dual, axis: Any = None) -> Any:
    if isinstance(axis, tuple):
        raise NotNative("the median along several axes")
    ordered = np.moveaxis(sort(y, a, axis), axis or 0, 0)
    return (ordered[(ordered.shape[0] - 1) // 2] + ordered[ordered.shape[0] // 2]) / 2


@derivative(np.ndarray.item)
def item(y: Dual, a: Dual, *index: Any) -> Any:
    index = index[0] if index and isinstance(index[0], tuple) else index
    return a.d[index] if len(index) > 1 else _along_last(a.d, None)[index or 0]


@derivative(math.fsum)
def fsum(y: Dual, a: Dual) -> Any:
    return sum_(y, a, 0)


@derivative(math.log)
def log(y: Dual, x: Dual, base: Dual) -> Any:
    return (x.d / x - y * base.d / base) / np.log(base)


def normal(y: Dual, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    """A draw moves with its parameters as it would if the stream's bits stayed the same."""
    return _change(loc) + (y - loc) / scale * _change(scale)


def uniform(y: Dual, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    share = (y - low) / (high - low)
    return (1 - share) * _change(low) + share * _change(high)


def exponential(y: Dual, scale: Any = 1.0, size: Any = None) -> Any:
    return normal(y, 0.0, scale)


DRAWS: dict[str, Callable[..., Any]] = {"normal": normal, "uniform": uniform, "exponential": exponential}


@derivative(np.nanmean)
def nanmean(y: Dual, a: Dual, axis: Any = None, *, keepdims: bool = False) -> Any:
    return nansum(y, a, axis, keepdims=keepdims) / _sum(np.where(np.isnan(a), 0.0, 1.0), _axes(a, axis), keepdims)


@derivative(np.var, np.ndarray.var)
def var(y: Dual, a: Dual, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    axes = _axes(a, axis)
    deviation = a - _sum(a, axes, True) / _count(a, axes)
    return 2 * _sum(deviation * a.d, axes, keepdims) / (_count(a, axes) - ddof)


@derivative(np.std, np.ndarray.std)
def std(y: Dual, a: Dual, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return y.times(var(y, a, axis, ddof=ddof, keepdims=keepdims), 0.5 / y)


@derivative(np.max, np.min, np.amax, np.amin, np.ndarray.max, np.ndarray.min)
def extreme(y: Dual, a: Dual, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Equal extremes share alike."""
    axes = _axes(a, axis)
    is_best = (a == _kept(y, axes, keepdims)) | np.isnan(a)
    return _sum(np.where(is_best, a.d, 0.0), axes, keepdims) / _sum(np.where(is_best, 1.0, 0.0), axes, keepdims)


@derivative(np.ptp)
def ptp(y: Dual, a: Dual, axis: Any = None, *, keepdims: bool = False) -> Any:
    high, low = (extreme(each(a, axis, keepdims=keepdims), a, axis, keepdims=keepdims) for each in (np.max, np.min))
    return high - low


@derivative(np.cumsum, np.ndarray.cumsum)
def cumsum(y: Dual, a: Dual, axis: Any = None, dtype: Any = None) -> Any:
    return np.moveaxis(_scanned(np.cumsum, _along_last(a.d, axis)), -1, axis or 0)


@derivative(np.cumprod, np.ndarray.cumprod)
def cumprod(y: Dual, a: Dual, axis: Any = None, dtype: Any = None) -> Any:
    """By its recurrence, because dividing by the elements fails at a zero."""
    g, values, products = y.g, _along_last(a, axis), _along_last(y, axis)
    tangents = _along_last(a.d, axis)
    result = y.wrap(g.copy(tangents.operand, ArrayType.dense(y.dtype, values.shape)))

    def at(array: Any, index: Any) -> Any:
        return y.wrap(window(g, array.operand, [*(Span(0, size) for size in array.shape[:-1]), index]))

    length = values.shape[-1]
    assert products.shape  # Fetched ahead of the loop.
    with g.repeating(sizes.maximum(length - 1, 0)) as step:
        following = at(result, step) * at(values, step + 1) + at(products, step) * at(tangents, step + 1)
        g.assign(at(result, step + 1).operand, following.operand)
    return np.moveaxis(result, -1, axis or 0)


def running_extreme(y: Dual, a: Dual) -> Any:
    *rows, length = _indices(a)
    latest = y.call(np.maximum.accumulate, _c_ordered(y.call(np.where, a == y, length, 0)), axis=-1)
    return _c_ordered(a.d)[(*rows, latest)]


@derivative(np.prod, np.ndarray.prod)
def prod(y: Dual, a: Dual, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """Each element's partial is the product of those before it and those after it."""
    axes = _axes(a, axis)
    rows = [size for each, size in enumerate(a.shape) if each not in axes]
    both: Any = a, a.d
    values, tangents = (
        (np.moveaxis(each, axes, tuple(range(-len(axes), 0))) if axes else each).reshape([*rows, _count(a, axes)])
        for each in both
    )
    ones = y.call(np.ones, (*rows, 1), y.dtype)
    before, after = (
        _scanned(np.cumprod, np.concatenate([ones, each], -1))[..., :-1] for each in (values, values[..., ::-1])
    )
    summed = np.sum(before * after[..., ::-1] * tangents, axis=-1)
    return summed.reshape(y.shape) if y.ndim else summed


@derivative(np.multiply.reduce)
def multiply_reduce(y: Dual, a: Dual, axis: Any = 0, *, keepdims: bool = False) -> Any:
    return prod(y, a, axis, keepdims=keepdims)


@derivative(np.logaddexp.reduce)
def logaddexp_reduce(y: Dual, a: Dual, axis: Any = 0, *, keepdims: bool = False) -> Any:
    return logsumexp(y, a, axis, keepdims=keepdims)


@derivative(np.linalg.norm)
def norm(y: Dual, x: Dual, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = _axes(x, axis)
    if not isinstance(ord, Term) and (ord in (None, "fro") or (len(axes) == 1 and ord == 2)):
        return y.times(_sum(x * x.d, axes, keepdims), 1 / y)
    if len(axes) != 1 or _is_active(ord):
        raise NotNative("this norm")
    order, size = y.lifted(ord), _kept(y, axes, keepdims)
    extremes = np.where(abs(x) == size, 1.0, 0.0)
    powers = np.where(order == 0, 0.0, (abs(x) / size) ** (order - 1))
    shares = np.where(abs(order) == math.inf, extremes / _sum(extremes, axes, True), powers)
    return _sum(np.sign(x) * shares * x.d, axes, keepdims)


@derivative(np.clip, np.ndarray.clip)
def clip(y: Dual, a: Dual, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    value, tangent = y.lifted(a), _change(a)
    for function, limit in (
        (np.maximum, min if a_min is None else a_min),
        (np.minimum, max if a_max is None else a_max),
    ):
        if limit is not None:
            share = np.where(value == limit, 0.5, np.where(function(value, limit) == value, 1.0, 0.0))
            tangent = share * tangent + (1 - share) * _change(limit)
            value = function(value, limit)
    return tangent


@derivative(np.trace, np.ndarray.trace)
def trace(y: Dual, a: Dual, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(diagonal(y, a, offset, axis1, axis2), axis=-1)


@derivative(np.diagonal, np.ndarray.diagonal)
def diagonal(y: Dual, a: Dual, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if not isinstance(offset, int):
        raise NotNative("the offset is not a constant")
    corner = np.moveaxis(a.d, (axis1, axis2), (0, 1))[max(-offset, 0) :, max(offset, 0) :]
    index = y.call(np.arange, sizes.minimum(*corner.shape[:2]))
    return np.moveaxis(corner.gather(index, index), 0, -1)


@derivative(np.diag)
def diag(y: Dual, v: Dual, k: int = 0) -> Any:
    return diagonal(y, v, k) if v.ndim == 2 else np.diag(v.d, k)


@derivative(np.trapezoid)
def trapezoid(result: Dual, y: Dual, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    def area(heights: Any, places: Any) -> Any:
        heights = np.moveaxis(heights, axis, -1)
        widths = places if x is None else np.diff(places if places.ndim == 1 else np.moveaxis(places, axis, -1))
        return np.sum((heights[..., 1:] + heights[..., :-1]) * widths, axis=-1) / 2

    return multilinear(area, y, dx if x is None else x)


@derivative(np.interp)
def interp(y: Dual, x: Any, xp: Dual, fp: Dual) -> Any:
    point = y.lifted(x).reshape([sizes.product(y.shape)])
    right = y.call(np.clip, np.searchsorted(xp, point, side="right"), 1, xp.shape[0] - 1)
    left = y.call(np.subtract, right, 1)
    width = xp[right] - xp[left]
    way = (point - xp[left]) / width
    part = np.minimum(np.maximum(way, 0.0), 1.0)
    slope = np.where(way == part, (fp[right] - fp[left]) / width, 0.0)
    terms = [(1 - part) * fp.d[left] + part * fp.d[right]] if fp.is_active else []
    terms += [slope * x.d.reshape(point.shape)] if _is_active(x) else []
    terms += [-slope * ((1 - part) * xp.d[left] + part * xp.d[right])] if xp.is_active else []
    return total(terms).reshape(y.shape)


def multilinear(function: Callable[..., Any], *factors: Any) -> Any:
    """The product rule."""
    moved = [index for index, each in enumerate(factors) if _is_active(each)]
    return total([function(*factors[:index], factors[index].d, *factors[index + 1 :]) for index in moved])


def _contracted(labels: Sequence[Sequence[Any]], output: Sequence[Any], *factors: Any) -> Any:
    """A sum of products over labelled axes, which fuses."""
    every = [*output, *{label: None for own in labels for label in own if label not in output}]
    aligned = []
    for own, factor in zip(map(list, labels), factors, strict=True):
        while repeated := next(([label] for label in own if own.count(label) > 1), None):
            places = [axis for axis, label in enumerate(own) if label == repeated[0]]
            index = factor.call(np.arange, factor.shape[places[0]])
            factor = np.moveaxis(factor, places, list(range(len(places)))).gather(*[index] * len(places))
            own = [*repeated, *(label for label in own if label != repeated[0])]
        if own:
            factor = np.transpose(factor, [own.index(label) for label in every if label in own])
            factor = factor[tuple(slice(None) if label in own else None for label in every)]
        aligned.append(factor)
    return _sum(reduce(operator.mul, aligned), tuple(range(len(output), len(every))))


@derivative(np.einsum)
def einsum(y: Dual, subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        raise NotNative("einsum with lists of axes")
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")

    def labels(text: str, rank: int) -> list[Any]:
        before, dots, after = text.partition("...")
        return [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]

    implied = "..." + "".join(each for each in sorted(string.ascii_letters) if given.count(each) == 1)
    own = [labels(text, getattr(each, "ndim", 0)) for text, each in zip(given.split(","), operands, strict=True)]
    return multilinear(partial(_contracted, own, labels(wanted if arrow else implied, y.ndim)), *operands)


@derivative(np.tensordot)
def tensordot(y: Dual, a: Any, b: Any, axes: Any = 2) -> Any:
    return multilinear(partial(np.tensordot, axes=axes), a, b)


def _ranks(*factors: Any) -> list[int]:
    return [getattr(each, "ndim", 0) for each in factors]


@derivative(np.dot, np.ndarray.dot)
def dot(y: Dual, a: Any, b: Any) -> Any:
    ranks = _ranks(a, b)
    return multilinear(operator.mul, a, b) if 0 in ranks else tensordot(y, a, b, (-1, max(ranks[1] - 2, 0)))


@derivative(np.inner)
def inner(y: Dual, a: Any, b: Any) -> Any:
    return multilinear(operator.mul, a, b) if 0 in _ranks(a, b) else tensordot(y, a, b, (-1, -1))


@derivative(np.outer)
def outer(y: Dual, a: Dual, b: Dual) -> Any:
    return multilinear(lambda left, right: _along_last(left, None)[:, None] * _along_last(right, None), a, b)


def matrix_product(a: Any, b: Any) -> Any:
    """Of any ranks."""
    if max(a.ndim, b.ndim) <= 2 or (min(a.ndim, b.ndim) >= 2 and max(a.ndim, b.ndim) == 3):
        return a @ b
    rows, columns = ["i"] * (a.ndim > 1), ["k"] * (b.ndim > 1)
    labels = [*range(2 - a.ndim, 0), *rows, "j"], [*range(2 - b.ndim, 0), "j", *columns]
    return _contracted(labels, [*range(2 - max(a.ndim, b.ndim), 0), *rows, *columns], a, b)


@derivative(np.matmul, operator.matmul)
def matmul(y: Dual, a: Dual, b: Dual) -> Any:
    return multilinear(matrix_product, a, b)


@derivative(np.kron)
def kron(y: Dual, a: Dual, b: Dual) -> Any:
    labels = [[(side, axis) for axis in range(-rank, 0)] for side, rank in enumerate(_ranks(a, b))]
    output = sorted([*labels[0], *labels[1]], key=lambda label: label[::-1])
    return multilinear(partial(_contracted, labels, output), a, b).reshape(y.shape)


def _sliding(y: Dual, a: Any, v: Any, *, is_reversed: bool) -> Any:
    """The middle of the full convolution, as much of it as the result has."""
    (length,), (own,), (wanted,) = a.shape, v.shape, y.shape
    spare = length + own - 1 - wanted
    is_swapped = sizes.minimum(sizes.maximum(own - length, 0), 1) * is_reversed  # NumPy then rounds the other way.
    places = y.call(np.arange, wanted)[:, None]
    places = y.call(np.subtract, y.call(np.add, places, (spare + is_swapped) // 2), y.call(np.arange, own))
    inside = y.call(np.clip, places, 0, length - 1)
    return np.sum(
        np.where(y.call(np.equal, places, inside), a.gather(inside), 0.0) * (v[::-1] if is_reversed else v), axis=-1
    )


@derivative(np.convolve)
def convolve(y: Dual, a: Dual, v: Dual, mode: str = "full") -> Any:
    return multilinear(partial(_sliding, y, is_reversed=False), a, v)


@derivative(np.correlate)
def correlate(y: Dual, a: Dual, v: Dual, mode: str = "valid") -> Any:
    return multilinear(partial(_sliding, y, is_reversed=True), a, v)


@derivative("scipy.special.logsumexp")
def logsumexp(y: Dual, a: Dual, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _sum(np.exp(a - _kept(y, _axes(a, axis), keepdims)) * a.d, _axes(a, axis), keepdims)


@derivative("scipy.special.softmax")
def softmax(y: Dual, x: Dual, axis: Any = None) -> Any:
    return y * (x.d - _sum(y * x.d, _axes(x, axis), True))


@derivative("scipy.special.log_softmax")
def log_softmax(y: Dual, x: Dual, axis: Any = None) -> Any:
    return x.d - _sum(np.exp(y) * x.d, _axes(x, axis), True)
