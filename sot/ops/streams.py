"""Finds the machine code behind NumPy's random distributions, and where a stream object keeps the state for it.

Neither is promised by NumPy, so a sampler is used only after it has reproduced NumPy's bits on a private stream.
"""

from __future__ import annotations

import copy
import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sot import native

_TRIAL_DRAWS = 33
_TRIAL_PARAMETERS = {"uniform": (0.3, 1.7), "normal": (0.3, 1.7), "exponential": (1.7,), "integers": (-3, 1000)}
_EXPORTED = {
    "uniform": "random_standard_uniform_fill",
    "normal": "random_standard_normal_fill",
    "exponential": "random_standard_exponential_fill",
    "integers": "random_bounded_uint64_fill",
}
_LEGACY = {"normal": "sot_legacy_normals", "exponential": "sot_legacy_exponentials"}


class Sampler(NamedTuple):
    """A C function of `(state, count, out)`, or for integers of `(state, low, span, count, is_legacy, out)`."""

    distribution: str
    is_legacy: bool
    address: int
    state_offset: int

    @property
    def method(self) -> str:
        return "randint" if self.is_legacy and self.distribution == "integers" else self.distribution

    def stretched(self, standard: Any, *parameters: Any) -> Any:
        """A standard variate as one with these parameters, rounded as in NumPy."""
        if len(parameters) < 2:
            return parameters[0] * standard if parameters else standard
        first, second = parameters
        return first + (second - first if self.distribution == "uniform" else second) * standard


def _offset_of(stream: Any, pointer: int) -> int:
    return 8 * list((ctypes.c_uint64 * (type(stream).__basicsize__ // 8)).from_address(id(stream))).index(pointer)


def _draw(sampler: Sampler, stream: Any, parameters: tuple[Any, ...]) -> Any:
    is_whole, state = sampler.distribution == "integers", id(stream) + sampler.state_offset
    out = np.empty(_TRIAL_DRAWS, np.int64 if is_whole else np.float64)
    bounds = (parameters[0], parameters[1] - parameters[0] - 1) if is_whole else ()
    words = (state, *bounds, out.size, *[sampler.is_legacy] * is_whole, out.ctypes.data)
    ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * len(words))(sampler.address)(*words)
    return out if is_whole else sampler.stretched(out, *parameters)


@cache
def find_sampler(cls: type, distribution: str) -> Sampler | None:
    bits, is_legacy = np.random.PCG64(0), cls is np.random.RandomState
    stream, twin = cls(bits), cls(copy.copy(bits))
    try:
        offset = _offset_of(stream, bits.ctypes.state_address)
        if is_legacy and distribution in _LEGACY:
            address, offset = native.SYMBOLS[_LEGACY[distribution]], _offset_of(stream, id(stream) + offset)
        else:
            library = ctypes.CDLL(np.random._generator.__file__)
            address = ctypes.cast(library[_EXPORTED[distribution]], ctypes.c_void_p).value or 0
    except (AttributeError, ValueError):
        return None
    sampler, parameters = Sampler(distribution, is_legacy, address, offset), _TRIAL_PARAMETERS[distribution]
    method = getattr(twin, sampler.method)
    # An odd number, twice, so that a spare normal variate is carried over.
    agrees = all(np.array_equal(_draw(sampler, stream, parameters), method(*parameters, _TRIAL_DRAWS)) for _ in "12")
    return sampler if agrees else None
