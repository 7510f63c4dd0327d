"""Prints a graph as Python.

Python has no labelled jumps. A jump to where control would go anyway prints as nothing, one that leaves or
repeats the nearest loop as `break` or `continue`, and any other sets a flag and breaks out level by level.
"""

from __future__ import annotations

import builtins
import keyword
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from sot.ir.graph import (
    Block,
    Check,
    CheckIndex,
    Exit,
    Graph,
    If,
    Jump,
    Label,
    Loop,
    Node,
    Operand,
    Region,
    Snapshot,
    Value,
    is_array,
    nodes,
    statements,
)
from sot.ir.sizes import Expr, Symbol, format_size, symbols
from sot.ir.types import INT
from sot.ops.spelling import NAMESPACE, number_source

_MAX_ELSES = 8  # Python allows only 100 levels of indentation.


@dataclass
class _Scope:
    """A Python loop: a loop of the graph, or a `while True` that stands for a block."""

    repeats: Label | None
    ends_at: set[Label]
    escapes: list[Label] = field(default_factory=list)


class SourceWriter(ABC):
    """Subclasses say how exits and run-time checks are spelt."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.lines: list[str] = []
        self._depth = 1
        self.given_names: dict[Value | Label, str] = {}
        self.taken = {"leaving", "inputs", *vars(builtins), *keyword.kwlist}
        self._numbers: Counter[str] = Counter()
        self._scopes: list[_Scope] = []
        for node in nodes(graph.body):  # Spelling a function adds it to NAMESPACE, whose names no variable may take.
            if not isinstance(node.op, Check | CheckIndex):
                node.op.source(node, lambda _: "_")

    def write(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    def nested(self, header: str, body: Callable[[], object]) -> None:
        self.write(header)
        count = len(self.lines)
        self._depth += 1
        body()
        if len(self.lines) == count:
            self.write("pass")
        self._depth -= 1

    def new_name(self, wish: str) -> str:
        name = stem = re.sub(r"\W+|^(?=\d)", "_", wish, flags=re.ASCII).rstrip("_") or "t"
        while name in self.taken or name in NAMESPACE or name == "t":
            self._numbers[stem] += 1
            name = f"{stem}{'_' * (stem != 't')}{self._numbers[stem]}"
        self.taken.add(name)
        return name

    def _unique(self, key: Value | Label, wish: str) -> str:
        if key not in self.given_names:
            self.given_names[key] = self.new_name(wish)
        return self.given_names[key]

    def name(self, operand: Operand | None) -> str:
        if isinstance(operand, Value):
            return self._unique(operand, operand.name)
        if isinstance(operand, Expr):
            return format_size(operand, self._symbol)
        return "None" if operand is None else number_source(operand)

    def names(self, operands: Iterable[Operand | None]) -> str:
        return ", ".join(map(self.name, operands))

    def _symbol(self, symbol: Symbol) -> str:
        return self.name(symbol.value) + ("" if symbol.part == "value" else f".{symbol.part}[{symbol.axis}]")

    @abstractmethod
    def exit_statement(self, snapshot: Snapshot) -> str: ...

    def exit_if(self, condition: str, node: Node) -> None:
        assert node.snapshot
        snapshot = node.snapshot
        self.nested(f"if {condition}:", lambda: self.write(self.exit_statement(snapshot)))

    def statement(self, node: Node, text: str) -> None:
        self.write(text)

    def node(self, node: Node) -> None:
        target = f"{self.name(node.result)} = " if node.result else ""
        if isinstance(node.op, Check):
            self.exit_if(f"{'not ' * node.op.truth}{self.name(node.operands[0])}", node)
        elif isinstance(node.op, CheckIndex):
            index, size = map(self.name, node.operands)
            self.exit_if(f"not {f'-({size})' if target else 0} <= {index} < {size}", node)
            if target:
                self.write(f"{target}({index}) % ({size})")
        else:
            self.statement(node, target + node.op.source(node, self.name))

    def _pass(self, label: Label, arguments: list[Operand | None]) -> None:
        pairs = [
            (self.name(each), _unread(each) if argument is None else self.name(argument))
            for each, argument in zip(label.parameters, arguments, strict=True)
        ]
        if pairs := [pair for pair in pairs if pair[0] != pair[1]]:
            self.write(" = ".join(", ".join(side) for side in zip(*pairs, strict=True)))

    def _go_to(self, label: Label, falls_to: set[Label]) -> None:
        if label in falls_to:
            return
        scope = self._scopes[-1]
        if label is not scope.repeats and label not in scope.ends_at:
            scope.escapes += [label] * (label not in scope.escapes)
            self.write(f"leaving = {self._unique(label, 'block')!r}")
        self.write("continue" if label is scope.repeats else "break")

    def region(self, region: Region, falls_to: set[Label]) -> None:
        """Reaching the end of what is printed amounts to a jump to any label in `falls_to`."""
        for index, statement in enumerate(region):
            rest = region[index + 1 :]
            match statement:
                case Node():
                    self.node(statement)
                case Exit():
                    self.write(self.exit_statement(statement.snapshot))
                case Jump():
                    self._pass(statement.label, statement.arguments)
                    self._go_to(statement.label, falls_to)
                case If():
                    if self._if(statement, rest, falls_to):
                        return
                case Block():
                    self._block(statement)
                case Loop():
                    self._loop(statement, rest, falls_to)
                    if statement.counter:
                        return

    def _if(self, statement: If, rest: Region, falls_to: set[Label]) -> bool:
        """True if the rest of the region is printed too."""
        condition = self.name(statement.condition)
        test, opposite = (condition, f"not {condition}")[:: 1 if statement.truth else -1]
        if not _jumps_to(statement.body, falls_to) or (self._depth > _MAX_ELSES and self._can_jump_to(falls_to)):
            self.nested(f"if {test}:", lambda: self.region(statement.body, set()))
            return False
        has_body = self._unless_empty(f"if {test}:", statement.body, falls_to)
        self._unless_empty("else:" if has_body else f"if {opposite}:", rest, falls_to)
        return True

    def _unless_empty(self, header: str, body: Region, falls_to: set[Label]) -> bool:
        start = len(self.lines)
        self.nested(header, lambda: self.region(body, falls_to))
        if self.lines[start + 1].strip() == "pass":
            del self.lines[start:]
        return len(self.lines) > start

    def _can_jump_to(self, labels: set[Label]) -> bool:
        return bool(self._scopes) and labels <= {self._scopes[-1].repeats, *self._scopes[-1].ends_at}

    def _block(self, block: Block) -> None:
        ways_out = sum(isinstance(each, Jump) and each.label is block.label for each in statements(block.body))
        if ways_out <= _MAX_ELSES and _only_falls_out(block.body, block.label):
            self.region(block.body, {block.label})
            return
        scope, start = _Scope(None, {block.label}), len(self.lines)
        self._within(scope, "while True:", block.body)
        self._escape(scope, start)

    def _within(self, scope: _Scope, header: str, body: Region) -> None:
        self._scopes.append(scope)
        self.nested(header, lambda: self.region(body, {scope.repeats} if scope.repeats else set()))
        self._scopes.pop()

    def _loop(self, loop: Loop, rest: Region, falls_to: set[Label]) -> None:
        self._pass(loop.label, loop.arguments)
        counter = loop.counter
        header = (
            f"for {self.name(counter.index)} in range({self.names(counter[1 + (counter.first == 0) :])}):"
            if counter
            else "while True:"
        )
        breaks = _jumps_to(loop.body, falls_to)
        scope = _Scope(loop.label, falls_to if breaks else set())
        start = len(self.lines)
        self._within(scope, header, loop.body)
        if counter and breaks:
            self._unless_empty("else:", rest, falls_to)
        self._escape(scope, start)
        if counter and not breaks:
            self.region(rest, falls_to)

    def _escape(self, scope: _Scope, start: int) -> None:
        if scope.escapes:
            self.lines.insert(start, "    " * self._depth + "leaving = None")
        for label in scope.escapes:
            self.nested(f"if leaving == {self._unique(label, 'block')!r}:", partial(self._relay, label))

    def _relay(self, label: Label) -> None:
        scope = self._scopes[-1]
        if label is scope.repeats or label in scope.ends_at:
            self.write("leaving = None")
        self._go_to(label, set())

    def function(self, name: str, parameters: str) -> str:
        self.region(self.graph.body, set())
        return "\n".join([f"def {name}({parameters}):", *self.lines, ""])


def _unread(parameter: Value) -> str:
    """An int or a size that is never read may still be part of a sum that is never read."""
    if is_array(parameter) and any(each.value is parameter for each in symbols(sum(parameter.array.shape))):
        return f"np.empty({(0,) * parameter.array.rank})"
    return "0" if parameter.type == INT else "None"


def _jumps_to(region: Region, labels: set[Label]) -> bool:
    return any(isinstance(each, Jump) and each.label in labels for each in statements(region))


def _only_falls_out(region: Region, label: Label) -> bool:
    """Whether every jump to the label can be printed by falling off the end, or by one `break`."""
    for statement in region:
        if isinstance(statement, Block) and _jumps_to(statement.body, {label}):
            return False
        if isinstance(statement, If) and not _only_falls_out(statement.body, label):
            return False
    return True
