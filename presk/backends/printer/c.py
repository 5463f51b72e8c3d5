"""Kernels as C, which needs only `kernel.h`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager

from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.loops import print_routine
from presk.backends.printer.dialect import NAME, Dialect
from presk.lowering.schedule.ir import Kernel
from presk.types.formats import NARROW

_WORD = re.compile(r"[A-Za-z_]\w*")
# The printer's short names, which need no header of the C library.
_C_NAMES = {
    "INFINITY": "PRESK_INFINITY",
    "NAN": "PRESK_NAN",
    **{
        f"{side}_{dtype}": f"presk_{side}_{dtype}"
        for side in ("in", "out")
        for dtype in ("f64", "f32", "i64", *NARROW)
    },
    **{
        f"presk_{name.replace('fabs', 'abs')}{suffix}": f"__builtin_{name}{suffix}"
        for name in ("sqrt", "fabs", "floor", "fma")
        for suffix in ("", "f")
    },
}


def kernel_text(kernel: Kernel | Loops, name: str) -> str:
    return print_routine(kernel, C()).replace(NAME, name)


def in_c_names(text: str) -> str:
    return _WORD.sub(lambda word: _C_NAMES.get(word[0], word[0]), text)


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

    def subroutine(self, name: str, types: Sequence[str], flags: Sequence[str]) -> str:
        operands = {f"p{k}": f"{ty} " for k, ty in enumerate(types)}
        lists = dict.fromkeys("ns", "const int64_t *")
        parameters = operands | lists | dict.fromkeys(flags, f"{self.BOOLEAN} ")
        listed = ", ".join(ty + variable for variable, ty in parameters.items())
        head = f"__attribute__((noinline, aligned(64))) static void {name}({listed}) {{"
        lines = [head, *self.body(list(parameters)), "}"]
        self.lines, self._declared = [], {}
        return in_c_names("\n".join(lines))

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
