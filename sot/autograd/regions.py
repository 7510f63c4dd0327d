"""Brings a traced call into the form that differentiation needs, copies regions, and hands them back to the trace.

In that form a region ends with an `Outputs` node, a value is used only within the region that defines it, and each
counted loop is alone in a block whose first parameters take over its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sot.autograd.emitter import Emitter, quiet, view_type
from sot.autograd.markers import Outputs
from sot.autograd.variables import absent
from sot.ir import sizes
from sot.ir.aliasing import root_of
from sot.ir.builder import BasicBlock, Branch, Goto
from sot.ir.graph import (
    ALL_FAULTS,
    Block,
    Check,
    Counter,
    Exit,
    Graph,
    If,
    Jump,
    Label,
    Loop,
    Node,
    Operand,
    Region,
    Statement,
    Value,
    geometry_values,
    nodes,
    operand_key,
    statements,
    values_in,
)
from sot.ir.sizes import Expr, Size, Symbol
from sot.ir.structure import structure, successors
from sot.ir.types import ArrayType, ScalarType
from sot.passes.dead_code import remove_dead_code
from sot.passes.editing import Substitution, defined_values, splice, used_values
from sot.utils.digraphs import predecessors, reverse_postorder


def definitions(region: Region) -> set[Value]:
    return {value for statement in statements(region) for value in defined_values(statement)}


def free_values(region: Region) -> list[Value]:
    """What a region uses and does not define."""
    defined = definitions(region)
    used = {value: None for statement in statements(region) for value in used_values(statement)}
    return [value for value in used if value not in defined]


def with_geometry(values: Iterable[Value]) -> list[Value]:
    """Each value once, after those on which its sizes depend."""
    found: dict[Value, None] = {}

    def visit(value: Value) -> None:
        if value not in found:
            for other in geometry_values(value):
                visit(other)
            found[value] = None

    for value in values:
        visit(value)
    return list(found)


def leaves_by_jump(region: Region, inside: Collection[Label] = ()) -> list[Jump]:
    """The jumps to labels outside the region."""
    found = list(statements(region))
    own = {*inside, *(each.label for each in found if isinstance(each, Block | Loop))}
    return [each for each in found if isinstance(each, Jump) and each.label not in own]


def passed_together(region: Region) -> dict[Value, list[Value]]:
    """For each root and parameter, all that jumps connect it with."""
    groups: dict[Value, list[Value]] = {}
    for jump in (each for each in statements(region) if isinstance(each, Jump | Loop)):
        for parameter, argument in zip(jump.label.parameters, jump.arguments, strict=True):
            if isinstance(argument, Value) and not isinstance(argument.type, ScalarType):
                own, other = (groups.setdefault(each, [each]) for each in (parameter, root_of(argument)))
                if own is not other:
                    own += other
                    groups.update(dict.fromkeys(other, own))
    return groups


def _failures_as_checks(entry: BasicBlock, last: BasicBlock, g: Emitter) -> None:
    """A way that cannot lead to the end is one on which the call fails."""
    order = reverse_postorder(entry, successors)
    sources = predecessors(order, successors)
    useful = set(reverse_postorder(last, lambda block: sources[block] if block is not entry else []))

    def failure(block: BasicBlock) -> Any:
        ends = (each.end for each in reverse_postorder(block, successors))
        return g.exit_at(next((end.snapshot.location for end in ends if isinstance(end, Exit)), None))

    for block in (each for each in order if each in useful):
        end = block.end
        if not isinstance(end, Branch) or useful >= {end.taken, end.not_taken}:
            continue
        good, bad = (end.taken, end.not_taken) if end.taken in useful else (end.not_taken, end.taken)
        snapshot = failure(bad)
        if isinstance(end.condition, Counter):
            bad.nodes, bad.end = [], Exit(snapshot)
        else:
            block.nodes.append(Node(Check(good is end.taken), (end.condition,), None, snapshot.location, snapshot))
            block.end = Goto(good, [])


def as_region(entry: BasicBlock, last: BasicBlock, outputs: Sequence[Operand], g: Emitter) -> Region:
    """The blocks from `entry` to `last`, ending with `Outputs`."""
    closing = Node(Outputs(), tuple(outputs), None, g.location)
    last.end = end = Exit(replace(g.snapshot(), is_return=True))
    _failures_as_checks(entry, last, g)
    region = structure(entry, short_way_out=-1)
    if region[-1] is end:
        return [*region[:-1], closing]
    label = Label()
    splice(region, {end: [Jump(label, [])]})
    return [Block(label, region), closing]


def redirect_exits(region: Region, g: Emitter, *, keeps_faults: bool) -> None:
    """Every exit starts the gradient's call again. Unless a fault may raise, the arithmetic is silenced."""
    for statement in statements(region):
        if isinstance(statement, Jump | Loop):
            pairs = zip(statement.label.parameters, statement.arguments, strict=True)
            statement.arguments = [absent(parameter.type) if each is None else each for parameter, each in pairs]
        if isinstance(statement, Loop):
            statement.snapshot = g.exit_at(next((node.location for node in nodes(statement.body)), None))
        elif isinstance(statement, Exit):
            statement.snapshot = g.exit_at(statement.snapshot.location)
        elif isinstance(statement, Node):
            if not keeps_faults:
                statement.op, statement.muted = quiet(statement.op), ALL_FAULTS
            statement.snapshot = g.exit_for(statement)


