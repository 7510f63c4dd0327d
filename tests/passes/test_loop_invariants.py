"""Invariants that are moved before their loop or cached in it, and the loops and threads around them."""

import queue
import threading
import time

import numpy as np
import pytest
from harness import check, check_calls, observe, ramp

import sot
from sot.ir.graph import Block, Loop, nodes, statements

X = np.abs(ramp(10, 10)) / 8 + 1
MATRIX = X + 30 * np.eye(10)


def explained(function, *args):
    reports = []
    observe(lambda *own: reports.append(sot.explain(function, *own)), args, {})
    return reports[0]


def is_run_once(name, function, *args):
    body = explained(function, *args).graphs[0].body
    found = list(statements(body))
    looped = {node for each in found if isinstance(each, Loop) for node in nodes(each.body)}
    cached = {node for each in found if isinstance(each, Block) and each.runs_once for node in nodes(each.body)}
    named = {node for node in nodes(body) if str(node.op).startswith(name)}
    return bool(looped) and named.isdisjoint(looped - cached)


def inverse_in_loop(a, out, n):
    for i in range(n):
        out[i, 0] = i
        out[i] += np.linalg.inv(a * 2) @ out[i]
        out[i, 1] = np.log(a - 2).sum()


def in_a_nested_branch(a, out, n):
    total = 0.0
    for i in range(n):
        for j in range(i):
            if out[i, j] > 2.5:
                total += np.sort(a)[i, j] + np.linalg.inv(a)[i, j]
                if total > 40:
                    break
        out[i, 0] = total
    return total


def in_a_while_loop(a, out, n):
    x = out[0]
    while x.sum() < n * 1000:
        x = x + np.linalg.inv(a)[0] ** 2 + (a.T @ a)[1] + 100
    return x


def operand_changes(a, out, n):
    for i in range(n):
        out[i] = np.linalg.inv(a)[0]
        a[i, i] += 1


def result_changes(a, out, n):
    for i in range(n):
        inverse = np.linalg.inv(a)
        inverse[0] += 1
        out[i] = inverse[0]


def results_are_listed(a, out, n):
    found = []
    for _ in range(n):
        found.append(np.linalg.inv(a))
    return found


def results_are_carried(a, out, n):
    previous = latest = a
    for _ in range(n):
        previous, latest = latest, np.linalg.inv(a)
    return previous, latest


@pytest.mark.parametrize(
    ("function", "runs_once"),
    [
        *((each, True) for each in (inverse_in_loop, in_a_nested_branch, in_a_while_loop)),
        *((each, False) for each in (operand_changes, result_changes, results_are_listed, results_are_carried)),
    ],
)
def test_loop_invariants(function, runs_once):
    singular = np.ones((10, 10))
    calls = [(MATRIX, X, 6), (MATRIX, X, 0), (singular, X, 0), (singular, X, 5), (MATRIX, X, 12), (MATRIX, MATRIX, 3)]
    check_calls(function, calls, ulps=4096)
    assert is_run_once("inv", function, *calls[0]) == runs_once


def moved_past_a_write(out, a, places, n):
    total = 0.5
    for i in range(n):
        out[i] = total
        total += np.log(a).sum() + np.linalg.inv(a)[0, 0] + np.sort(a)[1, 1]
    return total


def behind_a_check(out, a, places, n):
    for i in range(n):
        out[places[i]] += 1
        out[i] = np.log(a).sum()


def behind_an_invariant_check(out, a, places, n):
    for i in range(n):
        out[i] = 1
        out[i] += np.log(a[places[0]]).sum()


def in_a_loop_that_may_be_empty(out, a, places, n):
    for i in range(n):
        for j in range(i, places[1]):
            out[i] += np.log(a).sum() * j


def views_are_listed(out, a, places, n):
    found = []
    for _ in range(n):
        row = a[0]
        found.append(row)
        out += np.log(row)
    return found


