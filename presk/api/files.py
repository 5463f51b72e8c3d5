"""Writing what a view or a command has made."""

from __future__ import annotations

from presk.data.files import StrPath, atomic_write


def save(path: StrPath, content: str | bytes) -> None:
    """Writes a file whole. Text is UTF-8, with escapes for the bytes of a name that are not."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with atomic_write(path) as file:
        file.write(data)
