"""NumPy functions that are short programs over other ops, and so fuse with their neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value
from sot.ir.types import DTYPES
from sot.ops.arguments import as_dtype, as_size, is_integer, is_python_number, need_operand, shape_of
from sot.ops.casts import cast
from sot.ops.creation import as_array, count
from sot.ops.registry import NotNative, implements
from sot.ops.ufuncs import apply, common_dtype


@implements(np.arange)
def arange(g: Builder, *bounds: Any, dtype: Any = None) -> Operand:
    if not 1 <= len(bounds) <= 3 or not all(is_integer(each) and is_python_number(each) for each in bounds):
        raise NotNative("arange is native for Python ints")
    given = [as_size(g, each) for each in bounds]
    start, stop = given[:2] if len(given) > 1 else (0, given[0])
    step = g.constant(given[2], "the step of arange") if len(given) == 3 else 1
    wanted = as_dtype(dtype, DTYPES["l"])
    if (
        step == 0
        or wanted.char not in "ld"
        or not all(g.can_assume(2**52 + sign * each) for each in given for sign in (1, -1))
    ):
        raise NotNative("arange may round or overflow")
    distance = g.maximum(stop - start if step > 0 else start - stop, 0)
    values = count(g, (distance + abs(step) - 1) // abs(step))
    values = values if step == 1 else apply(g, np.multiply, values, step)
    return cast(g, values if start == 0 else apply(g, np.add, values, start), wanted)


@implements(np.clip)
def clip(g: Builder, a: Any, a_min: Any, a_max: Any) -> Value:
    result = as_array(g, a)
    limits = [(ufunc, limit) for ufunc, limit in ((np.maximum, a_min), (np.minimum, a_max)) if limit is not None]
    if not limits:
        raise NotNative("clip needs a limit")
    dtype = common_dtype(result, *(need_operand(limit) for _, limit in limits))
    if dtype.kind == "c":
        raise NotNative("complex numbers are clipped by NumPy")
    clipped = cast(g, result, dtype)
    keeps_sign_of_zero = len(limits) == 2 and not any(shape_of(need_operand(limit)) for _, limit in limits)
    for ufunc, limit in limits:
        clipped = apply(g, ufunc, limit, clipped) if keeps_sign_of_zero else apply(g, ufunc, clipped, limit)
    assert isinstance(clipped, Value)
    return clipped


@implements("clip")
def clip_method(g: Builder, a: Any, min: Any = None, max: Any = None) -> Value:
    return clip(g, a, min, max)
