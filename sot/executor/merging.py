"""Brings paths together, where branches meet and at the top of a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from sot.executor import containers
from sot.executor.forms import ABSENT, Form, Joiner, Same
from sot.executor.paths import RETURNED, Path, contents_by_object, references
from sot.executor.values import TWIN, Composite, Items, Object, Union, Unread, split, unsplit
from sot.ir.builder import BasicBlock, Goto
from sot.native import UNBOUND
from sot.utils.errors import BreakGraphError, Reason

if TYPE_CHECKING:
    from sot.executor.executor import Executor

# ("variable", index), ("stack", depth) or (object, key)
Slot = tuple[Any, Any]


@dataclass(frozen=True, eq=False, slots=True)
class Packed(Composite):
    """A new object with a single reference. Its identity cannot matter, so it merges field by field."""

    static = 2
    cls: type
    keys: tuple[Any, ...]
    values: tuple[Any, ...]


def _map_parts(value: Any, change: Any) -> Any:
    """Applies `change` inside an immutable container, which stays the same object if nothing changes."""
    parts = value.values if isinstance(value, Items) else value.alternatives if isinstance(value, Union) else None
    kind, parts = (None, parts) if parts is not None else split(value) or (None, ())
    changed = [change(part) for part in parts]
    if all(new is old for new, old in zip(changed, parts, strict=True)):
        return value
    if isinstance(value, Items | Union):
        return Items(tuple(changed), value.origin) if isinstance(value, Items) else Union(value.tag, tuple(changed))
    assert kind
    return unsplit(kind, changed)


def _narrow(path: Path, value: Any) -> Any:
    """Drops the objects that a union is known not to hold, which the path's writes have left behind."""
    if isinstance(value, Union) and value in path.narrowed and any(type(each) is Object for each in value.alternatives):
        return _narrow(path, value.alternatives[path.narrowed[value]])
    return _map_parts(value, partial(_narrow, path))


