"""What a language must offer for kernels to be printed in it.

A dialect spells types, operators, subscripts, calls and `&` as C does, and uses the names of
`kernel.h`. An instance collects the body of one function.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import ClassVar

from presk.types.formats import Format

# Stands for the kernel's name, which a module gives it.
NAME = "KERNEL"


def conversion(source: Format, target: Format) -> str:
    """The function of `formats.h` between `f32` and a narrow type."""
    return f"presk_{target}_from_float" if target.is_narrow else f"presk_float_from_{source}"


class Dialect(ABC):
    BOOLEAN: ClassVar[str]
    AND: ClassVar[str]
    OR: ClassVar[str]

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 1

    def write(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def indented(self, head: str, tail: str = "") -> Iterator[None]:
        self.write(head)
        self.depth += 1
        yield
        self.depth -= 1
        if tail:
            self.write(tail)

    @contextmanager
    def nest(self, loops: Sequence[tuple[str, str]]) -> Iterator[None]:
        """A loop from 0 for each variable and its bound, from the outermost."""
        with ExitStack() as stack:
            for variable, end in loops:
                stack.enter_context(self.loop(variable, end))
            yield

    @abstractmethod
    def declare(self, ty: str, *variables: str) -> None:
        """Each is `x`, `x = value` or `x[length]`. Only outside every block."""

    @abstractmethod
    def statement(self, text: str) -> None:
        """An assignment, a call, `break` or `continue`."""

    @abstractmethod
    def loop(self, variable: str, end: str, start: str = "0") -> AbstractContextManager[None]:
        """Counts a declared variable up by one. The body assigns neither it nor its end."""

    @abstractmethod
    def repeat_while(self, condition: str) -> AbstractContextManager[None]: ...

    @abstractmethod
    def when(self, condition: str) -> AbstractContextManager[None]: ...

    @abstractmethod
    def otherwise(self) -> AbstractContextManager[None]:
        """Straight after a `when`."""

    @abstractmethod
    def cast(self, ty: str, operand: str) -> str:
        """The operand is a name, an element, a cast, or in brackets."""

    @abstractmethod
    def choice(self, condition: str, yes: str, no: str) -> str:
        """Without brackets around it."""

    @abstractmethod
    def subroutine(self, name: str, types: Sequence[str], flags: Sequence[str]) -> str:
        """What has been written, as a function that is never inlined. A new body begins.

        It takes what the body of a `routine` sees, and then the booleans of these names.
        """

    @abstractmethod
    def routine(self, types: Sequence[str]) -> str:
        """The `presk_routine` called `NAME`, whose body has been written.

        The body sees operand k as `pk`, of the k-th type, the extents `n` and the strides `s`.
        """
