"""A graph as a module that people can read and run: imports, then a function with the original's signature."""

from __future__ import annotations

import ast
import inspect
import keyword
import os
import re
import sys
from collections import Counter
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from sot.backends.numpy.source import SourceWriter
from sot.ir.graph import CheckIndex, Graph, Node, Snapshot, Value, nodes
from sot.ir.recipes import Boxed, Call, Constant, Recipe, Register, Sequence, Tuple
from sot.ir.sizes import symbols
from sot.ir.types import ArrayType
from sot.ops.spelling import NAMESPACE, function_source

_LONGEST_EXPRESSION = 90
# A parameter with one of these names would hide what the printed nodes call.
_NEEDED_NAMES = {"abs", "bool", "complex", "float", "int", "len", "list", "max", "min", "np", "range", "round", "slice"}
_FIRST_NAME = re.compile(r"^\w*")


class _Spelt(str):
    """Source text that `inspect.Signature` prints as it is."""

    __repr__ = str.__str__


def _tuple_source(parts: list[str]) -> str:
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def _constant_source(value: Any) -> str:
    if type(value) is tuple:
        return _tuple_source([_constant_source(part) for part in value])
    return repr(value) if type(value) in (slice, range, bytes) else function_source(value)


class _Listing(SourceWriter):
    def __init__(self, graph: Graph, function: FunctionType) -> None:
        super().__init__(graph)
        self._original = SimpleNamespace(__globals__=function.__globals__, __defaults__=function.__defaults__)
        self._signature = inspect.signature(function, follow_wrapped=False)
        self._renamed = {name: f"{name}_" for name in self._signature.parameters if name in _NEEDED_NAMES}
        self._made: dict[Recipe, str] = {}
        self.taken.update(self._renamed.values(), (_FIRST_NAME.findall(text)[0] for text in graph.register_names))

    def _origin(self, register: int) -> str:
        """The expression that leads to an object which the guards loaded."""

        def spell(first: re.Match[str]) -> str:
            return self._renamed.get(first[0], first[0]) or function_source(self._original)

        return _FIRST_NAME.sub(spell, self.graph.register_names[register])

    def parameters(self) -> str:
        plain = [
            each.replace(
                name=self._renamed.get(each.name, each.name),
                default=each.empty if each.default is each.empty else _Spelt(_constant_source(each.default)),
                annotation=each.empty,
            )
            for each in self._signature.parameters.values()
        ]
        return str(inspect.Signature(plain))[1:-1]

    def write_prologue(self) -> None:
        for value in self.graph.inputs:
            assert value.register is not None
            origin = self._origin(value.register)
            if origin.isidentifier():
                self.given_names[value] = origin
            else:
                self.write(f"{self.name(value)} = {origin}")
        for size, relation in self.graph.preconditions:
            if all(symbol.part != "strides" for symbol in symbols(size)):  # NumPy copes with any.
                self.write(f"assert {self.name(size)} {relation} 0")

    def exit_statement(self, snapshot: Snapshot) -> str:
        if not snapshot.is_return:
            return f"raise RuntimeError({_hand_over(snapshot)!r})"
        self._made.clear()
        return f"return {self._recipe(snapshot.recipe)}"

    def exit_if(self, condition: str, node: Node) -> None:
        error = "IndexError" if isinstance(node.op, CheckIndex) else "RuntimeError"
        self.nested(f"if {condition}:", lambda: self.write(f"raise {error}({_hand_over(node)!r})"))

    def _recipe(self, recipe: Recipe) -> str:
        match recipe:
            case Constant():
                return _constant_source(recipe.value)
            case Register():
                return self._origin(recipe.index)
            case Boxed():
                return self.name(recipe.operand)
            case Call():
                if recipe not in self._made:
                    call = self._call(recipe)
                    self._made[recipe] = self.new_name(
                        getattr(recipe.function, "__name__", "").strip("_").lower() or "made"
                    )
                    self.write(f"{self._made[recipe]} = {call}")
                return self._made[recipe]
            case Sequence():
                for step in recipe.parts[:-1]:
                    self.write(self._call(step) if isinstance(step, Call) else self._recipe(step))
                return self._recipe(recipe.parts[-1])
        parts = [self._recipe(part) for part in recipe.parts]
        return _tuple_source(parts) if isinstance(recipe, Tuple) else f"{_tuple_source(parts[1:])}[{parts[0]}]"

    def _call(self, recipe: Call) -> str:
        return f"{function_source(recipe.function)}({', '.join(map(self._recipe, recipe.parts))})"


