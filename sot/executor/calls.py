"""Calls: inlined if the callee is the user's Python, added to the graph if it is NumPy's, and otherwise a break."""

from __future__ import annotations

import enum
import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, MappingProxyType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from sot import native
from sot.executor import (
    attributes,
    composites,
    containers,
    diagnosis,
    executor,
    handlers,
    iteration,
    operators,
    polyfills,
    text,
)
from sot.executor.inputs import is_named_tuple, is_plain_data
from sot.executor.values import (
    CONTENTS,
    TWIN,
    Function,
    Generator,
    Items,
    Method,
    NamedTuple,
    Object,
    Partial,
    Range,
    RealList,
    is_constant,
)
from sot.frontend.resume import Callee
from sot.ir.graph import Value, is_array, is_operand
from sot.ir.sizes import Expr, atoms
from sot.ops import dispatch
from sot.ops.library import GrowingList, Pending, Record, Stream
from sot.ops.purity import is_random_stream
from sot.utils.errors import BreakGraphError, Reason, raises, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

NO_KEYWORDS: Mapping[str, Any] = MappingProxyType({})

_FOLDED = (np.finfo, np.iinfo, np.dtype, np.result_type, np.promote_types, np.issubdtype, np.can_cast, ord, chr)
_RANGE_READERS = ("array", "asarray", "choice", "permutation", "delete", "setdiff1d", "tile", "repeat")
_IMMUTABLE_OWNERS = (str, bytes, tuple, frozenset, int, float)


def suggest_name(value: Any, name: str) -> None:
    """For the printed graph."""
    if isinstance(value, Expr) and len(value.terms) == 1:
        value = getattr(next(atoms(value)), "value", None)
    if isinstance(value, Value) and not value.name:
        value.name = name


def export(ex: Executor, value: Any) -> Any:
    """A value as the ops take it: resolved throughout, with real lists and tuples for symbolic ones."""
    value = ex.resolve(value)
    match value:
        case NamedTuple():
            return export(ex, value.items)
        case tuple():
            return tuple(export(ex, part) for part in value)
        case slice():
            return slice(*export(ex, (value.start, value.stop, value.step)))
        case Range() if is_constant(value.split()[1]) and len(span := range(*value.split()[1])) <= containers.MAX_LIST:
            return list(span)
        case Object() if value.cls is list:
            contents = containers.content(ex, value, CONTENTS)
            if isinstance(contents, RealList):
                return GrowingList(contents.value, containers.as_one_type(contents.item))
            return [export(ex, part) for part in contents.values]
        case Object(origin=origin) if origin and value.cls.__module__.startswith("numpy.random"):
            return ex.inputs.real(origin)
        case Function():
            raise BreakGraphError(Reason.NUMPY_API, f"the function {value.code.co_name} is passed to a library call")
        case Object() if is_random_stream(value.cls):
            return ex.resolve(ex.path.heap[value, TWIN])
    if isinstance(value, Value | Expr) or is_constant(value):
        return value
    raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"{attributes.describe(ex, value)} is not supported here")


def import_(ex: Executor, result: Any) -> Any:
    match result:
        case Pending():
            if not ex.is_last_step:
                raise unsupported("the result of a call with a side effect")
            ex.after_step = lambda: import_(ex, result.unbox())
            return result.value
        case Record():
            return NamedTuple(result.cls, import_(ex, result.items))
        case Stream():
            stream = Object(result.cls)
            ex.store(stream, TWIN, result.value)
            return stream
        case GrowingList():
            return containers.with_contents(ex, list, RealList(result.value, result.item))
        case list():
            return containers.with_contents(ex, list, Items(import_(ex, tuple(result))))
    return tuple(import_(ex, part) for part in result) if type(result) is tuple else result


def fold(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] = NO_KEYWORDS) -> Any:
    """Calls a pure function on constants. An exception or a warning is left for run time."""
    try:
        if function in operators.QUIET:
            return function(*args, **kwargs)
        with warnings.catch_warnings(action="error"):
            return function(*args, **kwargs)
    except Exception as error:
        raise raises(f"{type(error).__name__}: {error}") from None


