"""Graph-to-graph passes, in the one order in which they run."""

from __future__ import annotations

from collections.abc import Callable

from sot.ir.graph import Graph
from sot.ir.verifier import verify
from sot.passes.dead_code import remove_dead_code
from sot.passes.predication import predicate_masks
from sot.passes.recurrences import carry_recurrences
from sot.utils import logs
from sot.utils.settings import ENV_VERIFY

PIPELINE: tuple[Callable[[Graph], None], ...] = (predicate_masks, remove_dead_code, carry_recurrences)


def optimize(graph: Graph) -> None:
    # Nothing yet guards that the inputs are disjoint: which of them are written depends on what the passes leave.
    promised, graph.overlapping_inputs = graph.overlapping_inputs, True
    for number, stage in enumerate((None, *PIPELINE)):
        if stage:
            stage(graph)
        if ENV_VERIFY.get():
            verify(graph)
        if logs.code_level in (number, logs.EVERY_PASS):
            logs.code_logger.info("After %d (%s):\n%s", number, stage.__name__ if stage else "tracing", graph)
    graph.overlapping_inputs = promised
