"""The battery in CuPy, with its elementwise work fused."""

from functools import partial
from types import SimpleNamespace

from experiments.peers import formulas
from experiments.peers.script import script
from presk.api.battery import Meta, Peer


def functions(cp):
    """By the workload's name. Each takes its `N` first."""

    def clip(x, low, high):
        """A fused function takes no `None`."""
        x = x if low is None else cp.maximum(x, low)
        return x if high is None else cp.minimum(x, high)

    xp = SimpleNamespace(
        **{x: getattr(cp, x) for x in ("minimum", "sqrt", "tanh", "where")}, clip=clip
    )
    # CuPy would name a kernel after its function, and `<lambda>` is no name in CUDA.
    fuse = cp.fuse(kernel_name="fused")
    steps = formulas.STEPS_TOGETHER
    march = fuse(lambda t, going, x, y, z: formulas.march(xp, steps, t, going, x, y, z))
    orbit = fuse(lambda inside, x, y, re, im: formulas.orbit(xp, steps, inside, x, y, re, im))
    ewchain = fuse(lambda x: formulas.ewchain(xp, x))
    biased = fuse(lambda x, bias: cp.tanh(x + bias))
    shifted = fuse(lambda x, top: cp.exp(x - top))
    scaled = fuse(lambda x, squares, gamma: gamma * x / cp.sqrt(squares + 1e-5))
    pull = fuse(lambda x, y, z, mass: mass / cp.sqrt(x * x + y * y + z * z + 0.01) ** 3)
    mean = fuse(lambda a, b, c, d: 0.25 * (a + b + c + d))

    def softmax(n, x):
        powers = shifted(x, x.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    def rmsnorm(n, x, gamma):
        return scaled(x, (x * x).mean(1, keepdims=True), gamma)

    def nbody(n, x, y, z, mass):
        gaps = [p - p[:, None] for p in (x, y, z)]
        pulls = pull(*gaps, mass)
        return cp.concatenate([(pulls * gap).sum(1) for gap in gaps])

    def stencil(n, x):
        framed = cp.pad(x, 1)
        return mean(framed[:-2, 1:-1], framed[2:, 1:-1], framed[1:-1, :-2], framed[1:-1, 2:])

    def warp2d(n, image):
        return formulas.warp(cp, image, *formulas.grid(cp, n), lambda x: x.astype(cp.int32))

    return {
        "matmul": lambda n, a, b: a @ b,
        "dense": lambda n, a, b, bias: biased(a @ b, bias),
        "ewchain": lambda n, x: ewchain(x),
        "reduce": lambda n, x: x.sum(),
        "scan": lambda n, x: x.cumsum(),
        "softmax": softmax,
        "layernorm": lambda n, x, gamma, b: rmsnorm(n, x - x.mean(1, keepdims=True), gamma) + b,
        "rmsnorm": rmsnorm,
        "attention": lambda n, q, kt, v: softmax(n, q * len(kt) ** -0.5 @ kt) @ v,
        "nbody": nbody,
        "stencil": stencil,
        "warp2d": warp2d,
        "raymarch": lambda n, start: formulas.whole_march(cp, march, start),
        "mandelbrot": lambda n: formulas.whole_orbit(cp, orbit, n),
    }


def on_gpu():
    try:
        import cupy
    except ImportError:
        return "CuPy is not installed"
    if not cupy.is_available():
        return "CuPy finds no CUDA device"

    def events(call):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record(), call(), end.record(), end.synchronize()
        return round(1e6 * cupy.cuda.get_elapsed_time(start, end))

    known = functions(cupy)
    return Peer(
        Meta("cupy", "cuda", f"CuPy {cupy.__version__}"),
        lambda workload: partial(known[workload.name], workload.sizes["N"]),
        put=cupy.asarray,
        wait=lambda result: cupy.cuda.get_current_stream().synchronize(),
        get=cupy.asnumpy,
        events=events,
    )


if __name__ == "__main__":
    script({}, {"cupy": on_gpu})
