"""Making, inspecting and converting data files and weights, as `presk data` does.

Each `progress` hears which fraction of the work is done.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from presk.data.files import StrPath
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError
from presk.diag.limits import DIGITS
from presk.diag.reads import task
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.diag.warning import warn
from presk.running.call.numbers import natural, one_of
from presk.running.call.settings import name_of, path_of, switch
from presk.types import formats

# Each function imports what it needs, so that `presk data --help` can read the words below at once.
if TYPE_CHECKING:
    from presk.api.options import Dims
    from presk.api.program import Program
    from presk.data.corpus import Windows
    from presk.data.distance import Distance
    from presk.data.inspection import Summary
    from presk.data.sources import Source
    from presk.data.weight_maps import Names
    from presk.types import TreeType

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
DECIMALS: dict[str, Literal[".", ","]] = {"point": ".", "comma": ","}
SKIP_OR_KEEP: tuple[Literal["skip", "keep"], ...] = ("skip", "keep")
ENCODINGS = formats.ENCODINGS


@dataclass(frozen=True)
class Corpus:
    # The characters of the text, each of which is one token.
    length: int
    vocabulary: list[str]


@task()
def chars(text: StrPath, out: StrPath, *, progress: Progress = ignore) -> Corpus:
    """Write the characters of a text file as a JSON vocabulary."""
    from presk.data import corpus

    target, content = path_of(out, "`out`"), corpus.read_corpus(path_of(text, "`text`"))
    vocabulary = corpus.characters(content, progress)
    corpus.write_vocabulary(target, vocabulary)
    return Corpus(len(content), vocabulary)


@task()
def encode(text: StrPath, vocab: StrPath, out: StrPath, *, progress: Progress = ignore) -> Corpus:
    """Write the number that each character of a text file has in a vocabulary."""
    from presk.data import corpus

    source, target = path_of(text, "`text`"), path_of(out, "`out`")
    content = corpus.read_corpus(source)
    vocabulary = corpus.read_vocabulary(path_of(vocab, "`vocab`"))
    tokens = corpus.encode_text(content, vocabulary, source, progress)
    corpus.write_tokens(target, tokens, len(vocabulary))
    return Corpus(len(content), vocabulary)


@task()
def lm_windows(
    tokens: StrPath,
    out: StrPath,
    *,
    vocab: int,
    seq: int,
    stride: int | None = None,
    progress: Progress = ignore,
) -> Windows:
    """Cut a file of tokens below `vocab` into `seq` inputs and their next-token targets."""
    from presk.data.corpus import write_windows

    source, target = path_of(tokens, "`tokens`"), path_of(out, "`out`")
    sizes = _size(vocab, "vocab"), _size(seq, "seq")
    stride = None if stride is None else _size(stride, "stride")
    return write_windows(source, target, *sizes, stride, progress)


@task()
def pack(
    source: StrPath,
    out: StrPath,
    type: str,
    *,
    columns: Sequence[str] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    index: str | None = None,
    totals: str | None = None,
    skip_empty: bool = False,
    progress: Progress = ignore,
) -> int:
    """Make a dataset of samples of this `type` from text, a table or NumPy's arrays.

    Returns the number of samples. What is `None` about a table is read off its values.
    """
    from presk.data.pack import TableOptions
    from presk.data.pack import pack as write_samples

    if not isinstance(columns, list | tuple | None):
        raise PreskError(None, f"`columns` is a list of headings, not {brief(columns)}")
    table = TableOptions(
        columns=None if columns is None else tuple(name_of(x, "a heading") for x in columns),
        separator=None
        if separator is None
        else SEPARATORS[one_of(separator, "`separator`", list(SEPARATORS))],
        decimal=None if decimal is None else DECIMALS[one_of(decimal, "`decimal`", list(DECIMALS))],
        skip_rows=None if skip_rows is None else _size(skip_rows, "skip_rows"),
        index=None if index is None else one_of(index, "`index`", SKIP_OR_KEEP),
        totals=None if totals is None else one_of(totals, "`totals`", SKIP_OR_KEEP),
        skip_empty=switch(skip_empty, "`skip_empty`"),
    )
    paths = path_of(source, "`source`"), path_of(out, "`out`")
    return write_samples(*paths, name_of(type, "`type`"), table, warn, progress)


def info(file: StrPath, samples: int = 3) -> Summary:
    """A file's header, and its first samples as text."""
    from presk.data.inspection import summarize

    return summarize(path_of(file, "`file`"), _size(samples, "samples"))


def diff(a: StrPath, b: StrPath, *, progress: Progress = ignore) -> Distance:
    """How far apart the reals of two files of one type and one count are."""
    from presk.data.distance import distance

    return distance(path_of(a, "`a`"), path_of(b, "`b`"), progress)


def import_weights(
    source: Source,
    out: StrPath,
    program: Program,
    model: str,
    *,
    names: Names = None,
    dims: Dims = None,
    encoding: str | None = None,
    progress: Progress = ignore,
) -> None:
    """Write another program's tensors as the weights of the module `model`, one at a time.

    `names` is a weight map. `encoding` is one type for all leaves, which must hold them exactly.
    """
    from presk.api.parameters import check_names
    from presk.data.importing import import_file

    check_names(names)
    tree, target = _tree(program, model, dims), path_of(out, "`out`")
    format = None if encoding is None else one_of(encoding, "`encoding`", ENCODINGS)
    warn(*import_file(target, tree, _source(source, "`source`"), names, format, progress).remarks)


def export_weights(
    file: StrPath,
    out: StrPath,
    program: Program,
    model: str,
    *,
    names: Names = None,
    like: Source | None = None,
    dims: Dims = None,
    progress: Progress = ignore,
) -> None:
    """Write weights as safetensors, under the inverse of `names` and in the shapes of `like`."""
    from presk.api.parameters import check_names
    from presk.data.exporting import write_safetensors
    from presk.running.call.weights import load_weights

    check_names(names)
    if (target := path_of(out, "`out`")).endswith(".json"):
        raise PreskError(None, f"weights are exported as .safetensors, and not as {target}")
    tree = _tree(program, model, dims)
    whole = {name: n for name, n in program.checked.consts.items() if isinstance(n, int)}
    sizes = {**whole, **(dims or {})}
    value = load_weights(tree, path_of(file, "`file`"), sizes, "params", warn)
    like = None if like is None else _source(like, "`like`")
    write_safetensors(target, tree, value, names, like=like, note=warn, progress=progress)


@task()
def export_json(file: StrPath, out: StrPath, *, progress: Progress = ignore) -> None:
    """Write a dataset's type, count and samples as JSON."""
    from presk.data import inspection

    inspection.export_json(path_of(file, "`file`"), path_of(out, "`out`"), progress)


def _source(source: Source, what: str) -> Source:
    return source if isinstance(source, Mapping) else path_of(source, what)


def _size(value: object, keyword: str) -> int:
    """A size beyond any file's is no mistake: the file ends first."""
    return natural(value, option(keyword), most=10**DIGITS)


def _tree(program: Program, model: str, dims: Dims) -> TreeType:
    from presk.api.program import checked_of
    from presk.running.call.dims import check_known, dimensions_of, given_dims
    from presk.running.call.weights import closed_tree

    tree, sizes = checked_of(program).tree(name_of(model, "`model`")), given_dims(dims)
    check_known(sizes, dimensions_of(tree), f"`{tree}`")
    return closed_tree(tree, sizes)
