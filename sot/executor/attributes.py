"""Attribute access, following Python's own lookup rules and guarding each step."""

from __future__ import annotations

import abc
import enum
import functools
from types import (
    CellType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any

import numpy as np

from sot import native
from sot.executor import calls, containers
from sot.executor.inputs import is_cython_function
from sot.executor.values import (
    DICT_VIEWS,
    Cursor,
    Deferred,
    ErrorState,
    Function,
    Generator,
    Method,
    NamedTuple,
    Object,
    Partial,
    Range,
    Super,
    Suspended,
    Text,
    Union,
    Unread,
    Zipped,
    is_constant,
)
from sot.frontend.resume import Callee
from sot.guards.records import Kind, Origin
from sot.ir.graph import is_operand, type_of
from sot.ir.types import ArrayType
from sot.native import UNBOUND
from sot.ops.purity import PURE_MODULES
from sot.ops.registry import ATTRIBUTES
from sot.utils.errors import BreakGraphError, Reason, raises, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

_IMMUTABLE_TYPE = 1 << 8
_CLASSES: dict[type, type] = {
    Function: FunctionType, Generator: GeneratorType, Method: MethodType, Super: super, Range: range,
    Cursor: native.Cursor, Zipped: native.Cursor, ErrorState: np.errstate, Text: str,
    Partial: functools.partial, Suspended: GeneratorType,
}  # fmt: skip
_WITH_CONSTANT_ATTRIBUTES = (np.dtype, np.finfo, np.iinfo, np.ufunc)
_EMPTY: dict[type, Any] = {list: [], tuple: (), range: range(0), str: "", np.ndarray: np.empty(0)}
_WITH_PLAIN_ACCESS = (SimpleNamespace, functools.partial, tuple, list, dict, set)


def _iterator_class(ex: Executor, deferred: Deferred) -> type:
    function = getattr(deferred.function, "func", deferred.function)
    if function in DICT_VIEWS:
        return type(function({}))
    if function in (reversed, iter):
        return type(function(_EMPTY[class_of(ex, deferred.args[0])]))
    assert isinstance(function, type)
    return function


def class_of(ex: Executor, value: Any) -> type:
    """Guards no more than the type."""
    if isinstance(value, Unread):
        return ex.guards.check_type(value.origin)
    value = ex.resolve(value)
    if is_operand(value):
        kind = type_of(value)
        return np.ndarray if isinstance(kind, ArrayType) else kind.cls
    if isinstance(value, Object | NamedTuple):
        return value.cls
    if isinstance(value, Deferred):
        return _iterator_class(ex, value)
    return _CLASSES.get(type(value), type(value))


def describe(ex: Executor, value: Any) -> str:
    origin = getattr(value, "origin", None) if isinstance(value, Unread | Object) else None
    if origin and type(origin.value) is np.ndarray:
        kind = f"an array of dtype {origin.value.dtype} or an unusual layout"
    else:
        kind = f"an object of type {class_of(ex, value).__name__}"
    return f"{origin.text} ({kind})" if origin and origin.text else kind


def _class_origin(ex: Executor, cls: type, name: str) -> Origin:
    return ex.guards.load(Kind.CLASS_ATTRIBUTE, ex.guards.constant(cls), name)


def is_builtin(cls: type) -> bool:
    return bool(cls.__flags__ & _IMMUTABLE_TYPE)


def bases_of(ex: Executor, cls: type) -> tuple[type, ...]:
    """The method resolution order, guarded."""
    if not cls.__mro__:
        raise unsupported("a class that is still being made")
    if not is_builtin(cls):
        ex.guards.check_whether_is(ex.guards.load(Kind.ATTRIBUTE, ex.guards.constant(cls), "__mro__"), cls.__mro__)
    return cls.__mro__


def written_in_class(ex: Executor, cls: type, name: str) -> bool:
    """Whether the trace has assigned the name in this class or a base."""
    written = (owner.origin for owner, key in ex.path.heap if key == name and issubclass(owner.cls, type))
    return any(origin and origin.value in cls.__mro__ for origin in written)


def _own_in_class(ex: Executor, cls: type, name: str) -> Any:
    return containers.present(ex, containers.content(ex, ex.inputs.holder(cls), name))


def class_attribute(ex: Executor, cls: type, name: str) -> Any:
    """What the class and its bases hold under a name, before any descriptor acts."""
    if is_builtin(cls):
        found = native.load(Kind.CLASS_ATTRIBUTE, name, cls)
        is_fixed = found is UNBOUND or isinstance(found, MethodDescriptorType | WrapperDescriptorType)
        return found if is_fixed else ex.inputs.read(ex.guards.constant(found))
    if written_in_class(ex, cls, name):
        held = (_own_in_class(ex, base, name) for base in cls.__mro__)
        return ex.resolve(next((each for each in held if each is not UNBOUND), UNBOUND))
    origin = _class_origin(ex, cls, name)
    return UNBOUND if ex.guards.check_whether_is(origin, UNBOUND) else ex.inputs.read(origin)


def inherits(ex: Executor, cls: type, name: str) -> bool:
    """Whether the class has what `object` has under this name."""
    default = native.load(Kind.CLASS_ATTRIBUTE, name, object)
    found = native.load(Kind.CLASS_ATTRIBUTE, name, cls)
    if not is_builtin(cls):
        ex.guards.check_whether_is(_class_origin(ex, cls, name), found)
    return found is default or any(found is vars(plain).get(name) for plain in _WITH_PLAIN_ACCESS if "attr" in name)


def wrapped_field(cls: type) -> str | None:
    """Where one of sot's own wrappers keeps its function."""
    return "_function" if cls is native.Wrapper else "__sot_target__" if cls.__module__ == "sot.static" else None


def _is_function(found: Any) -> bool:
    if isinstance(found, Object):
        return wrapped_field(found.cls) is not None
    kinds = (Function, FunctionType, MethodDescriptorType, WrapperDescriptorType)
    return isinstance(found, kinds) or is_cython_function(found)


def special_method(ex: Executor, value: Object | NamedTuple, name: str) -> Method | None:
    """A method written in Python, as an operator would find it."""
    found = class_attribute(ex, value.cls, name)
    return Method(found, value) if isinstance(found, Function | Object) and _is_function(found) else None


def context_method(ex: Executor, manager: Any, name: str) -> Method:
    if isinstance(manager, ErrorState):
        if any(each is manager for each in (*ex.path.variables, *ex.path.heap.values())):
            raise unsupported("an np.errstate that is kept in a variable")
        # Its __exit__ waits on the stack for as long as it is in force.
        return Method(
            getattr(np.errstate, name), manager if name == "__enter__" else ErrorState(manager.muted, ex.path.muted)
        )
    method = special_method(ex, manager, name) if isinstance(manager, Object) else None
    if not method:
        raise BreakGraphError(Reason.UNKNOWN_CALL, f"a with statement on {describe(ex, manager)}")
    return method


def _descriptor_class(found: Any) -> type:
    return found.cls if isinstance(found, Object) else object if not is_constant(found) else type(found)


def _bind(ex: Executor, found: Any, receiver: Any, cls: type, resumable: bool) -> Any:
    """Applies a class attribute's `__get__`. The receiver is None for access through the class."""
    kind = _descriptor_class(found)
    field = wrapped_field(kind)
    if field and not _is_function(ex.inputs.field(found.origin, field)):
        raise unsupported(f"a method of {cls.__name__} wraps something that is not a function")
    if _is_function(found):
        return found if receiver is None else Method(found, receiver)
    if not hasattr(kind, "__get__") or (kind is property and receiver is None):
        return found
    if isinstance(found, Object) and found.origin:
        if kind in (staticmethod, classmethod):
            function = ex.inputs.field(found.origin, "__func__")
            return function if kind is staticmethod else Method(function, cls)
        if kind is property:
            return calls.call(ex, ex.inputs.field(found.origin, "fget"), [receiver], resumable=resumable)
        if getter := special_method(ex, found, "__get__"):
            return calls.call(ex, getter, [receiver, cls], resumable=resumable)
    raise unsupported(f"an attribute of {cls.__name__} is computed by {kind.__name__}")


def _own_in_instance(ex: Executor, owner: Object, name: str) -> Any:
    if owner.origin and (owner, name) not in ex.path.heap and written_in_class(ex, owner.cls, name):
        # The guards' plain load would fall back on the class's old value.
        fields = ex.guards.load(Kind.ATTRIBUTE, owner.origin, "__dict__")
        return ex.inputs.if_present(ex.guards.load(Kind.ITEM, fields, name))
    return containers.present(ex, containers.content(ex, owner, name))


def _from_instance(ex: Executor, owner: Object | NamedTuple, name: str, resumable: bool, receiver: Any) -> Any:
    cls = owner.cls
    if name == "__class__" and inherits(ex, cls, name):
        return cls
    if not inherits(ex, cls, "__getattribute__") or cls is CellType:
        raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"the attribute {name} of {describe(ex, owner)}")
    if issubclass(cls, enum.Enum) and name in ("name", "value") and _is_enums_own(ex, cls, name):
        name = f"_{name}_"
    found = class_attribute(ex, cls, name)
    kind = _descriptor_class(found)
    if isinstance(owner, NamedTuple):
        if kind.__name__ == "_tuplegetter":
            return owner.items[cls._fields.index(name)]  # type: ignore[attr-defined]
    elif kind is MemberDescriptorType or (cls.__dictoffset__ and not _overrides_instance(kind)):
        own = _own_in_instance(ex, owner, name)
        if own is not UNBOUND:
            return own
    if found is UNBOUND or kind is MemberDescriptorType:
        fallback = class_attribute(ex, cls, "__getattr__")
        # CPython adds the name and the object to an AttributeError from there, which a resumed frame would not do.
        return fallback if fallback is UNBOUND else calls.call(ex, fallback, [receiver, name], resumable=False)
    # An AttributeError from a property goes to __getattr__, which a resumed frame would not do.
    resumable = resumable and (_is_function(found) or class_attribute(ex, cls, "__getattr__") is UNBOUND)
    return _bind(ex, found, receiver, cls, resumable)


