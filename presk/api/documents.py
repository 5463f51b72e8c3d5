"""The parts of an explanation: its document's blocks, and its traces."""

from presk.analysis.explain.document.blocks import (
    Attach,
    Block,
    Code,
    Note,
    Prose,
    Section,
    Table,
    table,
)
from presk.analysis.explain.document.results import trace_table
from presk.analysis.explain.provenance.table import STAGES, Element, Trace

__all__ = [
    "STAGES",
    "Attach",
    "Block",
    "Code",
    "Element",
    "Note",
    "Prose",
    "Section",
    "Table",
    "Trace",
    "table",
    "trace_table",
]
