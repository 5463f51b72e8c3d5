"""`presk export`: a directory that runs without Presk."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from presk.cli.shared import options
from presk.cli.shared.optimizer import loss_scale_options, optimizer_options
from presk.cli.shared.progress import progress_bar
from presk.cli.train import replicas_option
from presk.diag import PreskError
from presk.diag.text import printable

OF_GGUF = ("type", "text", "tokens", "window", "work")


@click.command("export")
@options.file_argument
@options.choice("--target", ["c", "pytorch", "gguf"], "What to write.", required=True)
@click.option(
    "-o",
    "--out",
    metavar="DIR",
    required=True,
    help="The folder to write. Other files in it are kept. GGUF: the file.",
)
@options.choice(
    "--mode",
    ["readable", "graph", "scop"],
    "PyTorch: `readable` (the default), or `graph`, which adds torch.export and ONNX. "
    "C: `scop` writes each nest alone, for polyhedral tools.",
)
@click.option("--serve", is_flag=True, help="Write a program that generates tokens.")
@click.option("--train", is_flag=True, help="Write a program that does the `training run`.")
@options.dim_option
@options.const_option
@options.seed_option
@click.option("--entry", metavar="ENTRY", help="C: the function to export.")
@click.option(
    "--weights",
    "params",
    metavar="FILE",
    help="C: check with, or train from, these weights. GGUF: write these.",
)
@click.option(
    "--no-exact", is_flag=True, help="C: leave out the exact result, which can take hours."
)
@click.option("--straight-line", is_flag=True, help="C: write folds out, and reuse no memory.")
@click.option("--placed", is_flag=True, help="C: with --straight-line, reuse memory all the same.")
@options.machine_options
@click.option("--data", metavar="FILE.psk.d", help="C with --train: replace the block's data.")
@options.number("--steps", options.COUNT, "C with --train: the updates.")
@options.number("--epochs", options.COUNT, "C with --train: the passes.")
@optimizer_options
@loss_scale_options
@replicas_option
@click.option(
    "--conformance-entry",
    metavar="ENTRY",
    help="PyTorch: write a test against the reference, of a function, `adamw.step` or `train:K`.",
)
@options.choice(
    "--shapes", ["none", "check"], "PyTorch: `check` asserts each value's shape.", default="none"
)
@options.choice(
    "--stack",
    ["loop", "unroll"],
    "PyTorch: a stack as a `for` (the default), or as one call for each layer.",
    default="loop",
)
@click.option(
    "--type",
    metavar="TYPE",
    help="GGUF: llama.cpp's name, such as F16, Q8_0, Q5_K_M, Q4_0 or IQ4_XS.  "
    "[default: Q4_K_M with --text, or else Q8_0]",
)
@click.option(
    "--text",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="GGUF: round so as to lose the least on text like this.",
)
@options.number(
    "--tokens", options.POSITIVE, "GGUF: use at most N of its tokens.  [default: 20480]"
)
@options.number("--window", options.POSITIVE, "GGUF: the tokens of one sample.  [default: 512]")
@click.option("--work", metavar="DIR", help="GGUF: keep the calibration here, for other types.")
@click.option("--precision", type=click.Choice(["solved"]), hidden=True)
def command(
    *,
    file: str,
    out: str,
    target: str,
    mode: str | None,
    consts: dict[str, float],
    flags: options.BackendFlags,
    straight_line: bool,
    placed: bool,
    precision: str | None,
    **_: Any,
) -> None:
    """Write a program as C or as PyTorch, in a directory that runs without Presk, or as GGUF.

    C is one entry at fixed dimensions, with the native backend's bits and speed; `make check` in
    the directory proves the bits. PyTorch is the whole program, as modules that mirror the source.
    GGUF is llama.cpp's file, and takes a published model's folder or name in place of a program.

    \b
      presk export mlp.psk --target c --entry mse_grad --dim D=4 --dim B=2 -o mse_c
      presk export serve_gpt.psk --target c --serve --dim T=64 --realize f32 --no-exact -o gpt_c
      presk export gpt.psk --target pytorch -o gpt_torch
      presk export smol --target gguf --type Q4_K_M --text book.txt -o smol.gguf

    With --train, the program's `training run` and its data file become a program that trains.
    """
    for flag in options.given_options():
        is_shared = flag.name in ("target", "out", "params", "threads")
        if not is_shared and (flag.name in OF_GGUF) != (target == "gguf"):
            raise PreskError(None, f"{flag.opts[0]} does not go with --target {target}")
    if target == "gguf":
        from presk.api.gguf import export_gguf

        report = export_gguf(file, stages=progress_bar, **options.given_keywords({"target"}))
        click.echo(repr(report))
        return
    from presk.api.exporting import export, kind_of
    from presk.api.serving import served_file

    if precision:
        advice = "PyTorch's tensors keep the type that they are given; --target c takes --realize"
        raise PreskError(None, "--precision solved is not built", help=advice)
    if flags.unroll_stack and target != "c":
        raise PreskError(None, "--unroll-stack goes with --target c; PyTorch takes --stack unroll")
    if placed and not straight_line:
        raise PreskError(None, "--placed goes with --straight-line")
    if straight_line:
        if mode or target != "c" or options.given_keywords().get("train"):
            raise PreskError(
                None, "--straight-line goes with --target c, and not with --mode or --train"
            )
        mode = "placed" if placed else "straight-line"
    options.refuse_both(flags.realize, flags.plan)
    own = {"out", "target", "mode", "consts", "unroll_stack", "straight_line", "placed"}
    keywords = options.given_keywords(without=own)
    kind_of(target, mode, keywords)
    program = flags.program(served_file(file) if keywords.get("serve") else file, consts)
    with progress_bar("Exporting") as progress:
        summary = export(program, out, target, mode=mode, progress=progress, **keywords)
    click.echo(printable(f"wrote {out}: {summary}"))
