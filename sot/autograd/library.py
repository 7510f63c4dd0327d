"""Finds the derivative of a call that NumPy or SciPy runs itself."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sot.autograd import closed_forms, partials
from sot.autograd.emitter import Emitter
from sot.autograd.errors import no_derivative
from sot.autograd.movers import MOVERS, moved
from sot.autograd.terms import Dual, Term
from sot.ir.graph import Node, Operand, Region, is_array, nodes, type_of
from sot.ir.sizes import Expr
from sot.ir.types import ArrayType, ObjectType
from sot.ops import elementwise as ew
from sot.ops.arguments import shape_of
from sot.ops.idioms import rows_and_columns
from sot.ops.primitives import Call, Slot, Unbox, array_operand, dtype_of
from sot.ops.registry import NotNative
from sot.ops.ufuncs import OPERATORS
from sot.passes.editing import splice
from sot.utils.errors import BreakGraphError

_SHAPE_ONLY = (np.zeros_like, np.ones_like, np.empty_like, np.full_like)
_STEPWISE = (np.round, np.around, np.ndarray.round, np.fix, round)
_MAY_BE_VIEWS = (np.diag, np.diagonal, np.ndarray.diagonal, np.einsum)
_COPYING = (
    np.array, np.copy, np.resize, np.take, np.take_along_axis, np.delete, np.diagflat, np.tril, np.triu, np.repeat,
    np.tile, np.roll, np.block, np.pad, np.insert, np.append, np.dstack, np.sort,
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


def call_behind(unbox: Node) -> tuple[Node | None, tuple[Any, ...]]:
    """The call whose result this is, and its place in that result."""
    node: Node | None = unbox
    place: tuple[Any, ...] = ()
    while node and isinstance(node.op, Unbox):
        place, node = (*node.operands[1:], *place), array_operand(node).node
    return node if node and isinstance(node.op, Call) else None, place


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


def _filled(template: Any, fill: Callable[[int], Any]) -> Any:
    if isinstance(template, Slot):
        return fill(template.position)
    return type(template)(_filled(each, fill) for each in template) if type(template) in (tuple, list) else template


def _elementwise(function: Any, result: Dual, arguments: Sequence[Any]) -> Any:
    g, dtype = result.g, result.dtype
    terms = [result, *arguments]
    moving = [index for index, each in enumerate(arguments) if isinstance(each, Dual) and each.is_active]
    parts = [partials.times_partial(g, function, index, terms, arguments[index].d.operand, dtype) for index in moving]
    return result.wrap(g.total([0.0 if part is None else part for part in parts], dtype))


def _sorted(result: Dual, a: Dual, axis: Any = -1, kind: Any = None) -> Any:
    values, tangents = (each if axis is not None else each.reshape(result.shape) for each in (a, a.d))
    axis = (axis or 0) % values.ndim
    ranges = [
        result.call(np.arange, size)[(..., *[None] * (values.ndim - 1 - each))]
        for each, size in enumerate(values.shape)
    ]
    ranges[axis] = np.argsort(values, axis=axis, kind="stable")
    return tangents.gather(*ranges)


def _tangent(g: Emitter, call: Node, op: Call, result: Dual, dual: Callable[[Operand], Dual]) -> Any:
    function = OPERATORS[op.function].function if op.function in OPERATORS else op.function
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
        return dual(operand).operand if isinstance(operand, Expr) else dual(operand)

    args, keywords = _filled((op.arguments, op.keywords), argument)
    rule = _sorted if function is np.sort else _entry(closed_forms.RULES, function)
    if rule is None:
        if keywords or not partials.row_of(function):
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


def linearise(g: Emitter, unbox: Node, dual: Callable[[Operand], Dual]) -> Operand:
    call, place = call_behind(unbox)
    assert unbox.result
    if not (call and isinstance(call.op, Call)) or any(isinstance(type_of(each), ObjectType) for each in call.operands):
        is_draw = call and call.op.has_effect
        raise no_derivative("a random draw" if is_draw else "a list whose length is not fixed", unbox.location)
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


def _new_contents(g: Emitter, node: Node, op: Call) -> Operand:
    target, given = array_operand(node), node.operands
    if op.function is np.fill_diagonal and target.array.rank == 2 and len(op.arguments) == 2 and not op.keywords:
        value = _filled(op.arguments[1], given.__getitem__)
        if not isinstance(value, list | tuple) and not shape_of(value):
            on_diagonal = g.map(ew.EQUAL, rows_and_columns(g, *target.array.shape), np.dtype(int), np.dtype(bool))
            return g.map(ew.WHERE, [on_diagonal, value, target], target.array.dtype)
    parts = given.__getitem__, given.__getitem__, lambda index: shape_of(given[index])
    return moved(g, op, MOVERS[op.function], parts, target.array, keeps_constants=True)


def expand_writes(g: Emitter, region: Region) -> None:
    """Replaces the calls that move elements into an array of floats by assignments."""
    changes: dict[Node, Region] = {}
    for node in nodes(region):
        op = node.op
        if not (isinstance(op, Call) and op.written == (0,) and op.function in MOVERS and not node.result):
            continue
        if (
            not any(isinstance(type_of(each), ObjectType) for each in node.operands)
            and dtype_of(node.operands[0]).kind == "f"
        ):
            g.location = node.location
            with g.into([]) as changes[node]:
                g.assign(array_operand(node), _new_contents(g, node, op))
    splice(region, changes)