def clean(region: Region, kept: Collection[Value], g: Emitter) -> None:
    """Removes dead code, and the parameters that always get one argument. `kept` stay defined."""
    incoming: defaultdict[Value, list[Operand | None]] = defaultdict(list)
    for statement in statements(region):
        if isinstance(statement, Jump | Loop):
            for parameter, argument in zip(statement.label.parameters, statement.arguments, strict=True):
                incoming[parameter].append(argument)
    substitution = Substitution()
    for parameter, arguments in incoming.items():
        given = [each for each in map(substitution.operand, arguments) if operand_key(each) != parameter.operand]
        is_one = len(set(map(operand_key, given))) == 1 and isinstance(given[0], Value | Expr)
        if is_one and parameter not in kept and parameter not in with_geometry(values_in(given[0])):
            substitution.values[parameter] = given[0]
    substitution.apply(region)
    region.append(Node(Outputs(), tuple(kept), None, g.location))
    remove_dead_code(Graph("", [], [], region))
    region.pop()


def twin(value: Value, size: Callable[[Size], Size]) -> Value:
    """A new value of the same kind. `size` translates the sizes that it does not supply itself."""
    new = Value(value.type, value.name)

    def copied(symbol: Symbol) -> Symbol:
        bounds = {"lowest": symbol.lowest, "highest": symbol.highest, "estimate": symbol.estimate}
        return Symbol(new, symbol.part, symbol.axis, hint=None, **bounds)

    if value.symbol:
        new.symbol = copied(value.symbol)
    if isinstance(kind := value.type, ArrayType):
        own: dict[Symbol, Size] = {}

        def translated(symbol: Symbol) -> Size:
            return own.setdefault(symbol, copied(symbol).expr) if symbol.value is value else size(symbol.expr)

        shape, strides = (
            tuple(sizes.substitute(each, translated) for each in part) for part in (kind.shape, kind.strides)
        )
        new.type = replace(kind, shape=shape, strides=strides)
    return new


class Renaming(Substitution):
    """Replaces each value once: what stands in for a value may itself mention it."""

    def _symbol(self, symbol: Symbol) -> Size:
        if symbol.value not in self.values:
            return symbol.expr
        new = self.operand(symbol.value)
        size: Size = new if symbol.part == "value" else getattr(new.array, symbol.part)[symbol.axis]
        return size

    def operand(self, operand: Any) -> Any:
        if isinstance(operand, Expr):
            return self.size(operand)
        return self.values.get(operand, operand) if isinstance(operand, Value) else operand

    def define(self, value: Value) -> Value:
        new = twin(value, self.size)
        self.values[value] = new.operand
        return new

    def node(self, node: Node) -> Node:
        new = replace(node, operands=tuple(map(self.operand, node.operands)))
        if node.result:
            new.result = self.define(node.result)
            new.result.node = new
            new.result.type = view_type(new) if new.op.is_view else new.result.type
        return new


