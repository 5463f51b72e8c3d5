"""The folder that `presk explain` writes."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from presk.analysis.explain.document.markdown import as_markdown
from presk.analysis.explain.network.scene import compose
from presk.analysis.explain.network.svg import as_svg
from presk.analysis.explain.record import as_record
from presk.analysis.explain.report import Explanation
from presk.data.files import StrPath, reading
from presk.diag.limits import deep_stack
from presk.interop.export.directory import write_directory
from presk.language.notation.records import embedded

SUMS = "artifacts/SHA256SUMS"


def digest(path: StrPath) -> str:
    with reading(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def texts(explanation: Explanation, format: str) -> dict[str, str]:
    """The files that need no terminal, by name. `format` is `md`, `json` or `html`."""
    files = {"explain.md": as_markdown(explanation.document), **explanation.listings}
    if format == "md":
        return files
    record, diagram = as_record(explanation), explanation.compilation.diagram
    scene = compose(diagram.network, diagram.default_layout, diagram.shading("dtype"))
    files |= {"explain.json": embedded(record) + "\n", "network.svg": as_svg(scene)}
    if format == "html":
        files["explain.html"] = offline_page(explanation, record)
    return files


def offline_page(explanation: Explanation, record: Mapping[str, Any] | None = None) -> str:
    """The text of explain.html."""
    from presk.analysis.explain.page import as_page

    with deep_stack():
        network = explanation.compilation.diagram.network
        return as_page(record or as_record(explanation), network, explanation.listings)


def write_output(explanation: Explanation, format: str, staged: Path, out: StrPath) -> list[str]:
    """`staged` holds the artifacts. What an earlier run wrote and this one does not is removed."""
    write_directory(staged, texts(explanation, format))
    paths = sorted(path for path in staged.rglob("*") if path.is_file())
    files = {path.relative_to(staged).as_posix(): path for path in paths}
    write_directory(out, files, SUMS)
    return [*files, SUMS]
