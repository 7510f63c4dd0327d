"""Typical loop-heavy programs are one graph, whose size does not depend on trip counts."""

import numpy as np
import pytest
from harness import ramp
from one_graph import check_one_graph

import sot
from sot.ir.graph import statements


def time_warp(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1]


def collatz(limit):
    longest = 0
    for n in range(1, limit):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        longest = max(longest, steps)
    return longest


def jacobi(u, limit):
    for step in range(limit):
        new = u.copy()
        new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        if np.abs(new - u).max() < 1e-3:
            return new, step
        u = new
    return u, limit


def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - np.dot(lower[i, :i], lower[i, :i]))
    return lower


KERNELS = {
    time_warp: lambda n: (ramp(n), ramp(n + 3)[::-1]),
    collatz: lambda n: (n,),
    jacobi: lambda n: (ramp(6, 6), n),
    cholesky: lambda n: (np.eye(n) * n + 1,),
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_one_graph(kernel):
    check_one_graph(kernel, KERNELS[kernel](5), KERNELS[kernel](50), ulps=64 * (kernel is cholesky))


@pytest.mark.parametrize("kernel", KERNELS)
def test_graph_size_does_not_depend_on_trip_counts(kernel):
    def size_for(n):
        (graph,) = sot.explain(kernel, *KERNELS[kernel](n)).graphs
        return len(list(statements(graph.body)))

    assert size_for(20) == size_for(400)
