"""`presk data`: making, inspecting and converting data files and weights."""

from __future__ import annotations

import csv
from typing import TYPE_CHECKING, Any

import click

from presk.api import data
from presk.api.reports.figures import sci
from presk.cli.main import note
from presk.cli.shared import options
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.api import Program

_output = options.out_file(
    "-o", "--out", "output", metavar="FILE", required=True, help="The file to write."
)
_map = click.option(
    "--map", "names", metavar="MAP.json", help="The tensors that are not named by their paths."
)


@click.group("data")
def command() -> None:
    """Make, inspect and convert datasets and weights.

    \b
      presk data chars text.txt -o vocab.json
      presk data encode text.txt --vocab vocab.json -o tokens.txt
      presk data lm-windows --vocab 65 --seq 64 tokens.txt -o train.psk.d
    """


@command.command()
@click.argument("text", metavar="INPUT.txt")
@_output
def chars(text: str, output: str) -> None:
    """List the characters of a text, as a JSON vocabulary.

    \b
      presk data chars text.txt -o vocab.json
    """
    with progress_bar("Reading") as progress:
        corpus = data.chars(text, output, progress=progress)
    note(f"wrote {output} ({len(corpus.vocabulary)} characters over {corpus.length} of text)")


@command.command()
@click.argument("text", metavar="INPUT.txt")
@click.option("--vocab", metavar="VOCAB.json", required=True, help="An array of characters.")
@_output
def encode(text: str, vocab: str, output: str) -> None:
    """Turn each character of a text into its number in a vocabulary.

    \b
      presk data encode text.txt --vocab vocab.json -o tokens.txt
    """
    with progress_bar("Encoding") as progress:
        corpus = data.encode(text, vocab, output, progress=progress)
    note(f"wrote {output} ({corpus.length} tokens over a vocabulary of {len(corpus.vocabulary)})")


@command.command()
@click.argument("source", metavar="INPUT")
@click.option(
    "--type",
    "type_text",
    metavar="TYPE",
    required=True,
    help="The type of one sample, as in '(Real[4], idx[3][])'.",
)
@click.option(
    "--columns",
    metavar="A,B,…",
    help="The headings of a sample's values in order, where A..B is a run of columns, or the "
    "arrays of an .npz file. By default, all of them.",
)
@options.choice(
    "--separator",
    list(data.SEPARATORS),
    "What is between a table's cells. By default, what cuts its rows into numbers.",
)
@options.choice(
    "--decimal",
    list(data.DECIMALS),
    "The mark before a table's fractions, where its numbers leave that open.",
)
@options.number(
    "--skip-rows",
    click.IntRange(min=0),
    "The lines above a table's samples. By default, the title and the header.",
)
@options.choice(
    "--index",
    data.SKIP_OR_KEEP,
    "What to do with a first column that may only number or name the rows.",
)
@options.choice(
    "--totals",
    data.SKIP_OR_KEEP,
    "What to do with the rows whose values are the sum or the mean of others.",
)
@click.option("--skip-empty", is_flag=True, help="Leave out the rows whose cells are all empty.")
@_output
def pack(source: str, type_text: str, columns: str | None, output: str, **table: Any) -> None:
    """Make a dataset from text, a table or NumPy arrays.

    Text has a sample on each line, with spaces between its values. A file named .csv or .tsv is
    read as a table, and one named .npy or .npz as arrays whose first axis runs over samples.

    \b
      presk data pack --type '(Real[2], idx[3][])' flowers.txt -o flowers.psk.d
      presk data pack --type 'Real[2]' flowers.csv --columns length,width -o sizes.psk.d
    """
    headings = None if columns is None else _headings(columns)
    with progress_bar("Packing") as progress:
        count = data.pack(source, output, type_text, columns=headings, progress=progress, **table)
    note(f"wrote {output} ({count} samples of type {type_text})")


def _headings(columns: str) -> tuple[str, ...]:
    """A heading with a comma is in double quotes, as in the table."""
    try:
        [row] = csv.reader([" ".join(columns.splitlines())], skipinitialspace=True)
    except csv.Error as error:
        raise PreskError(None, f"`--columns` is not a list of headings: {error}") from None
    return tuple(map(str.strip, row))


@command.command("lm-windows")
@click.argument("tokens", metavar="TOKENS.txt")
@options.number("--vocab", click.IntRange(min=0), "Tokens are below V.", metavar="V", required=True)
@options.number("--seq", click.IntRange(min=0), "A window's length.", metavar="T", required=True)
@options.number(
    "--stride",
    click.IntRange(min=0),
    "The distance between the starts of windows. By default, T.",
    metavar="S",
)
@_output
def lm_windows(tokens: str, output: str, **sizes: Any) -> None:
    """Cut tokens into inputs and next-token targets.

    \b
      presk data lm-windows --vocab 65 --seq 64 tokens.txt -o train.psk.d
    """
    with progress_bar("Cutting") as progress:
        made = data.lm_windows(tokens, output, progress=progress, **sizes)
    note(
        f"wrote {output} ({made.count} windows of type {made.type_text} from {made.tokens} tokens)"
    )


