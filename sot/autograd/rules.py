"""Puts the user's own rules and hooks into a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from sot.autograd import api, effects
from sot.autograd.calling import GradientTranslator
from sot.autograd.emitter import dense_like, derivative_type, is_float
from sot.autograd.errors import GradientError, bad_type
from sot.autograd.markers import Custom, Hook, Outputs, Pullback
from sot.autograd.regions import as_region, definitions, free_values, leaves_by_jump, with_geometry
from sot.autograd.subtraces import Exits, NeverReturns, apart, inline
from sot.autograd.survey import Survey
from sot.autograd.trees import TracedTrees, paired, require_shape
from sot.executor import attributes
from sot.executor.executor import Executor
from sot.executor.exits import Rebuilder
from sot.executor.paths import contents_by_object, references
from sot.executor.values import Function, Object
from sot.frontend.instructions import Action
from sot.ir import recipes
from sot.ir.aliasing import Aliasing, root_of
from sot.ir.graph import Graph, Node, Operand, Region, Value, is_array, nodes, type_of
from sot.ir.types import ArrayType, ObjectType
from sot.ops.arguments import is_number, shape_of
from sot.ops.primitives import Call, Slot, Unbox, array_operand, dtype_of
from sot.passes.editing import used_values
from sot.utils.errors import Reason, unsupported


def _pullback(region: Region, cotangent: Value, given: Sequence[Operand | None], output: Value) -> Pullback:
    closing = region[-1]
    assert isinstance(closing, Node)
    used = [each for each in with_geometry([*free_values(region), cotangent]) if each is not cotangent]
    captured = tuple(each for each in used if each is not output)
    return Pullback(region[:-1], cotangent, tuple(given), captured, output, output in used)


def _trace_rule(
    ex: Executor, like: Operand, output: Value, call: Callable[..., Sequence[Any]], models: Sequence[Operand], name: str
) -> Pullback:
    """`call` takes the first block and the cotangent, and returns a gradient or None for each model."""
    g, cotangent, heap = Exits(ex).g, Value(derivative_type(like), "g"), ex.path.heap
    try:
        with apart(ex, ex.gradient_orders[-1] - 1) as entry:
            results = list(call(entry, cotangent))
            for result, model in zip(results, models, strict=True):
                if result is not None:
                    _require_gradient(ex, result, model, name)
            last, is_pure = (
                ex.path.block,
                all(
                    each is heap.get(slot)
                    for slot, each in ex.path.heap.items()
                    if slot[0].origin or slot[0] in contents_by_object(heap)
                ),
            )
    except NeverReturns as failure:
        raise GradientError(
            Reason.GRADIENT_ARGUMENT, f"{name} always raises an exception", *failure.location[:2]
        ) from None
    region = as_region(entry, last, [each for each in results if each is not None], g)
    if not is_pure or effects.outer_writes(region).keys() - {cotangent}:
        raise GradientError(Reason.GRADIENT_ARGUMENT, f"{name} changes something other than its own variables")
    return _pullback(region, cotangent, results, output)


def _require_gradient(ex: Executor, result: Any, model: Operand, name: str) -> None:
    if not (is_array(result) or is_number(result)) or dtype_of(result).kind == "c":
        raise bad_type(f"{name} returns {attributes.describe(ex, result)}, and not a real number or array")
    if shape_of(result):
        require_shape(ex.g, result, model, f"a gradient from {name}")


def attach(ex: Executor, output: Any, rule: Any, args: Any, name: str) -> Any:
    output, args, trees = ex.resolve(output), ex.resolve(args), TracedTrees(ex)
    if not is_float(output):
        return output
    leaves, kind = trees.leaves(args), type_of(output)
    arguments = [each for each in leaves if isinstance(each, Value) and is_float(each)]
    result = Value(dense_like(kind) if isinstance(kind, ArrayType) else kind)

    def call(entry: Any, cotangent: Value) -> list[Any]:
        returned = inline(ex, entry, api.ruled, rule, cotangent, result, args)
        is_bare = len(args) == 1 and not (
            type(returned) is tuple and len(returned) == 1 and trees.parts(ex.resolve(args[0])) is None
        )
        found = paired(trees, args, (returned,) if is_bare else returned, f"the result of the rule of {name}")
        return [each for each, leaf in zip(found, leaves, strict=True) if isinstance(leaf, Value) and is_float(leaf)]

    pullback = _trace_rule(ex, output, result, call, arguments, f"the rule of {name}")
    ex.g.emit(Custom(name, pullback), [output, *arguments, *(each.operand for each in pullback.captured)], result)
    return result


def _made(recipe: recipes.Recipe, given: dict[recipes.Recipe, Any]) -> Any:
    for part in recipes.walk(recipe):
        parts = [given[each] for each in getattr(part, "parts", ())]
        match part:
            case recipes.Constant():
                given[part] = part.value
            case recipes.Tuple():
                given[part] = tuple(parts)
            case recipes.Call():
                given[part] = part.function(*parts)
            case recipes.Select() | recipes.Sequence():
                given[part] = parts[-1 if isinstance(part, recipes.Sequence) else 1 + parts[0]]
    return given[recipe]


def _call_hook(recipe: recipes.Recipe, inputs: Sequence[recipes.Recipe], gradient: Any, *values: Any) -> Any:
    changed = api.hooked(_made(recipe, dict(zip(inputs, values, strict=True))), gradient)
    if np.shape(changed) not in ((), gradient.shape):
        raise ValueError(f"a gradient from the hook has the shape {np.shape(changed)}, and needs {gradient.shape}")
    result = np.empty(gradient.shape, gradient.dtype)
    np.copyto(result, changed)
    return result


def _hook_in_python(ex: Executor, x: Value, hook: Any) -> Pullback:
    """For a hook that prints or records: the graph calls it."""
    if not isinstance(ex.sites, GradientTranslator):
        raise unsupported("a hook has side effects, which the code around the gradient could notice")
    heap = {slot: each for slot, each in ex.path.heap.items() if not slot[0].origin}
    for part in references([hook], contents_by_object(heap)):
        is_local = isinstance(part, Object) and not part.origin and part.cls is not CellType
        is_new = isinstance(part, Function) and not part.origin
        if is_local or (
            is_new
            and any(
                step[0] is Action.STORE_DEREF for each in ex.sites.flow(part.code).instructions for step in each.steps
            )
        ):
            detail = "a hook with side effects refers to a variable or container that the differentiated function made"
            raise GradientError(Reason.GRADIENT_ARGUMENT, detail)
    recipe = Rebuilder(ex.inputs, ex.sites, heap).returning(hook, ex.location).recipe
    inputs = [each for each in recipes.walk(recipe) if isinstance(each, recipes.Boxed | recipes.Register)]
    operands = [
        each.operand if isinstance(each, recipes.Boxed) else ex.inputs.real(ex.guards.origins[each.index])
        for each in inputs
    ]
    g, cotangent = Exits(ex).g, Value(derivative_type(x), "g")
    op = Call(
        partial(_call_hook, recipe, inputs), tuple(map(Slot, range(1 + len(inputs)))), is_ordered=True, is_fresh=True
    )
    returned = g.value(op, [cotangent, *operands], ObjectType())
    changed = g.value(Unbox(), [returned], ArrayType.dense(dtype_of(x), shape_of(x)))
    g.emit(Outputs(), [changed], None)
    return _pullback(g.region, cotangent, [changed], Value(x.type))


def register_hook(ex: Executor, x: Value, hook: Any) -> None:
    def call(entry: Any, cotangent: Value) -> list[Any]:
        return [ex.resolve(inline(ex, entry, api.hooked, hook, cotangent))]

    try:
        pullback = _trace_rule(ex, x, Value(x.type), call, [x], "the hook")
    except GradientError as error:
        if isinstance(error, TypeError | ValueError):
            raise
        pullback = _hook_in_python(ex, x, hook)
    with ex.g.initialising():
        ex.g.emit(Hook(pullback), [x, *(each.operand for each in pullback.captured)], None)


def hoist_hooks(region: Region) -> None:
    """Moves each hook up to where its value was made or last written, so that it sees every use."""
    if not any(isinstance(node.op, Hook) for node in nodes(region)):
        return
    survey, aliasing = Survey(region), Aliasing(Graph("", [], [], region))
    for hook in [node for node in nodes(region) if isinstance(node.op, Hook)]:
        value, place = array_operand(hook), survey.places[hook]
        if is_array(value) and survey.loops_of(root_of(value)) != place.loops:
            detail = "a hook in a loop is on an array from before the loop; register it there, or on a copy"
            raise GradientError(Reason.GRADIENT_ARGUMENT, detail, *hook.location[:2])
        needed = set(used_values(hook))
        memory = {source for each in needed if is_array(each) for source in aliasing.sources(each)}
        index = place.region.index(hook)
        place.region.pop(index)
        for earlier in reversed(place.region[:index]):
            written = (node.operands[each] for node in nodes([earlier]) for each in node.op.writes)
            if (
                needed & definitions([earlier])
                or leaves_by_jump([earlier])
                or any(memory & aliasing.sources(each) for each in written)
            ):
                break
            index -= 1
        place.region.insert(index, hook)
