"""Which library functions may stay in a graph, and what they change."""

from __future__ import annotations

import inspect
import math
import operator
import random
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from sot.ir.graph import Operand, is_array
from sot.ops.primitives import dtype_of

PURE_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "scipy.special", "scipy.linalg", "math", "cmath")

# Input and output, global state, changes that no argument shows, and results that point into memory in ways
# that a graph cannot follow.
IMPURE = frozenset({
    "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "frombuffer", "from_dlpack", "save", "savetxt", "savez",
    "savez_compressed", "seterr", "seterrcall", "geterr", "geterrcall", "setbufsize", "getbufsize", "info",
    "set_printoptions", "get_printoptions", "printoptions", "show_config", "show_runtime", "test", "get_include",
    "nested_iters", "array2string", "array_repr", "array_str", "call", "delitem",
    "clarkson_woodruff_transform",
})  # fmt: skip
_WRITE_FIRST_ARGUMENT = frozenset({"copyto", "put", "putmask", "place", "fill_diagonal", "put_along_axis"})

_PURE_METHODS = frozenset({
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "astype", "choose", "clip", "compress", "conj",
    "conjugate", "copy", "cumprod", "cumsum", "diagonal", "dot", "flatten", "item", "max", "mean", "min", "nonzero",
    "prod", "ravel", "repeat", "reshape", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take",
    "tolist", "trace", "transpose", "var",
})  # fmt: skip
_IN_PLACE_METHODS = frozenset({"sort", "partition", "put", "fill"})

_DATA_DEPENDENT_SIZES = frozenset({
    "nonzero", "flatnonzero", "argwhere", "where", "unique", "unique_values", "unique_counts", "unique_all",
    "unique_inverse", "bincount", "compress", "extract", "repeat", "delete", "intersect1d", "union1d", "setdiff1d",
    "setxor1d", "trim_zeros", "roots", "arange", "lstsq",
})  # fmt: skip
_FRESH = frozenset({
    "array", "copy", "concatenate", "stack", "hstack", "vstack", "column_stack", "linspace", "arange", "eye", "sort",
    "argsort", "cumsum", "roll", "inv", "solve", "cholesky", "dot", "flatten", "where", "repeat", "take", "interp",
})  # fmt: skip
# Where C functions take `out`, for those whose signature is missing or does not tell.
_OUT_POSITIONS = {
    **dict.fromkeys(("conj", "conjugate"), 1),
    **dict.fromkeys(("all", "any", "argmax", "argmin", "choose", "concatenate", "dot", "max", "min", "round"), 2),
    **dict.fromkeys(("accumulate", "clip", "compress", "cumprod", "cumsum", "mean", "prod", "reduce"), 3),
    **dict.fromkeys(("std", "sum", "take", "var"), 3),
    "reduceat": 4,
    "trace": 5,
}
GLOBAL_STREAM = random.random.__self__  # type: ignore[attr-defined]
_NUMERIC_DRAWS = frozenset({"random", "uniform", "gauss", "normalvariate", "expovariate", "randint", "randrange"})
_STATE_METHODS = frozenset({"get_state", "set_state", "spawn", "bytes"})


