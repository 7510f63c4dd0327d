"""What the traced half of this package calls. In CPython these run as written; the executor has its own handlers."""

from __future__ import annotations

import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, Literal, TypeVar

import numpy as np

from sot import native
from sot.api import new_translator
from sot.autograd.errors import GradientError
from sot.autograd.trees import Trees
from sot.ir.graph import Location
from sot.points import Point
from sot.translator import MAX_ENTRIES, Translator
from sot.utils.errors import Reason
from sot.utils.settings import ENV_ALLOW_DYNAMIC_SHAPE

T = TypeVar("T")

# "gradient" is "reverse" for one number, and "value" only evaluates.
Mode = Literal["value", "forward", "reverse", "gradient"]

_MOST_FUNCTIONS = 256
_TREES = Trees()


@dataclass(frozen=True)
class Request:
    argnums: int | tuple[int, ...]
    has_aux: bool
    names: tuple[str, ...]
    backend: str
    is_repeated: bool  # The function is run many times, so its writes are discarded.

    @property
    def positions(self) -> tuple[int, ...]:
        return self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)


_one_request = functools.cache(Request)  # Guards compare them by identity.


def request(argnums: Any, has_aux: Any, names: Any, backend: Any, is_repeated: bool) -> Request:
    several = isinstance(argnums, tuple | list | range)
    positions = tuple(argnums) if several else (argnums,)
    if not positions or not all(isinstance(each, int | np.integer) and type(each) is not bool for each in positions):
        raise TypeError(f"argnums is the position of an argument, or a tuple of positions, not {argnums!r}")
    given = () if names is None else tuple(names) if isinstance(names, tuple | list) else (names,)
    if not all(isinstance(each, str) and each.strip().isidentifier() for each in given) or len(given) not in (
        0,
        len(positions),
    ):
        raise ValueError(f"names has one identifier for each differentiated argument, not {names!r}")
    chosen = tuple(map(int, positions)) if several else int(argnums)
    return _one_request(chosen, bool(has_aux), tuple(map(str.strip, given)), backend, is_repeated)


class GradientTranslator(Translator):
    """Compiles one graph or raises. A gradient cannot fall back, so it makes room for new entries instead."""

    def translate(self, point: Point, function: FunctionType, slots: Sequence[Any]) -> None:
        if point.entries >= MAX_ENTRIES:
            self.forget_entries()
        try:
            super().translate(point, function, slots)
        except GradientError:
            if not point.history:
                raise
            # Sizes and ints that have become variables can prevent the unrolling that a first call would do.
            with ENV_ALLOW_DYNAMIC_SHAPE.guard(False):
                super().translate(point, function, slots)
        finally:
            point.closed = False

    def forget_entries(self) -> None:
        for point in list(self.starts.values()):
            point.forget_entries()


def _identity_of(fn: Any) -> Any:
    """The same for callables that share their code, such as the closures of one `lambda`."""
    if isinstance(fn, functools.partial):
        return tuple(map(_identity_of, filter(callable, (fn.func, *fn.args))))
    function = fn._function if isinstance(fn, native.Wrapper) else getattr(fn, "__func__", fn)
    code = getattr(function, "__code__", None)
    return (id(code), code) if isinstance(code, CodeType) else type(fn)


@functools.lru_cache(_MOST_FUNCTIONS)
def _translator(template: CodeType, entry: Any, wanted: Request, identity: Any) -> Translator:
    translator = new_translator(wanted.backend, kind=GradientTranslator)
    translator.static_code = template.replace()  # Each code object has its own cache.
    return translator


def bind(entry: Callable[..., Any], wanted: Request, fn: Any) -> Any:
    """`functools.partial(entry, wanted, fn)`, compiled."""
    from sot.autograd.api import bound

    if not callable(fn):
        raise TypeError(f"sot differentiates functions and other callables, not {type(fn).__name__} objects")
    function = bound(entry, wanted, fn)
    translator = _translator(function.__code__, entry, wanted, _identity_of(fn))
    assert translator.static_code
    function.__code__ = translator.static_code
    wrapper: Any = native.Wrapper(function, translator)
    wrapper.__sot_passes__ = ""
    wrapper.__sot_recipe__ = fn, _bind_copy, entry, wanted
    return wrapper


def _bind_copy(fn: Any, entry: Callable[..., Any], wanted: Request) -> Any:
    return named_like(bind(entry, _one_request(*astuple(wanted)), fn), fn)


def derive(wanted: Request, mode: Mode, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], seed: Any) -> Any:
    """Returns `fn(*args, **kwargs)`, and the product of its Jacobian with the seed.

    CPython gets here only if the code around the call could not be compiled with it.
    """
    from sot.autograd.api import derive_alone

    return bind(derive_alone, wanted, fn)(mode, args, kwargs, seed)


@dataclass(frozen=True)
class Departure:
    """Where a gradient's graph was left."""

    location: Location
    translator: weakref.ref[Any]
    give_up_guess: Callable[[Any], None] | None


def recover(departure: Departure, wanted: Request, mode: Mode, fn: Any, args: Any, kwargs: Any, seed: Any) -> Any:
    """Takes the place of `derive` after an exit, with the arrays as they were before it."""
    translator = departure.translator()
    if departure.give_up_guess:
        if isinstance(translator, GradientTranslator):
            departure.give_up_guess(SimpleNamespace())
            translator.forget_entries()
        return derive(wanted, mode, fn, args, kwargs, seed)
    chosen = {each % len(args) for each in wanted.positions}
    fn(
        *(copy.deepcopy(each) if wanted.is_repeated or index in chosen else each for index, each in enumerate(args)),
        **kwargs,
    )
    detail = "CPython had to take over here, and what it runs cannot be differentiated"
    raise GradientError(Reason.LEFT_GRAPH, detail, *departure.location[:2])


def stop_gradient(x: T) -> T:
    """A copy of `x` that counts as a constant. Lists, tuples and dicts are copied with all that they hold."""
    copied: T = _TREES.map(lambda leaf, path: leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf, x)
    return copied


def register_hook(x: T, hook: Callable[[Any], Any]) -> T:
    """Has reverse mode call `hook` with the gradient of `x`. What it returns, unless None, is used instead.

    Returns `x`. Outside a gradient it does nothing.
    """
    if not callable(hook):
        raise TypeError(f"a hook is a function of the gradient, not a {type(hook).__name__}")
    return x


def is_traced() -> bool:
    return False


def is_differentiated() -> bool:
    return False


def frozen(args: T, fn: Any) -> T:
    """The arguments for a function with a custom rule."""
    return args


def attach(output: T, rule: Callable[..., Any], args: tuple[Any, ...], fn: Any) -> T:
    """The output, with derivatives that come from the rule."""
    return output


def settled(output: T, has_aux: bool = False) -> T:
    """The output, with leaves whose type does not depend on the path taken."""
    return output


def named_like(function: T, model: Any) -> T:
    return functools.update_wrapper(function, model, updated=())  # type: ignore[arg-type, return-value]


def has_one_parameter(code: CodeType) -> bool:
    return code.co_argcount == 1 and not code.co_flags & inspect.CO_VARARGS


def takes_one_argument(fn: Any) -> bool:
    return isinstance(fn, FunctionType) and has_one_parameter(fn.__code__)


def leaves(tree: Any) -> tuple[Any, ...]:
    return _TREES.leaves(tree)


def rebuilt(model: Any, items: Sequence[Any]) -> Any:
    return _TREES.rebuilt(model, items)
