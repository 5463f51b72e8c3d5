"""The flags that several commands share. Importing this loads no NumPy."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import reduce, wraps
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from presk.api.options import (
    CHOICES,
    MAX_BITS,
    MAX_COUNT,
    MAX_LENGTH,
    MAX_SEED,
    MAX_THREADS,
    MIN_BITS,
)
from presk.cli.main import note as note
from presk.diag import PreskError
from presk.diag.reads import declare_output
from presk.diag.spelling import CONSTANT
from presk.diag.warning import warn

if TYPE_CHECKING:
    from presk.api import Invocation, Program
    from presk.api.options import Options

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

DEFAULT_BITS = 256


class _WideRange(click.ParamType):  # type: ignore[type-arg]  # Not generic in older clicks.
    """An `IntRange` whose twenty-digit limit stays out of `--help`."""

    name = "integer"

    def __init__(self, least: int, most: int) -> None:
        self._range = click.IntRange(least, most)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return int(self._range.convert(value, param, ctx))


COUNT = _WideRange(0, MAX_COUNT)
POSITIVE = _WideRange(1, MAX_COUNT)
BITS = click.IntRange(MIN_BITS, MAX_BITS)
THREADS = click.IntRange(1, MAX_THREADS)


def number(flag: str, type: Any, help: str, metavar: str = "N", **settings: Any) -> Decorator:
    """A flag that takes a number. Its help ends with its `default`, if it is given one."""
    if "default" in settings:
        help += f"  [default: {settings['default']}]"
    return click.option(flag, type=type, metavar=metavar, help=help, **settings)


def choice(flag: str, words: Sequence[object], help: str, **settings: Any) -> Decorator:
    return click.option(flag, type=click.Choice(words), help=help, **settings)


def out_file(*names: str, **settings: Any) -> Decorator:
    """The flag of the file that a command writes, which it then refuses to read."""

    def declare(ctx: click.Context, param: click.Parameter, path: str | None) -> str | None:
        if path is not None and not ctx.resilient_parsing:
            declare_output(path)
        return path

    return click.option(*names, callback=declare, **settings)


def group(*flags: Decorator) -> Decorator:
    """Several flags as one, in the order in which `--help` lists them."""
    return lambda command: reduce(lambda inner, flag: flag(inner), reversed(flags), command)


def _assignments(flag: str, name: str, most: int, help: str, *, reals: bool = False) -> Decorator:
    """A repeatable `NAME=N`, as a dict in the order given."""

    def value_of(text: str, written: str) -> float:
        if match := re.fullmatch("0*([0-9]+)", written):
            if len(match[1]) > len(str(most)) or int(match[1]) > most:
                raise click.BadParameter(f"{text!r} is above the limit of {most}")
            return int(match[1])
        if not reals or not re.fullmatch(CONSTANT, written):
            kinds = "a natural number" + " or a decimal" * reals
            raise click.BadParameter(f"{text!r} is not NAME=N with {kinds} N")
        return float(written)

    def parse(
        ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]
    ) -> dict[str, float]:
        values: dict[str, float] = {}
        for text in texts:
            match = re.fullmatch(r"\s*([^\s=]+)\s*=\s*(\S+)\s*", text)
            key, written = match.groups() if match else ("", "")
            key, value = unicodedata.normalize("NFC", key), value_of(text, written)
            if values.setdefault(key, value) != value:
                raise click.BadParameter(f"{key!r} is given two values")
        return values

    return click.option(flag, name, metavar="NAME=N", multiple=True, callback=parse, help=help)


file_argument = click.argument("file", metavar="FILE.psk")
const_option = _assignments(
    "--const",
    "consts",
    MAX_SEED,
    "Replace a constant of the program or of its imports.",
    reals=True,
)
dim_option = _assignments("--dim", "dims", MAX_LENGTH, "Give a dimension its value.")
seed_option = number(
    "--seed",
    _WideRange(0, MAX_SEED),
    "What every random choice comes from.",
    metavar="S",
    default=0,
)


def remat(default: str | None = "store", described: str = "store") -> Decorator:
    return choice(
        "--remat",
        ["store", "recompute"],
        "Whether a gradient keeps the forward values or computes them again.  "
        f"[default: {described}]",
        default=default,
    )


remat_option = remat()
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
profile_option = click.option(
    "--profile",
    metavar="P.json",
    help="With --opt, choose by the times that this profile predicts.",
)
plan_option = click.option(
    "--plan",
    metavar="@P.json",
    help="A realization with loop layouts, which change no bit, in place of --realize.",
)
verbose_option = click.option(
    "--verbose", is_flag=True, help="With --opt, print the rewriter's whole report."
)


@dataclass(frozen=True)
class BackendFlags:
    """How to compile and run. `None` means that the flag was not given."""

    backend: str
    realize: str | None
    plan: str | None
    bits: int | None
    threads: int | None
    remat: str
    opt: bool
    no_merge: bool
    unroll_stack: bool
    device: str
    profile: str | None
    # The command's own `--dim`s, at which a profile prices the rewrites.
    sizes: dict[str, int]

    @property
    def keywords(self) -> dict[str, Any]:
        """The flags as the API's options."""
        refuse_both(self.realize, self.plan)
        names = ("backend", "realize", "plan", "bits", "threads", "remat", "opt", "device")
        keywords = {name: getattr(self, name) for name in (*names, "profile")}
        return stated(keywords) | {"merge": not self.no_merge}

    def program(self, file: str, consts: dict[str, float]) -> Program:
        from presk.api import load

        # A command matches the data that it reads, which need not be the block's.
        program = load(file, consts, unroll_stack=self.unroll_stack, match_data=False)
        warn(*program.checked.warnings)
        return program

    def invocation(self, program: Program, entry: str, **sources: Any) -> Invocation:
        """`sources` are the keywords of `Program.invocation` that choose the arguments."""
        call = program.invocation(entry, self.sizes, **sources, **self.keywords)
        self.point_out_idle(call.options)
        return call

    def point_out_idle(self, options: Options) -> None:
        """Python callers pass one set of options to every backend, so only a command says this."""
        if not options.device.is_exact:
            return
        realization = options.realization
        stores_weights = realization.params or realization.quant or realization.matrices
        idle = {
            "--realize": self.realize is not None and not stores_weights,
            "--threads": self.threads,
            "--no-merge": self.no_merge,
            "--plan": self.plan is not None and not stores_weights,
        }
        for flag in (flag for flag, is_idle in idle.items() if is_idle):
            note(f"{flag} has no effect on the backend `interp`; add --backend native")


