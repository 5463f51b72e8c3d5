"""How often the verdict is right, on small random models of transformers.

python -m benchmarks.verdicts --seeds 2
"""

from __future__ import annotations

import argparse
from collections import defaultdict

import torch

from tests.support.verdicts import BUGS, FORMATS, PLACES, trial

OTHERS = ("Gemma2ForCausalLM", "BertModel", "T5ForConditionalGeneration", "ViTModel")
CONVOLVING = ("ResNetModel", "ConvNextModel")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--models", nargs="+", default=[*PLACES, *OTHERS, *CONVOLVING])
    options = parser.parse_args()
    torch.set_num_threads(1)

    print("| PyTorch ran in | Sound runs | Called rounding | Largest ratio |", end="")
    print(" Planted bugs | Found at their layer | Found from the output alone |")
    print("|---" * 7 + "|")
    for format in FORMATS:
        seen = defaultdict(list)
        for name in options.models:
            for seed in range(1 if name in CONVOLVING else options.seeds):
                verdicts, _ = trial(name, format, seed)
                seen["sound"].append(all(x.answer == "rounding" for x in verdicts))
                seen["ratio"] += [check.ratio for x in verdicts for check in x.checks]
                for bug in BUGS if name in PLACES else ():
                    (whole, alone), faulty = trial(name, format, seed, bug)
                    seen["placed"].append((whole.answer, whole.layer) == ("not rounding", faulty))
                    seen["alone"].append(alone.answer == "not rounding")
        sound = len(seen["sound"]), sum(seen["sound"]), f"{max(seen['ratio']):.1f}"
        bugs = len(seen["placed"]), sum(seen["placed"]), sum(seen["alone"])
        print(f"| {' | '.join(map(str, (format, *sound, *bugs)))} |", flush=True)


if __name__ == "__main__":
    main()
