"""Tiny matrices in a long loop: an extended Kalman filter follows a vehicle by its ranges to beacons."""

import math

import numpy as np


def wrap_angle(angle):
    return (angle + math.pi) % (2 * math.pi) - math.pi


class ExtendedKalmanFilter:
    def __init__(self, dt, process_noise, sensor_noise):
        if dt <= 0:
            raise ValueError(f"dt must be positive, got {dt}")
        self.dt = dt
        self.x = np.zeros(4)  # x, y, heading, speed
        self.P = np.eye(4)
        self.Q = np.diag(process_noise) ** 2
        self.R = np.diag(sensor_noise) ** 2

    def predict(self, acceleration, turn_rate):
        heading, speed = self.x[2], self.x[3]
        c, s = math.cos(heading), math.sin(heading)
        F = np.array(
            [
                [1.0, 0.0, -self.dt * speed * s, self.dt * c],
                [0.0, 1.0, self.dt * speed * c, self.dt * s],
                [0.0, 0.0, 1.0, 0.0],
                [0.0, 0.0, 0.0, 1.0],
            ]
        )
        self.x = self.x + self.dt * np.array([speed * c, speed * s, turn_rate, acceleration])
        self.P = F @ self.P @ F.T + self.Q

    def update(self, z, beacon):
        z = np.asarray(z, dtype=float)
        if z.shape != (2,):
            raise ValueError("a measurement is a range and a bearing")
        dx, dy = beacon - self.x[:2]
        q = dx**2 + dy**2
        distance = math.sqrt(q)
        H = np.array([[-dx / distance, -dy / distance, 0, 0], [dy / q, -dx / q, -1, 0]])
        residual = z - np.array([distance, math.atan2(dy, dx) - self.x[2]])
        residual[1] = wrap_angle(residual[1])
        S = H @ self.P @ H.T + self.R
        K = self.P @ H.T @ np.linalg.inv(S)
        self.x = self.x + K @ residual
        self.P = (np.eye(4) - K @ H) @ self.P


def main(controls, measurements, beacons):
    ekf = ExtendedKalmanFilter(0.1, [0.05, 0.05, 0.01, 0.1], [0.2, 0.02])
    estimates = []
    for step, (control, seen) in enumerate(zip(controls, measurements, strict=True)):
        ekf.predict(*control)
        for z, beacon in zip(seen, beacons, strict=True):
            if not np.isnan(z[0]):
                ekf.update(z, beacon)
        estimates.append(ekf.x.copy())
        if step % 500 == 0:
            print(f"step {step}: position error {np.sqrt(np.trace(ekf.P[:2, :2])):.3f} m")
    return np.array(estimates), ekf.P


def make_arguments(rng, large):
    steps = 4000 if large else 200
    beacons = np.array([[40.0, 0.0], [-30.0, 45.0], [0.0, -35.0]])
    controls = np.column_stack([np.where(np.arange(steps) < 10, 1.0, 0.0), np.full(steps, 0.1)])
    speed, heading = 0.1 * np.cumsum(controls, axis=0).T
    position = 0.1 * np.cumsum(speed * np.exp(1j * heading))
    offset = beacons @ [1, 1j] - position[:, None]
    measurements = np.stack([np.abs(offset), np.angle(offset) - heading[:, None]], axis=-1)
    measurements += rng.normal(0, [0.2, 0.02], measurements.shape)
    measurements[rng.random((steps, 3)) < 0.1] = np.nan
    return controls, measurements, beacons
