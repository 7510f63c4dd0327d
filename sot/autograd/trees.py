"""Nested lists, tuples and dicts, whether real or as the executor sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sot.autograd.errors import bad_value
from sot.executor import containers
from sot.executor.inputs import is_named_tuple
from sot.executor.values import CONTENTS, Items, NamedTuple, Object
from sot.guards.records import Kind
from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand
from sot.ops.arguments import shape_of

if TYPE_CHECKING:
    from sot.executor.executor import Executor


class Trees:
    def resolve(self, tree: Any) -> Any:
        return tree

    def parts(self, tree: Any) -> dict[Any, Any] | None:
        """By key or position. None for a leaf."""
        if type(tree) is dict:
            return tree
        return dict(enumerate(tree)) if type(tree) in (list, tuple) or is_named_tuple(type(tree)) else None

    def like(self, model: Any, parts: dict[Any, Any]) -> Any:
        if type(model) is dict:
            return parts
        return type(model)(*parts.values()) if is_named_tuple(type(model)) else type(model)(parts.values())

    def map(self, change: Callable[[Any, tuple[Any, ...]], Any], tree: Any, path: tuple[Any, ...] = ()) -> Any:
        """`change` gets each leaf as it is held, and the keys that lead to it."""
        model = self.resolve(tree)
        parts = self.parts(model)
        if parts is None:
            return change(tree, path)
        return self.like(model, {key: self.map(change, part, (*path, key)) for key, part in parts.items()})

    def walk(self, tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
        parts = self.parts(tree := self.resolve(tree))
        if parts is None:
            yield path, tree
        for key, part in (parts or {}).items():
            yield from self.walk(part, (*path, key))

    def leaves(self, tree: Any) -> tuple[Any, ...]:
        return tuple(leaf for _, leaf in self.walk(tree))

    def rebuilt(self, model: Any, leaves: Any) -> Any:
        remaining = iter(leaves)
        return self.map(lambda leaf, path: next(remaining), model)


class TracedTrees(Trees):
    def __init__(self, ex: Executor) -> None:
        self._ex = ex

    def resolve(self, tree: Any) -> Any:
        return self._ex.resolve(tree)

    def parts(self, tree: Any) -> dict[Any, Any] | None:
        ex = self._ex
        if containers.is_a(tree, dict):
            return containers.dict_items(ex, tree)
        if (
            isinstance(tree, Object)
            and tree.cls in (list, tuple)
            and tree.origin
            and (tree, CONTENTS) not in ex.path.heap
        ):
            # Longer than the executor would follow item by item.
            length = len(tree.origin.value)
            if length > containers.MAX_LIST:
                return None
            ex.guards.add(Kind.HAS_LENGTH, None, tree.origin.register, length)
            return {index: ex.inputs.unread(ex.guards.load(Kind.ITEM, tree.origin, index)) for index in range(length)}
        if containers.is_a(tree, list):
            contents = containers.content(ex, tree, CONTENTS)
            return dict(enumerate(contents.values)) if isinstance(contents, Items) else None
        items = tree.items if isinstance(tree, NamedTuple) else tree
        return dict(enumerate(items)) if type(items) is tuple else None

    def like(self, model: Any, parts: dict[Any, Any]) -> Any:
        if containers.is_a(model, dict):
            return containers.new_dict(self._ex, parts.items())
        if containers.is_a(model, list):
            return containers.new_list(self._ex, parts.values())
        return NamedTuple(model.cls, tuple(parts.values())) if isinstance(model, NamedTuple) else tuple(parts.values())


def spelt(name: str, path: Sequence[Any]) -> str:
    return name + "".join(f"[{key!r}]" for key in path)


def paired(trees: TracedTrees, model: Any, given: Any, name: str) -> list[Any]:
    """What `given` holds in place of each leaf of `model`. None stands for all that would be inside."""
    model, given = trees.resolve(model), trees.resolve(given)
    wanted, found = trees.parts(model), trees.parts(given)
    if wanted is None or given is None:
        return [given] * len(trees.leaves(model))
    if found is None and len(wanted) == 1:
        found = dict.fromkeys(wanted, given)
    if found is None or wanted.keys() != found.keys():
        raise bad_value(f"{name} needs the keys or positions {list(wanted)}")
    return [leaf for key, part in wanted.items() for leaf in paired(trees, part, found[key], spelt(name, [key]))]


def require_shape(g: Builder, given: Operand, model: Operand, name: str) -> None:
    own, wanted = shape_of(given), shape_of(model)
    if len(own) != len(wanted) or any(g.decide_equal(*pair) is False for pair in zip(own, wanted, strict=True)):
        shapes = (str(tuple(map(sizes.estimate, each))) for each in (own, wanted))
        raise bad_value("{} has the shape {}, and needs {}".format(name, *shapes))
    for pair in zip(own, wanted, strict=True):
        g.require_equal(*pair, f"{name} has the wrong shape")
