"""Periodic stencils by `roll`: the shallow-water equations by finite volumes."""

import numpy as np

GRAVITY = 9.81
RIGHT, LEFT = -1, 1


def gradient(f, dx):
    f_dx = (np.roll(f, RIGHT, axis=0) - np.roll(f, LEFT, axis=0)) / (2 * dx)
    f_dy = (np.roll(f, RIGHT, axis=1) - np.roll(f, LEFT, axis=1)) / (2 * dx)
    return f_dx, f_dy


def to_faces(f, dx):
    f_dx, f_dy = gradient(f, dx)
    west, east = f + f_dx * dx / 2, np.roll(f - f_dx * dx / 2, RIGHT, axis=0)
    south, north = f + f_dy * dx / 2, np.roll(f - f_dy * dx / 2, RIGHT, axis=1)
    return west, east, south, north


def rusanov_flux(h_l, h_r, u_l, u_r, v_l, v_r):
    speed = np.maximum(np.abs(u_l) + np.sqrt(GRAVITY * h_l), np.abs(u_r) + np.sqrt(GRAVITY * h_r))
    mass = 0.5 * (h_l * u_l + h_r * u_r) - 0.5 * speed * (h_r - h_l)
    normal = 0.5 * (h_l * u_l**2 + h_r * u_r**2 + 0.5 * GRAVITY * (h_l**2 + h_r**2))
    normal -= 0.5 * speed * (h_r * u_r - h_l * u_l)
    along = 0.5 * (h_l * u_l * v_l + h_r * u_r * v_r) - 0.5 * speed * (h_r * v_r - h_l * v_l)
    return mass, normal, along


def apply_fluxes(f, flux_x, flux_y, dx, dt):
    f += dt / dx * (np.roll(flux_x, LEFT, axis=0) - flux_x)
    f += dt / dx * (np.roll(flux_y, LEFT, axis=1) - flux_y)
    return f


def main(depth, t_end, courant=0.2):
    assert depth.ndim == 2 and depth.min() > 0, "the depth must be a positive field"
    dx = 1.0 / depth.shape[0]
    h, hu, hv = depth.copy(), np.zeros_like(depth), np.zeros_like(depth)
    t, steps = 0.0, 0
    while t < t_end:
        u, v = hu / h, hv / h
        dt = min(courant * dx / np.max(np.sqrt(GRAVITY * h) + np.sqrt(u**2 + v**2)), t_end - t)
        h_w, h_e, h_s, h_n = to_faces(h, dx)
        u_w, u_e, u_s, u_n = to_faces(u, dx)
        v_w, v_e, v_s, v_n = to_faces(v, dx)
        mass_x, hu_x, hv_x = rusanov_flux(h_w, h_e, u_w, u_e, v_w, v_e)
        mass_y, hv_y, hu_y = rusanov_flux(h_s, h_n, v_s, v_n, u_s, u_n)
        h = apply_fluxes(h, mass_x, mass_y, dx, dt)
        hu = apply_fluxes(hu, hu_x, hu_y, dx, dt)
        hv = apply_fluxes(hv, hv_x, hv_y, dx, dt)
        t += dt
        steps += 1
        if steps % 20 == 0:
            print(f"t = {t:.4f}, volume = {h.sum() * dx**2:.6f}")
    return h, hu, hv


def make_arguments(rng, large):
    n = 384 if large else 32
    x, y = np.meshgrid(np.linspace(0, 1, n), np.linspace(0, 1, n), indexing="ij")
    return 1 + 0.2 * np.exp(-80 * ((x - 0.4) ** 2 + (y - 0.6) ** 2)), 2.5 / n
