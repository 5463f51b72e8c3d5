"""The formulas that read the same in every peer. `xp` is `numpy`, or a library like it."""

import math

ANGLE = 0.3
SPHERES = ((0, 1, 5, 1), (-2, 0.75, 4, 0.75), (2, 0.5, 3.5, 0.5))
RAY_STEPS = 64
ORBIT_STEPS = 256
STEPS_TOGETHER = 32


def ewchain(xp, x):
    v = x
    for _ in range(8):
        v = xp.tanh(v * v + x)
    return v


def grid(xp, n):
    """A column of the rows' numbers, and a row of the columns'."""
    numbers = xp.arange(n, dtype=xp.float32)
    return numbers[:, None], numbers[None, :]


def warp(xp, image, r, c, as_index):
    """The rotated image at these rows and columns."""
    n, cos, sin = image.shape[0], math.cos(ANGLE), math.sin(ANGLE)
    x = xp.clip(c * cos + (r * sin + (n - 1) / 2 * (1 - cos - sin)), 0, n - 1)
    y = xp.clip((r * cos + (n - 1) / 2 * (1 - cos + sin)) - c * sin, 0, n - 1)
    left, top = xp.clip(xp.floor(x), None, n - 2), xp.clip(xp.floor(y), None, n - 2)
    flat, corner = image.reshape(-1), as_index(top * n + left)
    a, b, d, e = (flat[corner + offset] for offset in (0, 1, n, n + 1))
    across = x - left
    upper, lower = a + across * (b - a), d + across * (e - d)
    return upper + (y - top) * (lower - upper)


def rays(xp, n, r, c):
    right, up = (2 * c + 1) / n - 1, 1 - (2 * r + 1) / n
    scale = 1 / xp.sqrt(right * right + up * up + 1.4**2)
    return right * scale, up * scale, 1.4 * scale


def march(xp, steps, t, going, dx, dy, dz):
    for _ in range(steps):
        x, y, z = t * dx, 1.2 + t * dy, t * dz
        d = y
        for cx, cy, cz, radius in SPHERES:
            d = xp.minimum(d, xp.sqrt((x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2) - radius)
        t = xp.where(going, xp.clip(t + xp.clip(d, 0, None), None, 20), t)
        going = going & (d > 1e-3) & (t < 20)
    return t, going


def plane(xp, n, r, c):
    """The real and imaginary parts of k, each at every point."""
    return (-2 + 3 * c / n) + 0 * r, (-1.5 + 3 * r / n) + 0 * c


def orbit(xp, steps, inside, x, y, re, im):
    """`inside` counts the steps that end inside the circle. An orbit that has left never returns,
    so it needs no mask: it runs on to infinity and NaN, which compare false."""
    for _ in range(steps):
        x, y = x * x - y * y + re, 2 * x * y + im
        going = x * x + y * y < 4
        inside = xp.where(going, inside + 1, inside)
    return inside, going, x, y


def whole_march(xp, march, start):
    """All the steps at every pixel, as a GPU does best. `march` takes `STEPS_TOGETHER`."""
    n = len(start)
    state, ray = (start, xp.ones_like(start) > 0), rays(xp, n, *grid(xp, n))
    for _ in range(RAY_STEPS // STEPS_TOGETHER):
        state = march(*state, *ray)
    return state[0]


def whole_orbit(xp, orbit, n):
    x, y = k = plane(xp, n, *grid(xp, n))
    inside = xp.ones_like(x)
    for _ in range(ORBIT_STEPS // STEPS_TOGETHER):
        inside, _, x, y = orbit(inside, x, y, *k)
    return xp.clip(inside, None, ORBIT_STEPS)


def thinned(step, state, rounds, where):
    """Runs `step` in rounds of so many calls, and drops the finished elements between rounds.

    `step` takes flat arrays, the result first, and gives the mask of those that go on and then the
    next arrays. `where` gives the positions at which a mask holds.
    """
    result = places = None
    for number, calls in enumerate(rounds, 1):
        for _ in range(calls):
            going, *state = step(*state)
        if places is None:
            result = state[0]
        else:
            result[places] = state[0]
        if number == len(rounds) or not len(kept := where(going)):
            return result
        places = kept if places is None else places[kept]
        state = [each[kept] for each in state]
