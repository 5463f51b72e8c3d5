"""The battery in PyTorch: eager, with its fused operators wherever it has one, and compiled."""

from functools import partial

import torch
from torch.nn import functional

from experiments.peers import formulas
from experiments.peers.script import script
from presk.api.battery import Meta, Peer

# Eager operations on so many elements stay in the cache, and are still shared among threads.
BLOCK_ELEMENTS = 1 << 18
# Steps of a loop that are compiled as one kernel, between which its state goes through memory.
UNROLLED = 8


def nonzero(mask):
    return mask.nonzero()[:, 0]


def ewchain_in_place(x):
    out = torch.empty_like(x)
    for block, v in zip(x.split(BLOCK_ELEMENTS), out.split(BLOCK_ELEMENTS), strict=True):
        for step in range(8):
            before = v if step else block
            torch.addcmul(block, before, before, out=v).tanh_()
    return out


def scan(x):
    # One row is scanned by one thread, so the vector is folded into many.
    sums = x.view(-1, 1024).cumsum(1)
    sums[1:] += sums[:-1, -1:].cumsum(0)
    return sums.view(-1)


def attention(q, kt, v):
    heads = (each[None, None] for each in (q, kt.T.contiguous(), v))
    return functional.scaled_dot_product_attention(*heads)[0, 0]


def accelerations(rows, x, y, z, mass):
    gaps = [p - p[rows, None] for p in (x, y, z)]
    pull = mass * torch.rsqrt(gaps[0] ** 2 + gaps[1] ** 2 + gaps[2] ** 2 + 0.01) ** 3
    return torch.stack([(pull * gap).sum(1) for gap in gaps])


def nbody_by_blocks(*bodies):
    n = len(bodies[0])
    height = BLOCK_ELEMENTS // n
    blocks = [accelerations(slice(i, i + height), *bodies) for i in range(0, n, height)]
    return torch.cat(blocks, 1).view(-1)


def stencil_in_place(x):
    out = torch.empty_like(x)
    torch.add(x[:-2], x[2:], out=out[1:-1])
    out[0], out[-1] = x[1], x[-2]
    out[:, 1:] += x[:, :-1]
    out[:, :-1] += x[:, 1:]
    return out.mul_(0.25)


def stencil(x):
    framed = functional.pad(x, (1, 1, 1, 1))
    return 0.25 * (framed[:-2, 1:-1] + framed[2:, 1:-1] + framed[1:-1, :-2] + framed[1:-1, 2:])


def warp_by_sampler(image):
    n = len(image)
    cos, sin = torch.tensor(formulas.ANGLE).cos(), torch.tensor(formulas.ANGLE).sin()
    line = torch.linspace(-1, 1, n)
    points = torch.stack([line * cos + line[:, None] * sin, line[:, None] * cos - line * sin], -1)
    # The sampler shares out a batch among its threads, so bands of rows stand for one.
    bands = points.view(16, -1, n, 2)
    images = image.expand(len(bands), 1, n, n)
    sampled = functional.grid_sample(images, bands, padding_mode="border", align_corners=True)
    return sampled.view(n, n)


def warp2d(image):
    # The compiler does not follow a default device.
    numbers = torch.arange(len(image), dtype=image.dtype, device=image.device)
    return formulas.warp(torch, image, numbers[:, None], numbers[None, :], lambda x: x.int())


def raymarch(fuse, n):
    march = fuse(lambda *state: formulas.march(torch, UNROLLED, *state), dynamic=True)
    rays = fuse(lambda: formulas.rays(torch, n, *formulas.grid(torch, n)))

    def step(t, going, *ray):
        t, going = march(t, going, *ray)
        return going, t, going, *ray

    def run(start):
        state = [each.view(-1) for each in (start, torch.ones(n, n, dtype=torch.bool), *rays())]
        return formulas.thinned(step, state, (2, 2, 4), nonzero).view(n, n)

    return run


def mandelbrot(fuse, n):
    orbit = fuse(lambda *state: formulas.orbit(torch, UNROLLED, *state), dynamic=True)

    def step(inside, x, y, *k):
        inside, going, x, y = orbit(inside, x, y, *k)
        return going, inside, x, y, *k

    def run():
        k = [each.view(-1) for each in formulas.plane(torch, n, *formulas.grid(torch, n))]
        counts = formulas.thinned(step, [torch.ones(n * n), *k, *k], (1, 3, 28), nonzero)
        return counts.clamp_(max=formulas.ORBIT_STEPS).view(n, n)

    return run


