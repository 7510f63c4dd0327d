"""Every `SOT_*` variable, with its type, default and help. docs/settings.md is generated from them.

A setting is read when a function is translated, never on a cached call. Those marked `affects_steps` are the
exception: while one is on, each call of a translated function asks for them.
"""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")

SETTINGS: dict[str, Setting[Any]] = {}
# What SOT_COLLECT_INFO can select, each with its options.
INFO_KEYS = {
    "breakgraph_reason": (),
    "recompile_reason": (),
    "compile_count": (),
    "subgraph_info": ("details",),
    "subgraph_relation": (),
    "new_symbol_hit_rate": (),
}
on_step_setting_change: list[Callable[[], None]] = []
_unknown_names: set[str] = set()


class Format(NamedTuple):
    """`parse` raises a ValueError, which may say what exactly is wrong."""

    accepts: str
    parse: Callable[[str], Any]


class Setting(Generic[T]):
    def __init__(
        self, name: str, format: Format, default: T, help: str, *, shown_default: str = "", affects_steps: bool = False
    ) -> None:
        self.name, self.format, self.default, self.help = name, format, default, help
        self.shown_default = shown_default or _spell(default) or "none"
        self._affects_steps = affects_steps
        self._override: ContextVar[T | None] = ContextVar(name, default=None)
        self._open_guards: list[object] = []  # Of all threads. Appending and popping need no lock.
        SETTINGS[name] = self

    def __repr__(self) -> str:
        return f"<{self.name}: {self.help}>"

    def get(self) -> T:
        override = self._override.get()
        return self.from_environment() if override is None else override

    def from_environment(self) -> T:
        text = os.environ.get(self.name, "").strip()
        return self._read(text) if text else self.default

    @property
    def may_be_on(self) -> bool:
        """For any thread."""
        return bool(self._open_guards or self.from_environment())

    def set(self, value: Any) -> None:
        """Changes the variable itself, for all threads and for child processes."""
        self._read(_spell(value))
        os.environ[self.name] = _spell(value)
        self._announce()

    @contextmanager
    def guard(self, value: Any) -> Iterator[None]:
        """Overrides the variable within a `with` block or a decorated function, for this thread or task."""
        token = self._override.set(self._read(_spell(value)))
        self._open_guards.append(token)
        try:
            self._announce()
            yield
        finally:
            self._override.reset(token)
            self._open_guards.pop()
            self._announce()

    def _announce(self) -> None:
        for listener in on_step_setting_change if self._affects_steps else ():
            listener()

    def _read(self, text: str) -> T:
        try:
            value: T = self.format.parse(text.strip())
        except ValueError as error:
            cause = f" ({error})" * bool(error.args)
            raise ValueError(f"{self.name} must be {self.format.accepts}{cause}, not {text!r}") from None
        return value