def _literal(ex: Executor, value: Any) -> Any:
    """The real value, or a copy if it is a list. UNBOUND stands for whatever is not known or not plain."""
    value = ex.resolve(value)
    if type(value) is tuple:
        parts = [_literal(ex, part) for part in value]
        return native.UNBOUND if any(part is native.UNBOUND for part in parts) else tuple(parts)
    contents = containers.content(ex, value, CONTENTS) if containers.is_a(value, list) else None
    if isinstance(contents, Items) and not any(isinstance(ex.resolve(each), Object) for each in contents.values):
        items = _literal(ex, contents.values)
        return items if items is native.UNBOUND else list(items)
    return value if is_plain_data(value) else native.UNBOUND


def fold_if_constant(ex: Executor, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] = NO_KEYWORDS) -> Any:
    """UNBOUND if some argument is not a constant."""
    literal = _literal(ex, (tuple(args), tuple(kwargs.items())))
    if literal is native.UNBOUND:
        return literal
    result = fold(function, literal[0], dict(literal[1]))
    if isinstance(result, Iterator | dict | set):
        raise unsupported(f"{function.__name__} gives a {type(result).__name__}")
    return import_(ex, result)


def _is_python_constant(value: Any) -> bool:
    return is_plain_data(value) and not isinstance(value, np.generic)


def _ranges_as_arrays(ex: Executor, function: Any, argument: Any, place: int) -> Any:
    """For a range that is too long to export as a list, where NumPy would only read it as an array."""
    argument = ex.resolve(argument)
    is_index = place == 1 and function in (operator.getitem, operator.setitem)
    if type(argument) is tuple and is_index:
        return tuple(_ranges_as_arrays(ex, function, part, place) for part in argument)
    name = getattr(function, "__name__", "")
    is_read = is_index or name == "meshgrid" or (name in _RANGE_READERS and place < 2)
    if not (is_read and isinstance(argument, Range)):
        return argument
    length = iteration.range_length(ex, argument)
    if isinstance(length, int) and length <= containers.MAX_LIST:
        return argument
    ex.g.require(length - 1, "NumPy takes an empty range for floats")
    return dispatch.call(ex.g, np.arange, argument.split()[1], {})


def call_library(ex: Executor, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] = NO_KEYWORDS) -> Any:
    if ex.gradient_orders and function is np.ndarray.tolist and len(args) == 1:
        array = ex.resolve(args[0])
        if is_array(array) and array.array.rank == 1 and array.array.dtype.kind == "f":
            return invoke(ex, polyfill(ex, polyfills.listed), args, kwargs, None)
    exported = [export(ex, _ranges_as_arrays(ex, function, arg, place)) for place, arg in enumerate(args)]
    keywords = {key: export(ex, value) for key, value in kwargs.items()}
    if getattr(function, "__name__", None) == "default_rng" and len(given := [*args, *kwargs.values()]) == 1:
        seed = ex.resolve(given[0])
        if isinstance(seed, Object) and issubclass(seed.cls, np.random.Generator) and kwargs.keys() <= {"seed"}:
            return seed
    is_pythons = getattr(function, "__module__", None) in ("builtins", "_operator", "math", "cmath")
    if is_pythons and all(map(_is_python_constant, (*exported, *keywords.values()))):
        return import_(ex, fold(function, exported, keywords))
    call = (ex.g, function, exported, keywords)
    whole = composites.stays_whole(ex, function)
    return import_(ex, ex.log.record(*call, lambda: dispatch.call(*call, whole=whole)))


def _defaults(ex: Executor, function: Function, name: str, own: Any) -> Any:
    return ex.inputs.field(function.origin, name) if function.origin else ex.resolve(own)


