"""Counts and sums by bins, as scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value
from sot.ir.sizes import Size
from sot.ir.types import DTYPES
from sot.ops import elementwise as ew
from sot.ops.arguments import as_size, is_integer, is_number, need_array
from sot.ops.casts import cast
from sot.ops.composites import linspace
from sot.ops.creation import array, as_array, count, zeros
from sot.ops.idioms import flat, slice_along
from sot.ops.indexing import Span
from sot.ops.lanes import Lanes
from sot.ops.movement import Scatter
from sot.ops.primitives import Convert
from sot.ops.reductions import all_, reduce, sum_
from sot.ops.registry import NotNative, implements
from sot.ops.ufuncs import apply, common_dtype, emit_map

_INDEX, _DOUBLE = DTYPES["l"], DTYPES["d"]
_BLOCK = 1 << 16  # NumPy sums the weights of this many elements at a time.
_MOST_BINS = 1 << 13


def bins_of(x: Any, first: Any, last: Any, bins: Any) -> Any:
    """What the graph's Python form calls. Elements outside the range get one more bin."""
    first, last, bins = (np.asarray(each).item() for each in (first, last, bins))  # The judge of warnings gives arrays.
    found = np.searchsorted(np.linspace(first, last, int(bins) + 1)[:-1], x, "right") - 1
    return np.where((x >= first) & (x <= last), found, int(bins))


def _bin(x: Lanes, first: Lanes, last: Lanes, bins: Lanes) -> Lanes:
    """Division finds it to within one; the edges, rounded as by `linspace`, decide."""
    is_inside, step = (x >= first) & (x <= last), (last - first) / bins
    guess = ((is_inside.select(x, first) - first) * (step.like(1) / step)).apply("floor")
    guess = (guess < bins).select(guess, bins - 1)
    is_below, is_above = x < guess * step + first, (x >= (guess + 1) * step + first) & (guess + 1 < bins)
    return is_inside.select(is_below.select(guess - 1, is_above.select(guess + 1, guess)), bins).astype(_INDEX)


_BIN = ew.Elementwise(bins_of, formulas={"f": _bin}, faults="", cost=12)


def _add_at(g: Builder, shape: list[Size], positions: list[Value], weights: Value | None) -> Value:
    totals = zeros(g, shape, _INDEX if weights is None else _DOUBLE)
    with g.initialising():
        g.emit(Scatter(ew.ADD), [totals, np.int64(1) if weights is None else weights, *positions], None)
    return totals


def _weights_for(g: Builder, weights: Any, values: Value) -> Value | None:
    if weights is None:
        return None
    given = as_array(g, weights)
    if given.array.dtype != _DOUBLE or given.array.rank != values.array.rank:
        raise NotNative("the weights are not doubles, or have another shape")
    for size, wanted in zip(given.array.shape, values.array.shape, strict=True):
        g.require_equal(size, wanted, "the weights have another shape")
    return flat(g, given)


@implements(np.bincount)
def bincount(g: Builder, x: Any, /, weights: Any = None, minlength: Any = 0) -> Value:
    given, fewest = as_array(g, x), as_size(g, minlength)
    kind = given.array
    if kind.rank != 1 or kind.dtype.kind not in "iu" or not np.can_cast(kind.dtype, _INDEX):
        raise NotNative("bincount is native for a vector of integers")
    if not (g.can_assume(kind.size - 1) and g.can_assume(fewest)):
        raise NotNative("the vector may be empty, or the length negative")
    positions, amounts = need_array(cast(g, given, _INDEX)), _weights_for(g, weights, given)
    g.check(apply(g, np.greater_equal, reduce(g, np.minimum, positions), 0), "an element is negative")
    highest = reduce(g, np.maximum, positions)
    g.check(apply(g, np.less, highest, 2**31), "the result is too large")
    length = g.integer(Convert(_INDEX, _INDEX), [highest], 0, 2**31 - 1) + 1
    return _add_at(g, [sizes.maximum(length, fewest)], [positions], amounts)


def _ends(g: Builder, values: Value, given: Any) -> list[Operand]:
    if given is None:
        return [reduce(g, extreme, values) for extreme in (np.minimum, np.maximum)]
    if not (isinstance(given, tuple | list) and len(given) == 2 and all(map(is_number, given))):
        raise NotNative("the range is not two numbers")
    if common_dtype(*given, 1.0) != _DOUBLE:
        raise NotNative("the range is not in double precision")
    return [cast(g, each, _DOUBLE) for each in given]


@implements(np.histogram)
def histogram(g: Builder, a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> tuple[Value, Value]:
    given = as_array(g, a)
    if given.array.dtype != _DOUBLE or not (given.array.rank and is_integer(bins)):
        raise NotNative("histogram is native for doubles in equal bins")
    length = as_size(g, bins)
    if not all(map(g.can_assume, (length - 1, _MOST_BINS - length, given.array.size - 1))):
        raise NotNative("there may be no elements, no bins or very many")
    values, amounts = flat(g, given), _weights_for(g, weights, given)
    first, last = _ends(g, values, range)
    for end in (first, last):
        g.check(apply(g, np.less, apply(g, np.absolute, end), 1e150), "the range is huge", speculative=True)
    g.check(apply(g, np.greater, apply(g, np.subtract, last, first), 1e-150), "the range is empty", speculative=True)
    if g.host.failed_guesses():
        raise NotNative("the range is often empty")
    edges = linspace(g, first, last, length + 1)
    lower, upper = (slice_along(g, edges, 0, Span(start, length)) for start in (0, 1))
    g.check(all_(g, apply(g, np.less, lower, upper)), "there are too many bins for the range")
    found = emit_map(g, _BIN, [values, first, last, length], (_DOUBLE,) * 4, _INDEX)
    if amounts is None:
        return array(g, slice_along(g, _add_at(g, [length + 1], [found], None), 0, Span(0, length))), edges
    blocks = apply(g, np.floor_divide, count(g, values.array.size), _BLOCK)
    totals = _add_at(g, [(values.array.size + _BLOCK - 1) // _BLOCK, length + 1], [blocks, found], amounts)
    return sum_(g, slice_along(g, totals, 1, Span(0, length)), 0), edges
