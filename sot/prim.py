"""Switches for composites: functions such as `np.mean`, which sot expands into primitives so that they fuse.

A composite that is switched off or skipped stays whole: the original is called, and its bits are the original's.
Settings hold for the process, or within `prim_guard` for one block and thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any, TypeAlias, TypeVar

from sot.api import reset
from sot.ir.graph import Graph
from sot.ops import switches
from sot.passes.expansion import expand_composites

__all__ = [
    "add_skip_ops",
    "composites",
    "disable_prim",
    "enable_prim",
    "is_op_skipped",
    "prim_all_enabled",
    "prim_backward_enabled",
    "prim_eager_enabled",
    "prim_enabled",
    "prim_forward_enabled",
    "prim_guard",
    "register_composite",
    "remove_skip_ops",
    "set_prim_all_enabled",
    "set_prim_backward_enabled",
    "set_prim_eager_enabled",
    "set_prim_forward_enabled",
    "skipped_ops",
    "to_prim",
    "unregister_composite",
]

F = TypeVar("F", bound=Callable[..., Any])
Composite: TypeAlias = str | Callable[..., Any]


def _set(**values: Any) -> None:
    for value in values.values():
        if not isinstance(value, bool):
            raise TypeError(f"a prim switch is True or False, not {value!r}")
    switches.update(lambda now: replace(now, **values))


def enable_prim() -> None:
    """Turns on the forward and backward switches."""
    set_prim_all_enabled(True)


def disable_prim() -> None:
    """Turns off the forward and backward switches."""
    set_prim_all_enabled(False)


def prim_enabled() -> bool:
    """Whether the forward or the backward switch is on."""
    return prim_forward_enabled() or prim_backward_enabled()


def set_prim_forward_enabled(enabled: bool) -> None:
    """Whether translation expands composites."""
    _set(forward=enabled)


def prim_forward_enabled() -> bool:
    return switches.current().is_forward_on


def set_prim_backward_enabled(enabled: bool) -> None:
    """Whether gradients go through the primitives of a composite, or use its closed-form rule."""
    _set(backward=enabled)


def prim_backward_enabled() -> bool:
    return switches.current().is_backward_on


def set_prim_eager_enabled(enabled: bool) -> None:
    """Takes the place of the backward switch for `backend="numpy"`."""
    _set(eager=enabled)


def prim_eager_enabled() -> bool:
    return switches.current().is_eager_on


def set_prim_all_enabled(enabled: bool) -> None:
    """Sets the forward and backward switches."""
    _set(forward=enabled, backward=enabled)


def prim_all_enabled() -> bool:
    """Whether the forward and the backward switch are both on."""
    return prim_forward_enabled() and prim_backward_enabled()


def composites() -> list[str]:
    """The names of all composites, registered ones included."""
    return sorted(set(switches.known_names().values()))


def _names(ops: Composite | Iterable[Composite]) -> frozenset[str]:
    return frozenset(map(switches.resolve, [ops] if isinstance(ops, str) or not isinstance(ops, Iterable) else ops))


def add_skip_ops(*ops: Composite) -> None:
    """Leaves these composites whole. Each is a function or a name, such as `np.mean`, "mean" or "np.linalg.norm"."""
    names = _names(ops)
    switches.update(lambda now: replace(now, skipped=now.skip_list | names))


def remove_skip_ops(*ops: Composite) -> None:
    """Takes these composites off the skip list, if they are on it."""
    names = _names(ops)
    switches.update(lambda now: replace(now, skipped=now.skip_list - names))


def is_op_skipped(op: Composite) -> bool:
    return switches.resolve(op) in switches.current().skip_list


def skipped_ops() -> list[str]:
    return sorted(switches.current().skip_list)


@contextmanager
def prim_guard(
    enabled: bool | None = True,
    *,
    forward: bool | None = None,
    backward: bool | None = None,
    eager: bool | None = None,
    skip: Composite | Iterable[Composite] = (),
) -> Iterator[None]:
    """Changes the switches for one block, in this thread or task. So do the setters that are called inside.

    `enabled` sets the forward and backward switches, unless they are given themselves. None leaves a switch as it
    is. `skip` adds to the skip list.
    """
    with switches.scoped():
        for given in (
            {"forward": enabled, "backward": enabled},
            {"forward": forward, "backward": backward, "eager": eager},
        ):
            _set(**{name: value for name, value in given.items() if value is not None})
        if names := _names(skip):
            add_skip_ops(*names)
        yield


def to_prim(graph: Graph, skip: Composite | Iterable[Composite] = ()) -> Graph:
    """Expands in place the composites that were left whole, apart from `skip`, and returns the graph.

    The switches do not matter here. A call stays if sot would not have expanded it either, if it writes to an
    argument, or if it is to a registered composite.
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"to_prim takes one of sot.explain(...).graphs, not a {type(graph).__name__}")
    expand_composites(graph, _names(skip))
    return graph


def register_composite(original: Callable[..., Any]) -> Callable[[F], F]:
    """Decorates a Python function, which compiled code then inlines wherever it calls `original`.

    The two must agree, because CPython still calls `original`. Compiled code is forgotten, as by `sot.reset()`.
    """
    if not callable(original):
        raise TypeError(f"a composite stands for a callable, not for a {type(original).__name__}")
    if isinstance(original, MethodType):
        raise TypeError("a bound method is made anew at each use; register the function of its class")

    def register(body: F) -> F:
        if not isinstance(body, FunctionType):
            raise TypeError(f"a composite is a plain Python function, not a {type(body).__name__}")
        switches.REGISTERED[id(original)] = switches.Registered(original, body)
        reset()
        return body

    return register


def unregister_composite(original: Callable[..., Any]) -> None:
    """Undoes `register_composite(original)`."""
    if id(original) not in switches.REGISTERED:
        raise ValueError(f"no composite is registered for {original!r}")
    if is_op_skipped(original):
        remove_skip_ops(original)
    del switches.REGISTERED[id(original)]
    reset()
