"""`np.split` and its family, which give lists of views."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from sot.ir.builder import Builder
from sot.ir.graph import Value
from sot.ir.sizes import Size
from sot.ops import indexing
from sot.ops.arguments import as_axis, as_size, as_sizes, is_integer, need_array
from sot.ops.registry import NotNative, implements

_MOST_SECTIONS = 64


def _cuts(g: Builder, size: Size, sections: Any, *, is_even: bool) -> list[Size]:
    if not is_integer(sections):
        if not isinstance(sections, list | tuple):
            raise NotNative("the places to cut are only known at run time")
        return as_sizes(g, sections)
    count = g.constant(as_size(g, sections), "the number of sections")
    if not 0 < count <= _MOST_SECTIONS:
        raise NotNative("there are no sections, or many")
    length = size // count
    if is_even:
        g.require_equal(length * count, size, "the sections are not equal")
    return [length * index + (0 if is_even else g.minimum(size - length * count, index)) for index in range(1, count)]


def _split(g: Builder, ary: Any, sections: Any, axis: Any, *, is_even: bool) -> list[Value]:
    array = need_array(ary)
    along = as_axis(g, axis, array.array.rank)
    edges = [0, *_cuts(g, array.array.shape[along], sections, is_even=is_even), None]
    return [indexing.getitem(g, array, (*[slice(None)] * along, slice(*pair))) for pair in pairwise(edges)]


@implements(np.split)
def split(g: Builder, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Value]:
    return _split(g, ary, indices_or_sections, axis, is_even=True)


@implements(np.array_split)
def array_split(g: Builder, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Value]:
    return _split(g, ary, indices_or_sections, axis, is_even=False)
