"""Replaces the library calls of composites in a finished graph by their primitives.

What follows a call was traced for the type that it was guessed to return, so a call is replaced only if its rule
gives that very type.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from sot.ir.graph import Graph, Node, Operand, Value, is_operand, nodes, type_of
from sot.ir.types import INT, ArrayType, ObjectType
from sot.ops import dispatch
from sot.ops.primitives import Call, Length, Slot, Unbox
from sot.ops.registry import NotNative
from sot.ops.switches import composite_name
from sot.passes.dead_code import remove_dead_code
from sot.passes.editing import Site, Substitution, is_same_layout, operands_of, splice, users
from sot.passes.forms import map_leaves
from sot.utils.errors import BreakGraphError


def _bind(substitution: Substitution, old: Value, new: Any) -> None:
    """Raises NotNative unless `new` has the type of `old`."""
    substitution.values[old] = new
    if isinstance(old.type, ObjectType):
        fits = type(new) is tuple and old.type.cls is tuple
    elif not (is_operand(new) and (isinstance(new, Value) or old.type == INT)):
        fits = False
    elif isinstance(old.type, ArrayType) and isinstance(given := type_of(new), ArrayType):
        fits = given.rank == old.type.rank and is_same_layout(given, substitution.array(old.type))
    else:
        fits = type_of(new) == old.type
    if not fits:
        raise NotNative("the rule's result has another type than the call's")


def _filled(template: Any, operands: tuple[Operand, ...]) -> Any:
    return map_leaves(lambda part: operands[part.position] if isinstance(part, Slot) else part, template)


def _unboxing(graph: Graph, boxed: Value, result: Any, substitution: Substitution) -> set[Node]:
    """The nodes that take a call's result apart. What they gave is bound to the parts of `result`."""
    objects = {boxed: result}
    found: set[Node] = set()
    for node in nodes(graph.body):
        source = node.operands[0] if isinstance(node.op, Unbox | Length) else None
        if isinstance(source, Value) and source in objects and node.result:
            part: Any = len(objects[source]) if isinstance(node.op, Length) else objects[source]
            part = part[node.operands[1]] if len(node.operands) > 1 else part
            _bind(substitution, node.result, part)
            if isinstance(node.result.type, ObjectType):
                objects[node.result] = part
            found.add(node)
    for user in users(graph.body):
        if user not in found and any(isinstance(each, Value) and each in objects for each in operands_of(user)):
            raise NotNative("the result is needed as an object")
    return found


def _expand(graph: Graph, call: Node, op: Call) -> None:
    """Raises BreakGraphError, with the graph unchanged, if the call has to stay."""
    if op.has_effect or not call.result:
        raise NotNative("the call writes to an argument")
    if any(isinstance(type_of(each), ObjectType) for each in call.operands):
        raise NotNative("an argument is a list of unknown length")
    g = Site(graph, call).builder()
    args, keywords = _filled((op.arguments, op.keywords), call.operands)
    result = dispatch.call_natively(g, op.function, args, dict(keywords))
    if g.block is not g.entry:
        raise NotNative("the rule branches")
    substitution = Substitution()
    removed = _unboxing(graph, call.result, result, substitution)
    splice(graph.body, {**{node: [] for node in removed}, call: list(g.block.nodes)})
    substitution.apply(graph.body)
    graph.preconditions = list(g.preconditions)


def expand_composites(graph: Graph, skipped: Collection[str] = ()) -> None:
    for node in list(nodes(graph.body)):
        if isinstance(node.op, Call) and (name := composite_name(node.op.function)) and name not in skipped:
            try:
                _expand(graph, node, node.op)
            except BreakGraphError:
                continue
    remove_dead_code(graph)
