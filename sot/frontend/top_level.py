"""Turns the loops at the top level of a module into functions, because only a function's frame can be translated.

Such a function has no variables of its own: every name is a global, as it was. It is called `<module>` and takes the
module's place in a traceback.
"""

from __future__ import annotations

import ast
import warnings
from types import CodeType, FunctionType, TracebackType
from typing import Any

_NAME = "<module>"
# What would mean something else in a function, or is not allowed there.
_SCOPED_NAMES = {"locals", "vars", "dir", "exec", "eval", "breakpoint", "f_locals"}
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def _depends_on_scope(node: ast.AST) -> bool:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name in _SCOPED_NAMES
        case ast.alias(name="*") | ast.AnnAssign() | ast.Global():
            return True
    return isinstance(node, _DEFINITIONS)


def _without_owner(code: CodeType) -> CodeType:
    """Lambdas and generator expressions get the qualified names that they had at the top level."""
    constants = tuple(_without_owner(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_consts=constants, co_qualname=code.co_qualname.removeprefix(f"{_NAME}.<locals>."))


class _Loop:
    """The module runs `with loop: loop.function()`."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error and traceback and traceback.tb_next:
            error.__traceback__ = traceback.tb_next


class _Outliner(ast.NodeTransformer):
    def __init__(self, module: CodeType, namespace: dict[str, Any]) -> None:
        self._module, self._namespace = module, namespace
        self.loops: dict[str, _Loop] = {}  # By the constant that stands for each, because a tree holds no objects.

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.For | ast.While) and not any(map(_depends_on_scope, ast.walk(node))):
            placeholder = f"\0loop {len(self.loops)}"
            self.loops[placeholder] = _Loop(self._function(node))
            return _placed_at(node, f"with {placeholder!r}: {placeholder!r}.function()")
        return node if isinstance(node, _DEFINITIONS | ast.expr) else self.generic_visit(node)

    def _function(self, loop: ast.stmt) -> FunctionType:
        # The module's own names lack those that only a `:=` in a comprehension binds.
        names = {*self._module.co_names, *(each.id for each in ast.walk(loop) if isinstance(each, ast.Name))}
        definition = _placed_at(loop, "def _(): pass")
        assert isinstance(definition, ast.FunctionDef)
        definition.name, definition.body = _NAME, [ast.copy_location(ast.Global(sorted(names) or ["_"]), loop), loop]
        holder = compile(ast.Module([definition], []), self._module.co_filename, "exec", dont_inherit=True)
        code = next(each for each in holder.co_consts if isinstance(each, CodeType))
        return FunctionType(_without_owner(code), self._namespace)


def _placed_at(place: ast.stmt, source: str) -> ast.stmt:
    statement = ast.parse(source).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def with_loops_as_functions(module: CodeType, source: str | bytes, namespace: dict[str, Any]) -> CodeType:
    """Code that does what `module`, which was compiled from `source`, does when it runs in `namespace`."""
    outliner = _Outliner(module, namespace)
    with warnings.catch_warnings(action="ignore"):  # Compiling `module` has given them.
        try:
            tree = outliner.visit(ast.parse(source))
            code = compile(tree, module.co_filename, "exec", dont_inherit=True)  # type: ignore[call-overload]
        except (RecursionError, SyntaxError):  # A tree may not be nested as deeply as source text.
            return module
    constants = (outliner.loops.get(each, each) if isinstance(each, str) else each for each in code.co_consts)
    return code.replace(co_consts=tuple(constants)) if outliner.loops else module