class _Device(click.Choice[str]):
    """The API checks a GPU's number."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value) if str(value).startswith("cuda:") else super().convert(value, param, ctx)


device_option = click.option(
    "--device",
    type=_Device(["cpu", "cuda"]),
    default="cpu",
    metavar="[cpu|cuda|cuda:N]",
    help="A GPU gives the bits of the backend `native`, and implies it.  [default: cpu]",
)
_machine_flags = group(
    click.option(
        "--realize",
        metavar=f"{CHOICES}|int8|int4|@FILE",
        help="The machine types, a scaled format for the matrices such as `mxfp4`, a recipe for "
        "products such as `autocast-bf16`, or a realization file. Training also takes `mixed`.  "
        "[default: f64]",
    ),
    plan_option,
    number(
        "--threads",
        THREADS,
        "Threads for compiled kernels, which change no bit.  [default: all cores]",
    ),
    remat_option,
    click.option("--opt", is_flag=True, help="Rewrite the program first. This may change bits."),
    profile_option,
    click.option("--no-merge", is_flag=True, help="Run each nest as a launch of its own."),
    click.option("--unroll-stack", is_flag=True, help="Lower each stack to calls, not a fold."),
    device_option,
)


def machine_options(command: Command) -> Command:
    """Add the flags of `BackendFlags` but `--backend` and `--bits`. They arrive as `flags`."""

    @wraps(command)
    def gathered(**values: Any) -> Any:
        values = {"backend": "native", "bits": None, "sizes": values.get("dims", {})} | values
        source = click.get_current_context().get_parameter_source("backend")
        if values["device"] != "cpu" and source is ParameterSource.DEFAULT:
            values["backend"] = "native"
        own = {field.name: values.pop(field.name) for field in fields(BackendFlags)}
        return command(flags=BackendFlags(**own), **values)

    return _machine_flags(gathered)


backend_options = group(
    choice(
        "--backend",
        ["interp", "kernel", "native", "llvm"],
        "What computes: the exact reference (the default, and slow), the kernels on NumPy, "
        "or the kernels built by the C compiler or by clang.",
        default="interp",
    ),
    number("--bits", BITS, f"The reference's precision.  [default: {DEFAULT_BITS}]"),
    machine_options,
)


def given_options() -> list[click.Option]:
    """Those of the running command that stand on its command line."""
    context = click.get_current_context()
    return [
        flag
        for flag in context.command.params
        if isinstance(flag, click.Option)
        and context.get_parameter_source(flag.name or "") is ParameterSource.COMMANDLINE
    ]


def given_names() -> list[str]:
    return [str(flag.name) for flag in given_options()]


def given_keywords(without: Collection[str] = ()) -> dict[str, Any]:
    """The same as the API's keywords, among which `--no-merge` is `merge=False`."""
    values = click.get_current_context().params
    names = (name for name in given_names() if name not in without)
    return {x.removeprefix("no_"): False if x.startswith("no_") else values[x] for x in names}


def stated(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those with a value. The API has the defaults of the others."""
    return {name: value for name, value in flags.items() if value is not None}


def refuse_both(realize: str | None, plan: str | None) -> None:
    if realize is not None and plan is not None:
        raise PreskError(None, "a plan holds its own realization: give --plan or --realize")
