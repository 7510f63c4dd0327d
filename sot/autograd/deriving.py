"""Carries out `derive` in a trace: traces the function apart, differentiates that, and splices the result in."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from sot import native
from sot.autograd import api, effects
from sot.autograd.calling import Mode, Request
from sot.autograd.emitter import Emitter, dense_like
from sot.autograd.errors import bad_type, bad_value
from sot.autograd.forward import push_forward
from sot.autograd.lists import mirror_lists
from sot.autograd.markers import strip_markers
from sot.autograd.regions import append_blocks, as_region, clean, definitions, redirect_exits, with_geometry
from sot.autograd.reverse import pull_back
from sot.autograd.rules import hoist_hooks
from sot.autograd.subtraces import Exits, NeverReturns, apart, inline
from sot.autograd.trees import TracedTrees, paired, require_shape, spelt
from sot.autograd.variables import is_read, promote_variables
from sot.autograd.writes import expand_writes
from sot.executor import attributes, calls
from sot.executor.executor import Executor, PathEnded
from sot.executor.paths import contents_by_object, references
from sot.executor.values import Function, Union
from sot.guards.records import Kind
from sot.ir import sizes
from sot.ir.aliasing import Aliasing, is_fresh
from sot.ir.builder import BasicBlock, Builder, Goto
from sot.ir.graph import Exit, Fault, Graph, Operand, Region, Value, is_array, is_operand, type_of
from sot.ir.types import FLOAT, ArrayType, ObjectType, ScalarType
from sot.ops import creation
from sot.ops.arguments import is_number, shape_of
from sot.ops.primitives import Convert, Length, dtype_of
from sot.passes.editing import Substitution


class Derivation:
    def __init__(self, ex: Executor, wanted: Request, mode: Mode, fn: Any, args: Any, kwargs: Any, seed: Any) -> None:
        self._ex, self._wanted, self._mode, self._trees = ex, wanted, mode, TracedTrees(ex)
        self._fn, self._kwargs, self._seed = fn, kwargs, seed
        self._args = list(ex.resolve(args))
        self._exits = Exits(ex, (wanted, mode, fn, args, kwargs, seed))
        self._g: Emitter = self._exits.g
        self._inputs: dict[Value, Operand] = {}  # The function's own copy of each leaf, and the original.
        self._names: list[str] = []

    def _parameter_name(self, position: int) -> str:
        function = self._ex.resolve(self._fn)
        names = function.code.co_varnames[: function.code.co_argcount] if isinstance(function, Function) else ()
        return names[position] if position < len(names) else "x"

    def _own_copy(self, leaf: Any, path: tuple[Any, ...], name: str, gradient_name: str) -> Value:
        ex, leaf = self._ex, self._ex.resolve(leaf)
        if not (is_array(leaf) or is_number(leaf)):
            raise bad_type(f"{spelt(name, path)} is {attributes.describe(ex, leaf)}, which has no gradient")
        kind, dtype = type_of(leaf), dtype_of(leaf)
        if dtype.kind != "f" and (is_array(leaf) or dtype.kind not in "iu"):
            raise bad_type(f"{spelt(name, path)} has the dtype {dtype}, and only real floats have a gradient")
        kind = dense_like(kind) if isinstance(kind, ArrayType) else kind if dtype.kind == "f" else FLOAT
        copy = self._g.value(Convert(dtype, dtype_of(Value(kind))), [leaf], kind)
        self._inputs[copy] = leaf
        copy.name = "_".join(map(str, (name, *path)))
        self._names.append("_".join(map(str, (gradient_name, *path))))
        return copy

    def _choose_arguments(self) -> Any:
        """Replaces the differentiated arguments by copies, and returns those."""
        wanted, args = self._wanted, self._args
        if not all(-len(args) <= each < len(args) for each in wanted.positions):
            raise bad_type(f"argnums is {wanted.argnums}, but the call has {len(args)} positional arguments")
        positions = [each % len(args) for each in wanted.positions]
        if len(set(positions)) < len(positions):
            raise bad_value(f"argnums is {wanted.argnums}, which names an argument twice")
        for index, position in enumerate(positions):
            name = self._parameter_name(position)
            gradient_name = wanted.names[index] if wanted.names else f"grad_{name}"
            args[position] = self._trees.map(
                partial(self._own_copy, name=name, gradient_name=gradient_name), args[position]
            )
        return tuple(args[each] for each in positions) if isinstance(wanted.argnums, tuple) else args[positions[0]]

    def _seeds(self, model: Any, checker: Builder) -> list[Operand]:
        ex, g, seeds = self._ex, self._g, []
        for leaf, given in zip(self._trees.leaves(model), paired(self._trees, model, self._seed, "v"), strict=True):
            if self._trees.parts(given) is not None:
                items = calls.export(ex, given)
                given = (
                    items[0]
                    if len(items) == 1 and len(shape_of(leaf)) == len(shape_of(creation.as_operand(g, items[0])))
                    else creation.as_array(g, items)
                )
            if given is not None and not ((is_array(given) or is_number(given)) and dtype_of(given).kind != "c"):
                raise bad_type(f"v holds {attributes.describe(ex, given)}, and needs real numbers")
            if given is not None:
                require_shape(checker, given, leaf, "v")
            seeds.append(g.converted(1.0 if given is None else given, dtype_of(leaf)))
        return seeds

    def _require_one_number(self, output: Any) -> None:
        if not is_operand(output) or any(self._ex.g.decide_equal(size, 1) is not True for size in shape_of(output)):
            found = (
                f"an array of shape {tuple(map(sizes.estimate, shape_of(output)))}"
                if is_array(output)
                else "several values"
            )
            raise bad_type(f"a gradient needs a function that returns one number, not {found}; use vjp or Jacobian")

    def _isolate(self, region: Region) -> list[tuple[Value, Value]]:
        """Backs up the caller's arrays that the call writes. Returns each with its backup."""
        ex, g = self._ex, self._g
        written = {each: node for each, node in effects.outer_writes(region).items() if each not in self._inputs}
        arrays = {each: node for each, node in written.items() if is_array(each)}
        effects.require_disjoint(ex, region, arrays)
        if self._wanted.is_repeated:
            effects.require_same_draws(region)
        if written or effects.ordered_calls(region):
            ex.note_effect()
        backups = [(each, g.copy(each, dense_like(each.array))) for each in arrays]
        lists = (each for each in written if each.type == ObjectType(list))
        self._exits.restore(backups, [(each, g.integer(Length(), [each], 0, sizes.MAX_SIZE)) for each in lists])
        return backups

    def _own_results(self, found: Sequence[Operand | None], models: Sequence[Operand]) -> list[Any]:
        """Each is new, and has the type of its model."""
        g, results, made = self._g, list[Any](), definitions(self._g.region)
        for term, model in zip(found, models, strict=True):
            kind = dense_like(model.array) if is_array(model) else type_of(model)
            if is_array(term) and term in made and is_fresh(term) and not is_read(term) and term not in results:
                results.append(term if term.type == kind else g.new(term, kind))
            else:
                results.append(g.new(0.0 if term is None else term, kind))
        return results

    def _drop_copies(self, kept: Sequence[Value], has_outer_writes: bool) -> None:
        """An argument that is only read needs none."""
        region, substitution = self._g.region, Substitution()
        aliasing = Aliasing(Graph("", [], [], region))
        escaping = {
            source for each in kept if not isinstance(each.type, ScalarType) for source in aliasing.sources(each)
        }
        for copy, original in self._inputs.items():
            if (
                is_array(original)
                and not (has_outer_writes or copy in escaping or aliasing.is_written(copy))
                and original.array.strides == copy.array.strides
            ):
                substitution.values[copy] = original
            if isinstance(original, Value) and original.name.startswith("args["):
                original.name = copy.name
        substitution.apply(region)

    def _splice(self, results: Any, heap: Any, has_outer_writes: bool) -> Any:
        """Goes on from the current block with all that has been emitted."""
        ex, g = self._ex, self._g
        ex.path.heap, held = effects.reachable_heap(ex, heap, results)
        made = definitions(g.region)
        kept = [each for each in with_geometry(held) if each in made]
        if not ex.gradient_orders:
            strip_markers(g.region)
        promote_variables(g.region)
        self._drop_copies(kept, has_outer_writes)
        clean(g.region, kept, g)
        block = ex.path.block
        first, after = BasicBlock(block.facts), BasicBlock(block.facts)
        block.end = Goto(first, [])
        append_blocks(g.region, first).end = Goto(after, [])
        ex.switch_to(ex.path.copy(block=after, is_stale=True))
        return results

    def _fail(self, failure: NeverReturns) -> PathEnded:
        self._ex.path.block.end = Exit(self._g.exit_at(failure.location))
        return PathEnded()

    def run(self) -> tuple[Any, Any]:
        ex, g, trees, mode = self._ex, self._g, self._trees, self._mode
        chosen = self._choose_arguments()
        seeds = self._seeds(chosen, g) if mode == "forward" else []
        # The function gets containers of its own, which it may change.
        for position in self._wanted.positions:
            self._args[position] = trees.map(lambda leaf, path: leaf, self._args[position])
        heap_before = ex.path.heap
        try:
            # Forward mode transposes a custom rule, which is one more derivative of what that calls.
            with apart(ex, (ex.gradient_orders or [0])[-1] + 1 + (mode == "forward")) as entry:
                pair = inline(
                    ex,
                    entry,
                    api.evaluate,
                    self._fn,
                    tuple(self._args),
                    self._kwargs,
                    self._wanted.has_aux,
                    chosen,
                    self._seed,
                )
                output, result = pair if type(pair) is tuple else (None, pair)
                if any(isinstance(each, Union) for each in references([result], contents_by_object(ex.path.heap))):
                    raise bad_type("the structure, rank or dtype of the result depends on the path taken")
                if mode == "gradient":
                    self._require_one_number(result)
                seeds = self._seeds(result, ex.g) if mode in ("reverse", "gradient") else seeds
                outputs, last, heap = trees.leaves(result), ex.path.block, ex.path.heap
        except NeverReturns as failure:
            raise self._fail(failure) from None
        if self._wanted.is_repeated:
            heap = {**{slot: each for slot, each in heap.items() if not slot[0].origin}, **heap_before}
        ex.path.heap = heap

        region = as_region(entry, last, outputs, g)
        backups = self._isolate(region)
        policy = Fault(native.fault_policy() & Fault.RAISES)
        ex.guards.add(Kind.FAULT_POLICY, None, Fault.RAISES, policy)
        redirect_exits(region, g, keeps_faults=bool(policy))
        inputs = list(self._inputs)
        if mode == "value":
            originals = [g.copy(each, each.type) for each in inputs]
            g.region.extend(region[:-1])
            output, product = (
                trees.rebuilt(result, self._own_results(outputs, outputs)),
                trees.rebuilt(chosen, originals),
            )
        else:
            expand_writes(g, region)
            mirror_lists(g, region, effects.reachable_heap(ex, heap, output)[1])
            hoist_hooks(region)
            if mode == "forward":
                product = trees.rebuilt(result, self._own_results(push_forward(g, region, inputs, seeds), outputs))
            else:
                gradients = self._own_results(pull_back(g, region, inputs, seeds), inputs)
                for gradient, name in zip(gradients, self._names, strict=True):
                    gradient.name = name
                product = trees.rebuilt(chosen, gradients)
        for array, backup in backups if self._wanted.is_repeated else ():
            g.assign(array, backup)
        return self._splice((output, product), ex.path.heap, bool(backups))  # type: ignore[no-any-return]
