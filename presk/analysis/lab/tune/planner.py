"""Chooses layouts from the model alone. Nothing is compiled or run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from presk.analysis.lab.tune import choice
from presk.analysis.lab.tune.choice import Choice, Offer
from presk.analysis.lab.tune.launch_prices import LaunchPricer, chosen_launches
from presk.analysis.lab.tune.machine import this_machine
from presk.analysis.lab.tune.model import Model
from presk.analysis.lab.tune.moves import launched_sites
from presk.analysis.lab.tune.pricing import Priced, Pricer, require_sites, selected, site_names
from presk.analysis.lab.tune.profile import Profile
from presk.analysis.lab.tune.sweeps import Tried
from presk.backends.cpu.layout.decisions import Split
from presk.backends.cpu.layout.launches import by_site
from presk.backends.cpu.layout.plan import Plan
from presk.backends.cpu.layout.plan_file import as_json
from presk.backends.cpu.layout.space import Space
from presk.backends.cpu.layout.space import space as space_of
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError
from presk.diag.quantities import duration
from presk.diag.spelling import option
from presk.running.call.nests import Fusion, Nest, fusions_of, nests_of
from presk.running.call.numbers import one_of
from presk.running.pipeline import Pipeline
from presk.types.formats import Format

# The last has no layout of a nest, and the others have those of launches too.
LAUNCHES = "launches"
SPACES = ("full", "small", LAUNCHES)
# However well a model fits its samples, it is not trusted to a smaller gain on other shapes.
LEAST_MARGIN = 0.1
# No fused launch is among the samples.
LAUNCH_MARGIN = 0.2


@dataclass(frozen=True)
class ShapePlan:
    """A nest at one shape. `priced` has the points with a prediction, in the space's order."""

    shape: str
    launches: int
    points: int
    priced: tuple[Priced, ...]
    u: float

    @property
    def ranked(self) -> list[Priced]:
        return sorted(self.priced, key=lambda point: point.seconds)

    @property
    def choice(self) -> Priced:
        return self.ranked[0]

    @property
    def runners_up(self) -> tuple[Priced, ...]:
        return tuple(self.ranked[1:3])

    @property
    def best_split(self) -> Priced | None:
        return next((x for x in self.ranked if isinstance(x.layout.split, Split)), None)

    @property
    def candidates(self) -> int:
        limit = (1 + self.u) * self.choice.seconds
        return sum(point.seconds <= limit for point in self.priced)


@dataclass(frozen=True)
class NestPlan:
    """`best` is the fastest layout that suits all the shapes, and `chosen` what the plan says."""

    site: str
    op: str
    dtype: str
    shapes: tuple[ShapePlan, ...]
    best: Offer
    chosen: Choice

    @property
    def stated(self) -> bool:
        return self.chosen.layout is not None

    @property
    def reason(self) -> str:
        return self.chosen.reason

    @property
    def seconds(self) -> float:
        return self.best.seconds


@dataclass(frozen=True)
class Planning:
    """The `unpriced` sites are of a type or a form that the profile was not calibrated in."""

    plan: Plan
    nests: tuple[NestPlan, ...]
    unpriced: tuple[str, ...]
    u: float
    capture_seconds: float
    cost_seconds: float
    # The changes of launches that the plan has, with their predicted times.
    launches: tuple[Tried, ...] = ()

    @property
    def record(self) -> dict[str, Any]:
        """What the plan's file holds."""
        return as_json(self.plan)


def plan(
    pipeline: Pipeline,
    dims: Mapping[str, int],
    profile: Profile,
    *,
    nests: str | Iterable[str] | None = None,
    space: str = "full",
    every_nest: bool = False,
    name: str | None = None,
    progress: Progress = ignore,
) -> Planning:
    """`name` is the profile's. With `every_nest`, each pick is stated whatever it gives up."""
    which, machine = one_of(space, "the space", SPACES), this_machine(pipeline.options.threads)
    pricer, start = Pricer(profile, machine), perf_counter()
    model, names = pricer.model, site_names(nests)
    if which == LAUNCHES:
        if every_nest:
            raise about_nests(option("every_nest"))
        require_sites(launched_sites(pipeline, dims), names)
        if not any(group.startswith(f"{pipeline.realization.default}+") for group in model.pi):
            raise _nothing_priced(model, [pipeline.realization.default])
    launched = [] if which == LAUNCHES else nests_of(pipeline, dims)
    wanted = [] if which == LAUNCHES else selected(launched, names)
    fusions = fusions_of(pipeline, dims)
    captured = perf_counter()

    sites: dict[str, list[tuple[Nest, ShapePlan]]] = {}
    for done, nest in enumerate(wanted, 1):
        points = space_of(nest.geometry, of_nests(which), machine.workers, machine.vector_bytes)
        priced = tuple(pricer.priced(nest, points))
        shape = ShapePlan(nest.shape, nest.launches, len(points), priced, model.u)
        sites.setdefault(nest.site, []).append((nest, shape))
        progress(done / len(wanted))

    planned, unpriced = [], []
    for site, shapes in sites.items():
        own = [nest for nest, _ in shapes]
        times = [(nest, {x.layout: x.seconds for x in shape.priced}) for nest, shape in shapes]
        if not (offers := choice.common_offers(times)):
            unpriced.append(site)
            continue
        if every_nest:
            layout = choice.with_epilogue(offers[0].layout, own, machine.vector_bytes)
            chosen = Choice(site, layout, "it is the model's pick")
        else:
            chosen = _Weighing(pricer, launched, own, fusions.get(site)).choose(offers)
        plans = tuple(shape for _, shape in shapes)
        planned.append(NestPlan(site, own[0].op, str(own[0].dtype), plans, offers[0], chosen))
    if wanted and not planned:
        raise _nothing_priced(model, [nest.dtype for nest in wanted])
    choices = [*(x.chosen for x in planned), *(Choice(site, None, "") for site in unpriced)]
    made = choice.plan_of(pipeline.final, choices, pipeline.options.realization, name)
    changes: Sequence[Tried] = ()
    if not every_nest:
        of_launches = LaunchPricer(model, profile.machine_desc or machine, dims, machine.workers)
        made, changes = _with_launches(pipeline, made, of_launches, names)
    seconds = captured - start, perf_counter() - captured
    return Planning(made, tuple(planned), tuple(unpriced), model.u, *seconds, tuple(changes))