@command.command()
@click.argument("file", metavar="FILE.psk.d")
@click.option(
    "--samples",
    metavar="N",
    type=click.IntRange(min=0),
    default=3,
    show_default=True,
    help="How many samples to print.",
)
def info(file: str, samples: int) -> None:
    """Print a file's header and first samples.

    \b
      presk data info train.psk.d --samples 1
    """
    summary = data.info(file, samples)
    header = summary.header
    click.echo(f"type    {printable(header.type_text)}")
    click.echo(f"count   {header.count}")
    click.echo(f"version {header.version}")
    if header.encodings is not None:
        runs = (f"{length} × {encoding}" for length, encoding in summary.runs)
        click.echo(f"leaves  {', '.join(runs)}")
    if header.shapes is not None:
        click.echo(f"sample  {header.data_bytes} bytes of weights")
        for column in header.named_layout.columns:
            shape = list(column.type.extents)
            held = f"compressed, {column.compressed} bytes" if column.compressed else None
            click.echo(f"  {printable(column.path)} {shape} {held or column.encoding}")
    elif summary.sample_bytes is None:
        click.echo(f"sample  {header.data_bytes} bytes of weights; the layout needs the program")
    else:
        click.echo(f"sample  {summary.sample_bytes} bytes, {summary.leaves} leaves")
    for number, sample in enumerate(summary.samples):
        click.echo(f"[{number}] {sample}")


@command.command()
@click.argument("a", metavar="A.psk.d")
@click.argument("b", metavar="B.psk.d")
def diff(a: str, b: str) -> None:
    """Measure how far the reals of two files are apart.

    The files have one type and one count. The exit code is 0 whatever the distance.

    \b
      presk data diff a.psk.d b.psk.d
    """
    with progress_bar("Comparing") as progress:
        distance = data.diff(a, b, progress=progress)
    click.echo(
        f"presk data: ‖a − b‖₂ {sci(distance.difference, 6)}   ‖a‖₂ {sci(distance.norm, 6)}   "
        f"relative {sci(distance.relative, 6)}   over {distance.reals} reals"
    )


@command.command("import")
@click.argument("source")
@click.option("--program", metavar="FILE.psk", required=True, help="The program with the module.")
@click.option("--model", metavar="M", required=True, help="The module that the weights are for.")
@_map
@options.const_option
@options.dim_option
@options.choice(
    "--encoding",
    list(map(str, data.ENCODINGS)),
    "One type for all leaves, which must hold them exactly. By default each keeps its own.",
)
@_output
def import_weights(
    source: str, program: str, model: str, consts: dict[str, float], output: str, **keywords: Any
) -> None:
    """Make a weights file from another program's tensors.

    SOURCE is a .safetensors, .npz or .psk.d file, or a folder with model.safetensors, with shards
    and their index, or with a NAME.npy for each tensor.

    \b
      presk data import theirs.npz --program net.psk --model Net --map map.json -o net.psk.d
    """
    loaded = _load(program, consts)
    with progress_bar("Importing") as progress:
        data.import_weights(source, output, loaded, model, progress=progress, **keywords)
    note(f"wrote {output} (the weights of {loaded.checked.tree(model).module})")


@command.command()
@click.argument("file", metavar="FILE.psk.d")
@click.option("--program", metavar="FILE.psk", help="For weights: the program with the module.")
@click.option("--model", metavar="M", help="For weights: their module.")
@_map
@click.option("--like", metavar="SOURCE", help="Tensors whose names, shapes and types to follow.")
@options.const_option
@options.dim_option
@_output
def export(
    file: str,
    program: str | None,
    model: str | None,
    consts: dict[str, float],
    output: str,
    **keywords: Any,
) -> None:
    """Write a dataset as JSON, or weights as safetensors.

    Weights need --program and --model. With the --map of their import, the tensors get back the
    names and shapes of the source.

    \b
      presk data export train.psk.d -o train.json
      presk data export net.psk.d --program net.psk --model Net -o ours.safetensors
    """
    is_weights = any((program, model, consts, *keywords.values(), output.endswith(".safetensors")))
    with progress_bar("Exporting") as progress:
        if not is_weights:
            data.export_json(file, output, progress=progress)
        elif program is None or model is None:
            raise PreskError(None, "exporting weights needs both `--program` and `--model`")
        else:
            loaded = _load(program, consts)
            data.export_weights(file, output, loaded, model, progress=progress, **keywords)
    note(f"wrote {output}")


def _load(program: str, consts: dict[str, float]) -> Program:
    from presk.api import load

    return load(program, consts, match_data=False)
