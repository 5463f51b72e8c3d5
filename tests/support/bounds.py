"""`python -m tests.support.bounds`: no bound is below the measured gap on a random program."""

import math
import sys
from collections import Counter
from dataclasses import replace

import click

from presk.analysis.precision.case import Case, Truth
from presk.analysis.precision.check import FURTHER_OFF, RULES, analyse
from presk.analysis.precision.record import record
from presk.cli.shared.progress import progress_bar
from presk.core import ops
from presk.core.ir import Let, Var
from presk.running.pipeline import Pipeline
from presk.types import REAL, is_real, leaves
from tests.support.random_programs import case_of

TRUTH = Truth("exact", 128)


def _scalar(pipeline):
    """The entry with its result summed, since `adjoint` bounds only a scalar."""
    entry, fn = pipeline.entry, pipeline.core[pipeline.entry.function]
    number = 1 + max(var.id for var in (*fn.params, *(let.var for let in fn.body)))
    total, op = Var(number, REAL), ops.Sum() if is_real(entry.result) else ops.SumSquares()
    summed = replace(fn, body=(*fn.body, Let(total, op, (fn.result,))), result=total)
    return Pipeline(
        pipeline.core.including([summed]), replace(entry, result=REAL), pipeline.options
    )


def _judged(pipeline, drawn, models):
    case = Case(pipeline, drawn.args, drawn.dims)
    found = analyse(case, record(case, TRUTH), drawn.realization, models, truth=TRUTH, measure=True)

    def outcome(verdict):
        bound, gap = verdict.value, found.measured.gap
        # A user gets no number then, but only because a run showed that the figure was wrong.
        if verdict.reason == FURTHER_OFF:
            return f"BELOW: withheld beside {gap}"
        if bound is None or math.isinf(bound):
            return "no number"
        if bound >= gap:
            return "holds"
        return f"{'exceeded' if verdict.confidence else 'BELOW'}: {bound} < {gap}"

    return {each.model: outcome(each) for each in found.verdicts}


def outcomes(seed, realization=None):
    """For each bound that applies: `holds`, `no number`, or `BELOW` with the two figures.

    A bound with a confidence is `exceeded` instead, as it may be now and then.
    """
    drawn = case_of(seed)
    drawn = replace(drawn, realization=realization or drawn.realization)
    pipeline, reals = (
        drawn.pipeline("kernel"),
        [is_real(x.type) for x in leaves(drawn.entry.result)],
    )
    found = _judged(pipeline, drawn, ["k", "normwise"]) if any(reals) else {}
    if reals and all(reals):
        found |= _judged(_scalar(pipeline), drawn, list(RULES))
    return found


@click.command()
@click.option("--first", default=0, show_default=True, help="The first seed.")
@click.option("--count", default=1000, show_default=True, help="How many programs to try.")
def main(first, count):
    """Prints each bound that falls below the gap, and how often each model gave a number."""
    tally = Counter()
    with progress_bar("Trying programs") as progress:
        for done, seed in enumerate(range(first, first + count)):
            for model, outcome in outcomes(seed).items():
                if outcome.startswith(("BELOW", "exceeded")):
                    print(f"seed {seed}, {model}: {outcome}", flush=True)
                tally[model, outcome.partition(":")[0]] += 1
            progress(done / count)
    for (model, outcome), times in sorted(tally.items()):
        print(f"{model}: {outcome} on {times}")
    sys.exit(any(outcome == "BELOW" for _, outcome in tally))


if __name__ == "__main__":
    main()
