"""Pairwise broadcast, then reduce: Lennard-Jones particles in a periodic box."""

import numpy as np


class Simulation:
    def __init__(self, positions, velocities, box, cutoff=2.5):
        if positions.shape != velocities.shape:
            raise ValueError(f"shapes differ: {positions.shape} and {velocities.shape}")
        self.positions, self.velocities = positions.copy(), velocities.copy()
        self.box, self.cutoff = box, cutoff
        self.forces, self.potential = self.interact()

    def interact(self):
        offsets = self.positions[:, np.newaxis, :] - self.positions[np.newaxis, :, :]
        offsets -= self.box * np.round(offsets / self.box)
        r2 = np.sum(offsets**2, axis=-1)
        np.fill_diagonal(r2, np.inf)
        inverse6 = np.where(r2 < self.cutoff**2, 1.0 / r2**3, 0.0)
        strength = 24 * (2 * inverse6**2 - inverse6) / r2
        return np.sum(strength[:, :, np.newaxis] * offsets, axis=1), 2 * np.sum(inverse6**2 - inverse6)

    @property
    def energy(self):
        return self.potential + 0.5 * np.sum(self.velocities**2)

    def step(self, dt):
        self.velocities += 0.5 * dt * self.forces
        self.positions = (self.positions + dt * self.velocities) % self.box
        self.forces, self.potential = self.interact()
        self.velocities += 0.5 * dt * self.forces


def main(positions, velocities, box, steps):
    simulation = Simulation(positions, velocities, box)
    for step in range(steps):
        simulation.step(0.004)
        if step % 50 == 0:
            print(f"step {step}: energy {simulation.energy:.4f}")
    return simulation.positions, simulation.velocities, simulation.energy


def make_arguments(rng, large):
    side = 9 if large else 3
    lattice = 1.2 * (np.indices((side,) * 3).reshape(3, -1).T.copy() + 0.5)
    return (
        lattice + rng.normal(0, 0.03, lattice.shape),
        rng.normal(0, 0.5, lattice.shape),
        1.2 * side,
        10 if large else 100,
    )
