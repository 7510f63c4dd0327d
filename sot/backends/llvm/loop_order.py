"""Chooses the loops of a nest and their order."""

from __future__ import annotations

from dataclasses import replace

from sot.backends.llvm.nests import Access, Nest, Term
from sot.ir import sizes

_SHORT_AXIS = 4


def _inner_cost(nest: Nest, axis: int) -> float:
    """What an element costs if vectors run along this axis."""
    total = 0.0
    for access in nest.accesses:
        stride = abs(sizes.estimate(nest.typical_stride(access, axis)))
        weight = 1.5 if access is nest.target else 1.0
        total += weight * (0.2 if not stride else 1 if stride <= access.dtype.itemsize else 3 + min(stride, 4096) / 512)
    extent = max(sizes.estimate(nest.extents[axis]), 1)
    return total * (1 + _SHORT_AXIS / extent) + 8 * nest.reduced[axis] / extent


def _with_axes(nest: Nest, groups: list[list[int]]) -> Nest:
    """Each group of axes becomes one, with the stride of its last."""

    def moved(term: Term) -> Term:
        if not isinstance(term, Access):
            return term
        return replace(term, strides=tuple(term.strides[group[-1]] if group else 0 for group in groups))

    target = nest.target and moved(nest.target)
    assert target is None or isinstance(target, Access)
    return replace(
        nest,
        extents=[sizes.product(nest.extents[axis] for axis in group) for group in groups],
        reduced=[nest.reduced[group[0]] if group else not target for group in groups],
        terms=list(map(moved, nest.terms)),
        target=target,
    )


def _join_runs(nest: Nest, axes: list[int]) -> Nest:
    """Axes that are one run in memory become one loop."""
    accesses = nest.accesses

    def continues(outer: int, inner: int) -> bool:
        is_run = all(each.strides[outer] == each.strides[inner] * nest.extents[inner] for each in accesses)
        return is_run and nest.reduced[outer] == nest.reduced[inner]

    groups: list[list[int]] = []
    for axis in axes:
        if groups and continues(groups[-1][-1], axis):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return _with_axes(nest, groups or [[]])


def arrange(nest: Nest) -> Nest:
    """Kept axes go outermost, then reduced ones, and last the one along which vectors are cheapest."""
    axes = [axis for axis, extent in enumerate(nest.extents) if extent != 1]
    if nest.keeps_order:
        return _join_runs(nest, [axis for axis in range(len(nest.extents)) if axis in axes or nest.reduced[axis]])
    axes.sort(key=lambda axis: -sum(abs(sizes.estimate(each.strides[axis])) for each in nest.accesses))
    nest = _join_runs(nest, axes)
    inner = min(reversed(range(len(nest.extents))), key=lambda axis: _inner_cost(nest, axis))
    outer = sorted((axis for axis in range(len(nest.extents)) if axis != inner), key=nest.reduced.__getitem__)
    nest = _with_axes(nest, [[axis] for axis in (*outer, inner)])
    return nest if any(nest.reduced) else replace(nest, reduction=None)
