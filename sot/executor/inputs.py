"""Turns the objects that a frame can reach into symbolic values, guarding what the trace will rely on.

Floats are always inputs. An int or a size is a constant until its entry point has seen a second value.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from dataclasses import replace
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Literal

import numpy as np

from sot import native
from sot.executor.skipping import is_skipped
from sot.executor.values import Cursor, Function, Method, NamedTuple, Object, Range, Unread, Zipped
from sot.guards.records import ANY, GuardSet, Kind, Origin
from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Value, is_array
from sot.ir.sizes import INT64_MAX, INT64_MIN, Size, Symbol
from sot.ir.types import DTYPES, INT, SCALAR_TYPES, ArrayType, ObjectType, Type, is_supported
from sot.ops.purity import GLOBAL_STREAM, has_random_module
from sot.utils.errors import unsupported
from sot.utils.settings import ENV_ALLOW_DYNAMIC_SHAPE, ENV_ENABLE_0_SIZE_FALLBACK, ENV_SPECIALIZED_DIM_NUMBERS

History = dict[tuple[Any, ...], tuple[Any, ...]]

MAX_UNPACKED = 64  # The longest sequence whose items are followed one by one.
_MAX_SPECIALISATIONS = 6
_SMALL = 2**31 - 1  # Products of two such ints need no overflow check.
_MAX_STRINGS = 8
_SHORT = 16  # A size that the slices of a stencil may exceed.
_SHORTER_THAN_BEFORE = 64
_PINNED_TYPES = (
    type, ModuleType, CodeType, np.ufunc, type(np.sum), type(np.ndarray.sum), type(object.__init__),
    np.finfo, np.iinfo, type(None), bool, type(Ellipsis), type(NotImplemented),
)  # fmt: skip
_PLAIN_TYPES = (bool, int, float, complex, str, bytes, type(None), type, np.generic, np.dtype)
_ENUM_SET_UP = ("__new__", "__new_member__", "__init__")


def is_plain_data(value: Any) -> bool:
    """Whether it never changes, and no operation on it runs the user's code."""
    if type(value) in (tuple, frozenset):
        return all(map(is_plain_data, value))
    if not isinstance(value, enum.Enum):
        return isinstance(value, _PLAIN_TYPES)
    return not any(
        name.startswith("__") and name not in _ENUM_SET_UP and type(member) is FunctionType and not is_skipped(member)
        for base in type(value).__mro__
        for name, member in vars(base).items()
    )


def is_cython_function(value: Any) -> bool:
    return type(value).__name__ == "cython_function_or_method"


def _is_pinned(value: Any) -> bool:
    cls = type(value)
    if cls is frozenset or issubclass(cls, enum.Enum):
        return is_plain_data(value)
    if issubclass(cls, ModuleType):  # The compiler handles a constant freely, which a lazy module would notice.
        return cls.__getattribute__ is ModuleType.__getattribute__
    return is_skipped(value) if cls is FunctionType else issubclass(cls, _PINNED_TYPES) or is_cython_function(value)


def has_dict(owner: Object) -> bool:
    """Whether its fields are the items of a plain dict."""
    return owner.cls is dict or bool(owner.cls.__dictoffset__ and not issubclass(owner.cls, type))


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make") and not cls.__dictoffset__


def _overlaps_itself(array: np.ndarray[Any, Any]) -> bool:
    reach = array.itemsize
    for stride, size in sorted(
        (abs(stride), size) for stride, size in zip(array.strides, array.shape, strict=True) if size > 1
    ):
        if stride < reach:
            return bool(array.size)
        reach += stride * (size - 1)
    return False


def _is_short(seen: tuple[int, ...]) -> bool:
    """Whether a size has fallen below what its symbolic translation took for granted."""
    return len(set(seen)) > 2 and seen[-1] < min(*seen[:-1], _SHORTER_THAN_BEFORE)


