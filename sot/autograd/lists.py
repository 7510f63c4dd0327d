"""Keeps the items of a list that grows in a loop in a native array too, through which their derivatives can pass."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from sot.autograd import library
from sot.autograd.columns import Stack
from sot.autograd.emitter import Emitter, dense_like, is_float
from sot.autograd.regions import passed_together
from sot.autograd.sharing import Sharing
from sot.autograd.survey import Survey
from sot.autograd.variables import Variable, promote_variables
from sot.ir import sizes
from sot.ir.aliasing import root_of
from sot.ir.graph import (
    Block,
    CheckIndex,
    Jump,
    Label,
    Node,
    Operand,
    Region,
    Statement,
    Value,
    direct_operands,
    is_array,
    nodes,
    statements,
)
from sot.ir.types import DTYPES, INT, ArrayType, ObjectType
from sot.ops.arguments import as_size, is_integer, is_number, shape_of
from sot.ops.creation import as_operand
from sot.ops.primitives import Call, Convert, Length, Unbox, array_operand, dtype_of
from sot.passes.editing import splice

_FILLERS = (list, list.append, list.extend, operator.setitem, operator.mul)


def _items_added(node: Node) -> list[Any] | None:
    """None unless the node puts numbers, arrays or tuples of them in a list."""
    op = node.op
    if not isinstance(op, Call) or op.function not in _FILLERS:
        return None
    arguments = library.filled(op.arguments, node.operands.__getitem__)
    items = arguments[-1] if op.function in (list, list.extend) else arguments[-1:]
    if op.function is operator.mul:  # `[item] * count`
        items = tuple(arguments[0]) if type(arguments[0]) in (list, tuple) and len(arguments[0]) == 1 else None
    if type(items) is not tuple or (op.function is operator.setitem and not is_integer(arguments[1])):
        return None
    return list(items) if all(is_number(each) or is_array(each) for each in _leaves(items)) else None


def _leaves(item: Any) -> list[Any]:
    return [leaf for each in item for leaf in _leaves(each)] if type(item) is tuple else [item]


def _shape(item: Any) -> tuple[Any, ...]:
    """With a None if it is ragged."""
    if type(item) is not tuple:
        return shape_of(item)
    inner = set(map(_shape, item))
    return (len(item), *inner.pop()) if len(inner) == 1 else (None,)


def _takes_array_instead(node: Node) -> bool:
    op = node.op
    return (
        isinstance(op, Call)
        and not op.has_effect
        and op.function is not operator.getitem
        and op.function not in (operator.add, operator.mul)
        and library.has_rule(op.function)
    )


class _List:
    """All the values that stand for one list."""

    def __init__(self, names: Collection[Value], creation: Node, survey: Survey) -> None:
        self.names, self._creation, self._survey = names, creation, survey
        self._users = [
            each for each in statements(survey.region) if any(operand in names for operand in direct_operands(each))
        ]
        self._nodes = [creation, *(each for each in self._users if isinstance(each, Node))]
        self._added = {node: items for node in self._nodes if (items := _items_added(node)) is not None}
        self._items = tuple(item for items in self._added.values() for item in items)

    def _is_one_at_a_time(self) -> bool:
        """Whether no earlier list from the same line is used once the next has been made."""
        survey, made = self._survey, self._survey.places[self._creation]
        for user in self._users:
            used = [each for each in direct_operands(user) if isinstance(each, Value) and each in self.names]
            definer = survey.definers.get(used[0])
            if len(used) > 1 or not definer:
                return False
            repeating = made.loops[len(survey.loops_of(used[0])) :][:1]
            is_later = (
                survey.places[user].position > survey.places[repeating[0] if repeating else self._creation].position
            )
            if is_later and self._ends(definer) < made.position:
                return False
        return True

    def _ends(self, definer: Statement) -> int:
        place = self._survey.places[definer]
        return place.last if isinstance(definer, Block) else place.position

    def _keeps_its_items(self, sharing: Sharing) -> bool:
        """A list refers to an array, and so would see a later write that its copy does not."""
        survey = self._survey
        for node, items in self._added.items():
            for root in map(root_of, filter(is_array, _leaves(tuple(items)))):
                writes = sharing.changes.get(root, {})
                if survey.later(writes, root, node) or any(root_of(array_operand(each)) is not root for each in writes):
                    return False
        return not any(
            sharing.changes.get(node.result) for node in self._nodes if isinstance(node.op, Unbox) and node.result
        )

    def is_simple(self, sharing: Sharing) -> bool:
        shapes = set(map(_shape, self._items))
        return (
            all(
                node in self._added or isinstance(node.op, Length | Unbox) or _takes_array_instead(node)
                for node in self._nodes
            )
            and self._creation in self._added
            and len(shapes) == 1
            and None not in _shape(self._items[0])
            and all(map(self._survey.is_outer, *shapes))
            and any(dtype_of(each).kind == "f" for each in _leaves(self._items))
            and all(dtype_of(each).kind != "c" for each in _leaves(self._items))
            and all(is_float(node.result) for node in self._nodes if isinstance(node.op, Unbox))
            and self._is_one_at_a_time()
            and self._keeps_its_items(sharing)
        )

    def replacements(self, g: Emitter, *, is_kept: bool) -> dict[Node, Region]:
        dtype = DTYPES[np.result_type(*set(map(dtype_of, _leaves(self._items)))).char]
        kind = ArrayType.dense(dtype, _shape(self._items[0]))
        stack, length, changes = Stack(dtype, "items"), Variable(INT, "length"), dict[Node, Region]()
        for node in self._nodes:
            g.location = node.location
            with g.into([]) as changes[node]:
                if node not in self._added:
                    self._read(g, node, stack, length.get(g), kind)
                    continue
                items = [as_operand(g, list(each)) if type(each) is tuple else each for each in self._added[node]]
                self._write(g, node, stack, length, kind, [g.converted(each, dtype) for each in items])
                g.region.extend([node] * (is_kept or node is self._creation))
        return changes

    def _write(
        self, g: Emitter, node: Node, stack: Stack, length: Variable, kind: ArrayType, items: list[Operand]
    ) -> None:
        assert isinstance(node.op, Call)
        if node.op.function in (list.append, list.extend):
            for item in items:
                stack.push(g, item, kind)
            length.set(g, length.get(g) + len(items))
        elif node.op.function is operator.mul:
            count = sizes.maximum(as_size(g, library.filled(node.op.arguments[1], node.operands.__getitem__)), 0)
            whole = ArrayType.dense(kind.dtype, (count, *kind.shape))
            stack.clear(g, whole.size)
            length.set(g, count)
            g.assign(stack.part(g, 0, whole), items[0])
        elif node is self._creation:
            stack.clear(g, len(items) * kind.size)
            length.set(g, len(items))
            for position, item in enumerate(items):
                g.assign(stack.part(g, position * kind.size, kind), item)
        else:
            index = as_size(g, library.filled(node.op.arguments[1], node.operands.__getitem__))
            place = g.integer(CheckIndex(), [index, length.get(g)], 0, sizes.MAX_SIZE)
            g.assign(stack.part(g, place * kind.size, kind), items[0])

    def _read(self, g: Emitter, node: Node, stack: Stack, length: sizes.Size, kind: ArrayType) -> None:
        result = node.result
        assert result
        if isinstance(node.op, Length):
            g.emit(Convert(DTYPES["l"], DTYPES["l"]), [length], result)
        elif isinstance(node.op, Unbox):
            position = g.integer(CheckIndex(), [node.operands[1], length], 0, sizes.MAX_SIZE)
            item = stack.part(g, position * kind.size, kind)
            copied = g.new(item, dense_like(result.array, kind.shape) if is_array(result) else result.type)
            result.node, label = None, Label([result])  # As a parameter it can supply its own sizes.
            g.region.append(Block(label, [Jump(label, [copied])]))
        else:
            whole = ArrayType.dense(kind.dtype, (length, *kind.shape))
            array = g.copy(stack.part(g, 0, whole), whole)
            node.operands = tuple(array if each in self.names else each for each in node.operands)
            g.region.append(node)


def mirror_lists(g: Emitter, region: Region, kept: Collection[Value]) -> None:
    """A list that is not `kept` for the caller stays empty. One that is not simple is left as it is."""
    for creation in [
        node
        for node in nodes(region)
        if isinstance(node.op, Call) and node.result and node.result.type == ObjectType(list)
    ]:
        assert creation.result
        names = passed_together(region).get(creation.result, [creation.result])
        found = _List(names, creation, Survey(region))
        if sum(bool(each.node) for each in names) == 1 and found.is_simple(Sharing(region, library.viewed_by)):
            splice(region, found.replacements(g, is_kept=any(each in kept for each in names)))
            promote_variables(region)
