"""Sweeps of single nests and random plans of whole programs, for the tests and for longer runs.

`python -m tests.backends.cpu.layout.plans FIRST COUNT` runs every point of some products natively,
and then so many random programs under random plans.
"""

import random
import sys
from dataclasses import replace
from typing import get_args

import presk
from presk.analysis.lab.tune.moves import launched_sites, name_of
from presk.backends.cpu.layout.launches import Fuse, LaunchLayout, Workers, by_site
from presk.backends.cpu.layout.plan import Plan
from presk.backends.cpu.layout.space import baseline, space
from presk.backends.cpu.planned_launches import blocks_of, takes_blocks
from presk.backends.cpu.program import launches
from presk.backends.cpu.toolchain import vector_bytes
from presk.running.call.nests import nests_of
from presk.running.call.options import make_options
from presk.running.call.points import Points, capture
from presk.running.invocation import invocation
from presk.types import flatten
from tests.support.bits import same_bits
from tests.support.random_programs import case_of

WORKERS = 4
PRODUCTS = """
dim B
dim I
dim K
dim J
fn plain(a : ℝ[row: I, inner: K], b : ℝ[inner: K, col: J]) -> ℝ[row: I, col: J] = a · b
fn vector(a : ℝ[inner: K], b : ℝ[inner: K, col: J]) -> ℝ[col: J] = a · b
fn scores(a : ℝ[n: B, row: I, inner: K], b : ℝ[n: B, col: J, inner: K])
    -> ℝ[n: B, row: I, col: J] = ein[n, row, col](a * b)
fn twice(a : ℝ[n: B, row: I, inner: K], b : ℝ[n: B, col: J, inner: K]) -> ℝ[row: I, col: J] =
  ein[row, col](a * b)
fn weights(a : ℝ[n: B, inner: K, row: I], w : ℝ[row: I, col: J]) -> ℝ[row: I, col: J] =
  grad(λ v. sum(tanh(a · v)))(w)
fn rows(x : ℝ[n: B, row: I, col: J]) -> ℝ[n: B, row: I, col: J] = softmax(axis col, x)
fn columns(x : ℝ[n: B, row: I, col: J]) -> ℝ[n: B, row: I, col: J] = softmax(axis row, x)
fn totals(x : ℝ[n: B, row: I, col: J]) -> ℝ[n: B, col: J] = sum(axis row, x * x + 1)
"""
DENSE = """
dim B
module Dense {
  param w : ℝ[32, 32] init = xavier_uniform
  param b : ℝ[32]
  fn apply(x : ℝ[rows: B, 32]) -> ℝ[rows: B, 32] = x · w + b
}
fn thrice(θ : params Dense, x : ℝ[rows: B, 32]) -> ℝ[rows: B, 32] =
  Dense.apply(θ, Dense.apply(θ, Dense.apply(θ, x)))
fn layer(x : ℝ[rows: B, 32], w : ℝ[32, 32], b : ℝ[32]) -> ℝ[rows: B, 32] = x · w + b
fn scaled(x : ℝ[rows: B, 32], w : ℝ[32, 32], b : ℝ[32]) -> ℝ[rows: B, 32] = (x · w + b) * x
fn bent(x : ℝ[rows: B, 32], w : ℝ[32, 32]) -> ℝ[rows: B, 32] = tanh(x · w)
fn slope(x : ℝ[rows: B, 32], w : ℝ[32, 32]) -> ℝ[32, 32] = grad(λ v. sum(bent(x, v)^2))(w)
"""
ATTENTION = """
dim T
type Heads = ℝ[heads: 2, seq: T, hd: 8]
fn attend(q : Heads, k : Heads, v : Heads) -> Heads =
  let visible = causal_mask(seq: T)
  let scores = ein[heads, seq, seq2](q * k)
  let shares = softmax(axis seq2, scores, where = visible)
  ein[heads, seq, hd](shares * v)
"""


def call_of(source, entry, dims, **options):
    program = presk.loads(source)
    options = make_options(**{"backend": "kernel", "threads": WORKERS} | options)
    own = program.compile(entry, backend="kernel").pipeline.entry.dims
    return invocation(program.checked, entry, options, {name: dims.get(name, 1) for name in own})


