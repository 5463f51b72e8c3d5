"""`presk dump`: the program at one stage of the pipeline."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import click
from click.core import ParameterSource

from presk.cli.main import report
from presk.cli.reports import reading
from presk.cli.shared import options
from presk.diag import PreskError
from presk.diag.limits import deep_stack
from presk.types.formats import CHOICES

if TYPE_CHECKING:
    from presk.core.ir import Core
    from presk.language.front import Checked
    from presk.running.invocation import Invocation
    from presk.running.pipeline import Options


@dataclass(frozen=True)
class DumpFlags:
    """The flags of one dump, and what the stages make of them."""

    file: str
    consts: dict[str, int]
    unroll_stack: bool
    mode: Literal["inference", "training"]
    remat: str
    realize: str
    plan: str | None
    entry: str | None
    dims: dict[str, int]
    opt: bool
    profile: str | None
    no_merge: bool
    weights: str | None
    sites: int
    format: str
    module: str | None
    function: str | None
    standalone: bool
    level: str
    box: str | None
    memory: bool

    @cached_property
    def checked(self) -> Checked:
        from presk.language import front

        checked = front.load(self.file, self.consts, unroll_stack=self.unroll_stack)
        report(*checked.warnings)
        return checked

    @cached_property
    def options(self) -> Options:
        from presk.running.call.options import make_options

        chosen = make_options(
            realize=self.realize,
            backend="kernel",
            mode=self.mode,
            remat=self.remat,
            opt=self.opt,
            merge=not self.no_merge,
            plan=self.plan,
        )
        return options.priced(chosen, self.profile, self.dims)

    @property
    def core(self) -> Core:
        """The program as written, with the optimizer's functions if it has a training run."""
        if self.checked.training is None:
            return self.checked.core
        from presk.running.train import adamw
        from presk.running.train.entries import find_entry

        return find_entry(self.checked, adamw.STEP, self.options)[0]

    @property
    def call(self) -> Invocation:
        from presk.core.defined import check_defined
        from presk.running.invocation import invocation

        if self.entry is None:
            notes = [f"the entries are {', '.join(self.checked.entries) or 'none'}"]
            raise PreskError(None, "this stage needs --entry", notes=notes)
        if self.weights is not None:
            options.require_file(self.weights, "--weights")
        call = invocation(self.checked, self.entry, self.options, self.dims, weights=self.weights)
        report(*call.pipeline.warnings)
        check_defined(call.pipeline.final, call.pipeline.entry, call.dims)
        return call


def _tokens(request: DumpFlags) -> str:
    from presk.language.front.loading import read_source
    from presk.language.syntax.dump import dump_tokens

    return dump_tokens(read_source(request.file))


def _ast(request: DumpFlags) -> str:
    from presk.language.front.loading import read_source
    from presk.language.syntax.dump import dump_ast

    return dump_ast(read_source(request.file))


def _elab(request: DumpFlags) -> str:
    from presk.language.front.listing import dump_elab

    return dump_elab(request.checked)


def _listed(core: Core) -> str:
    from presk.core.printer import show_functions
    from presk.core.verify import verify

    verify(core)
    return show_functions(core.functions.values())


def _core(request: DumpFlags) -> str:
    from presk.running.pipeline import in_mode

    return _listed(in_mode(request.core, request.options))


def _core_after_ad(request: DumpFlags) -> str:
    from presk.running.pipeline import derived

    return _listed(derived(request.core, request.options))


def _core_opt(request: DumpFlags) -> str:
    from presk.core.passes.rewrite import rewrite
    from presk.running.pipeline import derived

    if request.profile is None and (request.dims or request.realize != "f64"):
        options.note("--dim and --realize have no effect on this stage without --profile")
    chosen = replace(request, opt=True).options
    core = derived(request.core, chosen)
    core, rewriting = rewrite(core, list(core.functions), prices=chosen.prices)
    click.echo(rewriting.text(), err=True)
    return _listed(core)


def _realize(request: DumpFlags) -> str:
    from presk.backends.cpu.layout.plan import show_plan
    from presk.lowering.realize.listing import show_groups
    from presk.lowering.realize.sites import check_sites
    from presk.running.pipeline import derived

    core, realization = derived(request.core, request.options), request.options.realization
    report(*check_sites(core, realization, machine=True))
    plan = request.options.plan
    return show_groups(core, realization) + (show_plan(core, plan) if plan else "")


def _kernel(request: DumpFlags) -> str:
    from presk.backends.cpu.listing import show_program
    from presk.backends.cpu.planned import check_layouts
    from presk.types import leaves

    call = request.call
    names = [
        ".".join(filter(None, (parameter.name, leaf.path)))
        for parameter in call.pipeline.entry.parameters
        for leaf in leaves(parameter.type)
    ]
    program = call.pipeline.host(call.dims)
    check_layouts(program, call.dims, None)
    return show_program(program, call.dims, names)


def _sensitivity(request: DumpFlags) -> str:
    from presk.analysis.precision.sensitivity import listing, sensitivities

    call = request.call
    found = sensitivities(call.pipeline, call.arguments(options.note), call.dims)
    return listing(found, call.pipeline, request.sites)