LOOPS = {"raymarch": raymarch, "mandelbrot": mandelbrot}
EAGER = {
    "matmul": lambda a, b: a @ b,
    "dense": lambda a, b, bias: torch.addmm(bias, a, b).tanh_(),
    "ewchain": ewchain_in_place,
    "reduce": lambda x: x.sum(),
    "scan": scan,
    "softmax": lambda x: x.softmax(1),
    "layernorm": lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta, 1e-5),
    "rmsnorm": lambda x, gamma: functional.rms_norm(x, gamma.shape, gamma, 1e-5),
    "attention": attention,
    "nbody": nbody_by_blocks,
    "stencil": stencil_in_place,
    "warp2d": warp_by_sampler,
}
# The compiler does best with the plain formula.
FOR_COMPILING = EAGER | {
    "ewchain": lambda x: formulas.ewchain(torch, x),
    "nbody": lambda *bodies: accelerations(slice(None), *bodies).view(-1),
    "stencil": stencil,
    "warp2d": warp2d,
}


def build(functions, fuse, workload):
    if workload.name in LOOPS:
        return LOOPS[workload.name](fuse, workload.sizes["N"])
    return fuse(functions[workload.name])


def meta(system, threads):
    torch.set_num_threads(threads)
    return Meta(system, "cpu", f"PyTorch {torch.__version__}, threads: {threads}")


def eager(threads):
    unfused = partial(build, EAGER, lambda function, dynamic=False: function)
    return Peer(meta("torch", threads), unfused, torch.from_numpy)


def compiled(threads):
    from torch._inductor.utils import fresh_cache

    def afresh(workload):
        torch.compiler.reset()
        return build(FOR_COMPILING, partial(torch.compile, fullgraph=True, dynamic=False), workload)

    return Peer(meta("torch_compile", threads), afresh, torch.from_numpy, fresh_cache)


def build_for_gpu(functions, fuse, workload):
    """A GPU needs no blocks, and would wait for the host to drop finished elements."""
    steps = formulas.STEPS_TOGETHER
    if workload.name == "raymarch":
        march = fuse(lambda *state: formulas.march(torch, steps, *state))
        return partial(formulas.whole_march, torch, march)
    if workload.name == "mandelbrot":
        orbit = fuse(lambda *state: formulas.orbit(torch, steps, *state))
        return partial(formulas.whole_orbit, torch, orbit, workload.sizes["N"])
    plain = {name: FOR_COMPILING[name] for name in ("ewchain", "nbody")}
    return fuse((functions | plain | {"scan": lambda x: x.cumsum(0)})[workload.name])


def events(call):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record(), call(), end.record(), end.synchronize()
    return round(1e6 * start.elapsed_time(end))


def on_gpu(*, compiles):
    from torch._inductor.utils import fresh_cache

    def build(workload):
        # A default device adds to the time of each operation, and only these make tensors.
        torch.set_default_device("cuda" if workload.name in {"warp2d", *LOOPS} else None)
        if not compiles:
            return build_for_gpu(EAGER, lambda function: function, workload)
        torch.compiler.reset()
        fuse = partial(torch.compile, fullgraph=True, dynamic=False)
        return build_for_gpu(FOR_COMPILING, fuse, workload)

    if not torch.cuda.is_available():
        return "PyTorch finds no CUDA device"
    torch.set_float32_matmul_precision("highest")
    note = f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}, TF32 off"
    return Peer(
        Meta("torch_compile" if compiles else "torch", "cuda", note),
        build,
        put=lambda x: torch.from_numpy(x).cuda(),
        empty_cache=fresh_cache if compiles else None,
        wait=lambda result: torch.cuda.synchronize(),
        get=lambda result: result.cpu().numpy(),
        events=events,
    )


ON_GPU = {"torch": partial(on_gpu, compiles=False), "torch_compile": partial(on_gpu, compiles=True)}

if __name__ == "__main__":
    script({"torch": eager, "torch_compile": compiled}, ON_GPU)