def captured(entry, realize, **dims):
    """The last nest of an entry of `PRODUCTS`, with its operands."""
    call = call_of(PRODUCTS, entry, dims, realize=realize)
    nest = nests_of(call.pipeline, call.dims)[-1]
    return nest, capture(call.pipeline, [nest], call.arguments(print), call.dims)[0]


def whole_space(nest):
    width = vector_bytes()
    return [*space(nest.geometry, "full", WORKERS, width), baseline(nest.geometry, width)]


def differing(nest, operands, layouts, backend):
    """The keys of the points whose bits are not those of the first on the kernel interpreter."""
    expected = Points(nest, operands, WORKERS, "kernel").run(layouts[0]).output
    assert expected.strip(b"\xff"), "nothing was written"
    points = Points(nest, operands, WORKERS, backend)
    points.build(layouts)
    return [layout.key for layout in layouts if points.run(layout).output != expected]


def random_plan(pipeline, dims, rng):
    """Most sites get a layout that is well formed at all their shapes."""
    legal, epilogues = {}, set()
    for nest in nests_of(pipeline, dims):
        points = whole_space(nest)
        legal[nest.site] = [x for x in legal.get(nest.site, points) if x in points]
        epilogues |= {nest.site} if nest.takes_epilogue else set()
    chosen = {}
    for site, points in legal.items():
        if points and rng.random() < 0.8:
            form = rng.choice(points).form if rng.random() < 0.6 else rng.choice(points[-9:]).form
            layout = rng.choice([x for x in points if x.form == form])
            layout = replace(layout, split=None) if rng.random() < 0.25 else layout
            takes = site in epilogues and rng.random() < 0.7
            chosen[site] = replace(layout, epilogue=takes or None)
    return Plan(pipeline.options.realization, chosen)


def random_launches(pipeline, dims, rng):
    """Any decisions for half of the stages, whether or not the tuner would try them."""
    sites, named = launched_sites(pipeline, dims), {}
    for launch, _ in launches(pipeline.host(dims).body):
        for step in launch.steps:
            if step.origins[0].site in sites and rng.random() < 0.5:
                values = {
                    "fuse": [None, None, *get_args(Fuse)],
                    "workers": get_args(Workers),
                    "rows": [1, 2, 3, 5, 16, 1000],
                    "panels": [True, False],
                    "vector": ["none", *range(len(step.extents))],
                }
                if takes_blocks(step):
                    values["blocks"] = blocks_of(step)
                chosen = {x: rng.choice(own) for x, own in values.items() if rng.random() < 0.6}
                named[name_of(step)] = LaunchLayout(**chosen)
    return Plan(pipeline.options.realization, launches=by_site(named))


def changed_leaves(pipeline, args, dims, rng, backend, draw=random_plan):
    """The leaves of the result that a random plan changes."""

    def run(**options):
        options = replace(pipeline.options, threads=WORKERS, **options)
        result = replace(pipeline, options=options).executable()(args, dims)
        return flatten(pipeline.entry.result, result)

    plan = draw(pipeline, dims, rng)
    planned = run(backend=backend, plan=plan, merge=rng.random() < 0.8)
    pairs = zip(run(backend="kernel"), planned, strict=True)
    return [k for k, pair in enumerate(pairs) if not same_bits(*pair)]


def random_program_changes(seed, backend, draw=random_plan):
    case = case_of(seed)
    rng = random.Random(f"plan {seed}")
    return changed_leaves(case.pipeline("kernel"), case.args, case.dims, rng, backend, draw)


def main(first, count):
    for entry in ("plain", "scores", "weights"):
        for realize in ("f32", "f64", "bf16"):
            nest, operands = captured(entry, realize, B=2, I=8, K=256, J=32)
            layouts = whole_space(nest)
            for backend in ("native", "kernel"):
                assert not differing(nest, operands, layouts, backend), (entry, realize, backend)
            print(f"{entry} in {realize}: {len(layouts)} points agree", flush=True)
    for seed in range(first, first + count):
        assert not random_program_changes(seed, "native"), seed
        assert not random_program_changes(seed, "native", random_launches), seed


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
