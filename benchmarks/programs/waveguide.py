"""Slice stencils updated in place: Maxwell's equations on a Yee grid, with three components on the last axis."""

import numpy as np


def curl(field, forward):
    """Differences look ahead for the electric field, and back for the magnetic one."""
    result = np.zeros(field.shape)
    for axis in range(3):
        low, high = [slice(None)] * 3, [slice(None)] * 3
        low[axis], high[axis] = slice(None, -1), slice(1, None)
        target = low if forward else high
        first, second = (axis + 1) % 3, (axis + 2) % 3
        result[(*target, second)] += field[(*high, first)] - field[(*low, first)]
        result[(*target, first)] -= field[(*high, second)] - field[(*low, second)]
    return result


class Grid:
    def __init__(self, permittivity, courant=0.5):
        if courant > 3**-0.5:
            raise ValueError(f"a Courant number of {courant} is unstable")
        self.courant = courant
        self.inverse_permittivity = 1.0 / permittivity[..., np.newaxis]
        self.fields = np.zeros((2, *permittivity.shape, 3))
        self.E, self.H = self.fields
        self.time_step = 0
        self.probe = []

    def step(self):
        self.E += self.courant * self.inverse_permittivity * curl(self.H, forward=False)
        self.E[2, 1:-1, 1:-1, 2] += np.sin(2 * np.pi * self.time_step / 15)
        self.E[:, 0, :, :] = self.E[:, -1, :, :] = 0
        self.H -= self.courant * curl(self.E, forward=True)
        self.probe.append(self.E[5, 4, 4, 2])
        self.time_step += 1


def main(permittivity, steps):
    grid = Grid(permittivity)
    for step in range(steps):
        grid.step()
        if (step + 1) % 25 == 0:
            print("step", step + 1, "energy", round(float(np.sum(grid.fields**2)), 3))
    return grid.E, grid.H, np.array(grid.probe)


def make_arguments(rng, large):
    permittivity = np.ones((96, 48, 48) if large else (16, 10, 10))
    permittivity[:, 3:-3, 3:-3] = 2.25
    return permittivity, 50