class Meeting:
    """The form of every slot, over the paths added so far."""

    def __init__(self, ex: Executor, first: Path, *, is_loop: bool) -> None:
        self._ex, self._first = ex, first
        self.joiner = Joiner(ex, is_loop=is_loop)
        self._existing: dict[Path, set[Object]] = {}
        self._slots = {first: self._read(first)}
        self.forms: dict[Slot, Form] = {slot: Same(value) for slot, value in self._slots[first].items()}

    def _read(self, path: Path) -> dict[Slot, Any]:
        live = 0 if path.position == RETURNED else self._ex.flow.live[path.position]
        slots: dict[Slot, Any] = {("stack", depth): value for depth, value in enumerate(path.stack)}
        slots |= {("variable", index): value for index, value in enumerate(path.variables) if live >> index & 1}
        slots = {slot: _narrow(path, value) for slot, value in slots.items()}
        contents = contents_by_object({slot: _narrow(path, value) for slot, value in path.heap.items()})
        pinned = [*self._ex.pinned(), *(owner for owner in contents if owner.origin)]
        reached = references([*slots.values(), *pinned, *pinned], contents)
        counts = Counter(value for value in reached if isinstance(value, Object))
        packed = set()

        def pack(value: Any) -> Any:
            if type(value) is not Object or value.origin or counts[value] > 1:
                return _map_parts(value, pack)
            packed.add(value)
            own = contents.get(value, {})
            return Packed(value.cls, tuple(own), tuple(map(pack, own.values())))

        slots = {slot: pack(value) for slot, value in slots.items()}
        shared = [owner for owner in contents if owner.origin or counts[owner] > 1]
        slots |= {(owner, key): pack(value) for owner in shared for key, value in contents[owner].items()}
        # Those left are held by closures or callers, where packing does not reach.
        unpacked = [owner for owner in contents if counts[owner] == 1 and not owner.origin and owner not in packed]
        slots |= {(owner, key): value for owner in unpacked for key, value in contents[owner].items()}
        self._existing[path] = counts.keys() - packed
        return slots

    def _value(self, path: Path, slot: Slot) -> Any:
        slots = self._slots[path]
        if slot in slots:
            return slots[slot]
        owner, key = slot
        if owner.origin:
            return containers.original_content(self._ex, owner, key)
        return UNBOUND if owner in self._existing[path] else ABSENT

    def add(self, path: Path) -> bool:
        """Widens the forms to fit a path, and tells whether any changed."""
        earlier = list(self._slots)
        self._slots[path] = self._read(path)
        before = dict(self.forms)
        for slot in self._slots[path]:
            if slot not in self.forms:
                values = [self._value(each, slot) for each in (*earlier, path)]
                form: Form = Same(next(value for value in values if value is not ABSENT))
                for value in values:
                    form = self.joiner.join(form, value)
                self.forms[slot] = form
        for slot, form in self.forms.items():
            self.forms[slot] = self.joiner.join(form, self._value(path, slot))
        for each in self._slots:
            self._check_key_order(each)
        return self.forms != before

    def _check_key_order(self, path: Path) -> None:
        """The heap holds the new keys or attributes of an object in one order, which must be right for every path."""
        ranks = {slot: rank for rank, slot in enumerate(self.forms)}
        for owner, contents in contents_by_object(path.heap).items():
            slots = [(owner, key) for key in contents if key is not TWIN and (owner, key) in ranks]
            if slots != sorted(slots, key=ranks.__getitem__):
                new = [slot for slot in slots if not self._was_there(*slot)]
                if new != sorted(new, key=ranks.__getitem__):
                    raise BreakGraphError(Reason.CONTROL_FLOW, "the order in which keys are added depends on the path")

    def _was_there(self, owner: Object, key: Any) -> bool:
        original = containers.original_content(self._ex, owner, key) if owner.origin else UNBOUND
        return containers.present(self._ex, original) is not UNBOUND

    def forget(self, paths: Sequence[Path]) -> None:
        for path in paths:
            del self._slots[path]

    def start(self, block: BasicBlock) -> Path:
        """The path that goes on from the meeting, with new parameters of `block`."""
        paths = list(self._slots)
        heap: dict[tuple[Object, Any], Any] = {}

        def unpack(value: Any) -> Any:
            if not isinstance(value, Packed):
                return _map_parts(value, unpack)
            made = Object(value.cls)
            heap.update({(made, key): unpack(part) for key, part in zip(value.keys, value.values, strict=True)})
            return made

        variables = [
            value
            if isinstance(value, Unread | Object)
            and value.origin
            and all(each.variables[index] is value for each in paths)
            else UNBOUND
            for index, value in enumerate(self._first.variables)
        ]
        narrowed = {
            union: k
            for union, k in self._first.narrowed.items()
            if all(each.narrowed.get(union) == k for each in paths)
        }
        merged = self._first.copy(block=block, variables=variables, heap=heap, narrowed=narrowed)
        for (owner, key), form in self.forms.items():
            name = self._ex.flow.names[key] if owner == "variable" else key if isinstance(key, str) else ""
            value = unpack(self.joiner.instantiate(form, block.label.parameters, name))
            if isinstance(owner, Object):
                heap[owner, key] = value
            else:
                (merged.variables if owner == "variable" else merged.stack)[key] = value
        merged.is_stale = any(each.is_stale or each.checkpoint is not merged.checkpoint for each in paths)
        return merged

    def connect(self, paths: Sequence[Path], block: BasicBlock) -> None:
        ends = []
        for path in paths:
            self._ex.switch_to(path)
            with self._ex.g.initialising():
                arguments = [
                    argument
                    for slot, form in self.forms.items()
                    for argument in self.joiner.arguments(form, self._value(path, slot))
                ]
            ends.append(Goto(block, arguments))
        for path, end in zip(paths, ends, strict=True):
            path.block.end = end


def lookalike_union(path: Path) -> Union | None:
    """A union of new objects that could not be told apart once they are packed."""
    for value in (*path.variables, *path.stack):
        if isinstance(value, Union) and value not in path.narrowed:
            made = [each for each in value.alternatives if type(each) is Object and not each.origin]
            if len({(each.cls, *(key for owner, key in path.heap if owner is each)) for each in made}) < len(made):
                return value
    return None


def merge(ex: Executor, paths: Sequence[Path]) -> Path:
    """Raises a graph break, and ends no path, if they have no common form."""
    first, *others = paths
    if not others:
        return first
    meeting = Meeting(ex, first, is_loop=False)
    for path in others:
        meeting.add(path)
    block = BasicBlock(tuple(fact for fact in first.block.facts if all(fact in path.block.facts for path in others)))
    merged = meeting.start(block)
    meeting.connect(paths, block)
    return merged
