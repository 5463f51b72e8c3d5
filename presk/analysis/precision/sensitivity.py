"""How strongly the result depends on each site and parameter: the 1-norms of their cotangents."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from presk.analysis.precision.sweep import Sweep
from presk.analysis.precision.tape import Array
from presk.core.ir import site_name
from presk.data.keys import seed_key, split, uniform
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError
from presk.running.pipeline import Pipeline


@dataclass(frozen=True)
class Sensitivities:
    """Of the mean of the result's elements. A site that is absent was not reached: it is unknown.

    `parameters` and `gradients` are by the paths of the first argument's leaves.
    """

    sites: dict[str, float]
    parameters: dict[str, float]
    gradients: dict[str, Array]

    @property
    def modules(self) -> dict[str, float]:
        """The sum over the sites of each module, or of each function outside the modules."""
        totals: dict[str, float] = defaultdict(float)
        for site, size in self.sites.items():
            totals[site.rpartition("/%")[0].partition(".")[0]] += size
        return _decreasing(totals)


def result_size(sweep: Sweep, pipeline: Pipeline) -> int:
    """The number of real elements in the result, which must have some."""
    if size := sum(leaf.size for leaf in sweep.result):
        return size
    entry = pipeline.entry
    raise PreskError(None, f"`{entry.name}` returns `{entry.result}`, which holds no real number")


def random_signs(sweep: Sweep, seed: int) -> list[Array]:
    """One for each element of the result."""
    key = seed_key(seed)
    return [
        np.where(uniform(split(key, k), y.size).reshape(y.shape) < 0.5, -1.0, 1.0)
        for k, y in enumerate(sweep.result)
    ]


def cotangent_of_kl(sweep: Sweep, seed: int) -> Array:
    """A random c such that a small change d of the logits costs a mean KL of E (c·d)²."""
    (logits,), (signs,) = sweep.result, random_signs(sweep, seed)
    shares = np.exp(logits - logits.max(-1, keepdims=True))
    shares /= shares.sum(-1, keepdims=True)
    roots, rows = np.sqrt(shares) * signs, logits.size // logits.shape[-1]
    return np.asarray((roots - shares * roots.sum(-1, keepdims=True)) / np.sqrt(2 * rows))


def sensitivities(
    pipeline: Pipeline,
    args: Sequence[Any],
    dims: Mapping[str, int],
    progress: Progress = ignore,
    *,
    of_kl: bool = False,
) -> Sensitivities:
    """Both maps are in decreasing order. A site that runs several times adds up its runs.

    With `of_kl` the result is logits, and they are the sensitivities of √KL.
    """
    sweep = Sweep(pipeline, args, dims, progress=progress)
    seed = cotangent_of_kl(sweep, 0) if of_kl else np.asarray(1 / result_size(sweep, pipeline))
    sites: dict[str, float] = defaultdict(float)
    parameters, gradients = {}, {}
    for executed in sweep.backward([seed] * len(sweep.result)):
        for cell in executed.results:
            if cell.cotangent is None:
                continue
            size = float(np.nan_to_num(np.abs(cell.cotangent).sum(), nan=np.inf, posinf=np.inf))
            sites[executed.site] += size
            if executed.is_parameter:
                parameters[executed.leaf], gradients[executed.leaf] = size, cell.cotangent
    return Sensitivities(_decreasing(sites), _decreasing(parameters), gradients)


def listing(slopes: Sensitivities, pipeline: Pipeline, count: int) -> str:
    """The modules, and then the `count` most sensitive sites with their names in the source."""
    names = {
        site_name(fn.name, var.id): var.name or ""
        for fn in pipeline.final.functions.values()
        for var in (*fn.params, *(let.var for let in fn.body))
    }
    shown = list(slopes.sites.items())[:count]
    width = max(map(len, [*slopes.modules, *(site for site, _ in shown)]), default=0)
    lines = [
        f"sensitivities of `{pipeline.entry.name}`: the 1-norm of each cotangent, in f64",
        "modules",
        *(f"  {module:{width}}  {size:.4e}" for module, size in slopes.modules.items()),
        f"sites, {len(shown)} of {len(slopes.sites)}",
        *(f"  {site:{width}}  {size:.4e}  {names[site]}".rstrip() for site, size in shown),
    ]
    return "".join(f"{line}\n" for line in lines)


def _decreasing(sizes: Mapping[str, float]) -> dict[str, float]:
    return dict(sorted(sizes.items(), key=lambda item: (-item[1], item[0])))