def copied_region(region: Region, renaming: Renaming, labels: dict[Label, Label] | None = None) -> Region:
    """`renaming` gives what the region reads, and is extended by what it defines."""
    labels = {} if labels is None else labels

    def copied(statement: Statement) -> Statement:
        match statement:
            case Node():
                return renaming.node(statement)
            case Exit():
                return Exit(statement.snapshot)
            case Jump():
                return Jump(labels[statement.label], list(map(renaming.operand, statement.arguments)))
            case If():
                return If(
                    renaming.operand(statement.condition),
                    statement.truth,
                    copied_region(statement.body, renaming, labels),
                )
        arguments = list(map(renaming.operand, statement.arguments)) if isinstance(statement, Loop) else []
        own = statement.label.parameters
        made = {each: renaming.define(each) for each in with_geometry(own) if each in own}
        label = labels[statement.label] = Label([made[each] for each in own])
        if isinstance(statement, Block):
            return Block(label, copied_region(statement.body, renaming, labels))
        old = statement.counter
        counter = old and Counter(renaming.define(old.index), renaming.size(old.first), renaming.size(old.stop))
        return Loop(label, arguments, counter, copied_region(statement.body, renaming, labels), statement.snapshot)

    return list(map(copied, region))


def _pass_out(block: Block, rest: Region, first: Sequence[Value] = ()) -> None:
    """Makes parameters of what `rest` uses from within the block. A view is made again instead."""
    inner = definitions(block.body)
    renaming, views = Renaming(), []
    jumps = [each for each in statements(block.body) if isinstance(each, Jump) and each.label is block.label]
    passed: dict[Value, Value] = {}

    def bring(value: Value) -> None:
        if value not in inner or value in renaming.values:
            return
        is_view = value.node and value.node.op.is_view
        for other in used_values(value.node) if value.node and is_view else geometry_values(value):
            bring(other)
        if value.node and is_view:
            views.append(renaming.node(value.node))
        else:
            passed[value] = renaming.define(value)

    for value in (*first, *free_values(rest)):
        bring(value)
    for value in (*first, *(each for each in passed if each not in first)):
        block.label.parameters.append(passed[value])
        for jump in jumps:
            jump.arguments.append(value.operand)
    renaming.apply(rest)
    rest[:0] = views


def close_scopes(region: Region) -> None:
    index = 0
    while index < len(region):
        statement, rest = region[index], region[index + 1 :]
        if isinstance(statement, Loop) and statement.counter:
            label = Label()
            region[index] = block = Block(label, [statement, Jump(label, [])])
            _pass_out(block, rest, statement.label.parameters)
        elif isinstance(statement, Block):
            _pass_out(statement, rest)
        region[index + 1 :] = rest
        if isinstance(statement, If | Block | Loop):
            close_scopes(statement.body)
        index += 1


def append_blocks(region: Region, block: BasicBlock, targets: Mapping[Label, BasicBlock] = {}) -> BasicBlock:
    """Goes on from a block of the trace, and returns the one in which the region ends."""
    for statement in region:
        match statement:
            case Node():
                block.nodes.append(statement)
            case Exit():
                block.end = statement
            case Jump():
                block.end = Goto(targets[statement.label], statement.arguments)
            case If():
                inside, after = BasicBlock(), BasicBlock()
                block.end = Branch(statement.condition, *((inside, after) if statement.truth else (after, inside)))
                append_blocks(statement.body, inside, targets)
                block = after
            case Block(label=label):
                after = BasicBlock(label=label)
                append_blocks(statement.body, block, {**targets, label: after})
                block = after
            case Loop(label=label, counter=counter):
                header, body, after = (
                    BasicBlock(label=label, loop_snapshot=statement.snapshot),
                    BasicBlock(),
                    BasicBlock(),
                )
                block.end = Goto(header, statement.arguments)
                header.end = Branch(counter, body, after) if counter else Goto(body, [])
                append_blocks(statement.body, body, {**targets, label: header})
                block = after
    return block
