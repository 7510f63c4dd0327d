"""Prints a graph with stable names and the user's lines."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from sot.ir.graph import Block, Exit, Graph, If, Jump, Label, Loop, Node, Operand, Region, Value
from sot.ir.sizes import Expr, Symbol, format_size
from sot.ir.types import ArrayType


class _Printer:
    def __init__(self) -> None:
        self.values: dict[Value, str] = {}
        self.labels: dict[Label, str] = {}

    def name(self, operand: Operand | None) -> str:
        if isinstance(operand, Value):
            return self.values.setdefault(operand, f"%{operand.name or ''}{len(self.values)}")
        if isinstance(operand, Expr):
            return format_size(operand, self.symbol)
        return "_" if operand is None else repr(operand)

    def names(self, operands: Iterable[Operand | None]) -> str:
        return ", ".join(map(self.name, operands))

    def symbol(self, symbol: Symbol) -> str:
        return self.name(symbol.value) + ("" if symbol.part == "value" else f".{symbol.part}[{symbol.axis}]")

    def declare(self, *values: Value) -> str:
        return ", ".join(f"{self.name(value)}: {self.type(value)}" for value in values)

    def type(self, value: Value) -> str:
        if not isinstance(value.type, ArrayType):
            return str(value.type)
        strides = "" if value.type.is_dense() else f" by ({self.names(value.type.strides)})"
        return f"{value.type.dtype}[{self.names(value.type.shape)}]{strides}"

    def label(self, label: Label) -> str:
        return self.labels.setdefault(label, f"L{len(self.labels)}")

    def lines(self, region: Region, indent: str) -> Iterator[str]:
        for statement in region:
            match statement:
                case Node(result=result, location=location):
                    target = f"{self.declare(result)} = " if result else ""
                    text = f"{indent}{target}{statement.op} {self.names(statement.operands)}"
                    yield f"{text:70}  # {os.path.basename(location.filename)}:{location.line}"
                case Jump():
                    yield f"{indent}jump {self.label(statement.label)}({self.names(statement.arguments)})"
                case Exit(snapshot=snapshot):
                    word = "return" if snapshot.is_return else f"exit to line {snapshot.location.line} with"
                    yield f"{indent}{word} ({self.names(snapshot.operands)})"
                case If():
                    yield f"{indent}if {'' if statement.truth else 'not '}{self.name(statement.condition)}:"
                case Block(label=label):
                    yield f"{indent}block {self.label(label)} -> ({self.declare(*label.parameters)}):"
                case Loop(label=label, counter=counter):
                    count = f" for {self.name(counter.index)} in range({self.names(counter[1:])})" if counter else ""
                    carried = f"({self.declare(*label.parameters)}) from ({self.names(statement.arguments)})"
                    yield f"{indent}loop {self.label(label)}{carried}{count}:"
            if isinstance(statement, If | Block | Loop):
                yield from self.lines(statement.body, indent + "  ")


def format_graph(graph: Graph) -> str:
    printer = _Printer()
    lines = [f"graph {graph.name}({printer.declare(*graph.inputs)}):"]
    lines += [f"  given {printer.name(size)} {relation} 0" for size, relation in graph.preconditions]
    return "\n".join([*lines, *printer.lines(graph.body, "  ")])
