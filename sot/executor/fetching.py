"""Objects that are found only while the graph runs: the items of real lists and dicts, and what they hold.

Their types are guessed from examples and checked at each read, and writes reach them at once. One of them may turn
out to be an input whose fields the trace has cached or put off writing; `guard_against_aliases` sees to that.
"""

from __future__ import annotations

import enum
import operator
from collections import defaultdict
from dataclasses import dataclass, field
from types import NoneType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from sot import native
from sot.executor import attributes, containers, realising
from sot.executor.inputs import has_dict
from sot.executor.paths import Retrace
from sot.executor.values import CONTENTS, TWIN, Fetched, Items, ListOf, Object, RealList, Unread, is_constant
from sot.guards.records import Kind, Origin
from sot.ir.builder import BasicBlock
from sot.ir.graph import Check, Node, Snapshot, Value, is_array, is_operand, type_of
from sot.ir.sizes import Expr, Size
from sot.ir.types import BOOL, INT, ArrayType, ObjectType, ScalarType
from sot.native import UNBOUND, Unbound
from sot.ops import library
from sot.ops.arguments import as_size, is_number
from sot.ops.primitives import Call, Same, Unbox
from sot.utils.errors import BreakGraphError, Reason, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor, Site

ANY_KEY = "<any key>"  # Stands for a key that is only known at run time.
_SINGLETONS = {NoneType: None, Unbound: UNBOUND}
_MAX_DEPTH = 3
_NEVER_FETCH = "never fetch"


class _Arrival(NamedTuple):
    block: BasicBlock
    node: Node
    snapshot: Snapshot


@dataclass
class Fetches:
    """What one trace has learnt. Fields are keyed by (class, key)."""

    examples: defaultdict[type, list[Origin]] = field(default_factory=lambda: defaultdict(list))
    stored: dict[tuple[type, Any], Any] = field(default_factory=dict)  # The guess for the last value written.
    guesses: dict[tuple[Site, type, Any], Any] = field(default_factory=dict)
    accesses: dict[tuple[type, Any], bool] = field(default_factory=dict)  # True if written.
    items: dict[Value, Any] = field(default_factory=dict)  # The guess for each fetched list.
    cached: set[tuple[type, Any]] = field(default_factory=set)  # Read from the heap, for an object that has a twin.
    arrivals: defaultdict[type, list[_Arrival]] = field(default_factory=lambda: defaultdict(list))

    def note(self, cls: type, key: Any, *, writes: bool) -> None:
        self.accesses[cls, key] = writes or self.accesses.get((cls, key), False)


def is_fetchable(cls: type) -> bool:
    """Whether its instances are nothing but their fields."""
    is_plain = not any(map(attributes.is_builtin, cls.__mro__[:-1])) and not issubclass(cls, enum.Enum)
    return cls in (dict, SimpleNamespace) or (is_plain and cls is not object)


def _unguarded(example: Any) -> Origin:
    return Origin(-1, example, "", ())


def _part(ex: Executor, kind: Kind, whole: Origin, key: Any) -> Origin:
    return ex.guards.load(kind, whole, key) if whole.path else _unguarded(native.load(kind, key, whole.value))


def guess_for_input(ex: Executor, origin: Origin, depth: int = 0) -> Any:
    """A type, a tuple of guesses, a `ListOf`, or None. The guards pick the entry whose example is up to date."""
    example, cls = origin.value, type(origin.value)
    if kind := library.type_of_example(example):
        if isinstance(kind, ScalarType) and depth and origin.path:
            ex.guards.check_type(origin)
        return kind
    if cls in (tuple, list) and depth < _MAX_DEPTH and (cls is list or len(example) <= containers.MAX_LIST):
        if cls is list:
            return ListOf(guess_for_items(ex, origin, depth + 1))
        items = (_part(ex, Kind.ITEM, origin, index) for index in range(len(example)))
        kinds = tuple(guess_for_input(ex, item, depth + 1) for item in items)
        return kinds if kinds and all(kinds) else None
    if is_fetchable(cls):
        ex.fetches.examples[cls].append(origin)
    return ObjectType(cls) if cls in _SINGLETONS or is_fetchable(cls) else None


def guess_for_items(ex: Executor, sequence: Origin, depth: int = 0) -> Any:
    return guess_for_input(ex, _part(ex, Kind.ITEM, sequence, -1), depth) if sequence.value else None