def _spell(value: Any) -> str:
    """A value as it is written in the environment."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, Mapping):
        return ",".join(f"{key}[{','.join(options)}]" if options else key for key, options in value.items())
    if isinstance(value, range):
        return f"{value[0]}-{value[-1]}" if value else ""
    return ",".join(map(_spell, value)) if isinstance(value, list | tuple | set | frozenset) else str(value)


def _nearest(word: str, choices: Iterable[str]) -> str:
    import difflib

    return difflib.get_close_matches(word, list(choices), 1, 0)[0]


def warn_of_unknown_names() -> None:
    """Once for each name."""
    for name in [name for name in os.environ if name.upper().startswith("SOT_")]:
        if name not in SETTINGS and name not in _unknown_names:
            _unknown_names.add(name)
            nearest = _nearest(name.upper(), SETTINGS)
            warnings.warn(f"{name} is not a setting of sot and has no effect; did you mean {nearest}?", stacklevel=2)


def check_settings() -> None:
    """Raises ValueError for a variable with a bad value."""
    warn_of_unknown_names()
    for setting in SETTINGS.values():
        setting.get()


def _boolean(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "on", "t", "y", "0", "false", "no", "off", "f", "n"):
        raise ValueError
    return text.lower() in ("1", "true", "yes", "on", "t", "y")


def _whole_number(lowest: int, highest: int) -> Format:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and lowest <= int(text) <= highest):
            raise ValueError
        return int(text)

    return Format(f"a whole number from {lowest} to {highest}", parse)


def _one_of(*choices: str) -> Format:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError
        return text.lower()

    return Format(f"one of {', '.join(choices)}", parse)


def _composite_names(text: str) -> str:
    from sot.ops.switches import resolve  # The ops are built on this package.

    return ",".join(resolve(name) for name in text.lower().replace(";", ",").split(",") if name.strip())


def _ranges(text: str) -> tuple[range, ...]:
    spans = []
    for part in filter(str.strip, text.upper().replace("SIR_", "").split(",")):  # Reports write SIR_3.
        found = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", part)
        if not (found and (span := range(int(found[1]), int(found[2] or found[1]) + 1))):
            raise ValueError
        spans.append(span)
    return tuple(spans)


def _info_keys(text: str) -> dict[str, list[str]]:
    selected: dict[str, list[str]] = {}
    for part in filter(str.strip, re.split(r"[,;](?![^\[]*\])|\s+(?=\w)(?![^\[]*\])", text.lower())):
        if not (found := re.fullmatch(r"\s*(\w+)\s*(?:\[([\w\s,]*)\]\s*)?", part)):
            raise ValueError
        key, options = found[1], (found[2] or "").replace(",", " ").split()
        if key not in INFO_KEYS:
            raise ValueError(f"did you mean {_nearest(key, INFO_KEYS)}?")
        if unknown := [option for option in options if option not in INFO_KEYS[key]]:
            raise ValueError(f"{key} has no option {unknown[0]}")
        selected.setdefault(key, []).extend(options)
    return selected


class _ThreadCount(Setting[int]):
    """Workers share a machine. Dask and joblib tell theirs how, and `multiprocessing` starts one for each core."""

    def from_environment(self) -> int:
        if os.environ.get(self.name, "").strip():
            return super().from_environment()
        with suppress(ValueError):  # The variable is OpenMP's, which also allows a list.
            return min(self._read(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]), self.default)
        processes = sys.modules.get("multiprocessing.process")
        return 1 if processes and processes.parent_process() else self.default


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


BOOLEAN = Format("one of 1, true, yes, on, 0, false, no and off", _boolean)
_FOLDER = Format("a folder", str)
_INFO = Format(f"some of {', '.join(INFO_KEYS)} and subgraph_info[details], separated by commas", _info_keys)

# What is compiled
ENV_DISABLE = Setting("SOT_DISABLE", BOOLEAN, False, "Runs every function as plain Python", affects_steps=True)
ENV_MIN_GRAPH_SIZE = Setting(
    "SOT_MIN_GRAPH_SIZE",
    _whole_number(0, 10**9),
    2,
    "A graph that saves fewer NumPy calls than this is left to CPython; 0 compiles everything. The default is what "
    "a break and its re-entry cost, so a function without breaks gets 2 for free. A loop that saves anything is "
    "always large enough",
)
ENV_STRICT_MODE = Setting(
    "SOT_STRICT_MODE",
    BOOLEAN,
    False,
    "A fallback raises `FallbackError`, and an internal error `InnerError`. Breaks are still allowed",
)
ENV_NUM_THREADS = _ThreadCount(
    "SOT_NUM_THREADS",
    _whole_number(1, 1024),
    _usable_cpus(),
    "The threads that share a large loop, the caller included",
    shown_default="the CPUs that the process may use, or [fewer in a worker](trust.md#other-processes)",
)
ENV_WITH_CONTROL_FLOW = Setting(
    "SOT_WITH_CONTROL_FLOW", BOOLEAN, True, "Keeps loops and run-time branches in the graph"
)
ENV_TRACE_NUMPY = Setting(
    "SOT_TRACE_NUMPY",
    BOOLEAN,
    True,
    "Keeps calls of NumPy's functions in the graph. When it is off each is a break, and operators, indexing and "
    "methods are still compiled",
)
ENV_ALLOW_DYNAMIC_SHAPE = Setting("SOT_ALLOW_DYNAMIC_SHAPE", BOOLEAN, True, "Lets ints and sizes become variables")
ENV_SPECIALIZED_DIM_NUMBERS = Setting(
    "SOT_SPECIALIZED_DIM_NUMBERS",
    _one_of("auto", "no", "0", "01"),
    "auto",
    "The sizes that always stay constants. `auto` is `0` until a size's third value",
)
ENV_ENABLE_0_SIZE_FALLBACK = Setting(
    "SOT_ENABLE_0_SIZE_FALLBACK",
    BOOLEAN,
    False,
    "A call that uses an empty input array falls back. Other calls are still compiled",
)
ENV_BREAK_GRAPH_ON_GET_SYMBOLIC_VALUE = Setting(
    "SOT_BREAK_GRAPH_ON_GET_SYMBOLIC_VALUE",
    BOOLEAN,
    False,
    "Where an int or size that varies has to be a constant, breaks the graph instead of compiling for each value",
)
ENV_ENABLE_COMPILE_TIME_LIMIT = Setting(
    "SOT_ENABLE_COMPILE_TIME_LIMIT",
    BOOLEAN,
    True,
    "Stops translating a function again once it has taken 40 s, or all functions together 900 s",
)
ENV_FORCE_FALLBACK_SIR_IDS = Setting[tuple[range, ...]](
    "SOT_FORCE_FALLBACK_SIR_IDS",
    Format("graph numbers such as 1,3-5", _ranges),
    (),
    "Leaves the graphs with these numbers to CPython, to find the one that is at fault. Reports and logs give the "
    "numbers",
)
ENV_PASSES = Setting(
    "SOT_PASSES",
    Format("names of passes, separated by commas", str),
    "",
    "Applies these [rewrite passes](passes.md) to every function",
)
ENV_BUILTIN_PASSES = Setting(
    "SOT_BUILTIN_PASSES",
    BOOLEAN,
    True,
    "Runs sot's own optimising passes. Turn it off to compare graphs or to isolate a fault",
)
ENV_PRIM_ALL = Setting(
    "SOT_PRIM_ALL", BOOLEAN, True, "[Expands composites](coverage.md#switching-composites-off) into primitives"
)
ENV_PRIM_FORWARD = Setting[bool | None](
    "SOT_PRIM_FORWARD", BOOLEAN, None, "The same for the function's own operations", shown_default="as SOT_PRIM_ALL"
)
ENV_PRIM_BACKWARD = Setting[bool | None](
    "SOT_PRIM_BACKWARD", BOOLEAN, None, "The same for gradients", shown_default="as SOT_PRIM_ALL"
)
ENV_PRIM_EAGER = Setting("SOT_PRIM_EAGER", BOOLEAN, False, "The same for gradients on the NumPy back end")
ENV_PRIM_SKIP = Setting(
    "SOT_PRIM_SKIP",
    Format("names of composites, separated by commas", _composite_names),
    "",
    "Leaves these composites to NumPy",
)

# Guards and caches
ENV_ENABLE_FASTER_GUARD = Setting(
    "SOT_ENABLE_FASTER_GUARD",
    BOOLEAN,
    True,
    "Checks guards in C. When it is off they are checked in Python, entry by entry",
)
ENV_ENABLE_GUARD_TREE = Setting(
    "SOT_ENABLE_GUARD_TREE",
    BOOLEAN,
    True,
    "Finds the entry in one walk of a tree in C. When it is off Python asks each entry in turn",
)
ENV_ENABLE_STRICT_GUARD_CHECK = Setting(
    "SOT_ENABLE_STRICT_GUARD_CHECK",
    BOOLEAN,
    False,
    "Checks the guards in Python, in C and through the tree at every call, and raises `InnerError` if they disagree",
)
ENV_UNSAFE_CACHE_FASTPATH = Setting(
    "SOT_UNSAFE_CACHE_FASTPATH",
    BOOLEAN,
    False,
    "After 32 hits in a row an entry is tried first, and the globals, functions and attributes that it took for "
    "constants are no longer checked. Changing one then gives stale results. Arguments and arrays are still checked",
)
ENV_DISK_CACHE = Setting("SOT_DISK_CACHE", BOOLEAN, True, "Keeps machine code for later processes")
ENV_CACHE_DIR = Setting(
    "SOT_CACHE_DIR", _FOLDER, "", "Where machine code is kept", shown_default="sot in the user's cache folder"
)
ENV_CACHE_MEGABYTES = Setting(
    "SOT_CACHE_MEGABYTES",
    _whole_number(1, 10**6),
    128,
    "The size of the disk cache. Past it, the files that were used longest ago are deleted",
)

# Reports
ENV_LOG_LEVEL = Setting(
    "SOT_LOG_LEVEL",
    _whole_number(0, 10),
    0,
    "Logs breaks and fallbacks from 1, translations and the guards that failed from 2, bytecode and graphs from 3, "
    "and variables and all guards from 4",
)
ENV_COLLECT_INFO = Setting[dict[str, list[str]]](
    "SOT_COLLECT_INFO", _INFO, {}, "Prints these [reports](diagnosing.md#the-info-collector)", affects_steps=True
)
ENV_SERIALIZE_INFO = Setting(
    "SOT_SERIALIZE_INFO", BOOLEAN, False, "Prints those reports as `<sot>` records, for programs to read"
)
ENV_CE_DEBUG_MODE = Setting(
    "SOT_CE_DEBUG_MODE",
    BOOLEAN,
    False,
    "Adds `breakgraph_reason` and `subgraph_info` to those reports, and prints them all as records",
    affects_steps=True,
)
ENV_ENABLE_STEP_PROFILER = Setting(
    "SOT_ENABLE_STEP_PROFILER",
    BOOLEAN,
    False,
    "Prints [where the time of each call goes](diagnosing.md#the-step-profiler)",
    affects_steps=True,
)
ENV_EXPORT = Setting(
    "SOT_EXPORT",
    _FOLDER,
    "",
    "[Writes each graph](diagnosing.md#exporting-graphs) there as a NumPy program, beside its LLVM IR",
)
ENV_VERIFY = Setting(
    "SOT_VERIFY", BOOLEAN, False, "Checks each graph after every pass, and the LLVM IR. For work on sot itself"
)


def selected_info() -> dict[str, list[str]]:
    """The reports that are asked for, with their options."""
    implied: dict[str, list[str]] = {"breakgraph_reason": [], "subgraph_info": []} if ENV_CE_DEBUG_MODE.get() else {}
    return implied | ENV_COLLECT_INFO.get()
