"""Masks: a population of adaptive integrate-and-fire neurons, each resting, integrating or firing."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Parameters:
    rest: float = -65.0
    threshold: float = -50.0
    reset: float = -68.0
    tau: float = 10.0
    tau_adaptation: float = 100.0
    refractory_period: float = 2.0
    dt: float = 0.25


class Population:
    def __init__(self, size, parameters=None):
        self.p = parameters or Parameters()
        self.voltage = np.full(size, self.p.rest)
        self.adaptation = np.zeros(size)
        self.refractory = np.zeros(size)
        self.spike_counts = np.zeros(size, dtype=int)

    def step(self, current):
        p = self.p
        resting = self.refractory > 0
        self.refractory[resting] -= p.dt
        active = ~resting
        v, w = self.voltage[active], self.adaptation[active]
        self.voltage[active] = v + p.dt / p.tau * (p.rest - v - w + current[active])
        self.adaptation[active] = w - p.dt * w / p.tau_adaptation
        fired = active & (self.voltage >= p.threshold)
        if fired.any():
            self.voltage[fired] = p.reset
            self.adaptation[fired] += 1.5
            self.refractory[fired] = p.refractory_period
            self.spike_counts[fired] += 1
        return np.count_nonzero(fired), self.voltage[active].mean()


def main(drive, steps):
    if not np.all(np.isfinite(drive)):
        raise ValueError("the drive has missing values")
    population = Population(len(drive))
    rates, voltages = np.zeros(steps), np.zeros(steps)
    inhibition = 0.0
    for step in range(steps):
        fired, voltages[step] = population.step(drive - inhibition)
        rates[step] = fired / len(drive)
        inhibition = 0.9 * inhibition + 20 * rates[step]
        if step % 100 == 0:
            print(f"{step * population.p.dt:.0f} ms: {population.spike_counts.sum()} spikes")
    return rates, voltages, population.spike_counts


def make_arguments(rng, large):
    return rng.uniform(10, 45, 100_000 if large else 200), 200
