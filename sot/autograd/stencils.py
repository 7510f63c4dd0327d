"""Adds terms to several shifted slices of one array in a single pass, as a stencil reads them in a single pass."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sot.autograd.emitter import Emitter, dense_like
from sot.autograd.tape import Tape
from sot.ir import sizes
from sot.ir.graph import Operand, Value, is_array
from sot.ir.sizes import Size
from sot.ops import elementwise as ew
from sot.ops.indexing import Span, window
from sot.ops.primitives import Map, Slice

_FEWEST_PADDED = 3  # slices
_MOST_CUT = 3  # slices
_SMALLEST_CUT = 4096  # elements
_MOST_RECOMPUTED = 24  # ops


class Shifted(NamedTuple):
    """The terms for one slice. What is dealt with here is removed from the list."""

    start: tuple[int, ...]
    terms: list[Operand]


class Part(NamedTuple):
    """What is to be added to a box of the array."""

    box: list[Span]
    terms: list[Operand]


def start_of(view: Value, owner: Value) -> tuple[int, ...] | None:
    """None unless it is a plain box of the array."""
    node, rank = view.node, owner.array.rank
    if view is owner or not node or node.op != Slice(tuple(range(rank)), (1,) * rank) or node.operands[0] is not owner:
        return None
    start = tuple(each for each in node.operands[1:] if isinstance(each, int))
    return start if len(start) == rank == view.array.rank else None


def _unscaled(tape: Tape, term: Operand) -> list[Value]:
    """A term, and the arrays of which it is a multiple, nearest first."""
    if not is_array(term):
        return []
    node = term.node
    is_scaling = node and isinstance(node.op, Map) and node.op.function in (ew.MULTIPLY, ew.NEGATIVE)
    arrays = [each for each in node.operands if is_array(each)] if node and is_scaling else []
    is_multiple = len(arrays) == 1 and arrays[0].array.dtype == term.array.dtype and tape.is_stable(arrays[0])
    return [term, *(_unscaled(tape, arrays[0]) if is_multiple else [])]


def _again(g: Emitter, term: Operand, leaf: Callable[[Value], Value | None]) -> Operand:
    """The same expression of other arrays."""
    if not is_array(term):
        return term
    if found := leaf(term):
        return found
    assert term.node and isinstance(term.node.op, Map)
    op = term.node.op
    return g.map(op.function, [_again(g, each, leaf) for each in term.node.operands], op.inputs[-1], term.array.dtype)


def through_padding(g: Emitter, tape: Tape, slices: Sequence[Shifted], shape: Sequence[Size]) -> list[Part]:
    """Where the terms are multiples of one array, that is stored with a border of zeros and read at each shift."""
    uses = Counter(base for each in slices for term in each.terms for base in _unscaled(tape, term))
    base = max(uses, key=uses.__getitem__, default=None)
    chosen = [(each, term) for each in slices for term in each.terms if base in _unscaled(tape, term)]
    starts = {each.start for each, _ in chosen}
    if not base or len(starts) < _FEWEST_PADDED:
        return []
    lows, highs = ([extreme(along) for along in zip(*starts, strict=True)] for extreme in (min, max))
    box = [Span(low, size + high - low) for low, high, size in zip(lows, highs, shape, strict=True)]
    padded = tape.blank(
        dense_like(
            g.spread(base, replace(base.array, shape=tuple(shape))).array,
            [2 * each.length - size for each, size in zip(box, shape, strict=True)],
        )
    )
    g.assign(window(g, padded, [Span(each.length - size, size) for each, size in zip(box, shape, strict=True)]), base)
    terms = []
    for each, term in chosen:
        spans = [Span(high - start, own.length) for start, high, own in zip(each.start, highs, box, strict=True)]
        terms.append(_again(g, term, {base: window(g, padded, spans)}.get))
        each.terms.pop(next(index for index, other in enumerate(each.terms) if other is term))
    return [Part(box, terms)]


def _cut(g: Emitter, tape: Tape, term: Operand, axis: int, span: Span) -> Operand:
    """A part of a term, computed from parts of its operands so that it stays fused. `axis` counts from the end."""
    budget = itertools.count(_MOST_RECOMPUTED, -1)

    def leaf(array: Value) -> Value | None:
        node, shape = array.node, array.array.shape  # POSITIVE is how a copy of a cotangent is taken.
        if len(shape) < -axis or shape[axis] == 1:
            return array
        is_cheap = (
            node
            and isinstance(node.op, Map)
            and node.op.function.cost == 1
            and node.op.function is not ew.POSITIVE
            and len(set(node.op.inputs[-2:])) == 1
        )
        if (
            node
            and is_cheap
            and next(budget) > 0
            and all(map(tape.is_stable, filter(is_array, (array, *node.operands))))
        ):
            return None
        return window(
            g, array, [span if each == axis else Span(0, size) for each, size in enumerate(shape, -len(shape))]
        )

    return _again(g, term, leaf)


def by_overlap(g: Emitter, tape: Tape, slices: Sequence[Shifted], shape: Sequence[Size]) -> list[Part]:
    """Slices that are shifted along one axis: one part where they all overlap, and thin ones at the ends."""
    ordered = sorted((each for each in slices if each.terms), key=lambda each: each.start)
    axes = [
        axis for axis, along in enumerate(zip(*(each.start for each in ordered), strict=True)) if len(set(along)) > 1
    ]
    if len(axes) != 1 or len(ordered) > _MOST_CUT or sizes.estimate(sizes.product(shape)) < _SMALLEST_CUT:
        return []
    (axis,), parts = axes, []
    starts = [each.start[axis] for each in ordered]
    if not g.can_assume(shape[axis] - starts[-1] + starts[0]):
        return []
    edges = [*starts, *(start + shape[axis] for start in starts)]
    for index, (low, high) in enumerate(itertools.pairwise(edges)):
        present = ordered[max(index + 1 - len(ordered), 0) : index + 1]
        spans = [Span(low - each.start[axis], high - low) for each in present]
        terms = [
            _cut(g, tape, term, axis - len(shape), span)
            for each, span in zip(present, spans, strict=True)
            for term in each.terms
        ]
        box = [Span(start, size) for start, size in zip(ordered[0].start, shape, strict=True)]
        parts.append(Part([*box[:axis], Span(low, high - low), *box[axis + 1 :]], terms))
    for each in ordered:
        each.terms.clear()
    return parts
