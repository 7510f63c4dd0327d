"""Applies `sot.prim`'s switches to calls, and guards them in the traces that depend on them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sot.executor.values import Function, Object
from sot.guards.records import Kind
from sot.ops import switches

if TYPE_CHECKING:
    from sot.executor.executor import Executor

CLOSED_FORMS: list[Any] = []  # The functions that sot.autograd can differentiate whole.


def stays_whole(ex: Executor, function: Any) -> bool:
    """Whether the function is a composite that is switched off or skipped. A gradient has its own switches."""
    name = switches.composite_name(function)
    if name is None:
        return False
    current, number = switches.current_with_number()
    ex.guards.add(Kind.HAS_LENGTH, None, ex.guards.constant(switches.CURRENT).register, number)
    whole = current.whole
    if ex.gradient_orders:
        whole = current.whole_in_gradients(ex.sites.backend) if function in CLOSED_FORMS else frozenset()
    return whole is None or name in whole


def substitute(ex: Executor, function: Any) -> Any:
    """The body that is registered for a function, if it applies, and otherwise the function."""
    origin = function.origin if isinstance(function, Function | Object) else None
    registered = switches.REGISTERED.get(id(origin.value if origin else function))
    # A body may leave some cases to the original.
    if not registered or any(each.function.code is registered.body.__code__ for each in ex.activations):
        return function
    if origin:
        ex.guards.check_whether_is(origin, registered.original)
    if stays_whole(ex, registered.original):
        return function
    body = ex.guards.constant(registered.body)
    return Function(ex.inputs.field(body, "__code__"), body, body)
