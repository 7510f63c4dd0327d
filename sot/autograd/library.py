"""Finds the derivative of a call that NumPy or SciPy runs itself."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sot.autograd import closed_forms, partials
from sot.autograd import factorisations as _factorisations  # noqa: F401 - it adds rules.
from sot.autograd.emitter import Emitter
from sot.autograd.errors import no_derivative
from sot.autograd.movers import MOVERS, moved
from sot.autograd.regions import passed_together
from sot.autograd.terms import Dual, Term
from sot.ir.graph import Node, Operand, Region, Value, is_array, nodes, type_of
from sot.ir.sizes import Expr
from sot.ir.types import ArrayType, ObjectType
from sot.ops.primitives import Call, Slot, Unbox, array_operand
from sot.ops.registry import NotNative
from sot.ops.ufuncs import OPERATORS
from sot.utils.errors import BreakGraphError

_SHAPE_ONLY = (np.zeros_like, np.ones_like, np.empty_like, np.full_like)
_STEPWISE = (np.round, np.around, np.ndarray.round, np.fix, round)
_MAY_BE_VIEWS = (np.diag, np.diagonal, np.ndarray.diagonal, np.einsum)
_COPYING = (
    np.array, np.copy, np.resize, np.take, np.take_along_axis, np.delete, np.diagflat, np.tril, np.triu, np.repeat,
    np.tile, np.roll, np.block, np.pad, np.insert, np.append, np.dstack,
)  # fmt: skip


def name_of(op: Call) -> str:
    return str(getattr(op.function, "__name__", op.function))


def _entry(table: dict[Any, Any], function: Any) -> Any:
    name = getattr(function, "__name__", "")
    homes = (
        home for home in ("scipy.linalg", "scipy.special") if getattr(sys.modules.get(home), name, None) is function
    )
    return table.get(next((f"{home}.{name}" for home in homes), function))


def has_closed_form(function: Any) -> bool:
    return _entry(closed_forms.RULES, function) is not None


def has_rule(function: Any) -> bool:
    return has_closed_form(function) or _entry(MOVERS, function) is not None or bool(partials.row_of(function))


def call_behind(unbox: Node) -> tuple[Node | None, tuple[Any, ...]]:
    """The library call whose result this is, and its place in that. None for an item of a list or an instance."""
    node: Node | None = unbox
    place: tuple[Any, ...] = ()
    while node and isinstance(node.op, Unbox):
        place, node = (*node.operands[1:], *place), array_operand(node).node
    is_result = node and isinstance(node.op, Call) and node.result and node.result.type == ObjectType()
    return node if is_result else None, place


def fetched_arrays(region: Region) -> set[Value]:
    """Those that may have come out of a list or an instance."""
    unboxed = (node for node in nodes(region) if isinstance(node.op, Unbox) and not call_behind(node)[0])
    arrays = [node.result for node in unboxed if is_array(node.result)]
    groups = passed_together(region) if arrays else {}
    return {each for array in arrays for each in groups.get(array, [array])}


def influences(call: Node) -> Sequence[Operand]:
    assert isinstance(call.op, Call)
    function, arguments = call.op.function, call.op.arguments
    if function in _SHAPE_ONLY and arguments and isinstance(arguments[0], Slot):
        return call.operands[1:]
    return () if function in _STEPWISE else call.operands


def viewed_by(node: Node) -> Sequence[Operand]:
    """The arrays of which a node's result may be a view."""
    call = call_behind(node)[0] if isinstance(node.op, Unbox) else None
    if not (call and isinstance(call.op, Call) and call.op.may_return_operand):
        return ()
    function = call.op.function
    is_new = function in (*_SHAPE_ONLY, *_COPYING) or (has_closed_form(function) and function not in _MAY_BE_VIEWS)
    is_selection = function is operator.getitem and any(map(is_array, call.operands[1:]))
    return () if is_new or is_selection else call.operands


def filled(template: Any, fill: Callable[[int], Any]) -> Any:
    if isinstance(template, Slot):
        return fill(template.position)
    return type(template)(filled(each, fill) for each in template) if type(template) in (tuple, list) else template


def _elementwise(function: Any, result: Dual, arguments: Sequence[Any]) -> Any:
    g, dtype = result.g, result.dtype
    terms = [result, *arguments]
    moving = [index for index, each in enumerate(arguments) if isinstance(each, Dual) and each.is_active]
    parts = [partials.times_partial(g, function, index, terms, arguments[index].d.operand, dtype) for index in moving]
    return result.wrap(g.total([0.0 if part is None else part for part in parts], dtype))


def _tangent(g: Emitter, call: Node, op: Call, result: Dual, dual: Callable[[Operand], Dual]) -> Any:
    function = OPERATORS[op.function].function if op.function in OPERATORS else op.function
    if any(isinstance(type_of(each), ObjectType) for each in call.operands[op.is_ordered :]):
        raise NotNative("an argument is an object")
    if holders := _entry(MOVERS, function):
        duals = [dual(each) for each in call.operands]
        parts = (
            lambda index: duals[index].d.operand if duals[index].is_active else None,
            lambda index: duals[index].operand,
            lambda index: duals[index].shape,
        )
        found = moved(g, op, holders, parts, ArrayType.dense(result.dtype, result.shape), result.place)
        return result.wrap(found)

    def argument(index: int) -> Any:
        operand = call.operands[index]
        if isinstance(type_of(operand), ObjectType):
            return None
        return dual(operand).operand if isinstance(operand, Expr) else dual(operand)

    args, keywords = filled((op.arguments, op.keywords), argument)
    rule = _entry(closed_forms.RULES, function)
    if op.is_ordered:
        rule, args = closed_forms.DRAWS.get(name_of(op)), args[bool(args) and args[0] is None :]  # Without the stream.
    if rule is None:
        if keywords or not (row := partials.row_of(function)) or len(row.formulas) != len(args):
            raise no_derivative(name_of(op), call.location)
        return _elementwise(function, result, args)
    try:
        bound = inspect.signature(rule).bind(result, *args, **dict(keywords))
    except TypeError as error:
        raise NotNative(str(error)) from None
    for name, parameter in inspect.signature(rule).parameters.items():
        given = bound.arguments.get(name)
        if parameter.annotation == "Dual" and not isinstance(given, Dual):
            bound.arguments[name] = result.stacked(given)
    return rule(*bound.args, **bound.kwargs)


def refuse_list_items(unbox: Node) -> None:
    call = call_behind(unbox)[0]
    if not call or any(type_of(each) == ObjectType(list) for each in call.operands):
        raise no_derivative("an item of a long list or of an object in one", unbox.location)


def linearise(g: Emitter, unbox: Node, dual: Callable[[Operand], Dual]) -> Operand:
    call, place = call_behind(unbox)
    assert unbox.result and call and isinstance(call.op, Call)
    result = dual(unbox.result)
    result.place = place
    try:
        tangent = _tangent(g, call, call.op, result, dual)
    except BreakGraphError as error:
        if error.filename:
            raise
        raise no_derivative(f"this form of {name_of(call.op)}", call.location) from None
    found: Operand = tangent.operand if isinstance(tangent, Term) else 0.0
    return g.copy(found, result.kind)  # type: ignore[no-any-return]
