"""The samples of PyTorch's operator database that have an f32 result, each as an import.

    python -m benchmarks.torch_operators [PATTERN] [--each N] [--indices] [--export] [--keep FILE]

A sample passes if its values and its gradient are PyTorch's. `--each` draws at most N samples of an
operator. `--indices` takes those with a result of integers or truth values instead.
`--export` traces each with `torch.export`, and not with the tests' quicker recorder.
With `--keep`, an operator whose samples all passed in an earlier run is not tried again.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from tests.support import operator_samples, recording

PASSED, REFUSED, WRONG = KINDS = "passed", "refused", "wrong"


def outcome(sample: Any, importer: Any) -> tuple[str, str]:
    try:
        operator_samples.check_sample(sample, importer)
    except Exception as error:
        if operator_samples.is_refusal(error):
            return REFUSED, re.sub(r" in .*?: ", ": ", operator_samples.reason(error))
        return WRONG, f"{sample} {type(error).__name__}: {operator_samples.reason(error)}"
    return PASSED, ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--each", type=int, default=sys.maxsize)
    parser.add_argument("--indices", action="store_true")
    parser.add_argument("--export", action="store_true")
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")

    importer = recording.exported if given.export else recording.recorded
    kept = json.loads(given.keep.read_text()) if given.keep and given.keep.exists() else {}
    types = operator_samples.INDICES if given.indices else [torch.float32]
    totals, shares = Counter[str](), []
    for name, op in operator_samples.database().items():
        if not re.search(given.pattern, name):
            continue
        if [*kept.get(name, ())] != [PASSED]:
            samples = operator_samples.drawn(op, given.each, types)
            outcomes = [outcome(sample, importer) for sample in samples]
            kept[name] = Counter(kind for kind, _ in outcomes)
            for kind in (REFUSED, WRONG):
                if reasons := [reason for own, reason in outcomes if own == kind]:
                    line = f"{kind} {name} {len(reasons)}/{len(samples)} {reasons[0]}"
                    print(" ".join(line.split())[:500], flush=True)
            if given.keep:
                given.keep.write_text(json.dumps(kept))
        if own := Counter(kept[name]):
            totals += own
            shares.append(own[PASSED] / own.total())
    for kind in KINDS:
        print(f"{kind}: {totals[kind]} of {totals.total()}, {totals[kind] / totals.total():.1%}")
    print(f"{len(shares)} operators pass {sum(shares) / len(shares):.1%} of theirs on average")
    return int(totals[WRONG] > 0)


if __name__ == "__main__":
    sys.exit(main())
