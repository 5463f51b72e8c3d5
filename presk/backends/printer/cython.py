"""Kernels as Cython. The text holds nothing of the user's, so equal kernels are built once."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager

from presk.backends.printer.dialect import NAME, PRELUDE, Dialect

__all__ = ["PRELUDE", "Cython", "module_text"]


def module_text(kernels: Sequence[str]) -> str:
    """One extension module, whose `ADDRESSES` are those of these kernels' functions."""
    names = [f"k{number}" for number in range(len(kernels))]
    functions = [text.replace(NAME, name) for name, text in zip(names, kernels, strict=True)]
    table = [
        f"cdef presk_routine routines[{len(names)}]",
        *(f"routines[{number}] = {name}" for number, name in enumerate(names)),
        f"ADDRESSES = [<size_t>routines[number] for number in range({len(names)})]",
    ]
    return "\n\n".join([PRELUDE, *functions, "\n".join(table)]) + "\n"


class Cython(Dialect):
    BOOLEAN, AND, OR = "bint", "and", "or"

    def declare(self, ty: str, *variables: str) -> None:
        self.write(f"cdef {ty} {', '.join(variables)}")

    def statement(self, text: str) -> None:
        self.write(text)

    def loop(self, variable: str, end: str, start: str = "0") -> AbstractContextManager[None]:
        bounds = end if start == "0" else f"{start}, {end}"
        return self.indented(f"for {variable} in range({bounds}):")

    def repeat_while(self, condition: str) -> AbstractContextManager[None]:
        return self.indented(f"while {condition}:")

    def when(self, condition: str) -> AbstractContextManager[None]:
        return self.indented(f"if {condition}:")

    def otherwise(self) -> AbstractContextManager[None]:
        return self.indented("else:")

    def cast(self, ty: str, operand: str) -> str:
        return f"<{ty}>{operand}"

    def choice(self, condition: str, yes: str, no: str) -> str:
        return f"{yes} if {condition} else {no}"

    def routine(self, types: Sequence[str]) -> str:
        parameters = ", ".join(f"{ty} p{k}" for k, ty in enumerate(types))
        parameters += ", const int64_t *n, const int64_t *s"
        arguments = ", ".join(f"<{ty}>call.p[{k}]" for k, ty in enumerate(types))
        return "\n".join(
            [
                f"cdef inline void {NAME}_loops({parameters}) noexcept nogil:",
                *self.lines,
                "",
                f"cdef void {NAME}(const presk_call *call) noexcept nogil:",
                f"    {NAME}_loops({arguments}, call.n, call.s)",
            ]
        )
