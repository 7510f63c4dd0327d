"""Replaces the library calls of composites in a finished graph by their primitives.

What follows a call was traced for the type that it was guessed to return, so a call is replaced only if its rule
gives that very type.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from sot.ir import recipes, sizes
from sot.ir.builder import Builder
from sot.ir.graph import (
    Block,
    Counter,
    Graph,
    If,
    Jump,
    Location,
    Loop,
    Node,
    Operand,
    Region,
    Snapshot,
    Value,
    direct_operands,
    is_operand,
    nodes,
    snapshot_of,
    statements,
    type_of,
)
from sot.ir.sizes import Expr, Size, Symbol
from sot.ir.types import INT, ArrayType, ObjectType
from sot.ops import dispatch
from sot.ops.primitives import Call, Length, Slot, Unbox
from sot.ops.registry import NotNative
from sot.ops.switches import composite_name
from sot.passes.dead_code import remove_dead_code
from sot.utils.errors import BreakGraphError


@dataclass
class _CallSite:
    """Hosts the builder: the new nodes stand where the call stood, and exit where it would."""

    call: Node

    @property
    def location(self) -> Location:
        return self.call.location

    def snapshot(self, speculative: bool = False) -> Snapshot:
        assert self.call.snapshot
        return self.call.snapshot

    def raising_snapshot(self) -> Snapshot:
        raise NotNative("the frames are no longer known")

    def note_effect(self) -> None:
        raise NotNative("no snapshot follows the effect")

    def failed_guesses(self) -> int:
        return 0


class _Substitution:
    def __init__(self) -> None:
        self.values: dict[Value, Any] = {}

    def _symbol(self, symbol: Symbol) -> Size:
        if symbol.value not in self.values:
            return symbol.expr
        new = self.values[symbol.value]
        size: Size = new if symbol.part == "value" else getattr(new.array, symbol.part)[symbol.axis]
        return size

    def size(self, size: Size) -> Size:
        return sizes.substitute(size, self._symbol)

    def operand(self, operand: Any) -> Any:
        if isinstance(operand, Expr):
            return self.size(operand)
        return self.values.get(operand, operand) if isinstance(operand, Value) else operand

    def array(self, kind: ArrayType) -> ArrayType:
        return replace(kind, shape=tuple(map(self.size, kind.shape)), strides=tuple(map(self.size, kind.strides)))

    def bind(self, old: Value, new: Any) -> None:
        """Raises NotNative unless `new` has the type of `old`."""
        self.values[old] = new
        if isinstance(old.type, ObjectType):
            fits = type(new) is tuple and old.type.cls is tuple
        elif not (is_operand(new) and (isinstance(new, Value) or old.type == INT)):
            fits = False
        elif isinstance(old.type, ArrayType) and isinstance(given := type_of(new), ArrayType):
            fits = given.rank == old.type.rank and _is_same_layout(given, self.array(old.type))
        else:
            fits = type_of(new) == old.type
        if not fits:
            raise NotNative("the rule's result has another type than the call's")

    def apply(self, graph: Graph) -> None:
        for statement in statements(graph.body):
            defined = list(statement.label.parameters) if isinstance(statement, Block | Loop) else []
            if isinstance(statement, Node):
                statement.operands = tuple(map(self.operand, statement.operands))
                defined += [statement.result] if statement.result else []
            if isinstance(statement, If):
                statement.condition = self.operand(statement.condition)
            if isinstance(statement, Jump | Loop):
                statement.arguments = list(map(self.operand, statement.arguments))
            if isinstance(statement, Loop) and (counter := statement.counter):
                statement.counter = Counter(counter.index, self.size(counter.first), self.size(counter.stop))
            if snapshot := snapshot_of(statement):
                snapshot.operands[:] = map(self.operand, snapshot.operands)
                for part in recipes.walk(snapshot.recipe):
                    if isinstance(part, recipes.Boxed):
                        part.operand = self.operand(part.operand)
            for value in defined:
                if isinstance(value.type, ArrayType):
                    value.type = self.array(value.type)


def _is_same_layout(first: ArrayType, second: ArrayType) -> bool:
    steps = zip(first.shape, first.strides, second.strides, strict=True)
    is_alike = (first.dtype.char, first.shape, first.writeable) == (second.dtype.char, second.shape, second.writeable)
    return is_alike and all(size == 1 or one == other for size, one, other in steps)


def _filled(template: Any, operands: tuple[Operand, ...]) -> Any:
    if isinstance(template, Slot):
        return operands[template.position]
    if isinstance(template, slice):
        return slice(*_filled((template.start, template.stop, template.step), operands))
    return type(template)(_filled(each, operands) for each in template) if type(template) in (tuple, list) else template


def _unboxing(graph: Graph, boxed: Value, result: Any, substitution: _Substitution) -> set[Node]:
    """The nodes that take a call's result apart. What they gave is bound to the parts of `result`."""
    objects = {boxed: result}
    found: set[Node] = set()
    for node in nodes(graph.body):
        source = node.operands[0] if isinstance(node.op, Unbox | Length) else None
        if isinstance(source, Value) and source in objects and node.result:
            part: Any = len(objects[source]) if isinstance(node.op, Length) else objects[source]
            part = part[node.operands[1]] if len(node.operands) > 1 else part
            substitution.bind(node.result, part)
            if isinstance(node.result.type, ObjectType):
                objects[node.result] = part
            found.add(node)
    for statement in statements(graph.body):
        snapshot = snapshot_of(statement)
        used = (*direct_operands(statement), *(snapshot.operands if snapshot else ()))
        if statement not in found and any(isinstance(each, Value) and each in objects for each in used):
            raise NotNative("the result is needed as an object")
    return found


def _rewrite(region: Region, replacement: Callable[[Any], list[Any]]) -> None:
    region[:] = [new for old in region for new in replacement(old)]
    for statement in region:
        if isinstance(statement, If | Block | Loop):
            _rewrite(statement.body, replacement)


def _expand(graph: Graph, call: Node, op: Call) -> None:
    """Raises BreakGraphError, with the graph unchanged, if the call has to stay."""
    if op.has_effect or not call.result:
        raise NotNative("the call writes to an argument")
    if any(isinstance(type_of(each), ObjectType) for each in call.operands):
        raise NotNative("an argument is a list of unknown length")
    g = Builder(_CallSite(call))
    g.muted, g.preconditions = call.muted, dict.fromkeys(graph.preconditions)
    args, keywords = _filled((op.arguments, op.keywords), call.operands)
    result = dispatch.call_natively(g, op.function, args, dict(keywords))
    if g.block is not g.entry:
        raise NotNative("the rule branches")
    substitution = _Substitution()
    removed = _unboxing(graph, call.result, result, substitution)
    _rewrite(graph.body, lambda old: g.block.nodes if old is call else [] if old in removed else [old])
    substitution.apply(graph)
    graph.preconditions = list(g.preconditions)


def expand_composites(graph: Graph, skipped: Collection[str] = ()) -> None:
    for node in list(nodes(graph.body)):
        if isinstance(node.op, Call) and (name := composite_name(node.op.function)) and name not in skipped:
            try:
                _expand(graph, node, node.op)
            except BreakGraphError:
                continue
    remove_dead_code(graph)
