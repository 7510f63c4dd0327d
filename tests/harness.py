"""Runs a function plainly and translated, and compares everything in the contract."""

import contextlib
import copy
import io
import random
import traceback
import types
import warnings
from dataclasses import dataclass, fields

import numpy as np

import sot

BACKENDS = ("llvm", "numpy")


@dataclass
class Observation:
    state: object  # The result and the arguments afterwards, with their identities.
    error: object
    warnings: set
    output: str
    next_draws: tuple


def _root(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _arrays_in(value, seen):
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple | list | dict) or _is_instance(value):
        parts = (
            value
            if isinstance(value, tuple | list)
            else (value if isinstance(value, dict) else _fields(value)).values()
        )
        for part in parts:
            yield from _arrays_in(part, seen)


def clone(value):
    """A deep copy that keeps strides, flags and shared memory."""
    memo = {}
    for array in _arrays_in(value, set()):
        root = _root(array)
        if type(array) is not np.ndarray or array.dtype.hasobject or not (root.flags.forc and root.size):
            continue
        if id(root) not in memo:
            memo[id(root)] = root.copy(order="K")
        if array is not root:
            offset = array.ctypes.data - root.ctypes.data if array.size else 0
            memory = memo[id(root)].reshape(-1, order="A")
            memo[id(array)] = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
            memo[id(array)].flags.writeable = array.flags.writeable
    for array in _arrays_in(value, set()):
        if id(array) in memo and not array.flags.writeable:
            memo[id(array)].flags.writeable = False
    return copy.deepcopy(value, memo)


def _is_instance(value):
    is_code = isinstance(value, type | types.FunctionType | types.ModuleType)
    is_users = type(value).__module__.partition(".")[0] not in (
        "builtins",
        "numpy",
        "pandas",
        "sot",
        "functools",
        "enum",
    )
    return is_users and not is_code and not isinstance(value, tuple) and not hasattr(type(value), "__members__")


def _fields(value):
    slots = [name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ()) if hasattr(value, name)]
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name) for name in slots}}


def _describe(value, numbers):
    """Nested tuples in which every mutable object has a number, so that identity and aliasing show."""
    if isinstance(value, np.ndarray | list | dict | set) or _is_instance(value):
        if id(value) in numbers:
            return "again", numbers[id(value)][0]
        numbers[id(value)] = len(numbers), value
    if type(value) is np.ndarray:
        strides = [stride for size, stride in zip(value.shape, value.strides, strict=True) if size > 1 and value.size]
        earlier = (each for each in numbers.values() if type(each[1]) is np.ndarray and each[1] is not value)
        shared = [number for number, other in earlier if np.may_share_memory(value, other)]
        base = numbers.get(id(value.base), ("unseen" if value.base is not None else None,))[0]
        return "array", value.dtype.char, value.shape, strides, value.flags.writeable, shared, base, value.copy()
    if isinstance(value, tuple | list):
        return type(value).__name__, *(_describe(part, numbers) for part in value)
    if isinstance(value, dict) or _is_instance(value):
        items = value if isinstance(value, dict) else _fields(value)
        return type(value).__name__, *((key, _describe(part, numbers)) for key, part in items.items())
    if isinstance(value, float | complex | np.inexact):
        return type(value).__name__, np.array(value)
    if isinstance(value, np.random.Generator):
        return "generator", repr(value.bit_generator.state)
    return type(value).__name__, value.__name__ if callable(value) and hasattr(value, "__name__") else repr(value)


def observe(function, args, kwargs):
    args, kwargs = clone((args, kwargs))
    np.random.seed(7)
    random.seed(7)
    result = error = None
    with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(io.StringIO()) as output:
        warnings.simplefilter("always", append=bool(warnings.filters) and warnings.filters[0][0] == "error")
        try:
            result = function(*args, **kwargs)
        except sot.utils.SotErrorBase:
            raise
        except Exception as raised:
            places = [(frame.name, frame.lineno) for frame in traceback.extract_tb(raised.__traceback__)[1:]]
            error = type(raised), str(raised), places
    kinds = {(each.category, str(each.message).split(" encountered")[0]) for each in caught}
    state = _describe((args, kwargs, result), {})
    return Observation(state, error, kinds, output.getvalue(), (np.random.rand(), random.random()))


def _assert_numbers(actual, expected, ulps):
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected)
    elif not ulps and expected.dtype.kind == "f":
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(np.signbit(actual)[expected == 0], np.signbit(expected)[expected == 0])
    else:
        tolerance = max(ulps, 4) * float(np.finfo(expected.dtype).eps)
        with np.errstate(all="ignore"):
            # Sums cancel, so their error is relative to the largest element.
            scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0)) if ulps > 4 else 0
            floor = float(np.finfo(expected.dtype).tiny) * tolerance
            np.testing.assert_allclose(actual, expected, tolerance, max(tolerance * scale, floor))


def assert_same(actual, expected, ulps=0):
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        _assert_numbers(actual, expected, ulps)
    elif isinstance(expected, tuple) and isinstance(actual, tuple) and len(actual) == len(expected):
        for mine, theirs in zip(actual, expected, strict=True):
            assert_same(mine, theirs, ulps)
    else:
        assert actual == expected


@contextlib.contextmanager
def counting():
    """Gives the counters' growth, filled in at the end of the block."""
    before, growth = sot.stats(), types.SimpleNamespace()
    yield growth
    after = sot.stats()
    vars(growth).update({each.name: getattr(after, each.name) - getattr(before, each.name) for each in fields(after)})


def check_calls(function, calls, *, ulps=0, breaks=0, native=True, backends=BACKENDS, kwargs=None):
    """Makes each call plainly and on each back end, and returns how the counters grew on the first.

    `ulps`: 0 for the same bits, 4 for maths functions, more where sums are regrouped.
    `breaks`: how many graph breaks there must be, or None for any number.
    `native`: whether generated code must have run in every call.
    """
    expected = [observe(function, args, kwargs or {}) for args in calls]
    growths = []
    for backend in backends:
        sot.reset()
        translated = sot.symbolic_translate(function, backend=backend)
        with counting() as growth:
            for args, wanted in zip(calls, expected, strict=True):
                with counting() as call:
                    seen = observe(translated, args, kwargs or {})
                assert seen.error == wanted.error
                assert_same(seen.state, wanted.state, ulps)
                assert (seen.warnings, seen.output, seen.next_draws) == (
                    wanted.warnings,
                    wanted.output,
                    wanted.next_draws,
                )
                assert call.native_runs or not native or backend != "llvm", "no native code ran"
        assert growth.internal_errors == 0
        assert breaks is None or growth.breaks == breaks, str(
            sot.explain(function, *clone(calls[0]), **clone(kwargs or {}))
        )
        growths.append(growth)
    return growths[0]


def check(function, *args, **options):
    """Calls twice: once to translate, and once through the cache."""
    return check_calls(function, [args, args], **options)


def ramp(*shape, dtype=np.float64):
    """Small whole numbers of both signs, in scrambled order."""
    return (np.arange(np.prod(shape, dtype=int)) * 7 % 23 - 8).astype(dtype).reshape(shape).copy()
