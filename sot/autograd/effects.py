"""What a differentiated call does to the world outside it."""

from __future__ import annotations

from typing import Any

from sot.autograd.errors import GradientError
from sot.autograd.library import fetched_arrays
from sot.autograd.markers import Hook
from sot.autograd.regions import definitions, free_values
from sot.executor.executor import Executor
from sot.executor.paths import Heap, contents_by_object, references
from sot.executor.values import RealList, Union
from sot.ir.aliasing import Aliasing, is_fresh, root_of
from sot.ir.graph import Graph, Node, Region, Value, is_array, nodes, type_of, values_in
from sot.ir.sizes import Expr
from sot.ir.types import ObjectType
from sot.ops.draws import Draw
from sot.ops.primitives import Call
from sot.utils.errors import Reason

_SEEDING = ("seed", "default_rng", "RandomState")


def _refusal(reason: Reason, detail: str, node: Node) -> GradientError:
    return GradientError(reason, detail, *node.location[:2])


def outer_writes(region: Region) -> dict[Value, Node]:
    """The arrays and lists from before the region that it may change, each with a write."""
    aliasing, defined = Aliasing(Graph("", [], [], region)), definitions(region)
    found, fetched = dict[Value, Node](), fetched_arrays(region)
    for node in nodes(region):
        for target in (node.operands[index] for index in node.op.writes):
            outer = [each for each in aliasing.sources(target) if each not in defined]
            if is_array(target) and root_of(target) in fetched and not all(map(is_array, outer)):
                raise _refusal(Reason.SHARED_MEMORY, "an array from a long list is changed in place", node)
            found |= {each: node for each in outer if is_array(each) == is_array(target) and each not in found}
    return dict(sorted(found.items(), key=lambda pair: (pair[1].location.line, pair[0].register or 0)))


def require_disjoint(ex: Executor, region: Region, written: dict[Value, Node]) -> None:
    """Each array from outside gets a derivative of its own, so one that is written must overlap no other."""
    roots = list({root_of(each): None for each in free_values(region) if is_array(each)})
    given = [each for each in roots if each.register is not None]
    is_known = len(roots) == 1 or all(each in given or is_fresh(each) for each in roots)
    if written and not (is_known and ex.inputs.guard_disjoint(set(written), given)):
        detail = "an array that is changed here may share memory with another argument"
        raise _refusal(Reason.SHARED_MEMORY, detail, next(iter(written.values())))


def ordered_calls(region: Region) -> list[Node]:
    """The nodes that change what the graph does not see, such as a random stream."""
    rules = (node.op.rule.body for node in nodes(region) if isinstance(node.op, Hook))
    found = (node for each in (region, *rules) for node in nodes(each))
    return [node for node in found if isinstance(node.op, Draw) or (isinstance(node.op, Call) and node.op.is_ordered)]


def require_same_draws(region: Region) -> None:
    """For a call that is made many times. It may draw random numbers only from a stream that it has seeded."""
    defined, is_seeded, own = definitions(region), False, set(nodes(region))
    for node in (each for each in ordered_calls(region) if each in own):
        op, streams = node.op, [each for each in node.operands if isinstance(type_of(each), ObjectType)]
        name = getattr(op.function, "__name__", "") if isinstance(op, Call) else ""
        is_seeded |= name == "seed"
        if isinstance(op, Call) and name in _SEEDING:
            is_fixed = any(each is not None for each in (*op.arguments, *dict(op.keywords).values()))
        else:
            is_fixed = defined.issuperset(streams) if streams else is_seeded
        if not is_fixed:
            raise _refusal(Reason.NO_DERIVATIVE, "this draw would differ from one row or direction to the next", node)


def reachable_heap(ex: Executor, heap: Heap, results: Any) -> tuple[Heap, list[Value]]:
    """The part of a heap that the trace can still reach, and the graph values that it and the results hold."""
    contents = contents_by_object(heap)
    roots = [results, *ex.path.variables, *ex.path.stack, *ex.pinned(), *(owner for owner in contents if owner.origin)]
    reached = list(references(roots, contents))
    held = [
        each.tag if isinstance(each, Union) else each.value if isinstance(each, RealList) else each for each in reached
    ]
    values = {value: None for each in held if isinstance(each, Value | Expr) for value in values_in(each)}
    alive = set(map(id, reached))
    return {slot: value for slot, value in heap.items() if id(slot[0]) in alive}, list(values)
