"""Traces patterns, by calling them on stand-ins that have no type, and gives them Paddle's `PassDesc` interface."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol

import numpy as np

from sot.ir import sizes
from sot.ir.graph import is_operand
from sot.ops.arguments import shape_of
from sot.ops.primitives import dtype_of
from sot.ops.ufuncs import OPERATORS
from sot.passes.forms import MISSING, canonical, is_mirrored, leaves, named_arguments, output_names, parameters_of

_VALUE_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "shape": shape_of,
    "dtype": dtype_of,
    "ndim": lambda value: len(shape_of(value)),
    "size": lambda value: sizes.product(shape_of(value)),
}
_REFLECTED = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
    "matmul",
)


class Scope(Protocol):
    """What the terms and calls of a rule stand for at one match."""

    def evaluate(self, argument: Any) -> Any: ...

    def argument(self, call: CallTerm, name: str) -> Any: ...


class Sketch:
    """What a pattern or a replacement did with its inputs."""

    def __init__(self, pattern: Sketch | None = None) -> None:
        self.pattern = pattern  # Set for a replacement.
        self.inputs: dict[str, Term] = {}
        self.calls: list[CallTerm] = []
        self.conditions: list[tuple[Attr, Any]] = []
        self.uses_pass_desc = False

    def run(self, function: Callable[..., Any], inputs: Sequence[Term]) -> list[Any]:
        token = _sketch.set(self)
        try:
            result = function(*inputs)
        finally:
            _sketch.reset(token)
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        return [each.single() if isinstance(each, Term) else each for each in outputs]


_sketch: ContextVar[Sketch] = ContextVar("sot.passes")


def _current(*, is_pass_desc: bool) -> Sketch:
    if (sketch := _sketch.get(None)) is None:
        raise RuntimeError("this is for use inside the pattern or the replacement of a pass")
    sketch.uses_pass_desc |= is_pass_desc
    return sketch


def _refuse(self: object, *_: object) -> NoReturn:
    raise TypeError(
        "values and sizes are not known while a pattern is traced; state a condition with Attr(...).EQ(...)"
    )


def _remainder(size: Any, divisor: int) -> Any:
    return size - size // divisor * divisor


def computed(function: Callable[..., Any], *arguments: Any) -> Attr:
    """A function of what terms and attributes turn out to be."""
    return Attr(lambda scope: function(*scope.evaluate(arguments)))


class Attr:
    """An attribute of a matched value or call, or an expression over such."""

    __array_ufunc__ = None
    __bool__ = __iter__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = _refuse
    __hash__ = object.__hash__

    def __init__(self, evaluate: Callable[[Scope], Any], parameter: tuple[CallTerm, str] | None = None) -> None:
        self.evaluate, self.parameter = evaluate, parameter

    def __getitem__(self, index: Any) -> Attr:
        return computed(operator.getitem, self, index)

    def __neg__(self) -> Attr:
        return computed(operator.neg, self)

    def Size(self) -> Attr:
        """The number of items."""
        return computed(len, self)

    def Mod(self, divisor: Any) -> Attr:
        return computed(_remainder, self, divisor)

    __mod__ = Mod

    def EQ(self, other: Any) -> None:
        """The pattern matches only where the two are equal."""
        sketch = _current(is_pass_desc=True)
        if sketch.pattern:
            raise ValueError("a condition belongs in the pattern")
        sketch.conditions.append((self, other))

    def MappedPattern(
        self,
        var: str | Term | None = None,
        op: str | None = None,
        name: str | None = None,
        index: int = 0,
        element_index: int | None = None,
    ) -> None:
        """Sets this attribute of a replacement's op from the pattern's `index`th op of that kind, or from an input."""
        pattern = _current(is_pass_desc=True).pattern
        if not (pattern and self.parameter) or (var is None) == (op is None):
            raise ValueError("MappedPattern sets an attribute of an op of the replacement, from either op= or var=")
        call, own_name = self.parameter
        if op is not None:
            found = [each for each in pattern.calls if canonical(each.function) == canonical(_find_op(op))]
            if not -len(found) <= index < len(found):
                raise ValueError(f"MappedPattern wants {op!r} number {index}, but the pattern has {len(found)}")
            source = found[index].attribute(name or own_name)
        elif isinstance(var, str) and var not in pattern.inputs:
            raise ValueError(f"the pattern has no input {var!r}")
        else:
            source = (var if isinstance(var, Term) else pattern.inputs[str(var)]).Attr(name or own_name)
        call.arguments[own_name] = source if element_index is None else source[element_index]


def _attribute_operator(function: Any, order: int) -> Callable[[Attr, Any], Any]:
    return lambda self, other: (
        NotImplemented if isinstance(other, Term) else computed(function, *(self, other)[::order])
    )


for _name in ("add", "sub", "mul", "truediv", "floordiv"):
    setattr(Attr, f"__{_name}__", _attribute_operator(getattr(operator, _name), 1))
    setattr(Attr, f"__r{_name}__", _attribute_operator(getattr(operator, _name), -1))


class CallTerm:
    """A call in a pattern or a replacement. If it is open, arguments that it leaves out match anything."""

    def __init__(self, function: Any, arguments: dict[str, Any], *, is_open: bool) -> None:
        self.function = function if function in OPERATORS or is_mirrored(function) else canonical(function)
        self.canonical, self.arguments, self.is_open = canonical(function), arguments, is_open
        self.name = getattr(self.canonical, "__name__", "")
        self.rebound: dict[str, Term | None] = {}
        self._terms: dict[int | None, Term] = {}
        _current(is_pass_desc=is_open).calls.append(self)

    def term(self, item: int | None) -> Term:
        return self._terms.setdefault(item, Term(call=self, item=item))

    def parameter(self, name: str) -> str:
        known = [*parameters_of(self.canonical).defaults, *self.arguments]
        for each in (name, name.strip().lower()):
            if each in known:
                return each
        raise ValueError(f"{self.name} has no attribute {name!r}; it has {', '.join(dict.fromkeys(known))}")

    def attribute(self, name: str) -> Attr:
        name = self.parameter(name)
        return Attr(lambda scope: scope.argument(self, name), (self, name))

    def outputs(self) -> dict[str, Term]:
        names = output_names(self.canonical, self.arguments)
        own = {name: self.term(item) for item, name in enumerate(names)} if names else {"Out": self.term(None)}
        return {name: term for name, term in {**own, **self.rebound}.items() if term is not None}


def _call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    call = CallTerm(function, named_arguments(function, args, kwargs), is_open=False)
    outputs = call.outputs()
    return outputs["Out"] if "Out" in outputs else _Results(outputs)


class _Results(tuple[Any, ...]):
    """Like the named tuples of `np.linalg`."""

    def __new__(cls, outputs: dict[str, Term]) -> _Results:
        results = super().__new__(cls, outputs.values())
        vars(results).update(outputs)
        return results


class Term:
    """An input of a pattern, or the result of a call. NumPy's functions, operators and methods apply to it."""

    __bool__ = __len__ = __index__ = __float__ = _refuse

    def __init__(self, name: str = "", call: CallTerm | None = None, item: int | None = None) -> None:
        self.name, self.call, self.item = name, call, item

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs or method == "at":
            raise TypeError("a pattern cannot write to an array")
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("a pattern cannot write to an array")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a pattern cannot convert its values with np.array, np.asarray or the like")

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return _call(function, args, kwargs)

    def __getitem__(self, index: Any) -> Any:
        return _call(operator.getitem, (self, index), {})

    def __iter__(self) -> Iterator[Term]:
        outputs = self.call.outputs() if self.call and self.item is None else {}
        return iter(outputs.values()) if len(outputs) > 1 else _refuse(self)

    def __getattr__(self, name: str) -> Any:
        if name in _VALUE_ATTRIBUTES:
            return computed(_VALUE_ATTRIBUTES[name], self)
        if name in ("T", "real", "imag"):
            return _call(np.transpose if name == "T" else getattr(np, name), (self,), {})
        if name.startswith("_") or not callable(method := getattr(np.ndarray, name, None)):
            raise AttributeError(f"the arrays of a pattern have no attribute {name!r}")
        return lambda *args, **kwargs: _call(method, (self, *args), kwargs)

    def single(self) -> Term:
        """An op that is used as a value stands for its only output."""
        if not self.call or self.item is not None:
            return self
        outputs = self.call.outputs()
        if len(outputs) != 1:
            raise ValueError(f"{self.call.name} has the outputs {', '.join(outputs)}; pick one with Output")
        return next(iter(outputs.values()))

    def _op(self, method: str) -> CallTerm:
        _current(is_pass_desc=True)
        if not self.call:
            raise ValueError(f"{method} is for ops, and {self.name} is an input")
        return self.call

    def Attr(self, name: str) -> Attr:
        """An argument of the op that made this value, or else the value's `shape`, `dtype`, `ndim` or `size`."""
        _current(is_pass_desc=True)
        if self.call and (name not in _VALUE_ATTRIBUTES or name in self._own_parameters()):
            return self.call.attribute(name)
        if (measure := _VALUE_ATTRIBUTES.get(name.strip().lower())) is None:
            raise ValueError(f"an input has no attribute {name!r}; it has {', '.join(_VALUE_ATTRIBUTES)}")
        return computed(measure, self)

    def _own_parameters(self) -> list[str]:
        """An optional `dtype` or `shape` would hide the result's, so it counts only on an op that was named."""
        assert self.call
        defaults = parameters_of(self.call.canonical).defaults
        is_named = self.call.is_open and not isinstance(self.call.canonical, np.ufunc)
        return [name for name, default in defaults.items() if is_named or default is MISSING]

    def SetAttr(self, name: str, value: Any) -> None:
        """In a pattern the op must have this argument; in a replacement it gets it."""
        call = self._op("SetAttr")
        call.arguments[call.parameter(name)] = value

    def Outputs(self) -> dict[str, Term]:
        return self._op("Outputs").outputs()

    def Output(self, name: str | int) -> Term:
        outputs = self.Outputs()
        for number, (known, term) in enumerate(outputs.items()):
            if str(name).strip().lower() in (known.lower(), str(number)):
                return term
        raise ValueError(f"{self._op('Output').name} has no output {name!r}; it has {', '.join(outputs)}")

    def SetOutputs(self, **outputs: Term | None) -> None:
        """Drops an output, for None, or lets it stand for another value."""
        call = self._op("SetOutputs")
        for name, term in outputs.items():
            chosen = self.Output(name)
            if not isinstance(term, Term | None):
                raise TypeError(f"an output is set to a value of the pattern or None, not {term!r}")
            call.rebound[next(known for known, each in call.outputs().items() if each is chosen)] = term


