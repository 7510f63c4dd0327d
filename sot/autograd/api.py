"""The transformations. The executor inlines this module, so that they compose and work inside translated functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sot.autograd.calling import (
    Mode,
    Request,
    attach,
    bind,
    derive,
    frozen,
    is_differentiated,
    leaves,
    named_like,
    rebuilt,
    recover,
    request,
    settled,
    takes_one_argument,
)

Function = Callable[..., Any]
Positions = int | Sequence[int]
Names = str | Sequence[str] | None


def grad(
    fn: Function, argnums: Positions = 0, *, has_aux: bool = False, names: Names = None, backend: str = "llvm"
) -> Function:
    """A function that takes `fn`'s arguments and returns the gradient of its result, which is one real number.

    The gradient has the structure of the argument at `argnums`; a tuple of positions gives a tuple of gradients. With
    `has_aux`, `fn` returns `(number, aux)` and this `(gradient, aux)`. `names` are for printed code.
    """
    return named_like(bind(_gradient, request(argnums, has_aux, names, backend, False), fn), fn)  # type: ignore[no-any-return]


def value_and_grad(
    fn: Function, argnums: Positions = 0, *, has_aux: bool = False, names: Names = None, backend: str = "llvm"
) -> Function:
    """Like `grad`, but the function returns `fn`'s result and the gradient."""
    return named_like(bind(_value_and_gradient, request(argnums, has_aux, names, backend, False), fn), fn)  # type: ignore[no-any-return]


def forward_grad(fn: Function, argnums: Positions = 0, *, backend: str = "llvm") -> Function:
    """Like `grad`, with one forward pass for each element of the arguments.

    `fn` may return arrays. Each derivative then has the result's shape followed by the argument's.
    """
    return named_like(bind(_forward_gradient, request(argnums, False, None, backend, True), fn), fn)  # type: ignore[no-any-return]


def jvp(fn: Function, xs: Any, v: Any = None, *, backend: str = "llvm") -> Any:
    """`fn`'s result, and its Jacobian times `v`, which has the structure of `xs` and is all ones by default.

    A tuple or list `xs` holds the arguments; anything else is the one argument.
    """
    return bind(_product, request(0, False, None, backend, False), fn)("forward", xs, v)


def vjp(fn: Function, xs: Any, v: Any = None, *, backend: str = "llvm") -> Any:
    """`fn`'s result, and `v` times its Jacobian. `v` has the structure of the result, and the product that of `xs`."""
    return bind(_product, request(0, False, None, backend, False), fn)("reverse", xs, v)


def custom_vjp(rule: Function) -> Callable[[Function], Function]:
    """Decorates a function, whose derivatives then come from `rule(g, result, *args, **kwargs)`.

    Given the gradient `g` of the result, the rule returns that of each positional argument, or None for zero.
    """
    if not callable(rule):
        raise TypeError(f"custom_vjp takes the rule, which is a function, not a {type(rule).__name__}")

    def decorate(fn: Function) -> Function:
        def with_rule(*args: Any, **kwargs: Any) -> Any:
            return _through_rule(fn, rule, args, kwargs) if is_differentiated() else fn(*args, **kwargs)

        return named_like(with_rule, fn)

    return decorate


def _through_rule(fn: Function, rule: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    copies = frozen(args, fn)  # Held here, so that a write to one stays a write and is noticed.
    output = settled(fn(*copies, **kwargs))
    if not isinstance(output, (tuple, list, dict)):
        return attach(output, functools.partial(rule, **kwargs), args, fn)

    def flat_rule(g: Any, result: Any, *args: Any) -> Any:
        return rule(unflattened(output, g), unflattened(output, result), *args, **kwargs)

    return unflattened(output, attach(flattened(output)[0], flat_rule, args, fn))


def bound(entry: Function, wanted: Request, fn: Function) -> Any:
    def gradient(*args: Any, **kwargs: Any) -> Any:
        return entry(wanted, fn, *args, **kwargs)

    return gradient


def _gradient(wanted: Request, fn: Function, /, *args: Any, **kwargs: Any) -> Any:
    output, gradient = derive(wanted, "gradient", fn, args, kwargs, None)
    return (gradient, output[1]) if wanted.has_aux else gradient


def _value_and_gradient(wanted: Request, fn: Function, /, *args: Any, **kwargs: Any) -> Any:
    return derive(wanted, "gradient", fn, args, kwargs, None)


def _product(wanted: Request, fn: Function, mode: Mode, xs: Any, v: Any) -> Any:
    return derive(wanted, mode, of_one_argument(fn, xs), (xs,), {}, v)


def derive_alone(wanted: Request, fn: Function, mode: Mode, args: Any, kwargs: Any, seed: Any) -> Any:
    return derive(wanted, mode, fn, args, kwargs, seed)


def after_exit(departure: Any, wanted: Request, mode: Mode, fn: Function, args: Any, kwargs: Any, seed: Any) -> Any:
    return recover(departure, wanted, mode, fn, args, kwargs, seed)


def evaluate(fn: Function, args: Any, kwargs: Any, has_aux: bool, *kept: Any) -> Any:
    """The executor forgets containers that nothing refers to, unless they are `kept`."""
    output = fn(*args, **kwargs)
    return output, settled(output, has_aux)


def ruled(rule: Function, g: Any, output: Any, args: Any) -> Any:
    return rule(g, output, *args)


def hooked(hook: Function, g: Any) -> Any:
    changed = hook(g)
    return g if changed is None else changed


def _spread(fn: Function, xs: Any) -> Any:
    return fn(*xs)


def of_one_argument(fn: Function, xs: Any) -> Function:
    is_spread = type(xs) in (tuple, list) and (len(xs) == 1 or not takes_one_argument(fn))
    return functools.partial(_spread, fn) if is_spread else fn


def flattened(tree: Any, is_batched: bool = False) -> Any:
    """All the elements as one row, or with `is_batched` as a row for each item along the first axis."""
    rows = [np.array(leaf, order="C").reshape(len(leaf) if is_batched else 1, -1) for leaf in leaves(tree)]
    return rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)


def _pieces(model: Any, flat: Any) -> Any:
    """Cuts the first axis into a part for each leaf."""
    pieces, start = [], 0
    for leaf in leaves(model):
        pieces.append((leaf, flat[start : start + np.size(leaf)]))
        start += np.size(leaf)
    return tuple(pieces)


def _shaped(piece: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    array = np.array(piece, dtype, order="C").reshape(shape)
    return array if shape else array[()]


def unflattened(model: Any, flat: Any) -> Any:
    return rebuilt(
        model, [_shaped(piece, np.shape(leaf), np.asarray(leaf).dtype) for leaf, piece in _pieces(model, flat)]
    )


def _forward_gradient(wanted: Request, fn: Function, /, *args: Any, **kwargs: Any) -> Any:
    output, xs = derive(wanted, "value", fn, args, kwargs, None)
    count = flattened(xs).size
    columns = np.empty((count, flattened(output).size))
    for index in range(count):
        direction = np.zeros(count)
        direction[index] = 1
        columns[index] = flattened(derive(wanted, "forward", fn, args, kwargs, unflattened(xs, direction))[1])[0]
    derivatives = []
    for x, rows in _pieces(xs, columns):
        blocks = [
            _shaped(block, np.shape(y) + np.shape(x), np.asarray(x).dtype) for y, block in _pieces(output, rows.T)
        ]
        derivatives.append(rebuilt(output, blocks))
    return rebuilt(xs, derivatives)
