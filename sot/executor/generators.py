"""A generator that a `for` loop drives: each step is an inlined call, from one yield to the next.

Steps are atomic, so they have no effects that CPython could not redo. At an exit the generator becomes a real one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sot.executor import calls, executor, iteration, polyfills
from sot.executor.paths import Path
from sot.executor.values import Deferred, Function, Generator, Suspended, Union
from sot.frontend.flow import Flow
from sot.native import UNBOUND
from sot.utils.errors import unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor


def is_lazy(value: Any) -> bool:
    return isinstance(value, Generator) or (isinstance(value, Deferred) and value.function in polyfills.LAZY)


def is_stepped(iterator: Any) -> bool:
    return (
        all(map(is_stepped, iterator.alternatives)) if isinstance(iterator, Union) else isinstance(iterator, Suspended)
    )


def _run(ex: Executor, function: Function, flow: Flow, variables: list[Any]) -> Any:
    """An item and the next state, None at the end, or a union of the two."""
    if not flow.is_reducible:
        raise unsupported("a generator would resume in the middle of a loop")
    return ex.inline(executor.Activation(function, flow), variables, None)


def start(ex: Executor, source: Generator | Deferred) -> Suspended:
    iteration.check_unshared(ex, source)
    if isinstance(source, Deferred):
        source = Generator(calls.polyfill(ex, polyfills.LAZY[source.function]), source.args, ())
    flow = ex.sites.flow(source.function.code)
    variables = calls.bind(ex, source.function, source.args, dict(source.kwargs))
    variables += [UNBOUND] * (len(flow.names) - len(variables))
    state: Suspended = _run(ex, source.function, flow.between_yields(0), variables)[1]
    return state


def suspend(ex: Executor) -> tuple[Any, Suspended]:
    """The item on the stack, and the state in which the running generator goes on."""
    path, flow, function = ex.path, ex.flow, ex.activation.function
    if flow.cleans_up(path.position):
        raise unsupported("a generator yields inside a try or with block")
    position, (*stack, item) = path.position + 1, path.stack
    variables = (value if flow.live[position] >> index & 1 else UNBOUND for index, value in enumerate(path.variables))
    return item, Suspended(function.code, function.owner, position, tuple(variables), (*stack, None))


def step(ex: Executor, state: Suspended) -> tuple[Path | None, Path | None]:
    """The path that has the next state and an item on its stack, and the one on which the generator has ended."""
    flow = ex.sites.flow(state.code).between_yields(state.position)
    result = _run(ex, Function(state.code, state.owner), flow, [*state.variables, state.stack])
    outcomes = result.alternatives if isinstance(result, Union) else (result,)
    yields = [place for place, each in enumerate(outcomes) if each is not None]
    going, done = ex.split(
        ex.g.compare(result.tag, "==", yields[0]) if 0 < len(yields) < len(outcomes) else bool(yields)
    )
    if going:
        going.stack += reversed(outcomes[yields[0]])
    return going, done