def _term_operator(function: Any, order: int) -> Callable[..., Any]:
    return lambda *operands: _call(function, operands[::order], {})


for _function in (*OPERATORS, operator.matmul):
    _name = _function.__name__.rstrip("_")
    setattr(Term, f"__{_name}__", _term_operator(_function, 1))
    if _name in _REFLECTED:
        setattr(Term, f"__r{_name}__", _term_operator(_function, -1))


def _find_op(name: str) -> Any:
    homes = (np, np.linalg, np.fft, np.ndarray)
    key = name.strip().lower().rpartition(".")[2]
    if key == "getitem":
        return operator.getitem
    for home in homes[1:] if "." in name.removeprefix("np.").removeprefix("numpy.") else homes:
        if key in dir(home) and callable(function := getattr(home, key)):
            return function
    known = [each for home in homes for each in dir(home) if not each.startswith("_")]
    raise ValueError(f"there is no op {name!r}; the nearest is {difflib.get_close_matches(key, known, 1, 0)[0]!r}")


def _named_op(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Term:
    call = CallTerm(function, named_arguments(function, args, {}), is_open=True)
    parameters = parameters_of(call.canonical)
    for name, value in kwargs.items():
        is_slot = name not in parameters.defaults and any(isinstance(each, Term) for each in leaves(value))
        free = [each for each in parameters.positional if each not in call.arguments and each not in kwargs]
        call.arguments[free[0] if is_slot and free else call.parameter(name)] = value
    return call.term(None)


class _Ops:
    """`OP.sum(x)` is `np.sum` with any `axis`. Inputs may be given under any keywords, such as `X=` and `Y=`."""

    def __getattr__(self, name: str) -> Callable[..., Term]:
        if name.startswith("_"):
            raise AttributeError(name)
        _current(is_pass_desc=True)
        function = _find_op(name)
        return lambda *args, **kwargs: _named_op(function, args, kwargs)


class PassDesc:
    """`PassDesc.OP.<name>(...)` names a function of `np`, `np.linalg` or `np.fft`, an array method, or `getitem`."""

    OP = _Ops()


def check_constant(constant: Any) -> None:
    is_plain = constant is None or constant is Ellipsis or isinstance(constant, str | type | np.dtype | Attr)
    if not (is_plain or is_operand(constant)):
        raise TypeError(f"a constant of type {type(constant).__name__} cannot be part of it; make it an input")
