"""How the executor carries out the functions of `calling`."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.autograd import api, calling, closed_forms, matrices, rules
from sot.autograd.deriving import Derivation
from sot.autograd.emitter import dense_like, is_float
from sot.autograd.errors import GradientError, bad_type
from sot.autograd.markers import Detach
from sot.autograd.trees import TracedTrees
from sot.executor import attributes, calls, composites, iteration
from sot.executor.executor import Executor
from sot.executor.handlers import HANDLERS, handles
from sot.executor.values import Function, Object, Partial, Union
from sot.ir.graph import Value, is_array, type_of
from sot.ir.types import DTYPES, ArrayType
from sot.native import UNBOUND
from sot.ops.arguments import is_number
from sot.ops.casts import cast, element_of
from sot.ops.primitives import Convert, dtype_of
from sot.utils.errors import raises, unsupported

composites.CLOSED_FORMS.extend(closed_forms.RULES)

HANDLERS |= {
    calling.is_traced: lambda ex: True,
    calling.is_differentiated: lambda ex: _is_differentiated(ex),
    calling.named_like: lambda ex, function, model: function,
    calling.leaves: lambda ex, tree: TracedTrees(ex).leaves(tree),
    calling.rebuilt: lambda ex, model, items: TracedTrees(ex).rebuilt(model, iteration.unpack(ex, items)),
    calling.attach: lambda ex, output, rule, args, fn: rules.attach(ex, output, rule, args, _name_of(ex, fn)),
}


def _is_differentiated(ex: Executor) -> bool:
    return bool(ex.gradient_orders and ex.gradient_orders[-1])


def _name_of(ex: Executor, fn: Any) -> str:
    function = ex.resolve(fn)
    return function.code.co_name if isinstance(function, Function) else getattr(function, "__name__", "a function")


@handles(calling.request)
def _request(ex: Executor, *options: Any) -> Any:
    found = calls.fold_if_constant(ex, calling.request, options)
    if found is UNBOUND:
        raise unsupported("the options of a gradient are not constants")
    return ex.inputs.read(ex.guards.constant(found))


def _known_request(ex: Executor, wanted: Any) -> calling.Request:
    given = ex.resolve(wanted)
    assert isinstance(given, Object) and given.origin
    ex.guards.check_whether_is(given.origin, given.origin.value)
    request: calling.Request = given.origin.value
    return request


@handles(calling.bind)
def _bind(ex: Executor, entry: Any, wanted: Any, fn: Any) -> Partial:
    if not HANDLERS[callable](ex, fn):
        raise raises("only a callable can be differentiated")
    return Partial(entry, (wanted, fn), ())


@handles(calling.derive)
def _derive(ex: Executor, wanted: Any, mode: Any, fn: Any, args: Any, kwargs: Any, seed: Any) -> Any:
    try:
        return Derivation(ex, _known_request(ex, wanted), ex.resolve(mode), fn, args, kwargs, seed).run()
    except GradientError as error:
        function = ex.resolve(fn)
        while isinstance(function, Partial) and function.args:
            function = ex.resolve(
                function.args[0] if isinstance(ex.resolve(function.args[0]), Function | Partial) else function.args[-1]
            )
        if error.filename in ("", *_OWN_FILES) and isinstance(function, Function):
            error.filename, error.lineno = function.code.co_filename, function.code.co_firstlineno
        raise


_OWN_FILES = (api.__file__, matrices.__file__)


@handles(calling.takes_one_argument)
def _takes_one_argument(ex: Executor, fn: Any) -> bool:
    function = ex.resolve(fn)
    return isinstance(function, Function) and calling.has_one_parameter(function.code)


def _copied(ex: Executor, tree: Any, reader: str = "") -> Any:
    def copy(leaf: Any, path: Any) -> Any:
        leaf = ex.resolve(leaf)
        if isinstance(leaf, Object) and leaf.cls in (list, np.ndarray) and not reader:
            raise unsupported(f"stop_gradient of {attributes.describe(ex, leaf)}")
        if not isinstance(leaf, Value) or not (is_array(leaf) or is_number(leaf)):
            return leaf
        dtype, kind = dtype_of(leaf), type_of(leaf)
        op = Detach(dtype, dtype, reader=reader) if ex.gradient_orders else Convert(dtype, dtype)
        return ex.g.value(op, [leaf], dense_like(kind) if isinstance(kind, ArrayType) else kind)

    return TracedTrees(ex).map(copy, tree)


HANDLERS[calling.stop_gradient] = lambda ex, x: _copied(ex, x)
HANDLERS[calling.frozen] = lambda ex, args, fn: _copied(ex, args, _name_of(ex, fn))


@handles(calling.settled)
def _settled(ex: Executor, output: Any, has_aux: Any = False) -> Any:
    trees = TracedTrees(ex)
    if has_aux:
        parts = trees.parts(ex.resolve(output))
        if parts is None or list(parts) != [0, 1]:
            raise bad_type("with has_aux the function must return a pair")
        output = parts[0]

    def settle(held: Any, path: Any) -> Any:
        leaf = ex.resolve(held)
        if not (is_array(leaf) or is_number(leaf)) or dtype_of(leaf).kind == "c":
            found = "a complex value" if is_array(leaf) or is_number(leaf) else attributes.describe(ex, leaf)
            refusal = raises if isinstance(held, Union) else bad_type  # That path may never be taken.
            raise refusal(f"the function returns {found}, and only real numbers and arrays can be differentiated")
        dtype = dtype_of(leaf) if dtype_of(leaf).kind == "f" else DTYPES["d"]
        if not isinstance(held, Union):
            return leaf if dtype == dtype_of(leaf) else cast(ex.g, leaf, dtype)
        if is_array(leaf) and leaf.array.rank:
            return cast(ex.g, leaf, dtype, range(leaf.array.rank))
        return cast(ex.g, element_of(ex.g, leaf), DTYPES["d"])

    return trees.map(settle, output)


@handles(calling.register_hook)
def _register_hook(ex: Executor, x: Any, hook: Any) -> Any:
    if not HANDLERS[callable](ex, hook):
        raise raises("a hook must be callable")
    for leaf in TracedTrees(ex).leaves(x) if _is_differentiated(ex) else ():
        if isinstance(leaf, Value) and is_float(leaf):
            rules.register_hook(ex, leaf, hook)
    return x