def _may_be_short(seen: tuple[int, ...]) -> bool:
    """Whether a size's third translation should also cover the few values that the second one left out."""
    return _is_short(seen) or (len(set(seen)) > 2 and min(seen) < _SHORT)


class Inputs:
    def __init__(self, guards: GuardSet, builder: Builder, history: History) -> None:
        self.guards, self._builder, self._history = guards, builder, history
        self.values: dict[Value, Origin] = {}
        self.varying: set[Origin] = set()  # Ints that are expected to change.
        self.tuples: dict[int, Origin] = {}  # By the id of the symbolic tuple.
        self._read: dict[Origin, Any] = {}
        self._unread: dict[Origin, Unread] = {}
        self._objects: dict[int, tuple[Origin, Any]] = {}
        self._holders: dict[Origin, Object] = {}
        self.deleted: set[tuple[Object, Any]] = set()  # Keys that some path has removed from a dict.
        self._accesses: defaultdict[Any, dict[Object, bool]] = defaultdict(dict)
        self._real: dict[Origin, Value] = {}
        self._observed: History = {}
        self._symbols: dict[tuple[Any, ...], Symbol] = {}
        self._is_dynamic = ENV_ALLOW_DYNAMIC_SHAPE.get()
        self._specialised_sizes = ENV_SPECIALIZED_DIM_NUMBERS.get()
        self._smallest_size = int(ENV_ENABLE_0_SIZE_FALLBACK.get())  # Empty arrays then need entries of their own.

    def unread(self, origin: Origin) -> Unread:
        return self._unread.setdefault(origin, Unread(origin))

    def if_present(self, origin: Origin) -> Any:
        return native.UNBOUND if self.guards.check_whether_is(origin, native.UNBOUND) else self.unread(origin)

    def field(self, origin: Origin, name: str) -> Any:
        return self.read(self.guards.load(Kind.ATTRIBUTE, origin, name))

    def read(self, origin: Origin) -> Any:
        if origin not in self._read:
            self._read[origin] = self._classify(origin)
        return self._read[origin]

    def seen(self, origin: Origin, aspect: Any, value: Any) -> tuple[Any, ...]:
        """This value and those of earlier translations."""
        key = (*origin.path, aspect)
        self._observed[key] = (*self._history.get(key, ()), value)
        return self._observed[key]

    def add_note(self, *note: Any) -> None:
        """Unlike what is `seen`, it outlasts a trace that is abandoned."""
        self._history["note", *note] = ()

    def has_note(self, *note: Any) -> bool:
        return ("note", *note) in self._history

    def accesses(self) -> list[tuple[Object, Any, bool]]:
        """The fields of inputs that the trace has used, and whether it has written them."""
        return [(owner, key, writes) for key, owners in self._accesses.items() for owner, writes in owners.items()]

    def commit_history(self) -> None:
        self._history.update(self._observed)

    def objects(self) -> list[Object]:
        return [value for _, value in self._objects.values() if isinstance(value, Object)]

    def known_object(self, real: Any) -> Any:
        return self._objects.get(id(real), (None, None))[1]

    def holder(self, pinned: Any) -> Object:
        """Stands for a class or an enum member, which is otherwise a constant, as the owner of attributes."""
        origin = self.guards.constant(pinned)
        return self._holders.setdefault(origin, Object(type(pinned), origin))

    def real(self, origin: Origin) -> Value:
        """The object itself, for library calls."""
        if origin not in self._real:
            self._real[origin] = self._input(origin, ObjectType(type(origin.value)))
        return self._real[origin]

    def _input(self, origin: Origin, kind: Type) -> Value:
        value = Value(kind, origin.text)
        value.register = origin.register
        self.values[value] = origin
        return value

    def _pinned(self, origin: Origin) -> Any:
        self.guards.check_whether_is(origin, origin.value)
        return origin.value

    def _classify(self, origin: Origin) -> Any:
        value, cls = origin.value, type(origin.value)
        if cls is int:
            return self._integer(origin)
        if value is native.UNBOUND or _is_pinned(value):
            return self._pinned(origin)
        if cls in SCALAR_TYPES:
            self.guards.check_type(origin)
            return self._input(origin, SCALAR_TYPES[cls])
        is_text = cls in (str, bytes) and len(set(self.seen(origin, "text", value))) <= _MAX_STRINGS
        if is_text or (issubclass(cls, np.dtype) and is_supported(value)):
            self.guards.check(origin, Kind.EQUALS, value)
            return value
        if cls in (MethodType, BuiltinFunctionType):
            return self._method(origin)
        if cls is FunctionType:
            self.guards.check_type(origin)
            return Function(self.field(origin, "__code__"), origin, origin)
        if (cls is tuple or is_named_tuple(cls)) and len(value) <= MAX_UNPACKED:
            return self._tuple(origin)
        if cls in (slice, range, native.Cursor):
            return self._record(origin)
        return self._with_identity(origin)

    def _with_identity(self, origin: Origin) -> Any:
        value = origin.value
        if id(value) in self._objects:
            first, known = self._objects[id(value)]
            self.guards.check_whether_same(first, origin)
            return known
        if type(value) is np.ndarray:
            known = self._array(origin)
        else:
            known = Object(self.guards.check_type(origin), origin)
            if known.cls is tuple:
                self.guards.add(Kind.HAS_LENGTH, None, origin.register, len(value))
        self._objects[id(value)] = origin, known
        return known

    def _method(self, origin: Origin) -> Any:
        receiver = origin.value.__self__
        is_global_stream = receiver is GLOBAL_STREAM or (has_random_module() and receiver is np.random.mtrand._rand)
        is_namespace = issubclass(type(receiver), ModuleType | np.ufunc) and _is_pinned(receiver)
        if receiver is None or is_namespace or is_global_stream:
            return self._pinned(origin)
        cls = self.guards.check_type(origin)
        bound_to = self.unread(self.guards.load(Kind.ATTRIBUTE, origin, "__self__"))
        if cls is MethodType:
            return Method(self.unread(self.guards.load(Kind.ATTRIBUTE, origin, "__func__")), bound_to)
        owner = self.guards.check_type(bound_to.origin)
        name = self.field(origin, "__name__")
        method = vars(owner).get(name) if isinstance(name, str) else None
        return Method(method, bound_to) if isinstance(method, type(list.append)) else Object(cls, origin)

    def _tuple(self, origin: Origin) -> Any:
        cls = self.guards.check_type(origin)
        self.guards.add(Kind.HAS_LENGTH, None, origin.register, len(origin.value))
        items = tuple(self.unread(self.guards.load(Kind.ITEM, origin, index)) for index in range(len(origin.value)))
        value = items if cls is tuple else NamedTuple(cls, items)
        if items:
            self.tuples[id(value)] = origin
        return value

    def _record(self, origin: Origin) -> Any:
        cls = self.guards.check_type(origin)
        if cls is not native.Cursor:
            parts = [self.field(origin, name) for name in ("start", "stop", "step")]
            if cls is slice:
                return slice(*parts)
            return Range(*parts) if all(isinstance(part, int | sizes.Expr) for part in parts) else Object(cls, origin)
        if (cursors := self.field(origin, "parts")) is not None:
            return Zipped(tuple(self.read(each.origin) for each in cursors))
        source = self.field(origin, "source")
        if not isinstance(source, tuple | str):
            self.varying.add(self.guards.load(Kind.ATTRIBUTE, origin, "position"))
        return Cursor(source, *(self.field(origin, name) for name in ("start", "step", "count", "position")))

    def _symbol(
        self,
        seen: tuple[int, ...],
        value: Value,
        part: Literal["value", "shape", "strides"],
        axis: int,
        low: int,
        high: int,
    ) -> Size:
        """Numbers that have been equal in every translation share a symbol, while they stay equal."""
        symbol = Symbol(value, part, axis, lowest=low, highest=high, hint=seen[-1])
        symbol.is_restless = len(set(seen)) > _MAX_SPECIALISATIONS
        symbol.may_be_short = part == "shape" and _may_be_short(seen)
        symbol.is_short = part == "shape" and _is_short(seen)
        if symbol.is_short:
            self._builder.assume(_SHORTER_THAN_BEFORE - 1 - symbol.expr, ">=")
        twin = self._symbols.setdefault(seen, symbol) if len(set(seen)) > 1 else symbol
        self._builder.assume(symbol.expr - twin.expr, "==")
        twin.lowest, twin.highest = max(twin.lowest, low), min(twin.highest, high)
        if part == "value":
            value.symbol = symbol
        return twin.expr

    def _integer(self, origin: Origin) -> Any:
        seen = self.seen(origin, "value", origin.value)
        if origin not in self.varying and not (self._is_dynamic and len(set(seen)) > 1):
            self.guards.check(origin, Kind.EQUALS, origin.value)
            return origin.value
        if not sizes.fits_int64(origin.value):
            self.guards.check_type(origin)
            self.guards.add(Kind.IN_RANGE, None, origin.register, INT64_MIN, INT64_MAX, False)
            return Object(int, origin)
        low, high = (-_SMALL, _SMALL) if all(abs(each) <= _SMALL for each in seen) else (INT64_MIN, INT64_MAX)
        self.guards.check(origin, Kind.IN_RANGE, None, low, high, True)
        return self._symbol(seen, self._input(origin, INT), "value", 0, low, high)

    def _unsupported_array(self, origin: Origin) -> Object:
        """Guards whatever rules it out, so that supported arrays do not end up here too."""
        array = origin.value
        self.guards.check_type(origin)
        cause = "dtype" if not is_supported(array.dtype) else "strides" if array.flags.aligned else "flags"
        detail = self.guards.load(Kind.ATTRIBUTE, origin, cause)
        detail = self.guards.load(Kind.ATTRIBUTE, detail, "aligned") if cause == "flags" else detail
        self.guards.check(detail, Kind.EQUALS, detail.value)
        return Object(np.ndarray, origin)

    def _array(self, origin: Origin) -> Value | Object:
        array = origin.value
        writeable = native.is_writeable(array)
        if not (is_supported(array.dtype) and array.flags.aligned) or (writeable and _overlaps_itself(array)):
            return self._unsupported_array(origin)
        example = ArrayType(DTYPES[array.dtype.char], array.shape, array.strides, writeable)
        value = self._input(origin, example)
        shape: list[Size] = []
        histories = [self.seen(origin, (array.ndim, axis), size) for axis, size in enumerate(array.shape)]
        takes_zero = any(map(_may_be_short, histories))
        smallest = {"auto": 0 if takes_zero else 1, "no": 0, "0": 1, "01": 2}[self._specialised_sizes]
        smallest = max(smallest, self._smallest_size)
        for axis, (size, seen) in enumerate(zip(array.shape, histories, strict=True)):
            is_free = self._is_dynamic and len(set(seen)) > 1 and smallest <= size <= _SMALL
            shape.append(self._symbol(seen, value, "shape", axis, smallest, _SMALL) if is_free else size)
        value.type = replace(example, shape=tuple(shape), strides=self._strides(origin, value, example, shape))

        # An empty array may have any strides.
        occupancy = sizes.minimum(value.type.size, 1)
        strides = [
            stride if isinstance(stride, int) and size != 1 and occupancy == 1 else ANY
            for size, stride in zip(shape, value.type.strides, strict=True)
        ]
        for axis, (size, stride) in enumerate(zip(shape, value.type.strides, strict=True)):
            if strides[axis] == ANY and size != 1 and occupancy != 0:
                if array.size and array.shape[axis] == 1 and stride != array.strides[axis]:
                    self._builder.assume(size - 1, "==")
                else:
                    actual = Symbol(value, "strides", axis, hint=array.strides[axis]).expr
                    self._builder.assume((actual - stride) * occupancy, "==")
            elif strides[axis] != ANY and strides[axis] != array.strides[axis]:
                strides[axis] = ANY
                self._builder.assume(size - 1, "==")
        exact = [size if isinstance(size, int) else ANY for size in shape]
        self.guards.check(origin, Kind.IS_ARRAY, example.dtype, writeable, smallest, _SMALL, *exact, *strides)
        return value

    def _strides(self, origin: Origin, value: Value, example: ArrayType, shape: list[Size]) -> tuple[Size, ...]:
        order = range(example.rank) if example.is_dense() or not origin.value.size else example.order
        if example.is_dense(order) or not origin.value.size:
            return ArrayType.dense(example.dtype, shape, order).strides
        strides = list(example.strides)
        reach: Size = example.dtype.itemsize
        previous: Size = 0
        for axis in reversed(order):
            stride = origin.value.strides[axis]
            seen = self.seen(origin, (example.rank, "strides", axis), stride)
            if shape[axis] == 1 or stride == 0:
                if example.writeable:
                    self._builder.assume(shape[axis] - 1, "==")
                continue
            if self._is_dynamic and len(set(seen)) > 1 and abs(stride) != example.dtype.itemsize:
                low, high = (1, sizes.MAX_SIZE) if stride > 0 else (-sizes.MAX_SIZE, -1)
                strides[axis] = Symbol(value, "strides", axis, lowest=low, highest=high, hint=stride).expr
            magnitude = strides[axis] if stride > 0 else -strides[axis]
            # The axes keep their order in memory, and no two writeable elements coincide.
            for margin in (magnitude - 1, magnitude - (reach if example.writeable else previous)):
                holds = sizes.estimate(margin) >= 0
                self._builder.assume(margin if holds else shape[axis] - 1, ">=" if holds else "==")
            reach, previous = reach + magnitude * (shape[axis] - 1), magnitude
        return tuple(strides)

    def dict_of(self, owner: Object) -> Origin:
        assert owner.origin
        return owner.origin if owner.cls is dict else self.guards.load(Kind.ATTRIBUTE, owner.origin, "__dict__")

    def note_access(self, owner: Object, key: Any, *, writes: bool) -> None:
        """Fields of the same name in two objects are taken to be two things, so their dicts must differ."""
        accesses = self._accesses[key]
        writes = accesses[owner] = writes or accesses.get(owner, False)
        for other, is_written in accesses.items():
            may_share = other is not owner and has_dict(owner) and has_dict(other) and {owner.cls, other.cls} != {dict}
            if (
                (writes or is_written)
                and may_share
                and self.guards.check_whether_same(*map(self.dict_of, (owner, other)))
            ):
                raise unsupported("a field is changed through two objects that share one __dict__")

    def guard_distinct(self, written: set[Object]) -> None:
        """A write to one object was assumed not to show in the others."""
        by_class = defaultdict(list)
        for each in self.objects():
            by_class[each.cls].append(each)
        for group in by_class.values():
            for index, first in enumerate(group):
                for second in group[:index]:
                    if first.origin and second.origin and (first in written or second in written):
                        self.guards.check_whether_same(first.origin, second.origin)

    def guard_disjoint(self, written: set[Value], used: list[Value]) -> bool:
        """Whether no written array shares memory with another. If so, that is guarded."""
        arrays = sorted(filter(is_array, used), key=lambda value: value not in written)
        count = sum(value in written for value in arrays)
        reals = [self.values[value].value for value in arrays]
        if any(np.may_share_memory(reals[index], other) for index in range(count) for other in reals[index + 1 :]):
            return False
        if count and len(arrays) > 1:
            self.guards.add(Kind.ARE_DISJOINT, None, count, *(self.values[value].register for value in arrays))
        return True
