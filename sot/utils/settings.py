"""Every `SOT_*` variable. Each is read when a function is translated, never on a cached call."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_SETTINGS: list[Setting[Any]] = []


class Setting(Generic[T]):
    def __init__(self, name: str, parse: Callable[[str], T], default: T) -> None:
        self.name, self.parse, self.default = name, parse, default
        _SETTINGS.append(self)
        self._override: ContextVar[T | None] = ContextVar(name, default=None)

    def get(self) -> T:
        if (override := self._override.get()) is not None:
            return override
        text = os.environ.get(self.name, "").strip()
        return self._read(text) if text else self.default

    @contextmanager
    def guard(self, value: T) -> Iterator[None]:
        """Overrides the variable within a `with` block, for this thread."""
        token = self._override.set(self._read(str(value)))
        try:
            yield
        finally:
            self._override.reset(token)

    def _read(self, text: str) -> T:
        try:
            return self.parse(text if self.parse is str else text.lower())
        except ValueError as error:
            raise ValueError(f"{self.name} must be {error}, not {text!r}") from None


def check_settings() -> None:
    """Raises ValueError for a variable with a bad value."""
    for setting in _SETTINGS:
        setting.get()


def _boolean(text: str) -> bool:
    if text not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("one of 1, true, yes, on, 0, false, no and off")
    return text in ("1", "true", "yes", "on")


def _whole_number(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and lowest <= int(text) <= highest):
            raise ValueError(f"a whole number from {lowest} to {highest}")
        return int(text)

    return parse


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text

    return parse


def _composite_names(text: str) -> str:
    from sot.ops.switches import resolve  # The ops are built on this package.

    try:
        return ",".join(resolve(name) for name in text.replace(";", ",").split(",") if name.strip())
    except ValueError as error:
        raise ValueError(f"names of composites, separated by commas ({error})") from None


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


ENV_MIN_GRAPH_SIZE = Setting("SOT_MIN_GRAPH_SIZE", _whole_number(0, 10**9), 2)
ENV_STRICT_MODE = Setting("SOT_STRICT_MODE", _boolean, False)
ENV_NUM_THREADS = Setting("SOT_NUM_THREADS", _whole_number(1, 1024), _usable_cpus())
ENV_WITH_CONTROL_FLOW = Setting("SOT_WITH_CONTROL_FLOW", _boolean, True)
ENV_ALLOW_DYNAMIC_SHAPE = Setting("SOT_ALLOW_DYNAMIC_SHAPE", _boolean, True)
ENV_SPECIALIZED_DIM_NUMBERS = Setting("SOT_SPECIALIZED_DIM_NUMBERS", _one_of("auto", "no", "0", "01"), "auto")
ENV_DISK_CACHE = Setting("SOT_DISK_CACHE", _boolean, True)
ENV_CACHE_DIR = Setting[str]("SOT_CACHE_DIR", str, "")
ENV_CACHE_MEGABYTES = Setting("SOT_CACHE_MEGABYTES", _whole_number(1, 10**6), 128)
ENV_PASSES = Setting[str]("SOT_PASSES", str, "")
ENV_BUILTIN_PASSES = Setting("SOT_BUILTIN_PASSES", _boolean, True)
ENV_VERIFY = Setting("SOT_VERIFY", _boolean, False)
ENV_PRIM_ALL = Setting("SOT_PRIM_ALL", _boolean, True)
ENV_PRIM_FORWARD = Setting[bool | None]("SOT_PRIM_FORWARD", _boolean, None)
ENV_PRIM_BACKWARD = Setting[bool | None]("SOT_PRIM_BACKWARD", _boolean, None)
ENV_PRIM_EAGER = Setting("SOT_PRIM_EAGER", _boolean, False)
ENV_PRIM_SKIP = Setting("SOT_PRIM_SKIP", _composite_names, "")