def _overrides_instance(kind: type) -> bool:
    return hasattr(kind, "__get__") and (hasattr(kind, "__set__") or hasattr(kind, "__delete__"))


def _is_enums_own(ex: Executor, cls: type, name: str) -> bool:
    return ex.guards.check_whether_is(_class_origin(ex, cls, name), vars(enum.Enum)[name])


def _from_class(ex: Executor, cls: type, name: str) -> Any:
    metaclass = type(cls)
    if isinstance(cls, enum.EnumMeta) and name in cls.__members__:
        return ex.inputs.read(ex.guards.constant(cls.__members__[name]))
    if native.load(Kind.CLASS_ATTRIBUTE, "__getattribute__", metaclass) is vars(type)["__getattribute__"]:
        above = native.load(Kind.CLASS_ATTRIBUTE, name, metaclass)
        if name in ("__name__", "__qualname__") and above is vars(type)[name]:
            return ex.inputs.field(ex.guards.constant(cls), name)
        if not _overrides_instance(type(above)):
            found = class_attribute(ex, cls, name)
            if found is not UNBOUND or not (above is not UNBOUND or hasattr(metaclass, "__getattr__")):
                return _bind(ex, found, None, cls, resumable=False)
    raise unsupported(f"the attribute {name} of the class {cls.__name__}")


