"""Sequences that stand for iterators, so that a cursor can hold a position in them after an exit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class DictWalk:
    """What a view of a dict yields. Values are looked up when they are reached, as CPython does."""

    view: Any  # dict.keys, dict.values or dict.items
    mapping: dict[Any, Any]
    keys: tuple[Any, ...]

    def __len__(self) -> int:
        if len(self.mapping) != len(self.keys):
            raise RuntimeError("dictionary changed size during iteration")
        return len(self.keys)

    def __getitem__(self, place: int) -> Any:
        key = self.keys[place]
        if key not in self.mapping:
            raise RuntimeError("dictionary keys changed during iteration")
        return item_of_view(self.view, key, self.mapping[key])


def item_of_view(view: Any, key: Any, value: Any) -> Any:
    return key if view is dict.keys else value if view is dict.values else (key, value)


@dataclass(eq=False)
class Grid:
    """What `itertools.product` yields for these ranges."""

    axes: tuple[range, ...]

    def __len__(self) -> int:
        return math.prod(map(len, self.axes))

    def __getitem__(self, place: int) -> tuple[int, ...]:
        point: list[int] = []
        for axis in reversed(self.axes):
            place, offset = divmod(place, len(axis))
            point.insert(0, axis[offset])
        return tuple(point)