def _hand_over(place: Node | Snapshot) -> str:
    return f"CPython takes over at {os.path.basename(place.location.filename)}:{place.location.line}"


def _as_condition(test: ast.expr) -> ast.expr:
    match test:
        case ast.Call(func=ast.Name(id="bool"), args=[value]):
            return value
        case ast.UnaryOp(op=ast.Not(), operand=value):
            return ast.UnaryOp(ast.Not(), _as_condition(value))
    return test


class _Folder(ast.NodeTransformer):
    """Writes a pure temporary where it is used, if that is once and in the very next statement."""

    def __init__(self, tree: ast.AST, temporaries: set[str]) -> None:
        uses = Counter(each.id for each in ast.walk(tree) if isinstance(each, ast.Name))
        self._foldable = {name for name in temporaries if uses[name] == 2}

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        for field in ("body", "orelse"):
            if isinstance(statements := getattr(node, field, None), list):
                folded: list[ast.stmt] = []
                for statement in statements:
                    while folded and self._fold(folded[-1], statement):
                        folded.pop()
                    if isinstance(statement, ast.If):
                        statement.test = _as_condition(statement.test)
                    folded.append(statement)
                setattr(node, field, folded)
        return node

    def _fold(self, definition: ast.stmt, user: ast.stmt) -> bool:
        match definition:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in self._foldable:
                head = user.test if isinstance(user, ast.If) else user.iter if isinstance(user, ast.For) else user
                is_used = any(isinstance(each, ast.Name) and each.id == name for each in ast.walk(head))
                if is_used and not isinstance(user, ast.While):
                    fits = len(ast.unparse(head)) + len(ast.unparse(value)) <= _LONGEST_EXPRESSION
                    if fits:
                        _Substitution(name, value).visit(user)
                    return fits
        return False


class _Substitution(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self._name, self._value = name, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._value if node.id == self._name else node


def import_statement(name: str, namespaces: list[dict[str, Any]]) -> str | None:
    """The statement that gives a free name its meaning. Builtins need none, and closure variables have none."""
    thing = NAMESPACE.get(name, sys.modules.get(name))
    homes = [each.get("__name__") for each in namespaces if name in each]
    if homes and name not in NAMESPACE:
        return f"from {homes[0]} import {name}" if homes[0] in sys.modules else None
    if isinstance(thing, ModuleType):
        return f"import {thing.__name__}" + f" as {name}" * (name != thing.__name__)
    if name not in NAMESPACE:
        return None
    home, own_name = getattr(thing, "__module__", ""), getattr(thing, "__name__", "")
    if getattr(sys.modules.get(home), own_name, None) is thing:
        return f"from {home} import {own_name}" + f" as {name}" * (name != own_name)
    return f"{name} = __import__('sot.ops.spelling').ops.spelling.NAMESPACE[{name!r}]"


def free_names(source: str) -> list[str]:
    module = compile(source, "<listing>", "exec")
    function = next(each for each in module.co_consts if inspect.iscode(each))
    used = {each.id for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Name)}
    return sorted(used - {*function.co_varnames})


def _describe(value: Value) -> str:
    if not isinstance(value.type, ArrayType):
        return f"{value.name}: {value.type}"
    shape = ", ".join(str(size) if isinstance(size, int) else "?" for size in value.type.shape)
    return f"{value.name}: {value.type.dtype}[{shape}]"


def format_program(graph: Graph, function: FunctionType) -> str:
    writer = _Listing(graph, function)
    parameters = writer.parameters()
    writer.write_prologue()
    name = re.sub(r"\W", "", graph.name)
    tree = ast.parse(writer.function(name + "_" * keyword.iskeyword(name), parameters))
    results = (node.result for node in nodes(graph.body) if node.result and not node.op.has_effect)
    source = ast.unparse(_Folder(tree, {writer.name(each) for each in results if not each.name}).visit(tree))

    namespaces = [function.__globals__, *(node.location.namespace for node in nodes(graph.body))]
    names = (name for name in free_names(source) if name not in function.__code__.co_freevars)
    imports = "".join(f"{line}\n" for name in names if (line := import_statement(name, namespaces)))
    inputs = ", ".join(map(_describe, graph.inputs))
    return f"{imports}\n\n".lstrip() + f"# For {inputs}\n" * bool(inputs) + f"{source}\n"
