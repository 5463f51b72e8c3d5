"""A random program with arguments, dimensions and a realization."""

import random
from dataclasses import dataclass, replace

import numpy as np

from presk.core.entry import Entry
from presk.core.ir import site_name
from presk.data.keys import seed_key
from presk.language.front import Checked, loads
from presk.lowering.realize.realization import Order, Quant, Realization
from presk.running.pipeline import Options, Pipeline
from presk.types import TupleType, flatten, is_real, leaves, unflatten
from presk.types.formats import USUAL, Format
from tests.support.random_programs.program import Program, generate
from tests.support.random_programs.shapes import F64, KEY, NAT, Indices, Mask

OTHER_TYPES = [
    Format(x) for x in ["f8e4m3", "f8e5m2", "tf32", "f6e3m2", "f6e2m3", "f4e2m1", "e6m5", "e4m9"]
]
ORDERS = (
    *[Order("tree")] * 5,
    Order("sequential"),
    Order("blocked", 4),
    Order("interleaved", 2),
    Order("interleaved", 3),
)


@dataclass(frozen=True)
class Case:
    """The entry is `f`, or now and then `Main.init`. Dropout is on, so the mode is training."""

    program: Program
    checked: Checked
    entry: Entry
    args: tuple
    dims: dict[str, int]
    realization: Realization

    def pipeline(self, backend="interp", **options):
        options = {"realization": self.realization, "mode": "training"} | options
        return Pipeline(self.checked.core, self.entry, Options(backend, **options))

    def run(self, backend="interp", **options):
        return self.pipeline(backend, **options).executable()(self.args, self.dims)

    def halved(self):
        """With half of each real tensor among the arguments."""
        types = TupleType(tuple(parameter.type for parameter in self.entry.parameters))
        pairs = zip(leaves(types), flatten(types, self.args), strict=True)
        halves = [np.asarray(x / 2) if is_real(leaf.type) else x for leaf, x in pairs]
        return replace(self, args=unflatten(types, halves))


def case_of(seed):
    program, rng = generate(seed), random.Random(f"case {seed}")
    checked = loads(program.text, unroll_stack=rng.random() < 0.15)
    if program.sizes and rng.random() < 0.04:
        entry, args = checked.entry("Main.init"), (seed_key(seed),)
        program = replace(program, wrt=None, jumps=False)
    else:
        entry = checked.entry("f")
        args = _arguments(program, entry.parameters[0].type, np.random.default_rng(seed))
    dims = {name: program.dims[name] for name in entry.dims}
    case = Case(program, checked, entry, args, dims, Realization())
    return replace(case, realization=_realization(case, rng))


def in_other_types(seed):
    """With 8-bit and emulated types for the default, and for half of those that maps name."""
    case, rng = case_of(seed), random.Random(f"types {seed}")
    changed = {
        field: {
            name: rng.choice([format, rng.choice(OTHER_TYPES)])
            for name, format in getattr(case.realization, field).items()
        }
        for field in ("functions", "storage", "params")
    }
    realization = replace(case.realization, default=rng.choice(OTHER_TYPES), **changed)
    return replace(case, realization=realization)


def _arguments(program, tree, rng):
    weights = [
        _reals(rng, map(int, leaf.type.lengths), program.sizes[leaf.path.rpartition(".")[2]])
        for leaf in leaves(tree)
    ]
    return (unflatten(tree, weights), *(_argument(x.type, rng) for x in program.inputs))


def _reals(rng, lengths, size):
    return np.asarray(rng.standard_normal(tuple(lengths)) * size)


def _argument(ty, rng):
    lengths = [axis.count for axis in ty.shape]
    if ty == KEY:
        return rng.bytes(32)
    if ty == F64:
        return float(rng.uniform(0, 0.6))
    if ty == NAT:
        return int(rng.integers(9))
    if isinstance(ty, Indices):
        return np.asarray(rng.integers(ty.bound.value, size=lengths), np.int64)
    if isinstance(ty, Mask):
        draws = rng.random(lengths)
        largest = draws.max(ty.shape.index(ty.along), keepdims=True, initial=0)
        return (draws >= np.minimum(largest, 0.4)).astype(np.int64)
    return _reals(rng, lengths, ty.size)


def _realization(case, rng):
    """Only written functions get types of their own, which both `remat` policies then share."""
    default = rng.choice([Format.F64, Format.F32, Format.F32, Format.F32, Format.BF16])
    realization = Realization(default, order=rng.choice(ORDERS))
    if rng.random() < 0.3:
        running = case.pipeline().differentiated.functions
        written = [running[name] for name in case.checked.core.functions if name in running]
        sites = [site_name(fn.name, let.var.id) for fn in written for let in fn.body]
        realization = replace(
            realization,
            functions={fn.name: rng.choice(USUAL) for fn in written if rng.random() < 0.3},
            storage={site: rng.choice(USUAL) for site in sites if rng.random() < 0.3},
        )
    if case.entry.name == "f" and rng.random() < 0.25:
        params, quant = {}, {}
        for leaf in leaves(case.entry.parameters[0].type):
            # A bias stays real: integers would give it zeros, and it is there to break ties.
            if len(leaf.type.axes) - len(leaf.stacks) >= 2 and rng.random() < 0.5:
                over, scheme = rng.choice([-1, -2]), rng.choice(["absmax", "pow2"])
                quant[leaf.path] = Quant(rng.choice([4, 8]), over, scheme, rng.choice([None, 4]))
            elif rng.random() < 0.7:
                params[leaf.path] = rng.choice([Format.F32, Format.BF16, Format.BF16])
        realization = replace(realization, params=params, quant=quant)
    return realization
