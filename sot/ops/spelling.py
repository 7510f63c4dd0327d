"""How constants and functions are written in the Python form of a graph."""

from __future__ import annotations

import builtins
import math
import operator
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from sot.ir.graph import Namer
from sot.ir.sizes import Size
from sot.ir.types import DType

# What that source may refer to. Objects without a public name are added as they are spelt.
NAMESPACE: dict[str, Any] = {"np": np, "math": math, "operator": operator}

_HOMES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.random", "math", "operator", "scipy.special", "scipy.linalg")


def dtype_source(dtype: DType) -> str:
    return f"np.{dtype.type.__name__}"


def shape_source(shape: Iterable[Size], name: Namer) -> str:
    parts = list(map(name, shape))
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def number_source(number: Any) -> str:
    if isinstance(number, np.generic):
        return f"{dtype_source(number.dtype)}({number_source(number.item())})"
    if isinstance(number, complex):
        return f"complex({number_source(number.real)}, {number_source(number.imag)})"
    return f"float('{number}')" if isinstance(number, float) and not math.isfinite(number) else repr(number)


def function_source(thing: Any) -> str:
    if isinstance(thing, bool | int | float | complex | np.number | np.bool):
        return number_source(thing)
    if thing is None or thing is Ellipsis or isinstance(thing, str):
        return repr(thing)
    name = getattr(thing, "__name__", "")
    if getattr(builtins, name, None) is thing:
        return name
    for home in _HOMES:
        module: ModuleType | None = sys.modules.get(home)
        if module and vars(module).get(name) is thing:
            NAMESPACE["scipy"] = sys.modules.get("scipy")  # It may have been imported since the last time.
            return f"{home.replace('numpy', 'np')}.{name}"
    if owner := getattr(thing, "__objclass__", None):
        return f"{function_source(owner)}.{name}"
    key = name if name.isidentifier() else type(thing).__name__
    while NAMESPACE.setdefault(key, thing) is not thing:
        key += "_"
    return key
