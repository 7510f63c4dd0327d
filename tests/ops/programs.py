"""Builds functions from lines of source, so that many ops share one compilation, and makes their inputs."""

import math
import operator
import warnings

import numpy as np
from harness import check_calls, clone, ramp
from hypothesis import strategies as st

import sot
from sot.ir.graph import nodes
from sot.ops.primitives import Call

DTYPES = [np.dtype(code) for code in "?bhilBHILfdFD"]
SUMS = 64  # ULPs, where a sum may be regrouped.
_PARAMETERS = "a=None, b=None, c=None"


def program(*lines):
    """A function of a, b and c that runs each line, and returns the value of each one that is an expression."""
    body = [f"r{index} = {line}" if _is_expression(line) else line for index, line in enumerate(lines)]
    results = "".join(f"r{index}, " for index, line in enumerate(lines) if _is_expression(line))
    namespace = {"np": np, "math": math, "operator": operator}
    exec("\n    ".join((f"def function({_PARAMETERS}):", *body, f"return ({results})")), namespace)
    return namespace["function"]


def _is_expression(line):
    try:
        compile(line, "", "eval")
    except SyntaxError:
        return False
    return True


def _raises(line, calls):
    try:
        with warnings.catch_warnings(action="ignore"):
            for args in calls:
                program(line)(*clone(args))
    except Exception:
        return True
    return False


def _failure(lines, calls, options):
    try:
        check_calls(program(*lines), calls, **options)
    except Exception as error:
        return f"{lines}: {type(error).__name__}: {error}"
    return None


def check_lines(lines, *calls, alone=False, **options):
    """Checks each line on each tuple of arguments.

    Lines that NumPy accepts are compiled together, unless they must run `alone`: one line's warning or exit would
    hide another's. A line that raises must raise the same, and may do so from CPython.
    """
    lines = [line.strip() for line in lines.strip().splitlines()] if isinstance(lines, str) else list(lines)
    raising = [line for line in lines if _raises(line, calls)]
    valid = [line for line in lines if line not in raising]
    failures = [_failure([line], calls, options | {"native": False, "breaks": None}) for line in raising]
    together = None if alone or not valid else _failure(valid, calls, options)
    if alone or together:
        failures += list(filter(None, (_failure([line], calls, options) for line in valid))) or [together]
    assert not any(failures), "\n".join(filter(None, failures))


def library_calls(lines, *args):
    """The functions that the graph leaves to Python."""
    with warnings.catch_warnings(action="ignore"):
        graphs = sot.explain(program(*lines), *args).graphs
    return [node.op.function for graph in graphs for node in nodes(graph.body) if isinstance(node.op, Call)]


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = {limits.min, limits.min + 1, -7, -1, 0, 1, 2, 7, limits.bits - 1, limits.bits, limits.max}
        return np.array(sorted(value for value in values if value >= limits.min), dtype)
    limits = np.finfo(dtype)
    if dtype.kind == "f":
        values = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 3, limits.max, limits.min, limits.tiny]
        return np.array(values, dtype)
    parts = [np.nan, np.inf, 0.0, -0.0, 1, -2.5]
    return np.array([complex(real, imag) for real in parts for imag in parts], dtype)


def ordinary(*shape, dtype=np.float64):
    """Values that are not zero, and far from any limit."""
    dtype = np.dtype(dtype)
    whole = ramp(*shape, dtype=int)
    if dtype.kind in "biu":
        return np.array(whole % 3 > 0 if dtype.kind == "b" else whole % 5 + 1, dtype)
    return np.array(whole / 4 + 0.125 + (1j * (whole % 3 - 0.5) if dtype.kind == "c" else 0), dtype)


dtypes = st.sampled_from(DTYPES)
lengths = st.sampled_from([2, 3, 1, 0, 4, 5, 7, 8, 9, 15, 16, 17, 33, 65])


def shapes(min_rank=0, max_rank=3):
    return st.lists(lengths, min_size=min_rank, max_size=max_rank).map(tuple)


@st.composite
def arrays(draw, shape, dtype=np.float64, *, writeable=False):
    """Dense, transposed, sliced, reversed or broadcast."""
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1, -3])) for _ in shape]
    order = draw(st.permutations(range(len(shape))))
    stored = [size if writeable or draw(st.integers(0, 7)) < 7 else 1 for size in shape]
    memory = ordinary(*(stored[axis] * abs(steps[axis]) for axis in order), dtype=dtype)
    view = memory.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    return view if view.shape == shape else np.broadcast_to(view, shape)


@st.composite
def broadcastable(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(size if draw(st.integers(0, 2)) < 2 else 1 for size in kept)
