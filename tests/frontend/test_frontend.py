import argparse
import dis
import inspect
import json.decoder
import textwrap
import types

import pytest

from sot import native
from sot.frontend import decoder
from sot.frontend.flow import Flow
from sot.frontend.resume import Callee, build_resume_code
from sot.translator import Translator


def test_every_opcode_is_handled_or_refused():
    real = {name for name, number in dis.opmap.items() if number < 256 and not name.startswith("INSTRUMENTED")}
    groups = [set(decoder.RULES), decoder.PREFIXES, set(decoder.PAIRS), decoder.REFUSED]
    assert real <= set().union(*groups)
    assert sum(map(len, groups)) == len(set().union(*groups))


def loops(n, *rest, scale=2, **more):
    total = 0
    for i in range(n):
        for j, k in zip(range(i), "abc", strict=False):
            if j == 1:
                continue
            total += j * scale + len(k)
        while total > 5:
            total -= 4
            if total == 3:
                break
        else:
            total += 1
    return total, rest, more


def handlers(n):
    log = []
    for i in range(n):
        try:
            with memoryview(b"ab") as view:
                log.append(view[i] // (i - 1))
        except ZeroDivisionError as error:
            log.append(str(error))
        except IndexError:
            break
        finally:
            log.append(i)
    return log


def closures(n):
    def add(k=1):
        nonlocal n
        n += k

    add(k=2)
    squares = {i: [n * j for j in range(i)] for i in range(3)}
    return squares, any(i > n for i in range(9)), [lambda: i for i in range(2)][0](), f"{n!r:>{n}}"  # noqa: B023, RUF015


def patterns(n):
    first, *others = [n, {"a": n, "b": 0}, (1, 2)]
    found = []
    for each in (first, *others):
        match each:
            case int(k) if 0 < k < 9:
                found.append(k and -k)
            case {"a": a, **rest}:
                found.append((a, rest))
            case [_, *tail]:
                found.append(max(*tail, 0, **{}) or None)  # noqa: PIE804
    return found


def with_free_variable(step):
    def shifted(n):
        return [n + step * i for i in range(n)]

    return shifted


@pytest.mark.parametrize("function", [loops, handlers, closures, patterns, with_free_variable(2)])
def test_frames_stop_and_resume_everywhere(function):
    """With every point closed to translation, the frame passes through the trampoline at each stop."""
    positions = sorted(Flow(function.__code__).order)[1:]
    for stops in (positions, *([position] for position in positions)):
        translator = Translator("numpy")
        start = translator.add_start(function)
        state = start.code
        for position in stops:
            state.point(position, state.flow.depths[position]).closed = True
        state.set_stops(set(stops))
        start.closed = True
        assert native.Wrapper(function, translator)(4) == function(4)
        assert start.resume_code is not None


def _codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


@pytest.mark.parametrize("module", [argparse, json.decoder, textwrap])
def test_library_code_is_decoded(module):
    for code in _codes(compile(inspect.getsource(module), module.__file__, "exec")):
        flow = Flow(code)
        assert all(0 <= depth <= code.co_stacksize for depth in flow.depths.values())
        if code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & inspect.CO_GENERATOR:
            position = list(flow.order)[len(flow.order) // 2]
            for callee in (None, Callee.RESULT_IS_PUSHED) if flow.instructions[position].falls_through else (None,):
                resumed = build_resume_code(flow, position, flow.depths[position], {}, callee)
                assert decoder.variable_names(resumed)[: len(code.co_varnames)] == code.co_varnames


def test_liveness():
    def function(a, b):
        c = a + 1
        try:
            return c()
        except TypeError:
            return b

    flow = Flow(function.__code__)
    assert flow.live[0] == 0b011
    call = next(position for position, each in enumerate(flow.instructions) if each.raw[-1].name == "CALL")
    assert flow.live[call] == 0b010
