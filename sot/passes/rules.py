"""Makes rules of (pattern, replacement) pairs, and keeps the passes that users register."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, overload

from sot.passes.forms import leaves, map_leaves
from sot.passes.patterns import CallTerm, Sketch, Term, check_constant
from sot.utils.errors import PassError

F = TypeVar("F", bound=Callable[[], Any])


def _reachable(outputs: list[Any]) -> tuple[set[Term], set[CallTerm]]:
    """Also checks the constants on the way, and lets each op that is used as a value stand for its output."""
    terms: set[Term] = set()
    calls: set[CallTerm] = set()
    pending = leaves(outputs)
    while pending:
        leaf = pending.pop()
        if not isinstance(leaf, Term):
            check_constant(leaf)
            continue
        terms.add(leaf)
        if (call := leaf.call) and call not in calls:
            calls.add(call)
            for name, argument in call.arguments.items():
                call.arguments[name] = map_leaves(lambda x: x.single() if isinstance(x, Term) else x, argument)
            pending += leaves(list(call.arguments.values()))
    return terms, calls


def _input_names(pattern: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(pattern).parameters.values()
    required = [each for each in parameters if each.default is each.empty]
    if any(each.kind not in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in required):
        raise TypeError("its inputs must be plain positional parameters")
    return [each.name for each in required]


class Rule:
    """An exact rule is one of sot's own: it is passed over where its result would have another type."""

    def __init__(
        self, name: str, pattern: Callable[..., Any], replacement: Callable[..., Any], *, is_exact: bool = False
    ) -> None:
        self.name, self.replacement, self.is_exact = name, replacement, is_exact
        self.sketch = Sketch()
        try:
            self.sketch.inputs = {each: Term(each) for each in _input_names(pattern)}
            self.inputs = list(self.sketch.inputs.values())
            self.outputs: list[Term] = self.sketch.run(pattern, self.inputs)
            self._check_pattern()
        except Exception as error:  # Whatever the user's function raises.
            raise PassError(name, f"the pattern is malformed: {error}") from error
        try:
            self.replacing_terms = self._sketch_replacement()
        except Exception as error:
            raise PassError(name, f"the replacement is malformed: {error}") from error

    def _check_pattern(self) -> None:
        if not self.outputs or not all(isinstance(each, Term) and each.call for each in self.outputs):
            raise ValueError("it must return one or more results of NumPy operations on its inputs")
        if len(set(self.outputs)) < len(self.outputs):
            raise ValueError("it returns one result twice")
        terms, calls = _reachable(self.outputs)
        if unused := [each.name for each in self.inputs if each not in terms]:
            raise ValueError(f"its result does not depend on {', '.join(unused)}")
        self.sketch.calls = [each for each in self.sketch.calls if each in calls]

    def _sketch_replacement(self) -> list[Any] | None:
        """None for plain Python, which is traced at each match, when its arguments have types."""
        try:
            inspect.signature(self.replacement).bind(*self.inputs)
        except TypeError as error:
            raise TypeError(f"it must take the pattern's {len(self.inputs)} inputs, but: {error}") from None
        except ValueError:  # It has no signature.
            pass
        sketch = Sketch(self.sketch)
        try:
            outputs = sketch.run(self.replacement, self.inputs)
        except Exception:
            if sketch.uses_pass_desc or self.is_exact:
                raise
            return None
        if any(each is None for each in outputs):
            raise ValueError("it returns None")
        if len(outputs) != len(self.outputs):
            raise ValueError(f"it has {len(outputs)} outputs, and the pattern has {len(self.outputs)}")
        if not (sketch.uses_pass_desc or self.is_exact):
            return None
        _reachable(outputs)
        return outputs

    def constrain(self, name: str, spec: Any) -> None:
        term = self.sketch.inputs[name]
        fixed = [(term.shape[axis], size) for axis, size in enumerate(spec.shape) if size is not None]
        self.sketch.conditions[:0] = [(term.ndim, len(spec.shape)), (term.dtype, spec.dtype), *fixed]


REGISTERED: dict[str, tuple[Rule, ...]] = {}  # By the name in lower case. Guards read it.


def _pairs(name: str, function: Callable[[], Any]) -> list[Any]:
    def is_pair(candidate: Any) -> bool:
        return isinstance(candidate, tuple | list) and len(candidate) == 2 and all(map(callable, candidate))

    try:
        returned = function()
    except Exception as error:
        raise PassError(name, f"calling it without arguments raised {error!r}") from error
    pairs = [returned] if is_pair(returned) else returned
    if not (isinstance(pairs, tuple | list) and pairs and all(map(is_pair, pairs))):
        raise PassError(name, f"it must return two functions, or a list of such pairs, not {returned!r}")
    return list(pairs)


def _constrain(name: str, rules: tuple[Rule, ...], input_specs: Any) -> None:
    from sot.static import InputSpec  # It is built on the translator.

    if not (isinstance(input_specs, Mapping) and all(isinstance(each, InputSpec) for each in input_specs.values())):
        raise PassError(name, f"input_specs maps names of inputs to sot.InputSpec objects; it is {input_specs!r}")
    for key, spec in input_specs.items():
        concerned = [rule for rule in rules if key in rule.sketch.inputs]
        if not concerned:
            raise PassError(name, f"input_specs names {key!r}, which is no input of a pattern")
        for rule in concerned:
            rule.constrain(key, spec)


@overload
def RegisterPass(function: F, input_specs: Mapping[str, Any] | None = None) -> F: ...
@overload
def RegisterPass(*, input_specs: Mapping[str, Any] | None = None) -> Callable[[F], F]: ...
def RegisterPass(function: Any = None, input_specs: Mapping[str, Any] | None = None) -> Any:
    """Registers, under its name, a function that returns (pattern, replacement) or a list of such pairs.

    `input_specs` maps inputs of the patterns to the `InputSpec` that they must fit. A name that is registered again
    gets the new rules, also in functions that are already compiled.
    """
    if function is None:
        return lambda function: RegisterPass(function, input_specs)
    name = getattr(function, "__name__", None)
    if not (callable(function) and isinstance(name, str) and name.isidentifier()):
        raise PassError(str(name or function), "a pass is a function that has a name")
    rules = tuple(Rule(name, *pair) for pair in _pairs(name, function))
    if input_specs is not None:
        _constrain(name, rules, input_specs)
    REGISTERED[name.lower()] = rules
    return function


def registered_keys(passes: Any) -> tuple[str, ...]:
    """The keys of passes that are given as functions, as names, or as names separated by commas."""
    given = passes if isinstance(passes, Iterable) and not isinstance(passes, str) else [passes]
    names = []
    for each in given:
        text = each if isinstance(each, str) else getattr(each, "__name__", None) if callable(each) else None
        if not isinstance(text, str):
            raise TypeError(f"a pass is given by its name or its function, not as {each!r}")
        names += text.replace(";", " ").replace(",", " ").split()
    for name in names:
        if name.lower() not in REGISTERED:
            nearest = difflib.get_close_matches(name.lower(), REGISTERED, 1, 0)
            advice = f"the nearest is {REGISTERED[nearest[0]][0].name!r}" if nearest else "use sot.passes.RegisterPass"
            raise PassError(name, f"it is not registered; {advice}")
    return tuple(dict.fromkeys(name.lower() for name in names))
