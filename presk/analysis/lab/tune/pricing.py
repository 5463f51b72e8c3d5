"""The predictions of a nest's points."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from presk.analysis.lab.bench.clock import undisturbed
from presk.analysis.lab.tune.costs import costs
from presk.analysis.lab.tune.counting import Counter
from presk.analysis.lab.tune.machine import Machine
from presk.analysis.lab.tune.model import BOUNDS, KernelPrice, Model, by_term, seconds_of
from presk.analysis.lab.tune.profile import Profile
from presk.backends.cpu.layout.decisions import Layout
from presk.diag import PreskError, did_you_mean
from presk.diag.spelling import option
from presk.running.call.nests import Nest


@dataclass(frozen=True)
class Priced:
    """A point and its prediction."""

    layout: Layout
    kernels: tuple[KernelPrice, ...]
    seconds: float

    @property
    def key(self) -> str:
        return self.layout.key

    @property
    def terms(self) -> dict[str, float]:
        return by_term(self.kernels)

    @property
    def bound(self) -> str:
        return max(BOUNDS, key=self.terms.__getitem__)


class Pricer:
    """Counts on the profile's machine. The `running` one decides which layouts are legal."""

    def __init__(self, profile: Profile, running: Machine) -> None:
        self.model: Model = profile.model()
        self.running = running
        self._counter = Counter(profile.machine_desc or running, self.model.rules)

    def kernels(self, nest: Nest, layout: Layout) -> tuple[KernelPrice, ...]:
        counted = costs(nest, layout, self._counter, self.running.vector_bytes)
        return tuple(self.model.price(group, cost) for group, cost in counted)

    def priced(self, nest: Nest, layouts: Iterable[Layout]) -> list[Priced]:
        """Those that have a prediction, in their order."""
        prices = ((layout, self.kernels(nest, layout)) for layout in layouts)
        # The loops that are kept make each pass of the garbage collector long.
        with undisturbed():
            return [Priced(x, kernels, s) for x, kernels in prices if (s := seconds_of(kernels))]


def selected(nests: Sequence[Nest], names: Collection[str] | None) -> list[Nest]:
    """The nests of these sites, or with `None` all of them."""
    require_sites([nest.site for nest in nests], names)
    return [nest for nest in nests if names is None or nest.site in names]


def require_sites(launched: Iterable[str], names: Collection[str] | None) -> None:
    sites = list(dict.fromkeys(launched))
    if not sites:
        raise PreskError(None, "the entry launches no nest, so it has no layout to choose")
    for name in names or ():
        if name not in sites:
            listed = ", ".join(sites[:12]) + ", …" * (len(sites) > 12)
            message = f"the entry launches no nest `{name}`"
            raise PreskError(
                None, message, notes=[f"it launches {listed}"], help=did_you_mean(name, sites)
            )


def site_names(joined: str | Iterable[str] | None) -> tuple[str, ...] | None:
    """From names that may be joined by commas."""
    texts = [joined] if isinstance(joined, str) else list(joined or ())
    names = (name.strip() for text in texts for name in str(text).split(","))
    sites = tuple(dict.fromkeys(filter(None, names)))
    if texts and not sites:
        raise PreskError(
            None, f"{option('nest')} names no nest", help="leave it out to take them all"
        )
    return sites or None
