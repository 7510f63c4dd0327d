"""Finds the ways in which a pattern fits the operations that end in a given one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from sot.ir.builder import Builder
from sot.ir.graph import Value, is_array, is_operand, operand_key
from sot.ir.sizes import Expr
from sot.ops.arguments import is_constant, is_number, is_python_number
from sot.ops.primitives import dtype_of
from sot.passes.editing import Substitution
from sot.passes.forms import COMMUTATIVE, MISSING, is_mirrored, leaves, map_leaves, parameters_of
from sot.passes.operations import Operation
from sot.passes.patterns import Attr, CallTerm, Term

_ADDING_AN_AXIS = (np.stack, np.expand_dims)


class Match:
    """Never changed once made, so that alternatives can share it."""

    __slots__ = ("calls", "conditions", "operations", "values")

    def __init__(self, like: Match | None = None) -> None:
        self.values: dict[Term, Any] = dict(like.values) if like else {}
        self.calls: dict[CallTerm, Operation] = dict(like.calls) if like else {}
        self.operations: dict[Operation, None] = dict(like.operations) if like else {}  # A call may have been repeated.
        self.conditions: list[tuple[Any, Any]] = list(like.conditions) if like else []


Goal: TypeAlias = tuple[Any, Any]  # A part of the pattern, and what the program has there.


def normalised(operation: Operation, name: str, argument: Any) -> Any:
    """One spelling for the arguments that have several: axes, shapes and dtypes."""
    parts = leaves(argument)
    if any(isinstance(each, Term | Attr | Value) for each in parts):
        return argument
    if name == "dtype" and isinstance(argument, str | type):
        return np.dtype(argument)
    if name == "shape" and isinstance(argument, int | Expr):
        return (argument,)
    arrays = list(filter(is_array, leaves(list(operation.arguments.values())))) if name in ("axis", "axes") else []
    if not arrays or operation.function in _ADDING_AN_AXIS:
        return argument
    rank = arrays[0].array.rank
    if argument is None and operation.function is np.transpose:
        return tuple(range(rank))[::-1]
    return map_leaves(lambda axis: axis + rank if type(axis) is int and axis < 0 else axis, argument)


def _is_same_constant(wanted: Any, given: Any) -> bool:
    if is_operand(wanted) and is_operand(given):
        return bool(wanted == given) or operand_key(wanted) == operand_key(given)
    if isinstance(wanted, np.dtype) or isinstance(given, np.dtype):
        return all(isinstance(each, np.dtype | type | str) for each in (wanted, given)) and bool(wanted == given)
    return wanted is given or (isinstance(wanted, str) and wanted == given)


def _is_same_operand(wanted: Any, given: Any, others: Iterable[Any]) -> bool:
    """Of a ufunc, whose result depends on a constant's type too. Next to a float, 1 and 1.0 are the same."""
    if not (is_python_number(wanted) and is_python_number(given)):
        return operand_key(wanted) == operand_key(given)
    if type(wanted) is not type(given) and {type(wanted), type(given)} == {int, float}:
        is_weak = any(isinstance(each, Value) and dtype_of(each).kind in "fc" for each in others)
        return is_weak and wanted == given and str(wanted).startswith("-") == str(given).startswith("-")
    return operand_key(wanted) == operand_key(given)


def _is_same_value(first: Any, second: Any) -> bool:
    """Two views that were taken alike are the same input, because nothing is written within a match."""
    if isinstance(first, Value) and isinstance(second, Value) and first is not second:
        one, other = first.node, second.node
        if not (one and other and one.op.is_view and (one.op, first.type) == (other.op, second.type)):
            return False
        return all(map(_is_same_value, one.operands, other.operands))
    return bool(operand_key(first) == operand_key(second))


def are_equal(g: Builder, first: Any, second: Any) -> bool:
    """Where that depends on the sizes of the inputs, the builder gets a precondition for the answer."""
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(are_equal(g, *pair) for pair in zip(first, second, strict=True))
    if isinstance(first, Expr) or isinstance(second, Expr):
        return isinstance(first, int | Expr) and isinstance(second, int | Expr) and bool(g.decide_equal(first, second))
    return _is_same_constant(first, second)


