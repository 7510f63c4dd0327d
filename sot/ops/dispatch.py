"""Chooses how a call on numbers and arrays enters the graph: by a native rule, or as a library call."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from sot.ir.builder import Builder, NotConstant
from sot.ir.graph import Value, is_array, is_operand
from sot.ir.types import ObjectType
from sot.ops import draws, indexing, numbers, products, reductions, scans, selection, ufuncs
from sot.ops.arguments import is_number, is_python_number, need_array, shape_of
from sot.ops.creation import as_operand
from sot.ops.library import GrowingList, call_library
from sot.ops.purity import behaviour_of
from sot.ops.registry import NotNative, Rule, find_rule, implements
from sot.utils.errors import BreakGraphError, Reason, raises

IN_PLACE = {
    getattr(operator, f"i{name.rstrip('_')}"): getattr(operator, name)
    for name in (
        "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "rshift", "matmul",
    )
}  # fmt: skip

# These make an array of a list, and then spend longer on dispatch than that took.
_READ_ONE_ARRAY = (np.mean, np.sum, np.std, np.var, np.max, np.min, np.argmax, np.argmin, np.linalg.norm)

UFUNC_METHODS: dict[str, Rule] = {
    "accumulate": scans.accumulate,
    "reduce": reductions.reduce,
    "outer": products.outer_ufunc,
    "at": selection.ufunc_at,
}


def _operator_rule(function: Any) -> None:
    @implements(function)
    def rule(g: Builder, *operands: Any) -> Any:
        if len(operands) != ufuncs.OPERATORS[function].function.nin:
            raise NotNative(f"{function.__name__} has the wrong number of operands")
        if all(map(is_python_number, operands)):
            return numbers.apply_operator(g, function, *operands)
        return ufuncs.apply_operator(g, function, *operands)


def _in_place_rule(in_place: Any) -> None:
    @implements(in_place)
    def rule(g: Builder, a: Any, b: Any, /) -> Value:
        return ufuncs.apply_in_place(g, IN_PLACE[in_place], need_array(a), b)


for _function in ufuncs.OPERATORS:
    _operator_rule(_function)
for _function in IN_PLACE.keys() - {operator.imatmul}:
    _in_place_rule(_function)


@implements(operator.matmul)
def _matmul(g: Builder, a: Any, b: Any, /) -> Value:
    if not (is_array(a) or is_array(b)):
        raise NotNative("@ needs an array")
    return products.matmul(g, a, b)


@implements(operator.getitem)
def _getitem(g: Builder, a: Any, index: Any, /) -> Value:
    getitem = selection.getitem if selection.is_advanced(index) else indexing.getitem
    return getitem(g, need_array(a), index)


@implements(operator.setitem)
def _setitem(g: Builder, a: Any, index: Any, value: Any, /) -> None:
    if isinstance(value, list | tuple) and is_array(a) and a.array.dtype.kind not in "fc":
        raise NotNative("the items of a list are converted one by one")
    source = as_operand(g, value)
    if isinstance(value, list | tuple) and shape_of(source)[0] == 1:
        raise NotNative("unlike an array, a list may not have more dimensions than its target")
    (selection if selection.is_advanced(index) else indexing).setitem(g, need_array(a), index, source)


@cache
def _signature(rule: Rule) -> inspect.Signature:
    return inspect.signature(rule)


def _native_form(function: Any) -> tuple[Rule, tuple[Any, ...]] | None:
    """The rule for a function, and the arguments that go before the call's own."""
    owner = getattr(function, "__self__", None)
    if rule := find_rule(function):
        return rule, ()
    if isinstance(function, np.ufunc):
        return (ufuncs.call_ufunc, (function,)) if behaviour_of(function) else None
    if isinstance(owner, np.ufunc) and function.__name__ in UFUNC_METHODS:
        return UFUNC_METHODS[function.__name__], (owner,)
    if stream := draws.owner_of(function):
        return draws.RULES[function.__name__], () if isinstance(stream, type) else (stream,)
    return None


def is_known(function: Any) -> bool:
    return _native_form(function) is not None or behaviour_of(function) is not None


def _is_valid_receiver(function: Any, receiver: Any) -> bool:
    defining_class = getattr(function, "__objclass__", None)
    if isinstance(stream_class := draws.owner_of(function), type):
        return isinstance(receiver, Value) and receiver.type == ObjectType(stream_class)
    if defining_class is np.generic:
        return is_number(receiver) and not is_python_number(receiver)
    return defining_class is not np.ndarray or is_array(receiver)


def _meets_none(operands: Sequence[Any]) -> bool:
    """As on a path that cannot be taken, where one variable is still None although another has been set."""
    return any(each is None for each in operands) and all(each is None or is_operand(each) for each in operands)


def call_natively(g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Raises NotNative or NotConstant if no rule takes this form of the call."""
    name = getattr(function, "__name__", function)
    if not (form := _native_form(function)):
        raise NotNative(f"{name} has no native rule")
    rule, leading = form
    kwargs = {key: value for key, value in kwargs.items() if not (key == "out" and value is None)}
    try:
        _signature(rule).bind(g, *leading, *args, **kwargs)
    except TypeError as error:
        raise NotNative(f"{name}: {error}") from None
    return rule(g, *leading, *args, **kwargs)


def call(g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], *, whole: bool = False) -> Any:
    """`whole` leaves the call to the library even if there is a rule."""
    receiver = args[0] if args else None
    if function in IN_PLACE and is_number(receiver):
        function = IN_PLACE[function]
    if not _is_valid_receiver(function, receiver):
        raise raises(f"{function.__name__} is a method of another type")
    if function in ufuncs.OPERATORS and function not in (operator.eq, operator.ne) and _meets_none(args):
        raise raises("None is an operand")
    refusal = BreakGraphError(Reason.UNKNOWN_CALL, f"{getattr(function, '__name__', function)} is not known to be pure")
    if not whole and function in _READ_ONE_ARRAY and isinstance(receiver, GrowingList) and receiver.item:
        args = [call(g, np.asarray, [receiver], {}), *args[1:]]
    if not whole and _native_form(function):
        try:
            return call_natively(g, function, args, kwargs)
        except (NotNative, NotConstant) as error:
            refusal = error
    behaviour = behaviour_of(function)
    if behaviour is None:
        raise refusal
    return call_library(g, behaviour, args, kwargs)
