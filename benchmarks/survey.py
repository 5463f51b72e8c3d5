"""Which architectures import and agree: `python -m benchmarks.survey transformers|timm`.

Results are kept in build/survey-LIBRARY.json, and only what is not there is tried.
"""

from __future__ import annotations

import gc
import json
import random
import re
import signal
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click
import torch
import transformers
from transformers.models.auto import modeling_auto

import presk
from presk.interop.published.converting import convert
from tests.support.architectures import gap_of, randomized, tiny_config

TOLERANCE, MOST_PARAMETERS, MOST_SECONDS = 1e-4, 30e6, 90
HEADS = ("CAUSAL_LM", "SEQ_TO_SEQ_CAUSAL_LM", "IMAGE_CLASSIFICATION", "MASKED_LM")
SMALL = "atto|zepto|femto|pico|nano|micro|xxs|tiny|_ti|_xs|mini|small|[a-z_]0|_s|_t|18|26|50"


class TooSlow(BaseException):
    pass


def transformers_classes() -> list[str]:
    """One for each `model_type`, with a head if it has one of the usual ones."""
    tables = [getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in HEADS]
    tables = [*tables[1:], tables[0], modeling_auto.MODEL_MAPPING_NAMES]
    names = (next(x[kind] for x in tables if kind in x) for kind in sorted(tables[-1]))
    return list(dict.fromkeys(x if isinstance(x, str) else x[0] for x in names))


def transformers_model(name: str) -> torch.nn.Module:
    build, config = getattr(transformers, name), tiny_config(name)
    with torch.device("meta"):
        require_small(build(config))
    return build(config)


def timm_names() -> list[str]:
    """One for each family, whose name promises a small model."""
    import timm

    def rank(name: str) -> int:
        return next((k for k, x in enumerate(SMALL.split("|")) if re.search(x, name)), len(SMALL))

    families = (timm.list_models(module=family) for family in timm.list_modules())
    return [min(names, key=rank) for names in families if names]


def timm_model(name: str) -> torch.nn.Module:
    """On the smallest images that it runs on."""
    import timm

    for side in (64, 128):
        for options in ({"img_size": side}, {}):
            with suppress(Exception):
                model = timm.create_model(name, num_classes=10, **options).eval()
                model(torch.zeros(1, 3, side, side))
                model.pretrained_cfg["input_size"] = 3, side, side
                return require_small(model)
    return require_small(timm.create_model(name, num_classes=10))


def require_small(model: torch.nn.Module) -> torch.nn.Module:
    if sum(x.numel() for x in model.parameters()) > MOST_PARAMETERS:
        raise ValueError("too large")
    return model


def outcome(library: str, name: str) -> tuple[str, str]:
    torch.manual_seed(0)
    try:
        model = randomized((timm_model if library == "timm" else transformers_model)(name))
    except Exception as error:
        return "has no small form", repr(error)
    try:
        converted = convert(model)
        difference = gap_of(model, converted, backend="kernel")
    except presk.PreskError as error:
        causes = {"cannot run the model": "does not run", "cannot trace": "does not export"}
        causes["cannot tell what"] = "has unknown inputs"
        return next((causes[x] for x in causes if x in str(error)), "is refused"), str(error)
    except Exception:
        return "crashes", traceback.format_exc(-5)
    if not difference <= TOLERANCE:
        return "differs", f"{difference:.1e}"
    return "agrees" + " at fixed lengths" * bool(converted.remarks), " ".join(converted.remarks)


def give_up(*_: object) -> None:
    raise TooSlow


@click.command()
@click.argument("library", type=click.Choice(["transformers", "timm"]))
@click.option("--count", type=int, help="Try only so many, drawn with the seed 0.")
@click.option("--again", metavar="REGEX", help="Try again those whose name or result it finds.")
def main(library: str, count: int | None, again: str | None) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    signal.signal(signal.SIGVTALRM, give_up)
    names = timm_names() if library == "timm" else transformers_classes()
    random.Random(0).shuffle(names)
    path = Path(f"build/survey-{library}.json")
    path.parent.mkdir(exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {}
    gc.freeze()
    gc.set_threshold(200_000)
    for name in names[:count]:
        if name in results and not (again and re.search(again, " ".join([name, *results[name]]))):
            continue
        start = time.process_time()
        signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
        try:
            results[name] = outcome(library, name)
        except TooSlow:
            results[name] = "takes too long", ""
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        path.write_text(json.dumps(results, indent=1))
        print(f"{name} {results[name][0]} ({time.process_time() - start:.0f} s)", flush=True)
    print(f"Of {len(names[:count])} among {len(names)}:")
    for result, number in Counter(results[name][0] for name in names[:count]).most_common():
        print(f"{number:5} {result}")


if __name__ == "__main__":
    main()
