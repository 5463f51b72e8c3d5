"""Random programs whose products round their operands, with matrices in scaled formats."""

import random
from dataclasses import replace
from itertools import count, islice

from presk.lowering.realize.products import Products
from presk.lowering.realize.realization import Quant
from presk.types import leaves
from presk.types.formats import Format
from presk.types.scaled import FLOATING, SCALED
from tests.support.random_programs.case import case_of
from tests.support.random_programs.program import generate

OPERANDS = (*SCALED.values(), Format.F32, Format.BF16, Format.F16, Format.TF32, Format.F8E5M2)
OUTPUTS = (None, None, Format.BF16, Format.F16)


def seeds_with_products(start, number):
    def has_product(seed):
        return any(word in generate(seed).text for word in (" · ", "matmul(", "ein["))

    return list(islice(filter(has_product, count(start)), number))


def scaled_case_of(seed):
    case, rng = case_of(seed), random.Random(f"scaled {seed}")

    def products(batched=None):
        left, right, cotangents = (rng.choice(OPERANDS) for _ in range(3))
        return Products(left, right, cotangents, output=rng.choice(OUTPUTS), batched=batched)

    quant = dict(case.realization.quant)
    for leaf in leaves(case.entry.parameters[0].type) if case.entry.name == "f" else ():
        is_free = leaf.path not in case.realization.params
        if len(leaf.type.axes) - len(leaf.stacks) >= 2 and is_free and rng.random() < 0.5:
            quant[leaf.path] = Quant.of(rng.choice(list(FLOATING.values())), rng.choice([-1, -2]))
    own = products(products() if rng.random() < 0.3 else None)
    return replace(case, realization=replace(case.realization, products=own, quant=quant))
