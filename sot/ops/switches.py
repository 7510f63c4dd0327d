"""Which composites there are, and which of them are expanded.

The process has a scope that holds switches, and so has each `scoped` block. Switches that leave the same composites
whole have the same number, which guards read through `CURRENT`.
"""

from __future__ import annotations

import difflib
import os
import threading
from collections.abc import Callable, Hashable, Iterator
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

    @property
    def whole(self) -> frozenset[str] | None:
        """The composites that translation leaves whole. None stands for all."""
        return self.skip_list if self.is_forward_on else None

    def whole_in_gradients(self, backend: str) -> frozenset[str] | None:
        """The composites that are differentiated by their closed forms, if they have one."""
        return self.skip_list if (self.is_eager_on if backend == "numpy" else self.is_backward_on) else None

    @property
    def effect(self) -> Hashable:
        return self.whole, self.whole_in_gradients("llvm"), self.whole_in_gradients("numpy")


def _first_set(*choices: bool | None) -> bool:
    return next(choice for choice in choices if choice is not None)


class _Scope(np.ndarray[Any, np.dtype[np.intp]]):
    """Switches and their number. It is a 0-d array because that is a mutable object which C can read as an int."""

    switches: Switches

    @staticmethod
    def of(switches: Switches, number: int) -> _Scope:
        scope = np.array(number, np.intp).view(_Scope)
        scope.switches = switches
        return scope


_PROCESS_SCOPE = _Scope.of(Switches(), 0)
_scope = ContextVar("sot.prim", default=_PROCESS_SCOPE)
_numbers: dict[Hashable, int] = {}
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Current:
    """Its length is the number of the current scope. `len` gets there through C alone, so a guard may call it."""

    __len__: Callable[[], Any] = staticmethod(_scope.get)


CURRENT = _Current()


def current() -> Switches:
    return _scope.get().switches


def current_with_number() -> tuple[Switches, int]:
    with _lock:
        return current(), len(CURRENT)


def _number(switches: Switches) -> int:
    if switches.effect == Switches().effect:
        return 0
    return _numbers.setdefault(switches.effect, len(_numbers) + 1)


def update(change: Callable[[Switches], Switches]) -> None:
    with _lock:
        scope, changed = _scope.get(), change(current())
        scope[()], scope.switches = _number(changed), changed


@contextmanager
def scoped() -> Iterator[None]:
    """Within it, this thread has its own copy of the switches."""
    token = _scope.set(_Scope.of(*current_with_number()))
    try:
        yield
    finally:
        _scope.reset(token)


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
        rule = find_rule(function) if isinstance(function, Hashable) else None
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