def bind(ex: Executor, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    code = function.code
    count = code.co_argcount
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    bound = dict(zip(names[:count], args, strict=False))
    extra = {}
    for name, value in kwargs.items():
        if name in names[code.co_posonlyargcount :] and name not in bound:
            bound[name] = value
        elif code.co_flags & inspect.CO_VARKEYWORDS and name not in names[code.co_posonlyargcount :]:
            extra[name] = value
        else:
            raise raises(f"{code.co_name}() got an unexpected or repeated argument {name!r}")
    if any(name not in bound for name in names[:count]):
        defaults = _defaults(ex, function, "__defaults__", function.defaults) or ()
        bound = {**dict(zip(names[:count][::-1], defaults[::-1], strict=False)), **bound}
    if any(name not in bound for name in names[count:]):
        named = _defaults(ex, function, "__kwdefaults__", function.keyword_defaults)
        bound = {
            **{name: containers.dict_value(ex, named, name) for name in names[count:] if named and name not in bound},
            **bound,
        }
    variables = [bound.get(name, native.UNBOUND) for name in names]
    if any(value is native.UNBOUND for value in variables) or (
        len(args) > count and not code.co_flags & inspect.CO_VARARGS
    ):
        raise raises(f"{code.co_name}() got the wrong number of arguments")
    if code.co_flags & inspect.CO_VARARGS:
        variables.append(tuple(args[count:]))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        variables.append(containers.new_dict(ex, extra.items()))
    return variables


def inline(
    ex: Executor,
    function: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    callee: Callee | None,
    consumer: Callable[[Any], Value | bool] | None = None,
    pinned: Sequence[Any] = (),
) -> Any:
    if function.code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise unsupported("a coroutine")
    variables = bind(ex, function, args, kwargs)
    if callee:
        ex.check_keepable(*variables)
    if function.code.co_flags & inspect.CO_GENERATOR and not consumer:
        return Generator(function, tuple(args), tuple(kwargs.items()))
    flow = ex.sites.flow(function.code)
    variables += [native.UNBOUND] * (len(flow.names) - len(variables))
    # Whoever asked for an atomic call may go on using its arguments.
    held = (*pinned, *(() if callee else (*args, *kwargs.values())))
    return ex.inline(executor.Activation(function, flow, consumer=consumer, pinned=held), variables, callee)


def polyfill(ex: Executor, function: Any) -> Function:
    """One of sot's own functions, to be inlined in place of a builtin."""
    assert isinstance(function, FunctionType)
    origin = ex.guards.constant(function)
    return Function(function.__code__, origin, origin)


def invoke(ex: Executor, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], callee: Callee | None) -> Any:
    function = composites.substitute(ex, ex.resolve(function))
    match function:
        case Method():
            return invoke(ex, function.function, [function.receiver, *args], kwargs, callee)
        case Partial():
            keywords = {**dict(function.kwargs), **kwargs}
            return invoke(ex, function.function, [*function.args, *args], keywords, callee)
        case Function():
            return inline(ex, function, args, kwargs, callee)
        case Object(origin=origin) if origin and (field := attributes.wrapped_field(function.cls)):
            with ex.log.adding(ex.inputs.field(origin, "__sot_passes__").split()):
                return invoke(ex, ex.inputs.field(origin, field), args, kwargs, callee)
        case Object(origin=origin) if origin and function.cls is functools.partial:
            leading = iteration.unpack(ex, ex.inputs.field(origin, "args"))
            keywords = containers.dict_items(ex, ex.inputs.field(origin, "keywords"))
            return invoke(ex, ex.inputs.field(origin, "func"), [*leading, *args], {**keywords, **kwargs}, callee)
        case Object() if method := attributes.special_method(ex, function, "__call__"):
            return invoke(ex, method, args, kwargs, callee)
    if not is_constant(function) or is_operand(function) or not callable(function):
        raise BreakGraphError(Reason.UNKNOWN_CALL, f"a call of {attributes.describe(ex, function)}")
    return _call_constant(ex, function, args, kwargs, callee)


def call(
    ex: Executor,
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] = NO_KEYWORDS,
    *,
    resumable: bool = False,
) -> Any:
    """`resumable` means that the instruction does nothing with the result but push it."""
    return invoke(ex, function, args, kwargs, Callee.RESULT_IS_PUSHED if resumable else None)


