"""`presk export`: a directory that runs without Presk."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol

import click

from presk.cli.main import report
from presk.cli.shared import options
from presk.cli.shared.announce import announce
from presk.cli.shared.progress import progress_bar
from presk.cli.train import adamw_option, replicas_option, settings_of
from presk.diag import PreskError
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.interop.export.directory import Files
    from presk.language.front import Checked

_ALWAYS = {"target", "out", "dims", "consts", "seed"}
_COMPILING = {"realize", "remat", "unroll_stack", "device"}
_RUNNING = _COMPILING | {"plan", "threads", "no_merge", "weights"}
# What each kind of export takes besides. Any other option is refused.
_TAKES = {
    "--target c": _RUNNING | {"entry", "serve", "no_exact", "straight_line", "placed"},
    "--target c --train": _RUNNING | {"train", "data", "steps", "epochs", "adamw", "replicas"},
    "--target c --mode scop": _COMPILING | {"mode", "entry"},
    "--target pytorch": {"mode", "train", "serve", "shapes", "stack", "conformance_entry"}
    | {"opt", "profile", "precision"},
}


class _Export(Protocol):
    @property
    def files(self) -> Files: ...

    @property
    def summary(self) -> str: ...


@dataclass(frozen=True)
class _Common:
    checked: Checked
    flags: options.BackendFlags
    dims: dict[str, int]
    seed: int


@click.command("export")
@options.file_argument
@click.option(
    "--target", type=click.Choice(["c", "pytorch"]), required=True, help="The language to write."
)
@click.option(
    "-o",
    "--out",
    metavar="DIR",
    required=True,
    help="The folder to write. Other files in it are kept.",
)
@click.option(
    "--mode",
    type=click.Choice(["readable", "graph", "scop"]),
    help="PyTorch: `readable` (the default), or `graph`, which adds torch.export and ONNX. "
    "C: `scop` writes each nest alone, for polyhedral tools.",
)
@click.option("--serve", is_flag=True, help="Write a program that generates tokens.")
@click.option("--train", is_flag=True, help="Write a program that does the `training run`.")
@options.dim_option
@options.const_option
@options.seed_option
@click.option("--entry", metavar="ENTRY", help="C: the function to export.")
@click.option("--weights", metavar="FILE", help="C: check with, or train from, these weights.")
@click.option(
    "--no-exact", is_flag=True, help="C: leave out the exact result, which can take hours."
)
@click.option("--straight-line", is_flag=True, help="C: write folds out, and reuse no memory.")
@click.option("--placed", is_flag=True, help="C: with --straight-line, reuse memory all the same.")
@options.machine_options
@click.option("--data", metavar="FILE.psk.d", help="C with --train: replace the block's data.")
@click.option("--steps", type=options.COUNT, metavar="N", help="C with --train: the updates.")
@click.option("--epochs", type=options.COUNT, metavar="N", help="C with --train: the passes.")
@adamw_option
@replicas_option
@click.option(
    "--conformance-entry",
    metavar="ENTRY",
    help="PyTorch: write a test against the reference, of a function, `adamw.step` or `train:K`.",
)
@click.option(
    "--shapes",
    type=click.Choice(["none", "check"]),
    default="none",
    help="PyTorch: `check` asserts each value's shape.",
)
@click.option(
    "--stack",
    type=click.Choice(["loop", "unroll"]),
    default="loop",
    help="PyTorch: a stack as a `for` (the default), or as one call for each layer.",
)
@click.option("--precision", type=click.Choice(["solved"]), hidden=True)
def command(
    *,
    file: str,
    target: str,
    out: str,
    flags: options.BackendFlags,
    dims: dict[str, int],
    consts: dict[str, int],
    seed: int,
    **given: Any,
) -> None:
    """Write a program as C or as PyTorch, in a directory that runs without Presk.

    C is one entry at fixed dimensions, with the native backend's bits and speed; `make check` in
    the directory proves the bits. PyTorch is the whole program, as modules that mirror the source.

    \b
      presk export mlp.psk --target c --entry mse_grad --dim D=4 --dim B=2 -o mse_c
      presk export serve_gpt.psk --target c --serve --dim T=64 --realize f32 --no-exact -o gpt_c
      presk export gpt.psk --target pytorch -o gpt_torch

    With --train, the program's `training run` and its data file become a program that trains.
    """
    from presk.interop.export.directory import write_export

    kind = _kind(target, given)
    checked = flags.load(file, consts)
    report(*checked.warnings)
    made = _WRITERS[kind](_Common(checked, flags, dims, seed), **given)
    write_export(out, made.files, weights_given=given["weights"] is not None)
    click.echo(printable(f"wrote {out}: {made.summary}"))


def _kind(target: str, given: dict[str, Any]) -> str:
    """Which export the options ask for, once they are known to go together."""
    kind = f"--target {target}"
    if given["mode"] and (given["mode"] == "scop") != (target == "c"):
        raise PreskError(None, f"--mode {given['mode']} does not go with {kind}")
    if target == "c":
        kind += " --mode scop" if given["mode"] else " --train" * given["train"]
    context = click.get_current_context()
    for option in options.given_options():
        if option.name not in _ALWAYS | _TAKES[kind]:
            homes = [each for each, names in _TAKES.items() if option.name in names]
            advice = f"it goes with {' and with '.join(homes)}" if homes else None
            raise PreskError(None, f"{option.opts[-1]} does not go with {kind}", help=advice)
    if context.params.get("plan") and context.params["realize"]:
        raise PreskError(None, "--plan has its own realization, so it does not go with --realize")
    if given["placed"] and not given["straight_line"]:
        raise PreskError(None, "--placed goes with --straight-line")
    draws = given["conformance_entry"] or given["train"] or given["serve"]
    if target == "pytorch" and context.params["seed"] and not draws:
        raise PreskError(None, "--seed is for --conformance-entry, --train and --serve")
    if given["precision"]:
        advice = "PyTorch's tensors keep the type that they are given; --target c takes --realize"
        raise PreskError(None, "--precision solved is not built", help=advice)
    if "entry" in _TAKES[kind] and given["entry"] is None and not given["serve"]:
        raise PreskError(None, f"{kind} needs --entry, the function to export")
    return kind


def _c(
    common: _Common,
    *,
    entry: str | None,
    serve: bool,
    weights: str | None,
    no_exact: bool,
    straight_line: bool,
    placed: bool,
    **_: Any,
) -> _Export:
    from presk.api.exporting import bound_call, serving_dims
    from presk.interop.export.c.program import CExportOptions, export_c
    from presk.interop.export.c.unit import Form
    from presk.running.pipeline import Options
    from presk.running.serve.generator import find_generator

    checked, chosen = common.checked, common.flags.options()
    generator = find_generator(checked, entry) if serve else None
    dims = serving_dims(generator, common.dims) if generator else common.dims
    name = generator.entry.name if generator else str(entry)
    call = bound_call(checked, name, chosen, dims, common.seed, weights)
    pipeline = call.pipeline
    announce([pipeline], call.dims)
    if not no_exact:
        reference = replace(pipeline, options=Options(remat=chosen.remat))
        announce([reference], call.dims, advice="--no-exact leaves it out")
    request = CExportOptions(
        seed=common.seed,
        checkpoint=weights,
        exact=not no_exact,
        form=Form.PLACED if placed else Form.STRAIGHT if straight_line else Form.STRUCTURED,
        generator=generator,
    )
    with progress_bar("Computing the exact result") as progress:
        return export_c(
            checked, pipeline, call.dims, lambda: call.arguments(options.note), request, progress
        )


def _scop(common: _Common, *, entry: str, **_: Any) -> _Export:
    from presk.api.exporting import bound_call
    from presk.interop.export.scop import export_scop

    call = bound_call(common.checked, entry, common.flags.options(), common.dims)
    announce([call.pipeline], call.dims)
    with progress_bar("Running the nests") as progress:
        return export_scop(common.checked, call.pipeline, call.dims, common.seed, progress)


def _trainer(common: _Common, **given: Any) -> _Export:
    from presk.interop.export.trainer import export_trainer

    own = {x: given[x] for x in ("data", "steps", "epochs", "adamw", "replicas", "weights")}
    chosen = common.flags.options(training=True)
    settings = settings_of(common.checked, dims=common.dims, seed=common.seed, **own)
    return export_trainer(common.checked, settings, chosen, options.note)


def _pytorch(
    common: _Common,
    *,
    mode: Literal["readable", "graph"] | None,
    shapes: str,
    stack: str,
    conformance_entry: str | None,
    train: bool,
    serve: bool,
    **_: Any,
) -> _Export:
    from presk.interop.export.pytorch import TorchExportOptions, export_pytorch

    request = TorchExportOptions(
        mode=mode or "readable",
        shapes=shapes == "check",
        unroll=stack == "unroll",
        entry=conformance_entry,
        train=train,
        serve=serve,
        dims=common.dims,
        consts=common.checked.consts,
        seed=common.seed,
        options=replace(common.flags, backend="interp").options(),
    )
    with progress_bar("Running the reference") as progress:
        return export_pytorch(common.checked, request, progress)


_WRITERS: dict[str, Any] = dict(zip(_TAKES, (_c, _trainer, _scop, _pytorch), strict=True))
