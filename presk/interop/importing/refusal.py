"""What cannot be imported, gathered into one error."""

from __future__ import annotations

from dataclasses import dataclass, field

from presk.diag import Code, PreskError
from presk.types.polynomial import Size


class Refusal(Exception):
    """Why one operator cannot be imported."""

    def __init__(self, reason: str, cure: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.cure = reason, cure


class Unequal(Refusal):
    def __init__(self, a: Size, b: Size) -> None:
        super().__init__(f"the lengths {a} and {b} must be equal")
        self.difference = a - b


class Indivisible(Refusal):
    def __init__(self, size: Size, by: int) -> None:
        super().__init__(f"the length ({size})/{by} is not whole", f"declare a multiple of {by}")
        self.size, self.by = size, by


@dataclass
class Refusals:
    # The modules in which an operator is refused, for each line of source and reason.
    _found: dict[tuple[str, str, str], list[str]] = field(default_factory=dict)
    _cures: dict[str, None] = field(default_factory=dict)

    def add(self, operator: str, module: str, line: str, refusal: Refusal) -> None:
        self._found.setdefault((operator, line, refusal.reason), []).append(module)
        self._cures |= {refusal.cure: None} if refusal.cure else {}

    def check(self) -> None:
        if not self._found:
            return
        notes = []
        for (operator, line, reason), modules in self._found.items():
            first, *others = dict.fromkeys(modules)
            place = f"`{first}`" if first else "the model itself"
            place += f" and {len(others)} more" * bool(others) + f", at {line}" * bool(line)
            notes.append(f"`{operator}` in {place}: {reason}")
        listed = ", ".join(dict.fromkeys(f"`{operator}`" for operator, _, _ in self._found))
        message = f"the model cannot be imported, because of {listed}"
        raise PreskError(Code.E9006, message, notes=notes, help="; ".join(self._cures) or None)
