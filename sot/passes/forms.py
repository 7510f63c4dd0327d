"""One form for the many spellings of a call: `x.sum(1)` is `np.sum(a=x, axis=1)`, and `x + y` is `np.add`."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sot.ops.registry import find_rule
from sot.ops.ufuncs import OPERATORS

MISSING: Any = inspect.Parameter.empty

COMMUTATIVE = frozenset({
    np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot, np.logaddexp, np.logaddexp2, np.gcd,
    np.lcm, np.equal, np.not_equal, np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or,
    np.bitwise_xor,
})  # fmt: skip

_MIRRORED: dict[Any, Any] = {
    np.less: np.greater, operator.lt: np.greater, np.less_equal: np.greater_equal, operator.le: np.greater_equal,
}  # fmt: skip
_SYNONYMS: dict[Any, Any] = {
    **{function: row.function for function, row in OPERATORS.items()},
    operator.matmul: np.matmul, np.amax: np.max, np.amin: np.min, np.around: np.round, **_MIRRORED,
}  # fmt: skip
# These take other arguments than the functions of their names, or work in place.
_OWN_METHODS = frozenset({"astype", "compress", "copy", "partition", "put", "resize", "sort"})
_OUTPUT_NAMES: dict[Any, tuple[str, ...]] = {
    np.linalg.eig: ("eigenvalues", "eigenvectors"),
    np.linalg.eigh: ("eigenvalues", "eigenvectors"),
    np.linalg.qr: ("Q", "R"),
    np.linalg.svd: ("U", "S", "Vh"),
    np.linalg.slogdet: ("sign", "logabsdet"),
    np.linalg.lstsq: ("x", "residuals", "rank", "s"),
}
_SPLITS = (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit)


def _is_method(function: Any) -> bool:
    return getattr(function, "__objclass__", None) in (np.ndarray, np.generic)


def canonical(function: Any) -> Any:
    """The function that stands for all spellings of this one."""
    if _is_method(function):
        name = function.__name__
        function = getattr(np, name, None) if name not in _OWN_METHODS else None
        function = function or getattr(np.ndarray, name)
    return _SYNONYMS.get(function, function)


def is_mirrored(function: Any) -> bool:
    """Whether its canonical function takes the operands the other way round."""
    return function in _MIRRORED


class Parameters(NamedTuple):
    positional: list[str]
    defaults: dict[str, Any]  # Of every parameter; MISSING for one that has none.


@cache
def parameters_of(function: Any) -> Parameters:
    """Of a canonical function. sot's own rule names them where NumPy does not, and alike in every version."""
    if isinstance(function, np.ufunc):
        inputs = ["x"] if function.nin == 1 else [f"x{number + 1}" for number in range(function.nin)]
        return Parameters([*inputs, "out"], {**dict.fromkeys(inputs, MISSING), "out": None, "dtype": None})
    positional: list[str] = []
    defaults: dict[str, Any] = {}
    for source, skipped in ((function, 0), (find_rule(function), 1)):
        with suppress(TypeError, ValueError):
            found = list(inspect.signature(source).parameters.values())[skipped:]  # type: ignore[arg-type]
            found = [each for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
            names = [each.name for each in found if each.kind is not each.KEYWORD_ONLY]
            positional[: len(names)] = names
            defaults |= {each.name: each.default for each in found}
    return Parameters(positional, defaults)


def named_arguments(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """By the parameters of the canonical function, and by number where those have no names."""
    names = parameters_of(canonical(function)).positional
    if _is_method(function) and function.__name__ in ("reshape", "transpose") and len(args) > 2:
        args = (args[0], tuple(args[1:]))
    if _is_method(function) and function.__name__ == "clip":
        kwargs = {f"a_{key}" if key in ("min", "max") else key: value for key, value in kwargs.items()}
    return {**{names[index] if index < len(names) else str(index): arg for index, arg in enumerate(args)}, **kwargs}


def call_arguments(function: Any, named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Undoes `named_arguments`."""
    names, keywords = parameters_of(canonical(function)).positional, dict(named)
    args: list[Any] = []
    while (name := names[len(args)] if len(args) < len(names) else str(len(args))) in keywords:
        args.append(keywords.pop(name))
    return args, keywords


def output_names(function: Any, named: Mapping[str, Any]) -> tuple[str, ...] | None:
    """None if the call returns one value."""
    if function in _SPLITS:
        cuts = named.get(parameters_of(function).positional[1])
        count = cuts if isinstance(cuts, int) else len(cuts) + 1 if isinstance(cuts, tuple | list) else 0
    else:
        count = function.nout if isinstance(function, np.ufunc) and function.nout > 1 else 0
    if count:
        return tuple(f"Out{number}" for number in range(count))
    return None if named.get("compute_uv") is False or named.get("mode") == "r" else _OUTPUT_NAMES.get(function)


def map_leaves(function: Callable[[Any], Any], argument: Any) -> Any:
    """The argument with the function applied to all that is nested in its tuples, lists and slices."""
    if isinstance(argument, slice):
        return slice(*map_leaves(function, (argument.start, argument.stop, argument.step)))
    if type(argument) in (tuple, list):
        return type(argument)(map_leaves(function, part) for part in argument)
    return function(argument)


def leaves(argument: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, argument)
    return found
