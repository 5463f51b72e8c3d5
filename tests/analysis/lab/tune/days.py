"""Made-up days, written as plain JSON."""

import json
import random

BASELINE = "0.6.0-default"


def key(tile="1x8", order="IJ", split="none"):
    return f"form=tiled,tile={tile},kblock=none,order={order},lanes=8,split={split},pack=no"


# The prediction, then the median and the MAD of each day.
POINTS = {
    key(): (10.0, (10.0, 0.1), (12.0, 0.1)),
    key(split="(0, 2)"): (5.0, (6.0, 0.1), (6.0, 0.1)),
    key(order="JI"): (10.0, (14.0, 0.1), (14.0, 0.1)),
    key(order="JI", split="(0, 2)"): (5.2, (6.5, 0.3), (7.5, 0.1)),
    key("4x16"): (4.0, (3.0, 0.1), (3.0, 0.1)),
    key("4x16", split="(0, 2)"): (2.1, (2.0, 0.1), (2.0, 0.1)),
    key("4x16", "JI"): (3.9, (4.0, 0.1), (4.0, 0.1)),
    key("4x16", "JI", "(0, 2)"): (2.0, (2.4, 0.1), (2.8, 0.1)),
    BASELINE: (10.0, (9.0, 0.1), (9.0, 0.1)),
}


def write_sweep(
    folder,
    day,
    points=POINTS,
    *,
    entry="attend",
    config="B=16,T=256",
    op="ein",
    nest="f/%3",
    checked=True,
    points_in_all=None,
    **summary,
):
    lines = [
        {
            "entry": entry,
            "config": config,
            "nest": nest,
            "op": op,
            "dtype": "f32",
            "shape": "[6, 32] [32, 16]",
            "layout": {},
            "key": name,
            "timed": True,
            "baseline": name == BASELINE,
            "median": days[day][0],
            "mad": days[day][1],
            "predicted": predicted,
            "identical": True,
            "interp_checked": checked,
        }
        for name, (predicted, *days) in points.items()
    ]
    baselines = int(BASELINE in points)
    sweep = {
        "entry": entry,
        "config": config,
        "repeat": 1,
        "timed": True,
        "u": 0.1,
        "points": points_in_all or len(lines) - baselines,
        "baselines": baselines,
        "not_identical": 0,
        "sweep_seconds": sum(2 * line["median"] + 1 for line in lines),
        "cost_seconds": 0.15,
        "static_capture_seconds": 0.05,
        "wall_seconds": 300.0,
        "interp_seconds": 60.0,
    }
    folder.mkdir(parents=True, exist_ok=True)
    name = nest.replace("/%", "__")
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "sweep.json").write_text(json.dumps(sweep | summary))


def write_large_sweep(folder, day, nests, tiles=10):
    """So many nests, each of 4 · `tiles` points whose times are a little off their predictions."""
    draw = random.Random(day)
    splits = ("none", "(0, 2)")
    keys = [key(f"{m}x8", o, s) for m in range(tiles) for o in ("IJ", "JI") for s in splits]
    for number in range(nests):
        points = {
            name: (1.0 + k, *[((1 + k) * draw.uniform(0.9, 1.1), 0.01)] * 2)
            for k, name in enumerate(keys)
        }
        write_sweep(folder, day, points, nest=f"f/%{number}", points_in_all=nests * len(keys))


def write_days(root, points=POINTS, **settings):
    for day, name in enumerate(("one", "two")):
        write_sweep(root / name / "attention", day, points, **settings)
    return root / "one", root / "two"