def of_nests(space: str) -> Space:
    return "small" if space == "small" else "full"


def _with_launches(
    pipeline: Pipeline, made: Plan, pricer: LaunchPricer, sites: Sequence[str] | None
) -> tuple[Plan, list[Tried]]:
    if made.layout or pipeline.options.plan:
        pipeline = replace(pipeline, options=replace(pipeline.options, plan=made))
    program, margin = pipeline.host(pricer.dims), max(pricer.model.u, LAUNCH_MARGIN)
    named = set(sites or launched_sites(pipeline, pricer.dims))
    layouts, changes = chosen_launches(program, pricer, named, margin)
    return replace(made, launches=by_site(layouts)), changes


@dataclass(frozen=True)
class _Weighing:
    """A layout's gain over a run without a plan, against the merge that stating it gives up."""

    pricer: Pricer
    launched: Sequence[Nest]
    own: Sequence[Nest]
    fusion: Fusion | None

    def choose(self, offers: Sequence[Offer]) -> Choice:
        site, width = self.own[0].site, self.pricer.running.vector_bytes
        default, fusing = choice.unplanned(self.own[0], width), choice.fusing_offers(offers)
        usual = next((x.seconds for x in fusing if x.layout == default), None)
        if usual is None:
            return Choice(
                site, None, "the profile does not price the form that it has without a plan"
            )
        margin = max(self.pricer.model.u, LEAST_MARGIN) * usual
        gain, loss = usual - offers[0].seconds, self._forfeit()
        if gain > loss + margin:
            layout = choice.with_epilogue(offers[0].layout, self.own, width)
            reason = f"it is predicted to gain {duration(gain)} a call"
            if self.fusion:
                reason += (
                    f", more than the {duration(loss)} of {choice.given_up(site, self.fusion)}"
                )
            return Choice(site, layout, reason)
        # A clipped launch runs other lengths than those that were priced.
        if (kept := usual - fusing[0].seconds) > margin and not (
            self.fusion and self.fusion.clipped
        ):
            reason = f"it is predicted to gain {duration(kept)} a call, and keeps its merges"
            return Choice(site, fusing[0].layout, reason)
        if self.fusion:
            gained = f"{duration(gain)} ± {duration(margin)} a call" if gain > 0 else "nothing"
            lost = f"{choice.given_up(site, self.fusion)}, worth {duration(loss)}"
            return Choice(site, None, f"its best layout would gain {gained}, and give up {lost}")
        reason = "no layout beats the default by more than the model's uncertainty"
        return Choice(site, default if default.form else None, reason)

    def _forfeit(self) -> float:
        """The bytes that would go through memory, two more launches, and the masked half."""
        if self.fusion is None:
            return 0.0
        model, width = self.pricer.model, self.pricer.running.vector_bytes
        launches = 2 * sum(nest.launches for nest in self.own)
        loss = self.fusion.bytes / min(model.beta_l3, model.beta_mem)
        loss += launches * (model.launch + model.spawn)
        for nest in self.launched if self.fusion.clipped else ():
            if nest.site in (self.own[0].site, *self.fusion.sites):
                priced = self.pricer.priced(nest, [choice.unplanned(nest, width)])
                loss += sum(nest.launches * point.seconds / 2 for point in priced)
        return loss


def _nothing_priced(model: Model, dtypes: Iterable[Format]) -> PreskError:
    types = ", ".join(sorted(set(map(str, dtypes))))
    known = ", ".join(sorted({group.partition("+")[0] for group in model.pi})) or "nothing"
    message = f"the profile prices no nest: they are in {types}, and it was calibrated in {known}"
    return PreskError(None, message, help=f"calibrate it under the same {option('realize')}")


def about_nests(flag: str) -> PreskError:
    message = f"{flag} is about the layouts of nests, and {option('space', LAUNCHES)} has none"
    return PreskError(None, message)
