"""What a solve is asked for, checked once for the API and the command line."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from presk.analysis.lab.tune.profile import Profile, load_profile
from presk.analysis.precision.yardsticks import LOSSES, Yardstick
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.lowering.realize.matrices import GROUP
from presk.lowering.realize.realization import Quant
from presk.running.call.numbers import finite, natural, one_of, share
from presk.types.formats import ELEMENTS, LISTED, USUAL, Format, format_named
from presk.types.scaled import FLOATING, Scaled

Scheme = Literal["absmax", "pow2"]
SCHEMES: tuple[Scheme, ...] = ("absmax", "pow2")
DEFAULT_BUDGET = 1e-3

_INTEGERS: dict[str, list[tuple[int, Scheme | Scaled]]] = {
    f"int{bits}{suffix}": [(bits, scheme) for scheme in schemes]
    for bits in (8, 4)
    for suffix, schemes in [("", SCHEMES), *((f"/{scheme}", [scheme]) for scheme in SCHEMES)]
}
_INTEGERS |= {name: [(row.bits, row)] for name, row in FLOATING.items()}


@dataclass(frozen=True)
class Menu:
    """Widest first. An integer rung is a number of bits, and a scheme or a scaled format."""

    floats: tuple[Format, ...]
    integers: tuple[tuple[int, Scheme | Scaled], ...]

    def up_to(self, base: Format) -> Menu:
        """With this type in the place of `f64`."""
        floats = dict.fromkeys(base if format is Format.F64 else format for format in self.floats)
        return Menu(tuple(floats), self.integers)

    def __str__(self) -> str:
        return ", ".join([*self.floats, *(quant_of(*rung, 0).full_name for rung in self.integers)])


def quant_of(bits: int, scheme: Scheme | Scaled, axis: int) -> Quant:
    return (
        Quant.of(scheme, axis) if isinstance(scheme, Scaled) else Quant(bits, axis, scheme, GROUP)
    )


def read_menu(menu: str | Sequence[str]) -> Menu:
    words = [word.strip() for word in menu.split(",")] if isinstance(menu, str) else menu
    named = [format_named(word) if isinstance(word, str) else None for word in words]
    others = (word for word, format in zip(words, named, strict=True) if format is None)
    rungs = [one_of(word, "a rung of the menu", [*ELEMENTS, *_INTEGERS]) for word in others]
    floats = tuple(sorted(set(filter(None, named)), key=lambda x: (-x.bits, -x.exponent_bits, x)))
    if not floats:
        raise PreskError(None, f"the menu needs one of {LISTED}: only parameters can be integers")
    integers = {integer for rung in rungs for integer in _INTEGERS.get(rung, ())}
    return Menu(floats, tuple(sorted(integers, key=lambda integer: (-integer[0], str(integer[1])))))


@dataclass(frozen=True)
class Settings:
    """The flags of `presk solve`. `budget` is relative to the largest |output|.

    `kl`, `perplexity` and `changed` are budgets on a loss of predictions. The last two are shares,
    and may be given as "3%".
    With `profile`, which may be given as a path, the solve minimises time and not bytes.
    """

    budget: float | None = None
    budget_abs: float | None = None
    kl: float | None = None
    perplexity: float | str | None = None
    changed: float | str | None = None
    # By default `sum`, and `adjoint` for a loss.
    estimate: Literal["sum", "rss", "adjoint"] | None = None
    rounding: Literal["measured", "unit"] = "measured"
    menu: str | Sequence[str] = tuple(format.value for format in USUAL)
    quant: bool = False
    scheme: Scheme | None = None
    verify: bool = True
    narrow: Literal["off", "measured", "heldout"] = "off"
    heldout: int | None = None
    # By default 2.5. A loss is a mean, which varies less than a maximum, and has 1.25.
    margin: float | None = None
    min_gain: float = 1e-3
    certify: int | None = None
    profile: Profile | None = None

    def __post_init__(self) -> None:
        if self.profile is not None and not isinstance(self.profile, Profile):
            object.__setattr__(self, "profile", load_profile(self.profile, warnings.warn))
        for name in self.budgets:
            if self.limit(name) <= 0:
                raise PreskError(None, f"{option(name)} must be above 0, not {getattr(self, name)}")
        if len(self.budgets) > 1:
            raise PreskError(None, f"give {' or '.join(map(option, self.budgets[:2]))}, not both")
        if self.margin is not None and finite(self.margin, option("margin")) < 1:
            raise PreskError(None, f"{option('margin')} is at least 1, not {self.margin}")
        if not 0 <= finite(self.min_gain, option("min_gain")) < 1:
            message = f"{option('min_gain')} is at least 0 and below 1, not {self.min_gain}"
            raise PreskError(None, message)
        one_of(self.estimator, option("estimate"), ("sum", "rss", "adjoint"))
        one_of(self.rounding, option("rounding"), ("measured", "unit"))
        one_of(self.narrow, option("narrow"), ("off", "measured", "heldout"))
        if self.scheme is not None:
            one_of(self.scheme, option("scheme"), SCHEMES)
        for name, count in ((option("heldout"), self.heldout), (option("certify"), self.certify)):
            if count is not None:
                natural(count, name, least=1)
        quant, menu = option("quant"), option("menu")
        scheme, heldout, narrow = map(option, ("scheme", "heldout", "narrow"))
        holding_out, unverified = option("narrow", "heldout"), option("verify", False)
        conflicts = {
            f"{quant} is a pass after the solve, so it takes no integers in {menu}": (
                self.rungs.integers and self.quant
            ),
            f"{scheme} belongs to {quant}; a menu says `int8/pow2`": self.scheme and not self.quant,
            f"{heldout} belongs to {holding_out}": self.heldout and self.narrow != "heldout",
            f"{narrow} measures, which {unverified} forbids": (
                self.narrow != "off" and not self.verify
            ),
        }
        for message, holds in conflicts.items():
            if holds:
                raise PreskError(None, message)

    @property
    def budgets(self) -> list[str]:
        """The names of those that are given."""
        names = ("budget", "budget_abs", *LOSSES)
        return [name for name in names if getattr(self, name) is not None]

    def limit(self, name: str) -> float:
        """The value of one of the `budgets`."""
        read = share if name in ("perplexity", "changed") else finite
        return read(getattr(self, name), option(name))

    @property
    def yardstick(self) -> Yardstick:
        return Yardstick(next((name for name in LOSSES if name in self.budgets), None))

    @property
    def estimator(self) -> str:
        usual = "adjoint" if self.yardstick.loss else "sum"
        return usual if self.estimate is None else self.estimate

    @property
    def divisor(self) -> float:
        """The margin in force."""
        return self.margin or (1.25 if self.yardstick.loss else 2.5)

    @property
    def has_integers(self) -> bool:
        return self.quant or bool(self.rungs.integers)

    @property
    def rungs(self) -> Menu:
        return read_menu(self.menu)
