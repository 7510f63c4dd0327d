"""What passes share when they change a finished graph: finding uses, emitting nodes, substituting and splicing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from sot.ir import recipes, sizes
from sot.ir.builder import Builder
from sot.ir.graph import (
    Block,
    Check,
    CheckIndex,
    Compare,
    Counter,
    Exit,
    Fault,
    Graph,
    If,
    Jump,
    Label,
    Location,
    Loop,
    Node,
    Operand,
    Region,
    Snapshot,
    Statement,
    Value,
    direct_operands,
    geometry_values,
    snapshot_of,
    statements,
    values_in,
)
from sot.ir.sizes import Expr, Size, Symbol
from sot.ir.structure import structure
from sot.ir.types import ArrayType
from sot.ops.primitives import Map
from sot.ops.registry import NotNative
from sot.ops.selection import POSITION

User: TypeAlias = Statement | Snapshot


def defined_values(statement: Statement) -> list[Value]:
    if isinstance(statement, Node):
        return [statement.result] if statement.result else []
    index = [statement.counter.index] if isinstance(statement, Loop) and statement.counter else []
    return [*statement.label.parameters, *index] if isinstance(statement, Block | Loop) else []


def defined_in(region: Region) -> set[Value]:
    return {value for statement in statements(region) for value in defined_values(statement)}


def operands_of(user: User) -> list[Operand]:
    return user.operands if isinstance(user, Snapshot) else direct_operands(user)


def used_values(user: User) -> list[Value]:
    """Its operands, and the values in their sizes and in the sizes of what it defines."""
    found = [value for operand in operands_of(user) for value in values_in(operand)]
    for value in () if isinstance(user, Snapshot) else defined_values(user):
        found += geometry_values(value)
    return found


def checks_sizes(node: Node) -> bool:
    """A later access may be in range only because this has passed."""
    checked = node.operands[0] if isinstance(node.op, Check) else None
    condition = checked.node if isinstance(checked, Value) else None  # Folding may have made it a constant.
    return isinstance(node.op, CheckIndex) or bool(condition and isinstance(condition.op, Compare))


def may_raise(node: Node, policy: Fault) -> bool:
    is_indexing = isinstance(node.op, Map) and node.op.function is POSITION
    return node.op.is_check or is_indexing or (node.op.may_fault and bool(policy & Fault.RAISES))


def users(region: Region) -> Iterator[User]:
    """Every statement, and each snapshot once."""
    seen = set()
    for statement in statements(region):
        yield statement
        if (snapshot := snapshot_of(statement)) and snapshot not in seen:
            seen.add(snapshot)
            yield snapshot


class Uses(defaultdict[Value, set[User]]):
    """Who uses each value."""

    def __init__(self, region: Region) -> None:
        super().__init__(set)
        self.add(region)

    def add(self, region: Region) -> None:
        for user in users(region):
            for value in used_values(user):
                self[value].add(user)

    def remove(self, node: Node, substitution: Substitution | None = None) -> None:
        for value in used_values(node):
            self[substitution.operand(value) if substitution else value].discard(node)


def drop_unused_inputs(graph: Graph) -> None:
    used = {value for size, _ in graph.preconditions for value in values_in(size)}
    used.update(*map(used_values, users(graph.body)))
    used.update(*(geometry_values(value) for value in graph.inputs if value in used))
    graph.inputs = [value for value in graph.inputs if value in used]


def splice(region: Region, changes: Mapping[Any, Region]) -> None:
    """Puts in place of each statement in `changes` what that lists for it, which may itself be changed."""
    pending = region[::-1]
    region.clear()
    done = set()
    while pending:
        statement = pending.pop()
        if statement in changes and statement not in done:
            done.add(statement)
            pending += reversed(changes[statement])
            continue
        region.append(statement)
        if isinstance(statement, If | Block | Loop):
            splice(statement.body, changes)


def is_same_layout(first: ArrayType, second: ArrayType) -> bool:
    is_alike = (first.dtype.char, first.shape, first.writeable) == (second.dtype.char, second.shape, second.writeable)
    return is_alike and all(
        size == 1 or one == other for size, one, other in zip(first.shape, first.strides, second.strides, strict=True)
    )


class Site:
    """Hosts a builder whose nodes stand where `node` stood, and exit where it would."""

    def __init__(self, graph: Graph, node: Node, snapshot: Snapshot | None = None) -> None:
        self.graph, self.node, self._snapshot = graph, node, snapshot or node.snapshot
        self.location: Location = node.location

    def snapshot(self, speculative: bool = False) -> Snapshot:
        if not self._snapshot:
            raise NotNative("there is no snapshot to exit to")
        return self._snapshot

    def raising_snapshot(self) -> Snapshot:
        raise NotNative("the frames are no longer known")

    def note_effect(self) -> None:
        raise NotNative("no snapshot follows the effect")

    def failed_guesses(self) -> int:
        return 0

    def builder(self) -> Builder:
        """What it assumes is its own until it is put in `graph.preconditions`."""
        g = Builder(self)
        g.muted, g.preconditions = self.node.muted, dict.fromkeys(self.graph.preconditions)
        return g


def built_statements(g: Builder) -> Region:
    """All that a builder holds, as statements that go on after the block that it is in."""
    if g.block is g.entry:
        return list(g.entry.nodes)
    g.block.end = end = Exit(replace(g.host.snapshot(), is_return=True))
    region = structure(g.entry)
    if region[-1] is end:
        return region[:-1]
    label = Label()
    splice(region, {end: [Jump(label, [])]})
    return [Block(label, region)]


class Substitution:
    """Values that stand in for others, also within sizes."""

    def __init__(self) -> None:
        self.values: dict[Value, Any] = {}

    def _symbol(self, symbol: Symbol) -> Size:
        if symbol.value not in self.values:
            return symbol.expr
        new = self.operand(symbol.value)
        size: Size = new if symbol.part == "value" else self.size(getattr(new.array, symbol.part)[symbol.axis])
        return size

    def size(self, size: Size) -> Size:
        is_affected = isinstance(size, Expr) and any(symbol.value in self.values for symbol in sizes.symbols(size))
        return sizes.substitute(size, self._symbol) if is_affected else size

    def operand(self, operand: Any) -> Any:
        while isinstance(operand, Value) and operand in self.values:
            operand = self.values[operand]
        return self.size(operand) if isinstance(operand, Expr) else operand

    def array(self, kind: ArrayType) -> ArrayType:
        shape, strides = tuple(map(self.size, kind.shape)), tuple(map(self.size, kind.strides))
        return kind if (shape, strides) == (kind.shape, kind.strides) else replace(kind, shape=shape, strides=strides)

    def apply(self, region: Region) -> None:
        for user in users(region) if self.values else ():
            if isinstance(user, Snapshot):
                self._apply_to_snapshot(user)
                continue
            if isinstance(user, Node):
                user.operands = tuple(map(self.operand, user.operands))
            elif isinstance(user, If):
                user.condition = self.operand(user.condition)
            elif isinstance(user, Jump | Loop):
                user.arguments = list(map(self.operand, user.arguments))
            if isinstance(user, Loop) and (counter := user.counter):
                user.counter = Counter(counter.index, self.size(counter.first), self.size(counter.stop))
            for value in defined_values(user):
                if isinstance(value.type, ArrayType):
                    value.type = self.array(value.type)

    def _apply_to_snapshot(self, snapshot: Snapshot) -> None:
        operands = list(map(self.operand, snapshot.operands))
        if any(new is not old for new, old in zip(operands, snapshot.operands, strict=True)):
            snapshot.operands[:] = operands
            for part in recipes.walk(snapshot.recipe):
                if isinstance(part, recipes.Boxed):
                    part.operand = self.operand(part.operand)