def class_behind(ex: Executor, proxy: Super) -> type:
    """The class whose bases the proxy searches."""
    receiver = ex.resolve(proxy.receiver)
    cls = receiver if isinstance(receiver, type) else class_of(ex, receiver)
    if proxy.after not in bases_of(ex, cls):
        raise raises("super() is given an unrelated object")
    return cls


def _from_super(ex: Executor, proxy: Super, name: str) -> Any:
    receiver, cls = ex.resolve(proxy.receiver), class_behind(ex, proxy)
    bases = bases_of(ex, cls)
    for base in bases[bases.index(proxy.after) + 1 :]:
        if name in vars(base) if is_builtin(base) else _own_in_class(ex, base, name) is not UNBOUND:
            found = class_attribute(ex, base, name)
            return _bind(ex, found, None if isinstance(receiver, type) else receiver, cls, resumable=False)
    raise unsupported(f"the attribute {name} of super()")


def _from_module(ex: Executor, module: ModuleType, name: str) -> Any:
    if type(module) is not ModuleType:
        raise unsupported(f"the attribute {name} of a module of the class {type(module).__name__}")
    module_name = vars(module).get("__name__")
    is_lazy = f"{module_name}.{name}" in ("numpy.random", *PURE_MODULES)
    if module_name == "sot" or (is_lazy and (ex.needs_one_graph or ex.gradient_orders)):
        getattr(module, name, None)  # These parts are imported on first use.
    namespace = ex.inputs.known_object(vars(module))
    if namespace and (namespace, name) in ex.path.heap:
        return containers.present(ex, ex.path.heap[namespace, name])
    found = ex.inputs.if_present(ex.guards.load(Kind.ATTRIBUTE, ex.guards.constant(module), name))
    if found is UNBOUND:
        raise unsupported(f"the attribute {name} of the module {module_name}")
    return found


