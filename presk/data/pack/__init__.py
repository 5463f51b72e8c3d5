"""Making a dataset from text, from a spreadsheet's table or from NumPy's files."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from presk.data.container import Layout
from presk.data.dataset import Block, write_dataset
from presk.data.files import StrPath
from presk.data.listeners import Note, Progress, halves, ignore
from presk.data.pack.arrays import array_samples
from presk.data.pack.rows import parse_rows, text_rows
from presk.data.pack.table import TableOptions, table_samples
from presk.data.sample_types import parse_closed_type
from presk.diag import Code, PreskError
from presk.diag.spelling import option

__all__ = ["TableOptions", "pack"]

_TABLES = (".csv", ".tsv")
_ARRAYS = (".npy", ".npz")


def pack(
    source: StrPath,
    path: StrPath,
    type_text: str,
    table: TableOptions | None = None,
    note: Note = ignore,
    progress: Progress = ignore,
) -> int:
    """Write the samples of `source`, whose extension says what it is. Returns their number."""
    layout = Layout.of(parse_closed_type(type_text, "the sample type"))
    extension = Path(source).suffix.lower()
    table = table or TableOptions()
    if extension not in _TABLES and replace(table, columns=None) != TableOptions():
        raise PreskError(
            None, "the options that say how a table is laid out are for .csv and .tsv files"
        )
    if extension not in (*_TABLES, ".npz") and table.columns is not None:
        raise PreskError(None, f"{option('columns')} is for .csv, .tsv and .npz files")
    if table.columns is not None and table.index is not None:
        message = f"{option('columns')} names all that counts, so it takes no {option('index')}"
        raise PreskError(None, message)

    blocks: Iterable[Block]
    if extension in _ARRAYS:
        count, blocks = array_samples(source, layout, table.columns, note)
    elif extension in _TABLES:
        reading, progress = halves(progress)
        count, blocks = table_samples(source, layout, table, note, reading)
    else:
        rows = text_rows(source)
        count, blocks = len(rows), parse_rows(rows, layout, str(source))
    if not count:
        raise PreskError(Code.E9003, f"{source} has no samples")
    write_dataset(path, type_text, count, blocks, progress=progress)
    return count
