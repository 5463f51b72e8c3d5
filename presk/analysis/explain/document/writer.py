"""Collects sections, with the listings that they attach and the commands that they quote."""

from __future__ import annotations

from typing import Any

from presk.analysis.explain.compilation import Compilation
from presk.analysis.explain.document.blocks import Attach, Block, Code, Section
from presk.analysis.explain.request import Command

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

    def command(self, name: str, *extra: str) -> Command | None:
        command = self.terminal.command(name, *extra) if self.terminal else None
        self._commands += [command.line] if command else []
        return command

    def attach(self, name: str, what: str, text: str, command: Command | None = None) -> Attach:
        self.listings[path := f"listings/{name}"] = text
        return Attach(path, what, command.line if command else None)

    def listing(
        self, name: str, what: str, command: Command | None, own: str = ""
    ) -> Attach | None:
        """What the command prints, or without one the document's `own` text."""
        text = command.output() if command else own
        return self.attach(name, what, text, command) if text else None

    def show(
        self,
        name: str,
        what: str,
        text: str,
        command: Command | None = None,
        language: str = "text",
    ) -> Block:
        """A short text in place, and a long one as the listing `name`."""
        if text.count("\n") > INLINE_LINES:
            return self.attach(name, what, text, command)
        return Code(text, language, command.line if command else None)

    def run(self, name: str, what: str, command: Command | None) -> Block | None:
        return self.show(name, what, command.output(), command) if command else None

    def printed(
        self, name: str, command: Command | None, report: object, **more: Any
    ) -> Block | None:
        """What the command would print, from a report that is computed already."""
        if self.terminal is None:
            return None
        return self.show(name, "Its report", self.terminal.printed(report, **more), command)
