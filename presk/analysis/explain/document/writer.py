"""Collects sections, with the listings that they attach and the commands that they quote."""

from __future__ import annotations

from typing import Any

from presk.analysis.explain.compilation import Compilation
from presk.analysis.explain.document.blocks import Attach, Block, Code, Section
from presk.analysis.explain.request import Words, shell_line

# A longer text goes to a listing.
INLINE_LINES = 120
# A longer table is cut, and a listing has it all.
INLINE_ROWS = 40


class Writer:
    """Without a terminal there are no commands, and only what needs none is shown."""

    def __init__(self, compilation: Compilation) -> None:
        self.compilation, self.request = compilation, compilation.request
        self.terminal = compilation.request.terminal
        self.listings: dict[str, str] = {}
        self._commands: list[str] = []

    def section(
        self, number: object, title: str, purpose: str, *parts: Block | Section | None
    ) -> Section:
        """It takes the commands that were named since the last section."""
        commands, self._commands = tuple(dict.fromkeys(self._commands)), []
        blocks = tuple(part for part in parts if part and not isinstance(part, Section))
        inner = tuple(part for part in parts if isinstance(part, Section))
        return Section(str(number), title, purpose, blocks, commands, inner)

    def command(self, name: str, *extra: str) -> Words | None:
        words = self.terminal.command(name, *extra) if self.terminal else None
        self._commands += [shell_line(words)] if words else []
        return words

    def attach(self, name: str, what: str, text: str, words: Words | None = None) -> Attach:
        self.listings[path := f"listings/{name}"] = text
        return Attach(path, what, shell_line(words) if words else None)

    def listing(self, name: str, what: str, words: Words | None, own: str = "") -> Attach | None:
        """What the command prints, or without one the document's `own` text."""
        text = self.terminal.run(words) if self.terminal and words else own
        return self.attach(name, what, text, words) if text else None

    def show(
        self, name: str, what: str, text: str, words: Words | None = None, language: str = "text"
    ) -> Block:
        """A short text in place, and a long one as the listing `name`."""
        if text.count("\n") > INLINE_LINES:
            return self.attach(name, what, text, words)
        return Code(text, language, shell_line(words) if words else None)

    def run(self, name: str, what: str, words: Words | None) -> Block | None:
        if self.terminal is None or words is None:
            return None
        return self.show(name, what, self.terminal.run(words), words)

    def printed(self, name: str, words: Words | None, report: object, **more: Any) -> Block | None:
        """What the command would print, from a report that is computed already."""
        if self.terminal is None:
            return None
        return self.show(name, "Its report", self.terminal.printed(report, **more), words)
