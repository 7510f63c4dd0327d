"""Recovers the conductivity and the heat loss of a rod from its final temperatures.

The solver is plain NumPy and works in place. sot differentiates it for SciPy's optimiser.
"""

import time

import numpy as np
from scipy.optimize import minimize

from sot.autograd import value_and_grad

PLACES = np.linspace(0, 1, 101)
START = np.sin(np.pi * PLACES) + 0.5 * np.sin(4 * np.pi * PLACES)


def solve(coefficients):
    left, right, loss = coefficients
    conductivity = left + (right - left) * PLACES[1:-1]
    u = START.copy()
    for _ in range(300):
        u[1:-1] += conductivity * (u[2:] - 2 * u[1:-1] + u[:-2])
        u *= 1 - loss / 300
    return u


def misfit(coefficients, measured):
    return np.sum((solve(coefficients) - measured) ** 2)


def main():
    truth = np.array([0.15, 0.35, 0.4])
    measured, objective = solve(truth), value_and_grad(misfit)
    started = time.perf_counter()
    fit = minimize(objective, [0.25, 0.25, 0.1], (measured,), jac=True, bounds=[(0, 0.5), (0, 0.5), (0, 1)], tol=1e-14)
    print(f"true {truth}, fitted {fit.x.round(6)}")
    print(f"{fit.nfev} gradients in {time.perf_counter() - started:.2f} s, compiling included")
    return fit.x, truth


if __name__ == "__main__":
    main()