def guess_for(ex: Executor, value: Any, depth: int = 0) -> Any:
    """The same for a symbolic value."""
    if isinstance(value, Unread | Object) and value.origin:
        return guess_for_input(ex, value.origin)
    if is_operand(value) or value is None:
        return ObjectType(NoneType) if value is None else type_of(value)
    if depth >= _MAX_DEPTH:
        return None
    if type(value) is tuple:
        kinds = tuple(guess_for(ex, part, depth + 1) for part in value)
        return kinds if kinds and all(kinds) else None
    if isinstance(value, Fetched):
        return ListOf(list_contents(ex, value).item) if value.cls is list else ObjectType(value.cls)
    fields = realising.fields_if_new(ex, value)
    if fields is not None and value.cls is list:
        contents = fields.get(CONTENTS)
        if isinstance(contents, Items):
            return ListOf(guess_for(ex, contents.values[-1], depth + 1) if contents.values else None)
        return ListOf(contents.item) if isinstance(contents, RealList) else None
    if fields is None or not is_fetchable(value.cls):
        return None
    for key, part in fields.items():
        if key is not TWIN and (guess := guess_for(ex, part, depth + 1)):
            ex.fetches.stored[value.cls, key] = guess
    return ObjectType(value.cls)


def better_guess(first: Any, second: Any) -> Any:
    if isinstance(first, ListOf) and isinstance(second, ListOf):
        return ListOf(better_guess(first.item, second.item))
    return first or second


def unbox(ex: Executor, source: list[Any], guess: Any, field: str | None = None) -> Any:
    is_banned = isinstance(guess, ObjectType | ListOf) and ex.inputs.has_note(_NEVER_FETCH)
    if guess is None or is_banned or ex.failed_guesses() > 1:
        raise BreakGraphError(
            Reason.DATA_DEPENDENT,
            "the items of a long or growing container are not alike numbers, arrays or plain objects",
        )
    if isinstance(guess, tuple):
        row = library.unbox_object(ex.g, source, tuple, field)
        is_alike = ex.g.compare(library.length(ex.g, row), "==", len(guess))
        ex.g.check(is_alike, "an item has another length", speculative=True)
        return tuple(unbox(ex, [row, place], part) for place, part in enumerate(guess))
    if not isinstance(guess, ObjectType | ListOf):
        shape: list[Size | None] = []
        if isinstance(guess, ArrayType) and not ex.failed_guesses():
            shape = [size if isinstance(size, int) else None for size in guess.shape]
        return library.unbox(ex.g, source, guess, shape, field)
    cls = list if isinstance(guess, ListOf) else guess.cls
    value = library.unbox_object(ex.g, source, cls, field)
    if cls in _SINGLETONS:
        return _SINGLETONS[cls]
    assert value.node
    ex.fetches.arrivals[cls].append(_Arrival(ex.g.block, value.node, ex.snapshot()))
    if isinstance(guess, ListOf):
        ex.fetches.note(list, CONTENTS, writes=False)
        ex.fetches.items[value] = guess.item
        ex.fetches.stored[list, CONTENTS] = guess.item or ex.fetches.stored.get((list, CONTENTS))
    return Fetched(cls, None, value)


def list_contents(ex: Executor, owner: Object) -> RealList:
    real = real_of(ex, owner)
    return RealList(real, ex.fetches.items.get(real) or ex.fetches.stored.get((list, CONTENTS)))


def stays_real(ex: Executor, origin: Origin) -> bool:
    return ex.inputs.has_note(*origin.path)


def keep_real(ex: Executor, origin: Origin) -> None:
    """Starts the trace again, and then does not follow this input item by item."""
    ex.inputs.add_note(*origin.path)
    raise Retrace()


def keep_real_if_alike(ex: Executor, origin: Origin) -> None:
    items = origin.value.values() if type(origin.value) is dict else origin.value
    if len(set(map(type, items))) <= 1 and not stays_real(ex, origin) and all(map(_can_be_guessed, items)):
        keep_real(ex, origin)


def _can_be_guessed(example: Any) -> bool:
    return type(example) in (list, tuple) or is_fetchable(type(example)) or bool(library.type_of_example(example))


def is_in_place(ex: Executor, owner: Object) -> bool:
    """Whether the graph works on the real object, and the heap knows nothing of it."""
    return isinstance(owner, Fetched) or bool(owner.cls is dict and owner.origin and stays_real(ex, owner.origin))


