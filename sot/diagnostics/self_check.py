"""Copied from its first import on into every exported graph, so it may need nothing but NumPy."""

import base64
import pickle
import random
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

FILLING = [0]


def filled_with_marker(*args: Any, **kwargs: Any) -> Any:
    """Stands for np.empty. Running with two fillings shows which elements nothing has written."""
    array = np.empty(*args, **kwargs)
    array[...] = FILLING[0]
    return array


def load(packed: str) -> Any:
    """Large data lies in a file beside this one."""
    is_file = packed.endswith(".data")
    data = Path(__file__).with_name(packed).read_bytes() if is_file else base64.b64decode(packed)
    return pickle.loads(zlib.decompress(data))


def run(graph: Callable[..., Any], recorded: Any, filling: int) -> Any:
    """On fresh inputs, with the layout, the shared memory and the random streams of the recorded call."""
    memories, inputs, streams = pickle.loads(recorded)
    arguments = [np.ndarray(buffer=memories[given[0]], **given[1]) if is_array else given for is_array, given in inputs]
    np.random.set_state(streams[0])
    random.setstate(streams[1])
    FILLING[0] = filling
    with np.errstate(all="ignore"):
        return graph(*arguments)


def compare(name: str, actual: Any, again: Any, expected: Any, tolerance: float) -> None:
    if isinstance(expected, list | tuple):
        for index, (first, second, wanted) in enumerate(zip(actual, again, expected, strict=True)):
            compare(f"{name}[{index}]", first, second, wanted, tolerance)
    elif isinstance(expected, np.ndarray | np.generic | int | float | complex):
        actual, expected = np.asarray(actual), np.asarray(expected)
        np.testing.assert_equal((actual.dtype, actual.shape), (expected.dtype, expected.shape), err_msg=name)
        is_written = (actual == again) | (actual != actual)
        actual, expected = actual[is_written], expected[is_written]
        if expected.dtype.kind in "fc":  # Sums may be regrouped, and other functions may round differently.
            scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name)


def check(graph: Callable[..., Any], packed: str, *, tolerance: float, leaves_memory_empty: bool) -> None:
    recorded, expected = load(packed)
    place, values = run(graph, recorded, 0)
    if expected is None:
        sys.stdout.write(f"ran to {place}; the compiled graph left no results to compare with\n")
        return
    np.testing.assert_equal(place, expected[0], err_msg="where the graph is left")
    again = run(graph, recorded, 1)[1] if leaves_memory_empty else values
    for name, value in expected[1].items():
        compare(name, values[name], again[name], value, tolerance)
    sys.stdout.write(f"ok: NumPy agrees with the compiled graph on {', '.join(values) or place}\n")