class Matcher:
    def __init__(self, substitution: Substitution, neighbours: Callable[[Operation, Any], Sequence[Operation]]) -> None:
        self.producers: dict[Value, tuple[Operation, int | None]] = {}
        self._substitution, self._neighbours = substitution, neighbours

    def argument(self, operation: Operation, name: str) -> Any:
        given = operation.arguments.get(name, parameters_of(operation.function).defaults.get(name, MISSING))
        given = map_leaves(self._substitution.operand, given)
        return normalised(operation, name, given) if name == "axes" else given

    def matches(self, outputs: Sequence[Term], root: Operation, match: Match | None = None) -> Iterator[Match]:
        """The first output comes from `root`, and each other one from an operation near it."""
        first, *others = outputs
        assert first.call
        if match is None:
            candidates: Sequence[Operation] = [root]
        elif first.call in match.calls:
            candidates = [match.calls[first.call]]
        else:
            candidates = self._neighbours(root, first.call.canonical)
        for candidate in candidates:
            if first.item in candidate.results:
                for found in self._solve([(first, candidate.results[first.item])], match or Match()):
                    yield from self.matches(others, root, found) if others else [found]

    def _solve(self, goals: list[Goal], match: Match) -> Iterator[Match]:
        match = Match(match)
        while goals:
            wanted, given = goals.pop()
            if isinstance(wanted, Term) and wanted.call and match.values.get(wanted) is not given:
                operation, item = self.producers.get(given, (None, None)) if isinstance(given, Value) else (None, None)
                if not operation or operation.function != wanted.call.canonical or item != wanted.item:
                    return
                match.values.setdefault(wanted, given)
                match.calls.setdefault(wanted.call, operation)
                match.operations[operation] = None
                for alternative in self._alternatives(wanted.call, operation):
                    yield from self._solve(goals + alternative, match)
                return
            if not self._step(wanted, given, goals, match):
                return
        yield match

    def _step(self, wanted: Any, given: Any, goals: list[Goal], match: Match) -> bool:
        if isinstance(wanted, Term):
            return given is not MISSING and _is_same_value(match.values.setdefault(wanted, given), given)
        if isinstance(wanted, Attr) or (is_number(wanted) and is_number(given) and not is_constant(given)):
            match.conditions.append((wanted, given))
            return True
        if isinstance(wanted, slice) and isinstance(given, slice):
            wanted, given = ((each.start, each.stop, each.step) for each in (wanted, given))
        if isinstance(wanted, tuple | list) and isinstance(given, tuple | list) and len(wanted) == len(given):
            goals += zip(wanted, given, strict=True)
            return True
        return _is_same_constant(wanted, given)

    def _alternatives(self, call: CallTerm, operation: Operation) -> Iterator[list[Goal]]:
        """What must hold of the arguments, for each order in which they may be taken."""
        names = list(call.arguments if call.is_open else {**call.arguments, **operation.arguments})
        defaults = parameters_of(call.canonical).defaults
        given = {name: self.argument(operation, name) for name in names}
        orders = [given]
        is_reversed = is_mirrored(call.function) != operation.is_mirrored
        if is_reversed or (call.canonical in COMMUTATIVE and ("x1" in given or "x2" in given)):
            swapped = {**given, "x1": self.argument(operation, "x2"), "x2": self.argument(operation, "x1")}
            orders = [swapped] if is_reversed else [given, swapped]
        for order in orders:
            goals = []
            for name in names:
                wanted, actual = call.arguments.get(name, defaults.get(name, MISSING)), order[name]
                if call.canonical is operator.getitem and isinstance(wanted, list) != isinstance(actual, list):
                    if not isinstance(wanted, Term):
                        break
                elif name in ("x", "x1", "x2") and is_operand(wanted) and is_operand(actual):
                    if is_constant(actual) and not (_is_same_operand(wanted, actual, order.values())):
                        break
                elif not isinstance(wanted, Term | Attr):
                    wanted, actual = normalised(operation, name, wanted), normalised(operation, name, actual)
                goals.append((wanted, actual))
            else:
                yield goals[::-1]
