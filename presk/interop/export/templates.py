"""Filling the files that every target ships with holes in them."""

import re
from pathlib import Path


def filled(template: Path, **holes: object) -> str:
    """A file's text with each `@name@` replaced. What goes in is not looked at again."""
    return re.sub(r"@([a-z_]+)@", lambda hole: str(holes[hole[1]]), template.read_text("utf-8"))
