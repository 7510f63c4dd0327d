"""Sharpens the reason for a break, by looking at what is being called or worked on."""

from __future__ import annotations

from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from sot.executor import skipping
from sot.executor.values import Method, Object, Unread
from sot.frontend.instructions import Action, Instruction
from sot.guards.records import Origin
from sot.ir.types import is_supported
from sot.utils import unwatched
from sot.utils.errors import BreakGraphError, Reason

_CONVERSIONS = {
    "pandas": "take the columns out before the hot code, with .to_numpy(), and pass the arrays",
    "polars": "take the columns out before the hot code, with .to_numpy(), and pass the arrays",
    "xarray": "take the data out before the hot code, with .to_numpy(), and pass the array",
    "torch": "convert it before the hot code, with .numpy()",
    "scipy.sparse": "pass its .data, .indices and .indptr, or .toarray() if it is small",
    "numpy.ma": "pass its .filled() data and its .mask as two plain arrays",
}
_FIELDS = "take the fields out before the hot code, and pass them as separate arrays"
_OTHER_DTYPE = "convert it before the hot code, with .astype(), to a type such as float32, float64 or int64"
_VAGUE = (Reason.UNKNOWN_CALL, Reason.UNSUPPORTED_OPERATION, Reason.UNSUPPORTED_VALUE, Reason.ITERATOR)
_RANDOM = ("random", "_random", "secrets", "numpy.random")


def _is_within(module: str, packages: Sequence[str]) -> bool:
    return any(module == each or module.startswith(each + ".") for each in packages)


def _home_of(function: Any) -> str:
    owner = getattr(function, "__objclass__", None) or function
    return str(getattr(owner, "__module__", None) or type(getattr(function, "__self__", function)).__module__)


def is_numpys(function: Any) -> bool:
    """Whether it is one of NumPy's functions, as opposed to a method or a type."""
    is_method = hasattr(function, "__objclass__")
    return not (is_method or isinstance(function, type)) and _is_within(_home_of(function), ["numpy"])


def unknown_call(function: Any) -> BreakGraphError:
    """For a callable that is a constant."""
    name, home = getattr(function, "__qualname__", None) or type(function).__name__, _home_of(function)
    if type(function) is FunctionType and (
        skipping.KEEP_IN_PYTHON in vars(function)
        or function.__globals__ is vars(unwatched)
        or _is_within(home, list(skipping.ignored_modules))
    ):
        return BreakGraphError(Reason.FORCED, f"a call of {name}, which is marked to run in CPython")
    homes = {
        Reason.RANDOM_API: _RANDOM,
        Reason.NUMPY_API: ("numpy", "scipy"),
        Reason.BUILTIN: ("builtins", "_io", "io"),
    }
    reason = next((reason for reason, packages in homes.items() if _is_within(home, packages)), Reason.UNKNOWN_CALL)
    is_public = "." not in name and home != "builtins" and not home.startswith("_")
    return BreakGraphError(reason, f"a call of {home}.{name}" if is_public else f"a call of {name}")


def _origin_of(value: Any) -> Origin | None:
    value = value.receiver if isinstance(value, Method) else value
    return value.origin if isinstance(value, Unread | Object) else None


def _operand_count(instruction: Instruction) -> int:
    for action, argument in instruction.steps:
        if action is Action.APPLY:
            return int(argument[1])
        if action is Action.CALL:
            return int(argument[0]) + 2
    return 3 if instruction.action is Action.STORE_ITEM else 1


def sharpen(error: BreakGraphError, stack: Sequence[Any], instruction: Instruction) -> None:
    """Whatever fails on a pandas object or the like, the remedy is to convert it."""
    if error.reason not in _VAGUE or error.filename:
        return
    for origin in filter(None, map(_origin_of, stack[-_operand_count(instruction) :])):
        cls = type(origin.value)
        receiver = type(origin.value.__self__) if cls in (BuiltinFunctionType, MethodType) else cls
        if _is_within(str(receiver.__module__), _RANDOM[:3]):
            error.blame(Reason.RANDOM_API)
            return
        if cls is np.ndarray and not is_supported(origin.value.dtype):
            error.blame(Reason.UNSUPPORTED_VALUE)
            name = origin.text or "an intermediate result"
            error.detail = f"{name} has dtype {origin.value.dtype}, which is not compiled"
            error.hint = _FIELDS if origin.value.dtype.names else _OTHER_DTYPE
            return
        package = next((each for each in _CONVERSIONS if _is_within(str(cls.__module__), [each])), None)
        if package or (issubclass(cls, np.ndarray) and cls is not np.ndarray):
            error.blame(Reason.UNSUPPORTED_VALUE)
            what = f"{package} {cls.__name__}" if package else f"{cls.__name__}, a subclass of ndarray"
            error.detail = f"{origin.text or 'an intermediate result'} is a {what}, which is not compiled"
            error.hint = _CONVERSIONS[package] if package else "pass np.asarray() of it"
            return
