"""The folder of a model that came from elsewhere: its programs, its weights and their company."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from presk.api.examples import refuse_to_replace, write_texts
from presk.data.files import together
from presk.diag.warning import warn


def write_model(
    folder: Path, files: Mapping[str, bytes], write_weights: Callable[[Path], None], *, force: bool
) -> list[Path]:
    """All or nothing. Only `force` replaces or removes the files of an earlier model."""
    from presk.interop.published.model import OPTIONAL, WEIGHTS

    texts, weights = {folder / name: text for name, text in files.items()}, folder / WEIGHTS
    # An earlier model's tokenizer would be taken for this one's.
    stale = [path for name in OPTIONAL if (path := folder / name) not in texts and path.is_file()]
    if not force:
        refuse_to_replace(texts, stale + [weights] * weights.exists())
    with together(folder, stale):
        write_texts(texts)
        write_weights(weights)
    for path in stale:
        warn(f"removed {path}, which this model does not have")
    return [*texts, weights]
