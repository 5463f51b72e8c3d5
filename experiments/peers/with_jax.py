"""The battery in JAX, each workload under `jit`."""

import os
from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from experiments.peers import formulas
from experiments.peers.script import script
from presk.api.battery import Meta, Peer

# A loop ends when its whole tile is done, and asks after so many steps.
TILE = 32
UNROLLED = 4


def scan(n, x):
    sums = x.reshape(-1, 256).cumsum(1)
    return (sums + (sums[:, -1].cumsum() - sums[:, -1])[:, None]).reshape(-1)


def rmsnorm(n, x, gamma):
    return gamma * x * lax.rsqrt((x * x).mean(1, keepdims=True) + 1e-5)


def nbody(n, x, y, z, mass):
    gaps = [p - p[:, None] for p in (x, y, z)]
    pull = mass * lax.rsqrt(gaps[0] ** 2 + gaps[1] ** 2 + gaps[2] ** 2 + 0.01) ** 3
    return jnp.concatenate([(pull * gap).sum(1) for gap in gaps])


def stencil(n, x):
    framed = jnp.pad(x, 1)
    return 0.25 * (framed[:-2, 1:-1] + framed[2:, 1:-1] + framed[1:-1, :-2] + framed[1:-1, 2:])


def by_tiles(steps, limit, state, constants):
    """The first array of a loop's last state. The second is the mask of the elements that go on."""
    n = len(state[0])

    def tiles(x):
        return x.reshape(n // TILE, TILE, n // TILE, TILE).swapaxes(1, 2).reshape(-1, TILE * TILE)

    def loop(tile):
        state, constants = tile
        _, state = lax.while_loop(
            lambda carry: (carry[0] < limit) & carry[1][1].any(),
            lambda carry: (carry[0] + UNROLLED, steps(*carry[1], *constants)),
            (0, state),
        )
        return state[0]

    out = lax.map(loop, jax.tree.map(tiles, (state, constants)))
    return out.reshape(n // TILE, n // TILE, TILE, TILE).swapaxes(1, 2).reshape(n, n)


def raymarch(n, start):
    state, rays = (start, jnp.ones((n, n), bool)), formulas.rays(jnp, n, *formulas.grid(jnp, n))
    return by_tiles(partial(formulas.march, jnp, UNROLLED), formulas.RAY_STEPS, state, rays)


def mandelbrot(n):
    def steps(inside, going, *rest):
        return formulas.orbit(jnp, UNROLLED, inside, *rest)

    k = formulas.plane(jnp, n, *formulas.grid(jnp, n))
    state = (jnp.ones((n, n), jnp.float32), jnp.ones((n, n), bool), *k)
    return jnp.minimum(by_tiles(steps, formulas.ORBIT_STEPS, state, k), formulas.ORBIT_STEPS)


FUNCTIONS = {
    "matmul": lambda n, a, b: a @ b,
    "dense": lambda n, a, b, bias: jnp.tanh(a @ b + bias),
    "ewchain": lambda n, x: formulas.ewchain(jnp, x),
    "reduce": lambda n, x: x.sum(),
    "scan": scan,
    "softmax": lambda n, x: jax.nn.softmax(x),
    "layernorm": lambda n, x, gamma, beta: rmsnorm(n, x - x.mean(1, keepdims=True), gamma) + beta,
    "rmsnorm": rmsnorm,
    "attention": lambda n, q, kt, v: jax.nn.softmax(q * len(kt) ** -0.5 @ kt) @ v,
    "nbody": nbody,
    "stencil": stencil,
    "warp2d": lambda n, image: formulas.warp(jnp, image, *formulas.grid(jnp, n), jnp.uint32),
    "raymarch": raymarch,
    "mandelbrot": mandelbrot,
}


def build(workload):
    compiled = jax.jit(partial(FUNCTIONS[workload.name], workload.sizes["N"]))
    return lambda *args: compiled(*args).block_until_ready()


def peer(threads):
    # XLA has a thread for each core that the process may use, and no setting for that number.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    note = f"JAX {jax.__version__}, threads: {threads}; it keeps no cache of compiled code"
    return Peer(Meta("jax", "cpu", note), build, jax.device_put, nullcontext)


def build_for_gpu(workload):
    steps = formulas.STEPS_TOGETHER
    functions = FUNCTIONS | {
        "raymarch": lambda n, x: formulas.whole_march(jnp, partial(formulas.march, jnp, steps), x),
        "mandelbrot": lambda n: formulas.whole_orbit(jnp, partial(formulas.orbit, jnp, steps), n),
    }
    return jax.jit(partial(functions[workload.name], workload.sizes["N"]))


def on_gpu():
    """JAX shows no events, so its `kernel_ns` is the host's time."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if (device := jax.devices()[0]).platform != "gpu":
        return "JAX finds no CUDA device"
    jax.config.update("jax_default_matmul_precision", "highest")
    meta = Meta("jax", "cuda", f"JAX {jax.__version__} on {device.device_kind}, TF32 off")
    return Peer(meta, build_for_gpu, jax.device_put, nullcontext, wait=jax.block_until_ready)


if __name__ == "__main__":
    script({"jax": peer}, {"jax": on_gpu})
