"""Which composites there are, and which of them are expanded.

Every combination of switches has a number. A scope is a cell that holds one: the process has a cell, and each
`scoped` block has its own. Guards read the number of the current scope through `CURRENT`.
"""

from __future__ import annotations

import difflib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from sot.ops.registry import FUNCTIONS, Rule, find_rule, is_composite
from sot.utils.settings import ENV_PRIM_ALL, ENV_PRIM_BACKWARD, ENV_PRIM_EAGER, ENV_PRIM_FORWARD, ENV_PRIM_SKIP


@dataclass(frozen=True)
class Switches:
    """What has been set in code. None leaves it to the `SOT_PRIM_*` variables."""

    forward: bool | None = None
    backward: bool | None = None
    eager: bool | None = None
    skipped: frozenset[str] | None = None

    @property
    def is_forward_on(self) -> bool:
        return _first_set(self.forward, ENV_PRIM_FORWARD.get(), ENV_PRIM_ALL.get())

    @property
    def is_backward_on(self) -> bool:
        return _first_set(self.backward, ENV_PRIM_BACKWARD.get(), ENV_PRIM_ALL.get())

    @property
    def is_eager_on(self) -> bool:
        return _first_set(self.eager, ENV_PRIM_EAGER.get())

    @property
    def skip_list(self) -> frozenset[str]:
        return frozenset(filter(None, ENV_PRIM_SKIP.get().split(","))) if self.skipped is None else self.skipped

    def expands(self, name: str) -> bool:
        return self.is_forward_on and name not in self.skip_list


def _first_set(*choices: bool | None) -> bool:
    return next(choice for choice in choices if choice is not None)


NUMBERED = [Switches()]
_PROCESS_CELL = np.zeros((), np.intp)
_cell = ContextVar("sot.prim", default=_PROCESS_CELL)
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Current:
    """Its length is the number in the current cell. `len` gets there through C alone, so a guard may call it."""

    __len__: Callable[[], Any] = staticmethod(_cell.get)


CURRENT = _Current()


def current_number() -> int:
    return int(_cell.get())


def current() -> Switches:
    return NUMBERED[current_number()]


def update(change: Callable[[Switches], Switches]) -> None:
    with _lock:
        changed = change(current())
        if changed not in NUMBERED:
            NUMBERED.append(changed)
        _cell.get()[()] = NUMBERED.index(changed)


@contextmanager
def scoped() -> Iterator[None]:
    """Within it, this thread has its own copy of the switches."""
    token = _cell.set(_cell.get().copy())
    try:
        yield
    finally:
        _cell.reset(token)


class Registered(NamedTuple):
    original: Any
    body: FunctionType


REGISTERED: dict[int, Registered] = {}  # By the id of the original, which need not be hashable.


def _normalised(name: str) -> str:
    name = "".join(name.split()).lower()
    for prefix in ("np.", "numpy.", "ndarray.", "."):
        name = name.removeprefix(prefix)
    return name


def _spelling(function: Any) -> str:
    name = getattr(function, "__name__", None) or type(function).__name__
    return _normalised(f"{getattr(function, '__module__', None) or ''}.{name}")


def known_names() -> dict[str, str]:
    """Each spelling of a composite, and its name. Aliases, and a function and its method, have one name."""
    names: dict[str, str] = {}
    by_rule: dict[Rule, str] = {}
    for function, rule in FUNCTIONS.items():
        if is_composite(rule):
            spelling = _spelling(function)
            names.setdefault(spelling, by_rule.setdefault(rule, names.get(spelling, spelling)))
    for spelling in (_spelling(each.original) for each in list(REGISTERED.values())):
        names.setdefault(spelling, spelling)
    return names


def composite_name(function: Any) -> str | None:
    """None unless the function is a composite."""
    if id(function) not in REGISTERED:
        rule = find_rule(function) if type(function).__hash__ else None
        if not (rule and is_composite(rule)):
            return None
    return known_names()[_spelling(function)]


def resolve(composite: Any) -> str:
    """The name of a composite that is given as a function or by any of its spellings."""
    if not (isinstance(composite, str) or callable(composite)):
        raise TypeError(f"a composite is given as a function or a name, not as a {type(composite).__name__}")
    names = known_names()
    if callable(composite):
        given = _spelling(composite)
        matches = {name} if (name := composite_name(composite)) else set()
    else:
        given = _normalised(composite)
        matches = {names[given]} if given in names else _partial_matches(given, names)
    if len(matches) > 1:
        raise ValueError(f"{given!r} may be any of the composites {', '.join(map(repr, sorted(matches)))}")
    if not matches:
        by_last_part = {spelling.rpartition(".")[2]: name for spelling, name in names.items()}
        (nearest,) = difflib.get_close_matches(given.rpartition(".")[2], by_last_part, n=1, cutoff=0)
        raise ValueError(f"{given!r} is not a composite; the nearest is {by_last_part[nearest]!r}")
    return matches.pop()


def _partial_matches(given: str, names: dict[str, str]) -> set[str]:
    """A module may be left out. It may also be added to a registered function, such as a ufunc, that has none."""
    registered = (_spelling(each.original) for each in list(REGISTERED.values()))
    return {name for spelling, name in names.items() if spelling.endswith(f".{given}")} | {
        names[spelling] for spelling in registered if given.endswith(f".{spelling}")
    }