_CHECKED = frozenset({"consts"})
_LOWERED = _CHECKED | {"unroll_stack", "mode"}
_DERIVED = _LOWERED | {"remat"}
_CALLED = _DERIVED | {"realize", "entry", "dims", "opt", "profile"}
_SELECTED = frozenset({"module", "function"})
_DRAWN = _CALLED | {"plan", "weights", "level", "box", "memory"}

# What prints each stage, and the flags that it reads.
STAGES: dict[str, tuple[Callable[[DumpFlags], str], frozenset[str]]] = {
    "tokens": (_tokens, frozenset()),
    "ast": (_ast, frozenset()),
    "elab": (_elab, _CHECKED),
    "core": (_core, _LOWERED),
    "core-after-ad": (_core_after_ad, _DERIVED),
    "core-opt": (_core_opt, _DERIVED | {"profile", "dims", "realize"}),
    "realize": (_realize, _DERIVED | {"realize", "plan"}),
    "sched": (_realize, _DERIVED | {"realize", "plan"}),
    "sensitivity": (_sensitivity, _CALLED | {"weights", "sites"}),
    "kernel": (_kernel, _CALLED | {"no_merge", "plan"}),
    "network": (reading.network, _DRAWN),
}

# The same for the formats other than `text`.
FORMATS: dict[tuple[str, str], tuple[Callable[[DumpFlags], str], frozenset[str]]] = {
    ("elab", "unicode"): (reading.source_equations, _CHECKED | _SELECTED),
    ("elab", "latex"): (reading.source_equations, _CHECKED | _SELECTED | {"standalone"}),
    ("core-after-ad", "unicode"): (reading.core_equations, _DERIVED | _SELECTED),
    ("core-after-ad", "latex"): (reading.core_equations, _DERIVED | _SELECTED | {"standalone"}),
    ("network", "json"): (reading.network, _DRAWN),
    ("network", "svg"): (reading.network, _DRAWN),
    ("network", "tikz"): (reading.network, _DRAWN | {"standalone"}),
}


@click.command("dump")
@options.file_argument
@click.option("--stage", type=click.Choice(list(STAGES)), required=True, help="What to print.")
@options.const_option
@click.option("--unroll-stack", is_flag=True, help="Lower each stack to calls, not a fold.")
@click.option(
    "--mode",
    type=click.Choice(["inference", "training"]),
    default="inference",
    help="Whether dropout is left out (the default) or draws its mask.",
)
@options.remat_option
@click.option("--realize", metavar=f"{CHOICES}|@FILE", default="f64", help="The machine types.")
@options.plan_option
@click.option("--entry", metavar="ENTRY", help="The function, for the stages that show one call.")
@options.dim_option
@click.option("--opt", is_flag=True, help="Rewrite the program first.")
@click.option(
    "--profile",
    metavar="P.json",
    help="Choose the rewrites by this profile's times. Without --opt, plan `network`'s layouts.",
)
@click.option("--no-merge", is_flag=True, help="Show each nest as a launch of its own.")
@click.option(
    "--weights",
    metavar="FILE",
    help="The parameters, for `sensitivity`. `network` checks that they fit.",
)
@click.option(
    "--sites",
    type=options.COUNT,
    metavar="N",
    default=20,
    help="How many sites `sensitivity` lists.  [default: 20]",
)
@click.option(
    "--format",
    type=click.Choice(["text", *dict.fromkeys(format for _, format in FORMATS)]),
    default="text",
    help="Equations of `elab` and `core-after-ad`, or the form of `network`.  [default: text]",
)
@click.option("--module", metavar="M", help="Only this module's equations.")
@click.option("--function", metavar="F", help="Only this function's equations.")
@click.option("--standalone", is_flag=True, help="Make LaTeX or TikZ a whole document.")
@click.option("--level", metavar="N|all", default="1", help="How far boxes open.  [default: 1]")
@click.option("--box", metavar="NAME", help="Draw one box by itself.")
@click.option("--memory", is_flag=True, help="Colour boxes by their share of the peak of memory.")
@click.pass_context
def command(context: click.Context, /, stage: str, **flags: Any) -> None:
    """Print a program at one stage of compiling. Nothing is built, and only `sensitivity` runs.

    Listings are for reading, and their form may change. `sched` is another name of `realize`.

    \b
      presk dump gpt.psk --stage core-after-ad
      presk dump gpt.psk --stage kernel --entry loss --dim B=2 --dim T=8 --realize f32
      presk dump gpt.psk --stage elab --format latex --standalone
      presk dump gpt.psk --stage network --entry GPT.apply --dim B=2 --dim T=8 --format svg
    """
    forms = {"text": STAGES[stage]} | {to: x for (of, to), x in FORMATS.items() if of == stage}
    if (format := flags["format"]) not in forms:
        message = f"`--stage {stage}` has no format `{format}`"
        raise PreskError(None, message, notes=[f"its formats are {', '.join(forms)}"])
    show, read = forms[format]
    chosen = f"--stage {stage}" + f" --format {format}" * (len(forms) > 1)
    for flag in options.given_options():
        if flag.name not in {*read, "stage", "format"}:
            raise PreskError(None, f"{flag.opts[0]} has no effect on `{chosen}`")
    if context.get_parameter_source("realize") is not ParameterSource.DEFAULT:
        options.refuse_both(flags["realize"], flags["plan"])
    with deep_stack():
        click.echo(show(DumpFlags(**flags)), nl=False)