def real_of(ex: Executor, owner: Object) -> Any:
    """UNBOUND if the object does not exist while the graph runs."""
    if isinstance(owner, Fetched):
        return owner.real
    if owner.origin:
        return ex.inputs.real(owner.origin)
    contents = ex.resolve(ex.path.heap.get((owner, CONTENTS)))
    return contents.value if isinstance(contents, RealList) else realising.twin_of(ex, owner)


def numbers_in(ex: Executor, key: Any) -> list[Any] | None:
    """None unless it is a number or a tuple of them. Such a key is never the name of an attribute or a global."""
    key = ex.resolve(key)
    if type(key) is not tuple:
        return [key] if is_number(key) else None
    parts = [numbers_in(ex, part) for part in key]
    return None if None in parts else [number for part in parts for number in part or ()]


def takes_any_key(ex: Executor, owner: Object, key: Any) -> bool:
    """Whether the dict is asked for this key at run time."""
    numbers = numbers_in(ex, key)
    if numbers is None or is_in_place(ex, owner):
        return numbers is not None
    if owner.origin and not is_constant(tuple(numbers)):
        for number in numbers:
            if isinstance(number, Expr):
                ex.request_unrolling(number)
        keep_real_if_alike(ex, owner.origin)
    return False


def _guess_for_field(ex: Executor, owner: Object, key: Any) -> Any:
    if ex.fetches.stored.get((owner.cls, key)):
        return ex.fetches.stored[owner.cls, key]
    examples = [owner.origin] if owner.origin else ex.fetches.examples[owner.cls][::-1]
    if key is ANY_KEY:
        sample = next((each for each in examples if each.value), None)
        return sample and guess_for_input(ex, _unguarded(next(reversed(sample.value.values()))))
    for example in examples:
        found = _part(ex, Kind.ITEM if owner.cls is dict else Kind.ATTRIBUTE, example, key)
        if found.value is not UNBOUND:
            return guess_for_input(ex, found, depth=1)
    return ObjectType(Unbound)


def _guess_here(ex: Executor, owner: Object, key: Any) -> Any:
    """A loop's body is traced several times, and keeps the guess that fits its first iteration."""
    place = ex.current_site(), owner.cls, key
    guess = ex.fetches.guesses[place] = ex.fetches.guesses.get(place) or _guess_for_field(ex, owner, key)
    return guess


def load_field(ex: Executor, owner: Object, key: Any) -> Any:
    """UNBOUND if the object does not hold it."""
    _check_field(ex, owner, key)
    if owner.origin:
        ex.inputs.note_access(owner, key, writes=False)
    ex.fetches.note(owner.cls, key, writes=False)
    return unbox(ex, [real_of(ex, owner)], _guess_here(ex, owner, key), key)


def _check_field(ex: Executor, owner: Object, key: Any) -> None:
    is_special = owner.cls is not dict and (key.startswith("__") or attributes.written_in_class(ex, owner.cls, key))
    if type(key) is not str or is_special:
        raise unsupported(f"the field {key!r} of an object in a long or growing container")


def _is_still_there(ex: Executor, real: Value, key: str, value: Any) -> bool:
    """As after `item.position += step`."""
    for node in reversed(ex.g.block.nodes):
        if node.result is value:
            return node.op == Unbox(key) and node.operands[0] is real
        if isinstance(node.op, Call) and node.op.has_effect:
            break
    return False


def store_field(ex: Executor, owner: Object, key: Any, value: Any) -> None:
    _check_field(ex, owner, key)
    if owner.origin:
        raise unsupported("a dict has both strings and run-time numbers for keys")
    value = ex.resolve(value)
    if not (is_array(value) and _is_still_there(ex, real_of(ex, owner), key, value)):
        is_plain = attributes.inherits(ex, owner.cls, "__setattr__")
        store = operator.setitem if owner.cls is dict else setattr if is_plain else object.__setattr__
        guess = guess_for(ex, value)
        library.call_on_list(ex.g, store, real_of(ex, owner), *realising.storable(ex, (key, value)))
        note_write(ex, owner, key, guess)


def load_any(ex: Executor, owner: Object, key: Any) -> Any:
    return unbox(ex, [_call(ex, operator.getitem, owner, key)], _guess_here(ex, owner, ANY_KEY))


def store_any(ex: Executor, owner: Object, key: Any, value: Any) -> None:
    change(ex, owner, operator.setitem, key, value, guess=guess_for(ex, ex.resolve(value)))


