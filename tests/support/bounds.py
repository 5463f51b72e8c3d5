"""`python -m tests.support.bounds`: no bound is below the measured gap on a random program."""

import math
import sys
from collections import Counter

import click

from presk.cli.progress import progress_bar
from presk.precision.case import Case, Truth, real_leaves
from presk.precision.check import analyse
from presk.precision.flow import is_real
from presk.precision.record import record
from presk.types import leaves
from tests.support.random_programs import case_of

TRUTH = Truth("exact", 128)


def outcomes(seed):
    """For each bound that applies: `holds`, `no number`, or `BELOW` with the two figures."""
    drawn = case_of(seed)
    if not any(is_real(leaf.type) for leaf in leaves(drawn.entry.result)):
        return {}
    case = Case(drawn.pipeline("kernel"), drawn.args, drawn.dims)
    size = sum(x.size for x in real_leaves(drawn.entry.result, drawn.run("kernel")))
    models = ["k", "normwise", *["adjoint"] * (size == 1)]
    found = analyse(case, record(case, TRUTH), drawn.realization, models, measure=TRUTH)

    def outcome(bound):
        if bound is None or math.isinf(bound):
            return "no number"
        return "holds" if bound >= found.measured.gap else f"BELOW: {bound} < {found.measured.gap}"

    return {each.model: outcome(each.value) for each in found.verdicts}


@click.command()
@click.option("--first", default=0, show_default=True, help="The first seed.")
@click.option("--count", default=1000, show_default=True, help="How many programs to try.")
def main(first, count):
    """Prints each bound that falls below the gap, and how often each model gave a number."""
    tally = Counter()
    with progress_bar("Trying programs") as progress:
        for done, seed in enumerate(range(first, first + count)):
            for model, outcome in outcomes(seed).items():
                if outcome.startswith("BELOW"):
                    print(f"seed {seed}, {model}: {outcome}", flush=True)
                tally[model, outcome.partition(":")[0]] += 1
            progress(done / count)
    for (model, outcome), times in sorted(tally.items()):
        print(f"{model}: {outcome} on {times}")
    sys.exit(any(outcome == "BELOW" for _, outcome in tally))


if __name__ == "__main__":
    main()