@pytest.mark.parametrize(
    "function",
    [moved_past_a_write, behind_a_check, behind_an_invariant_check, in_a_loop_that_may_be_empty, views_are_listed],
)
def test_an_invariant_warns_and_raises_only_where_it_is_reached(function):
    out, zeros, good, bad = np.zeros(10), X * 0, np.arange(10), np.full(10, -99)
    calls = [(out, MATRIX, good, 9), (out, MATRIX, good, 40), (out, zeros, good, 0), (out, zeros, bad, 8)]
    check_calls(function, [*calls, (out, zeros, good, 8)], ulps=4096)
    assert function is views_are_listed or is_run_once("log", function, *calls[0])
    with np.errstate(all="raise"):
        check(function, out, zeros, good, 9)


def rows(out, a, w, places):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            out[i] += np.tanh(a[i] * j) @ np.exp(w)


def rows_by_a_library_call(out, a, w, places):
    for i in range(len(a)):
        out[i] = np.tanh(a[i] * np.sort(w)).sum()


def chosen_rows(out, a, w, places):
    for i in range(len(a)):
        if places[i] % 3:
            out[i] = np.tanh(a[places[i]] * np.exp(w)).sum()


def chosen_rows_in_steps(out, a, w, places):
    total = 0.0
    for step in range(12):
        for i in range(len(a)):
            out[i] = np.tanh(a[places[i]] * np.exp(w) + total).sum() / w.sum()
        total += out[step]
    return total


def columns(out, a, w, places):
    for j in range(a.shape[1]):
        out[j] = a[3, j] * w.sum() + a[4, j]


def smoothing(out, a, w, places):
    wide, scale = np.zeros(a.size), a.reshape(-1)
    for step in range(40):
        wide += np.exp(scale) * step
    return wide


@pytest.mark.parametrize(
    ("function", "name", "kind"),
    [
        (rows, "exp", "shared loop"),
        (rows_by_a_library_call, "call", "shared loop"),
        (chosen_rows, "exp", "shared loop"),
        (chosen_rows_in_steps, "exp", "shared loop"),
        (columns, "reduce", "vectorised loop"),
        (smoothing, "exp", "band"),
    ],
)
def test_a_loop_with_an_invariant_is_still_independent(function, name, kind):
    args = np.zeros(900), ramp(900, 96) / 16, ramp(96) / 32, np.arange(900)[::-1]
    assert is_run_once(name, function, *args)
    assert kind in [each.kind for each in explained(function, *args).translations[0].loops]
    check_calls(function, [args, (*args[:3], args[3] + 5)], ulps=4096, backends=["llvm"])


def by_queue(data, out, ready, done):
    for step in range(len(out)):
        ready.get()
        out[step] = data.sum()
        done.put(step)


def by_flags(data, out, ready, done):
    for step in range(len(out)):
        while ready[0] <= step:
            pass
        out[step] = data.sum()
        done[0] = step + 1


def by_lock(data, out, lock, state):
    step = 0
    while step < len(out):
        with lock:
            if state[0] > step:
                out[step] = data.sum()
                step = state[1] = step + 1


@pytest.mark.parametrize("function", [by_queue, by_flags, by_lock])
def test_a_synchronised_reader_sees_each_write(function):
    data, out, flags = np.zeros(100), np.zeros(12), np.zeros(2, int)
    ready, done = queue.Queue(), queue.Queue()
    means = {by_queue: (ready, done), by_flags: (flags[:1], flags[1:]), by_lock: (lock := threading.Lock(), flags)}
    reader = threading.Thread(target=sot.symbolic_translate(function), args=(data, out, *means[function]), daemon=True)
    reader.start()
    deadline = time.monotonic() + 60
    for step in range(len(out)):
        with lock:
            data[:], flags[0] = step, step + 1
        ready.put(step)
        while reader.is_alive() and flags[1] <= step and done.qsize() <= step:
            assert time.monotonic() < deadline
            reader.join(0.001)
    reader.join()
    assert out.tolist() == [100 * step for step in range(len(out))]
