"""Graph-to-graph passes in the one order in which they run, and `RegisterPass` for writing more."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from sot.ir.graph import Graph
from sot.ir.verifier import verify
from sot.passes.algebra import simplify_algebra
from sot.passes.caching import cache_loop_invariants
from sot.passes.common import merge_common_subexpressions
from sot.passes.dead_code import remove_dead_code
from sot.passes.dead_stores import remove_dead_stores
from sot.passes.folding import fold_constants
from sot.passes.hoisting import hoist_loop_invariants
from sot.passes.predication import predicate_masks
from sot.passes.recurrences import carry_recurrences
from sot.report import Rewrite
from sot.utils import logs
from sot.utils.errors import PassError
from sot.utils.settings import ENV_BUILTIN_PASSES, ENV_VERIFY

if TYPE_CHECKING:
    from sot.passes.patterns import PassDesc
    from sot.passes.rules import RegisterPass

__all__ = ["PassDesc", "PassError", "RegisterPass", "Rewrite"]

_LOADED_ON_USE = {"PassDesc": "sot.passes.patterns", "RegisterPass": "sot.passes.rules"}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LOADED_ON_USE[name]), name)


def pass_names(passes: Any) -> tuple[str, ...]:
    """The keys of the registered passes that `passes=` names. Raises PassError for an unknown one."""
    if passes is None or (isinstance(passes, list | tuple) and all(each == "" for each in passes)):
        return ()
    from sot.passes.rules import registered_keys

    return registered_keys(passes)


class Frame(Protocol):
    """The steps that need the traced frame and its guards."""

    def apply_users_passes(self, graph: Graph) -> list[Rewrite]: ...

    def guard_memory_and_faults(self, graph: Graph) -> None:
        """Settles `overlapping_inputs` and `policy`. Later passes add neither writes nor faults."""


def pipeline(frame: Frame) -> list[Callable[[Graph], list[Rewrite] | None]]:
    optional = ENV_BUILTIN_PASSES.get()
    return [
        frame.apply_users_passes,
        *[fold_constants, simplify_algebra, predicate_masks] * optional,
        remove_dead_code,
        frame.guard_memory_and_faults,
        *[merge_common_subexpressions, remove_dead_stores, hoist_loop_invariants, cache_loop_invariants] * optional,
        *[remove_dead_code, carry_recurrences] * optional,
    ]


def optimize(graph: Graph, frame: Frame) -> list[Rewrite]:
    """Returns the rewrites that fired."""
    rewrites: list[Rewrite] = []
    for number, stage in enumerate((None, *pipeline(frame))):
        if stage:
            rewrites += stage(graph) or ()
        if ENV_VERIFY.get():
            verify(graph)
        if logs.code_level in (number, logs.EVERY_PASS):
            logs.code_logger.info("After %d (%s):\n%s", number, stage.__name__ if stage else "tracing", graph)
    return rewrites
