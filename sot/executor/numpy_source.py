"""Inlines functions that NumPy itself writes in Python, so that they fuse and still do what this release does.

Such a call is atomic: it writes only to arrays of its own, and every exit goes back to before it. If any part of it
cannot be traced, the attempt is undone and it becomes a library call.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.executor import calls
from sot.executor.handlers import NUMPY_HELPER
from sot.ir.builder import BasicBlock
from sot.ir.structure import successors
from sot.native import UNBOUND
from sot.ops.arguments import as_axis
from sot.ops.purity import behaviour_of
from sot.utils.digraphs import reverse_postorder
from sot.utils.errors import BreakGraphError, Reason

if TYPE_CHECKING:
    from sot.executor.executor import Executor

INLINED = (
    np.angle, np.atleast_3d, np.cov, np.gradient, np.indices, np.iscomplexobj, np.isrealobj, np.ix_, np.ptp, np.resize,
    np.sinc, np.take_along_axis, np.trapezoid, np.tri,
    np.linalg.matmul, np.linalg.multi_dot,
)  # fmt: skip


def _can_be_repeated(start: BasicBlock, first_node: int) -> bool:
    blocks = reverse_postorder(start, successors)
    return not any(node.op.is_unrepeatable for block in blocks for node in block.nodes[first_node * (block is start) :])


def _inline(ex: Executor, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return calls.inline(ex, calls.polyfill(ex, inspect.unwrap(function)), args, kwargs, None)


def _helper(function: Any, ex: Executor, /, *args: Any, **kwargs: Any) -> Any:
    if not str(ex.activation.function.owner.value.__globals__.get("__name__")).startswith("numpy."):
        raise BreakGraphError(Reason.UNKNOWN_CALL, f"a call of {function.__qualname__}")
    return _inline(ex, function, args, kwargs)


def _public(function: Any, ex: Executor, /, *args: Any, **kwargs: Any) -> Any:
    result = _attempt(ex, function, args, kwargs)
    return calls.call_library(ex, function, args, kwargs) if result is UNBOUND else result


def _attempt(ex: Executor, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """UNBOUND, with nothing added to the graph, if it fails."""
    positional = calls.export(ex, (*args, *kwargs.values()))[: len(args)]  # Only numbers and arrays may reach it.
    behaviour = behaviour_of(function)
    if not behaviour or behaviour.written(positional, kwargs):
        return UNBOUND
    before, known_departures = ex.path.copy(), len(ex.departures)
    block, node_count, facts = before.block, len(before.block.nodes), before.block.facts
    with suppress(BreakGraphError):
        with ex.g.initialising():
            result = _inline(ex, function, args, kwargs)
        errors = [each.error for each in list(ex.departures.values())[known_departures:]]
        if all(error and error.reason is Reason.RAISES for error in errors) and _can_be_repeated(block, node_count):
            return result
    del block.nodes[node_count:]
    block.end, block.facts = None, facts
    ex.switch_to(before)
    return UNBOUND


HANDLERS: dict[Any, Any] = {function: partial(_public, function) for function in INLINED}
HANDLERS[NUMPY_HELPER] = cache(partial(partial, _helper))
HANDLERS[np.lib.array_utils.normalize_axis_index] = lambda ex, axis, ndim, msg_prefix=None: as_axis(
    ex.g, ex.resolve(axis), ex.resolve(ndim)
)
