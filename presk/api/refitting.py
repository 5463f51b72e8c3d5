"""A profile's layout model in another form, from the samples that it holds. Nothing is timed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from time import perf_counter

from msgspec.structs import replace

from presk.analysis.lab.tune.fit import fit
from presk.analysis.lab.tune.machine import this_machine
from presk.analysis.lab.tune.model import COMBINES, LOAD_TERMS, Model, Rules, Sample
from presk.analysis.lab.tune.profile import Profile, read_profile, write_profile
from presk.data.files import StrPath
from presk.data.inputs import release
from presk.data.listeners import Note, ignore
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.running.call.numbers import one_of
from presk.running.call.settings import name_of, path_of


@dataclass(frozen=True)
class Form:
    load_term: str
    combine: str
    model: Model
    # What the fitting took.
    seconds: float


def refit(
    path: StrPath,
    out: StrPath | None = None,
    *,
    load_term: str = "group",
    combine: str = "pnorm",
    recost: StrPath | None = None,
    entry: str | None = None,
    rules: str | None = None,
    note: Note = ignore,
) -> Profile:
    """Fits the model again, and writes the profile to `out`, or else over itself.

    With `recost`, the samples are first counted again under `rules`, on the product `entry` of that
    program, and `note` hears what moved.
    """
    one_of(load_term, option("load_term"), LOAD_TERMS)
    one_of(combine, option("combine"), COMBINES)
    target = path if out is None else path_of(out, option("out"))
    profile, samples, counted_under = _samples(path, recost, entry, rules, note)
    profile = replace(profile, layout=fit(samples, counted_under, load_term, combine))
    write_profile(profile, target)
    return profile


def compare_forms(
    path: StrPath,
    *,
    recost: StrPath | None = None,
    entry: str | None = None,
    rules: str | None = None,
    note: Note = ignore,
) -> list[Form]:
    """Fits all nine forms, and writes nothing."""
    _, samples, counted_under = _samples(path, recost, entry, rules, note)
    forms = []
    for load_term, combine in product(LOAD_TERMS, COMBINES):
        start, model = perf_counter(), fit(samples, counted_under, load_term, combine)
        forms.append(Form(load_term, combine, model, perf_counter() - start))
    return forms


def _samples(
    path: StrPath, recost: StrPath | None, entry: str | None, named: str | None, note: Note
) -> tuple[Profile, Sequence[Sample], Rules]:
    if recost is None and (named is not None or entry is not None):
        message = f"{option('rules')} and {option('entry')} belong to {option('recost')}"
        raise PreskError(None, message)
    profile = read_profile(path_of(path, "the profile"))
    release(path)
    old = profile.model().samples
    rules = profile.model().rules if named is None else Rules.named(name_of(named, option("rules")))
    if recost is None:
        return profile, old, rules
    # Only counting again needs the compiler.
    from presk.analysis.lab.tune import samples as sampling
    from presk.analysis.lab.tune.counting import Counter
    from presk.api.program import load

    counter = Counter(profile.machine_desc or this_machine(), rules)
    checked = load(recost, match_data=False).checked
    new = sampling.recost(old, checked, name_of(entry or "matmul", option("entry")), counter)
    pairs = [(x.cost, y.cost) for x, y in zip(old, new, strict=True) if x.cost != y.cost]
    names = pairs[0][0].__struct_fields__ if pairs else ()
    moved = {name: sum(getattr(x, name) != getattr(y, name) for x, y in pairs) for name in names}
    listed = ", ".join(f"{name} in {count}" for name, count in moved.items() if count)
    same = f"{len(old) - len(pairs)} of {len(old)} costs came back identical"
    note(f"under the rules {rules}, {same}" + (f"; moved: {listed}" if listed else ""))
    return profile, new, rules