def _call_constant(
    ex: Executor, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], callee: Callee | None
) -> Any:
    if not ex.traces_numpy and diagnosis.is_numpys(function):
        raise BreakGraphError(Reason.SETTING, f"a call of np.{function.__name__}, and SOT_TRACE_NUMPY is off")
    if handler := handlers.find(function):
        try:
            handlers.signature(handler).bind(ex, *args, **kwargs)
        except TypeError:
            raise unsupported(f"this form of {function.__name__}") from None
        return handler(ex, *args, **kwargs)
    if function in operators.SPECIAL_METHODS and not kwargs:
        if function is pow and len(args) == 3:
            return call_library(ex, function, args)
        if len(args) != (1 if function in operators.UNARY else 2):
            raise raises("an operator gets the wrong number of operands")
        return operators.apply(ex, function, args)
    if function in _FOLDED or getattr(function, "__objclass__", None) in _IMMUTABLE_OWNERS:
        if (result := fold_if_constant(ex, function, args, kwargs)) is not native.UNBOUND:
            return result
        if function is str.format and not kwargs:
            return text.formatted(ex, function, args)
    if dispatch.is_known(function):
        return call_library(ex, function, args, kwargs)
    if isinstance(function, enum.EnumMeta) and len(args) == 1 and not kwargs:
        return _enum_member(ex, function, ex.resolve(args[0]))
    if isinstance(function, type) and not issubclass(function, BaseException | enum.Enum):
        return _construct(ex, function, args, kwargs, callee)
    if isinstance(function, type) and issubclass(function, BaseException):
        raise raises(f"{function.__qualname__} is raised")
    raise diagnosis.unknown_call(function)


def _enum_member(ex: Executor, cls: enum.EnumMeta, value: Any) -> Any:
    value = text.specialised(ex, value)
    members: Mapping[str, enum.Enum] = cls.__members__
    for member in members.values() if is_plain_data(value) else ():
        if value is member or (is_plain_data(member._value_) and member._value_ == value):
            return ex.inputs.read(ex.guards.constant(member))
    raise BreakGraphError(Reason.UNKNOWN_CALL, f"a call of {cls.__qualname__}")


def _construct_named_tuple(ex: Executor, cls: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> NamedTuple:
    new = attributes.class_attribute(ex, cls, "__new__")
    constructor = ex.inputs.field(new.origin, "__func__") if isinstance(new, Object) and new.origin else None
    if not (isinstance(constructor, Function) and "_tuple_new" in constructor.code.co_names):
        raise unsupported(f"{cls.__name__} has its own __new__")
    return NamedTuple(cls, tuple(bind(ex, constructor, [cls, *args], kwargs)[1:]))


def _construct(ex: Executor, cls: type, args: Sequence[Any], kwargs: Mapping[str, Any], callee: Callee | None) -> Any:
    if is_named_tuple(cls):
        return _construct_named_tuple(ex, cls, args, kwargs)
    instance = Object(cls)
    if cls is SimpleNamespace and not args:
        for name, value in kwargs.items():
            ex.store(instance, name, value)
        return instance
    is_plain = type(cls).__call__ is type.__call__ and not inspect.isabstract(cls) and not attributes.is_builtin(cls)
    if not (is_plain and attributes.inherits(ex, cls, "__new__") and attributes.inherits(ex, cls, "__del__")):
        raise diagnosis.unknown_call(cls)
    if attributes.inherits(ex, cls, "__init__") and not (args or kwargs):
        return instance
    # While __init__ runs, the new object already has the place of the result.
    ex.path.stack.append(instance)
    mode = Callee.RESULT_IS_DROPPED if callee is Callee.RESULT_IS_PUSHED else None
    if invoke(ex, attributes.class_attribute(ex, cls, "__init__"), [instance, *args], kwargs, mode) is not None:
        raise raises("__init__ returns something")
    return ex.path.stack.pop()