def _call(ex: Executor, function: Any, owner: Object, *arguments: Any) -> Value:
    ex.fetches.note(owner.cls, ANY_KEY, writes=False)
    return library.call_returning_list(ex.g, function, real_of(ex, owner), *realising.storable(ex, arguments))


def contains(ex: Executor, owner: Object, key: Any) -> Any:
    if numbers_in(ex, key) is None:
        raise unsupported("a set that is passed in is asked for something other than numbers")
    return library.unbox(ex.g, [_call(ex, operator.contains, owner, key)], BOOL)


def length(ex: Executor, owner: Object) -> Size:
    return as_size(ex.g, library.unbox(ex.g, [_call(ex, len, owner)], INT))


def change(ex: Executor, owner: Object, function: Any, *arguments: Any, guess: Any = None) -> None:
    """Calls a function of a real dict or set that either succeeds or changes nothing."""
    library.call_on_list(ex.g, function, real_of(ex, owner), *realising.storable(ex, arguments))
    note_write(ex, owner, ANY_KEY, guess)


def note_write(ex: Executor, owner: Object, key: Any, guess: Any) -> None:
    ex.fetches.note(owner.cls, key, writes=True)
    if guess:
        ex.fetches.stored[owner.cls, key] = guess
    if owner.origin:
        ex.written_objects.add(owner)


def are_same(ex: Executor, first: Object, second: Object) -> Value | bool:
    if first.origin and second.origin:
        return ex.guards.check_whether_same(first.origin, second.origin)
    if Fetched not in (type(first), type(second)):
        return False
    reals = [real_of(ex, each) for each in (first, second)]
    return all(each is not UNBOUND for each in reals) and ex.g.value(Same(), reals, BOOL)


def _clashes(ex: Executor, cls: type, key: Any, *, writes: bool) -> bool:
    """Whether this access by the trace and one by the graph, to an object of this class, depend on their order."""
    return any(
        other is cls and (writes or is_written) and (own == key or ANY_KEY in (own, key))
        for (other, own), is_written in ex.fetches.accesses.items()
    )


def guard_against_aliases(ex: Executor) -> None:
    """Makes the graph exit when it fetches an input whose fields the trace has followed for itself."""
    ex.fetches.examples.clear()  # The compiler's garbage must not keep the program's objects alive.
    followed = [each for each in ex.inputs.accesses() if each[0].cls is not list and not is_in_place(ex, each[0])]
    followed += [
        (owner, CONTENTS, owner in ex.written_objects)
        for owner, contents in ex.original_lists.items()
        if isinstance(contents, Items)
    ]
    # These cannot be told apart at run time: a twin and its copy in the heap, or an object and its __dict__.
    hidden = [(cls, key, False) for cls, key in ex.fetches.cached]
    if dict in ex.fetches.arrivals:
        hidden += [(dict, key, writes) for owner, key, writes in followed if owner.cls not in (dict, list)]
    if any(cls in ex.fetches.arrivals and _clashes(ex, cls, key, writes=writes) for cls, key, writes in hidden):
        ex.inputs.add_note(_NEVER_FETCH)
        raise Retrace()
    clashing = (
        (owner, cls)
        for owner, key, writes in followed
        for cls in ex.fetches.arrivals
        if (cls is owner.cls or (cls.__dictoffset__ and has_dict(owner))) and _clashes(ex, cls, key, writes=writes)
    )
    for owner, cls in dict.fromkeys(clashing):
        for arrival in ex.fetches.arrivals[cls]:
            _exit_if_same(ex, arrival, owner, by_dict=bool(cls.__dictoffset__))


def _exit_if_same(ex: Executor, arrival: _Arrival, owner: Object, *, by_dict: bool) -> None:
    """Instances are compared by their `__dict__`, which two of them may share, and which the owner may be."""
    block, node, snapshot = arrival
    if node not in block.nodes or not node.result:
        return
    assert owner.origin
    fetched, is_same, added = node.result, Value(BOOL), list[Node]()
    if by_dict:
        fetched = Value(ObjectType(dict))
        fetched.node = Node(Unbox("__dict__"), (node.result,), fetched, node.location, snapshot)
        added.append(fetched.node)
    followed = ex.inputs.real(ex.inputs.dict_of(owner) if by_dict else owner.origin)
    is_same.node = Node(Same(), (fetched, followed), is_same, node.location)
    place = block.nodes.index(node) + 1
    block.nodes[place:place] = [*added, is_same.node, Node(Check(False), (is_same,), None, node.location, snapshot)]