def find(ex: Executor, owner: Any, name: str, *, resumable: bool = False) -> Any:
    """The attribute, or UNBOUND if there is none."""
    owner = ex.resolve(owner)
    match owner:
        case Object() | NamedTuple():
            return _from_instance(ex, owner, name, resumable, owner)
        case Super():
            return _from_super(ex, owner, name)
        case ModuleType():
            return _from_module(ex, owner, name)
        case type():
            return _from_class(ex, owner, name)
        case enum.Enum():
            return _from_instance(ex, ex.inputs.holder(owner), name, resumable, owner)
        case Function(origin=origin) if origin and name == "__name__":
            return ex.inputs.field(origin, name)
        case Range() | slice() if name in ("start", "stop", "step"):
            return getattr(owner, name)
    cls = class_of(ex, owner)
    if name == "__class__":
        return cls
    if isinstance(owner, _WITH_CONSTANT_ATTRIBUTES):
        return calls.import_(ex, getattr(owner, name, UNBOUND))
    found = native.load(Kind.CLASS_ATTRIBUTE, name, cls)
    if is_operand(owner) or cls in (tuple, str, bytes, frozenset, type(None)):
        if found is UNBOUND:
            return UNBOUND
        if isinstance(found, MethodDescriptorType):
            return Method(found, owner)
        if name in ("real", "imag") and is_operand(owner):  # NumPy makes the parts that have no native form.
            return calls.call_library(ex, getattr(np, name), [owner])
        if name == "T" and is_operand(owner):
            return ex.log.record(ex.g, np.transpose, [owner], {}, lambda: ATTRIBUTES[name](ex.g, owner))
        if name in ATTRIBUTES and is_operand(owner):
            return ATTRIBUTES[name](ex.g, owner)
    raise unsupported(f"the attribute {name} of {describe(ex, owner)}")


def load(ex: Executor, owner: Any, name: str, *, resumable: bool = False) -> Any:
    found = find(ex, owner, name, resumable=resumable)
    if found is UNBOUND:
        raise raises(f"there is no attribute {name}")
    return found


def store_directly(ex: Executor, owner: Any, name: str, value: Any, callee: Callee | None) -> None:
    """`object.__setattr__`."""
    if not isinstance(owner, Object) or owner.cls in (dict, list, set, CellType, np.ndarray):
        raise unsupported(f"setting the attribute {name} of {describe(ex, owner)}")
    found = class_attribute(ex, owner.cls, name)
    kind = _descriptor_class(found)
    if issubclass(owner.cls, enum.Enum):
        raise unsupported("setting an attribute of an enum member")
    if kind is property:
        calls.invoke(ex, ex.inputs.field(found.origin, "fset"), [owner, value], {}, callee)
    elif isinstance(found, Object) and (setter := special_method(ex, found, "__set__")):
        calls.invoke(ex, setter, [owner, value], {}, callee)
    elif (kind is MemberDescriptorType and not is_builtin(owner.cls)) or (
        owner.cls.__dictoffset__ and not hasattr(kind, "__set__")
    ):
        if not isinstance(value, Union):
            calls.suggest_name(value, name)
        containers.store_field(ex, owner, name, value)
    else:
        raise unsupported(f"setting the attribute {name} of {describe(ex, owner)}")


def _store_in_class(ex: Executor, cls: type, name: str, value: Any) -> None:
    """Only numbers and arrays may replace each other, because they are not descriptors."""
    is_plain = type(cls) in (type, abc.ABCMeta) and not is_builtin(cls) and not name.startswith("__")
    if not (is_plain and is_operand(ex.resolve(value))):
        raise unsupported(f"setting the attribute {name} of the class {cls.__name__}")
    old = ex.resolve(_own_in_class(ex, cls, name))
    if not (old is None or is_operand(old)):
        raise unsupported(f"adding the attribute {name} to the class {cls.__name__}")
    ex.store(ex.inputs.holder(cls), name, value)


def store(ex: Executor, owner: Any, name: str, value: Any, *, resumable: bool = False) -> None:
    owner = ex.resolve(owner)
    callee = Callee.RESULT_IS_DROPPED if resumable else None
    if isinstance(owner, type):
        _store_in_class(ex, owner, name, value)
    elif isinstance(owner, Object) and not inherits(ex, owner.cls, "__setattr__"):
        calls.invoke(ex, class_attribute(ex, owner.cls, "__setattr__"), [owner, name, value], {}, callee)
    else:
        store_directly(ex, owner, name, value, callee)
