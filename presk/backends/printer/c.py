"""Kernels as C, which needs only `kernel.h`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache

from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.loops import print_routine
from presk.backends.printer.dialect import NAME, PRELUDE, Dialect
from presk.lowering.schedule.ir import Kernel

_WORD = re.compile(r"[A-Za-z_]\w*")


def kernel_text(kernel: Kernel | Loops, name: str) -> str:
    return print_routine(kernel, C()).replace(NAME, name)


def in_c_names(text: str) -> str:
    """With the names that the prelude gives to Cython replaced by those that they stand for."""
    return _WORD.sub(lambda word: _c_names().get(word[0], word[0]), text)


@cache
def _c_names() -> dict[str, str]:
    return dict(re.findall(r'(\w+) "(\w+)"', PRELUDE))


class C(Dialect):
    BOOLEAN, AND, OR = "int", "&&", "||"

    def __init__(self) -> None:
        super().__init__()
        self._declared: dict[tuple[str, tuple[str, ...]], None] = {}

    def declare(self, ty: str, *variables: str) -> None:
        self._declared[ty, variables] = None

    def statement(self, text: str) -> None:
        self.write(f"{text};")

    def loop(self, variable: str, end: str, start: str = "0") -> AbstractContextManager[None]:
        return self.indented(
            f"for ({variable} = {start}; {variable} < {end}; {variable}++) {{", "}"
        )

    def repeat_while(self, condition: str) -> AbstractContextManager[None]:
        return self.indented(f"while ({condition}) {{", "}")

    def when(self, condition: str) -> AbstractContextManager[None]:
        return self.indented(f"if ({condition}) {{", "}")

    def otherwise(self) -> AbstractContextManager[None]:
        self.lines.pop()
        return self.indented("} else {", "}")

    def cast(self, ty: str, operand: str) -> str:
        return f"({ty}){operand}"

    def choice(self, condition: str, yes: str, no: str) -> str:
        return f"{condition} ? {yes} : {no}"

    def body(self, parameters: Sequence[str]) -> list[str]:
        """The lines, after the declarations that they need. Compilers warn of what is unread."""
        text = "\n".join(self.lines)
        used = Counter(_WORD.findall(text))
        read = used - Counter(re.findall(r"^ *(\w+) = ", text, re.MULTILINE))
        kept: list[tuple[str, list[str]]] = []
        unread = []
        for ty, variables in reversed(self._declared):
            needed: list[str] = []
            for variable in reversed(variables):
                name, *others = _WORD.findall(variable)
                if used[name]:
                    needed.insert(0, variable)
                    unread += [name] * (not read[name])
                    used.update(others)
                    read.update(others)
            if needed and kept and kept[0][0] == ty and ty[-1] != "*" and len(kept[0][1]) < 6:
                kept[0] = ty, needed + kept[0][1]
            elif needed:
                kept.insert(0, (ty, needed))
        unread += [name for name in parameters if not read[name]]
        return [
            *(f"    {ty} {', '.join(variables)};" for ty, variables in kept),
            *(f"    (void){name};" for name in unread),
            *self.lines,
        ]

    def routine(self, types: Sequence[str]) -> str:
        names = [f"p{k}" for k in range(len(types))]
        parameters = ", ".join(f"{ty} p{k}" for k, ty in enumerate(types))
        # A cast to a `restrict` type draws a warning, and the pointers need none.
        arguments = ", ".join(
            f"({'int64_t' if ty == 'int64_t' else 'void *'})call->p[{k}]"
            for k, ty in enumerate(types)
        )
        lines = [
            f"static inline void {NAME}_loops({parameters}, const int64_t *n, const int64_t *s) {{",
            *self.body([*names, "n", "s"]),
            "}",
            f"static void {NAME}(const presk_call *call) {{",
            f"    {NAME}_loops({arguments}, call->n, call->s);",
            "}",
        ]
        return in_c_names("\n".join(lines))