@dataclass(frozen=True)
class Behaviour:
    function: Any
    stand_in: Any  # Does the same to stand-in arguments, without touching the program's state.
    name: str
    writes_first: int | None = None  # The position of an argument that it changes.
    is_ordered: bool = False

    @property
    def is_fresh(self) -> bool:
        return self.is_ordered or self.name in _FRESH or isinstance(self.function, np.ufunc)

    def sizes_depend_on_data(self, operands: Sequence[Operand]) -> bool:
        if self.function is operator.getitem:
            return any(is_array(each) and dtype_of(each).kind == "b" for each in operands[1:])
        return self.name in _DATA_DEPENDENT_SIZES

    def written(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The arguments that a call may change. Ellipsis stands for one that cannot be told."""
        names = _parameter_names(self.function)
        named = {**dict(zip(names, args, strict=False)), **kwargs}
        out = named.get("out")
        targets = [each for each in (out if type(out) is tuple else (out,)) if each is not None]
        if isinstance(self.function, np.ufunc):
            targets += [each for each in args[self.function.nin :] if each is not None]
        if self.writes_first is not None:
            targets.append(args[self.writes_first] if len(args) > self.writes_first else ...)
        if self.function is np.nan_to_num and named.get("copy", True) is not True:
            targets.append(named.get("x", ...))
        if any(key.startswith("overwrite") and value for key, value in named.items()):
            targets.append(...)
        return targets


@cache
def _parameter_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    except (TypeError, ValueError):
        names = []
    position = None if isinstance(function, np.ufunc) else _OUT_POSITIONS.get(function.__name__)
    if position is not None and "out" not in names and len(names) <= position:
        return [*[""] * position, "out"]
    return names


def _is_public(function: Any, name: str) -> bool:
    modules = (sys.modules.get(home) for home in PURE_MODULES)
    return any(module and vars(module).get(name) is function for module in modules)


def has_quiet_loops(ufunc: np.ufunc) -> bool:
    """Another library's inner loop may set a Python exception, which a bare call would lose."""
    name, special = ufunc.__name__, sys.modules.get("scipy.special._ufuncs")
    if special and getattr(special, name, None) is ufunc:
        return set(special.geterr().values()) == {"ignore"}
    return _is_public(ufunc, name) or getattr(sys.modules["numpy._core.umath"], name, None) is ufunc


def has_random_module() -> bool:
    """NumPy imports it on first use, and the frame hook can start a translation in the middle of that."""
    module = sys.modules.get("numpy.random")
    return module is not None and not getattr(module.__spec__, "_initializing", False)


def is_random_stream(cls: type) -> bool:
    return has_random_module() and cls in (np.random.Generator, np.random.RandomState)


def behaviour_of(function: Any) -> Behaviour | None:
    """None unless calling it changes nothing but the arguments that `Behaviour.written` names, or a random state."""
    name = getattr(function, "__name__", None)
    if not isinstance(name, str) or name in IMPURE:
        return None
    owner = getattr(function, "__self__", None)
    defining_class = getattr(function, "__objclass__", None)
    if isinstance(function, np.ufunc):
        return None if all("O" in types for types in function.types) else Behaviour(function, function, name)
    if isinstance(owner, np.ufunc):
        return Behaviour(function, function, name, 0 if name == "at" else None) if behaviour_of(owner) else None
    if defining_class in (np.ndarray, np.generic) and name in _PURE_METHODS | _IN_PLACE_METHODS:
        return Behaviour(function, function, name, 0 if name in _IN_PLACE_METHODS else None)
    if getattr(operator, name, None) is function or function in (round, divmod, pow, abs, int, float, complex):
        in_place = name == "setitem" or (
            name.startswith("i") and hasattr(operator, name[1:] + "_" * (name[1:] in ("and", "or")))
        )
        return Behaviour(function, function, name, 0 if in_place else None)
    if owner is GLOBAL_STREAM and name in _NUMERIC_DRAWS:
        return Behaviour(function, getattr(random.Random(0), name), name, None, True)
    if has_random_module() and not name.startswith("_") and name not in _STATE_METHODS:
        if type(owner) is np.random.RandomState or function is np.random.seed:
            return Behaviour(
                function, getattr(np.random.RandomState(0), name), name, 0 if name == "shuffle" else None, True
            )
        is_method = any(vars(cls).get(name) is function for cls in (np.random.Generator, np.random.RandomState))
        if is_method or function is np.random.default_rng or function is np.random.RandomState:
            return Behaviour(function, function, name, 1 if name == "shuffle" else None, True)
    if isinstance(function, type) and function is not np.ndarray and not issubclass(function, np.number):
        return None
    if _is_public(function, name) or getattr(math, name, None) is function:
        return Behaviour(function, function, name, 0 if name in _WRITE_FIRST_ARGUMENT else None)
    return None
