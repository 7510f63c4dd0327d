"""Recipes say how to make Python objects from graph values, at an exit or for a library call.

A recipe that appears twice is made once, which is how identity survives.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from sot.ir.graph import Operand


@dataclass(eq=False, slots=True)
class Constant:
    value: Any


@dataclass(eq=False, slots=True)
class Register:
    """An object that the guards loaded."""

    index: int


@dataclass(eq=False, slots=True)
class Boxed:
    operand: Operand


@dataclass(eq=False, slots=True)
class Tuple:
    parts: tuple[Recipe, ...]


@dataclass(eq=False, slots=True)
class Call:
    function: Callable[..., Any]
    parts: tuple[Recipe, ...]


@dataclass(eq=False, slots=True)
class Select:
    """The first part is an index into the others, all of which are made."""

    parts: tuple[Recipe, ...]


@dataclass(eq=False, slots=True)
class Sequence:
    """Makes its parts in order and stands for the last."""

    parts: tuple[Recipe, ...]


Recipe: TypeAlias = Constant | Register | Boxed | Tuple | Call | Select | Sequence


def walk(recipe: Recipe, seen: set[Recipe] | None = None) -> Iterator[Recipe]:
    """Each recipe once, in the order of making."""
    seen = set() if seen is None else seen
    seen.add(recipe)
    for part in getattr(recipe, "parts", ()):
        if part not in seen:
            yield from walk(part, seen)
    yield recipe


def operands(recipe: Recipe) -> list[Operand]:
    return [part.operand for part in walk(recipe) if isinstance(part, Boxed)]


def with_operands(recipe: Recipe, change: Callable[[Operand], Operand]) -> Recipe:
    """A copy in which each operand is changed."""
    copies: dict[Recipe, Recipe] = {}
    for each in walk(recipe):
        if isinstance(each, Boxed):
            copies[each] = Boxed(change(each.operand))
        elif isinstance(each, Constant | Register):
            copies[each] = each
        else:
            copies[each] = replace(each, parts=tuple(copies[part] for part in each.parts))
    return copies[recipe]
