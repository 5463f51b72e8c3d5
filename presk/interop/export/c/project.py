"""The files that every C export has: the runtime and the Makefile."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from presk.backends.cpu.toolchain import INCLUDE
from presk.interop.export.c.text import SOURCES
from presk.interop.export.templates import filled
from presk.types.formats import NARROW

# The native backend's own sources come second and third.
_FOLDERS = (SOURCES, INCLUDE, INCLUDE.with_name("host"))
_INCLUDE = re.compile(r'^#include "([\w.]+)".*\n', re.MULTILINE)
_GUARD = re.compile(r"^#ifndef (\w+_H)\n#define \1$", re.MULTILINE)
_CONDITIONAL = re.compile(r"^#(if|endif).*", re.MULTILINE)


def pasted(path: Path, seen: set[str]) -> str:
    """A file with the text of those that it includes. `seen` gathers the headers with guards."""

    def included(line: re.Match[str]) -> str:
        if line[1] == "presk_rt.h":
            return line[0]
        header = next(x / line[1] for x in _FOLDERS if (x / line[1]).exists())
        return "" if line[1] in seen else pasted(header, seen)

    text = path.read_text("utf-8")
    if _is_guarded(text):
        seen.add(path.name)
    return _INCLUDE.sub(included, text)


def _is_guarded(text: str) -> bool:
    """Whether a guard covers all of it. Some headers are included once for each type."""
    guard, depth = _GUARD.search(text), 0
    for line in _CONDITIONAL.finditer(text, guard.start()) if guard else ():
        depth += 1 if line[1] == "if" else -1
        if depth == 0:
            return not text[line.end() :].strip()
    return False


def runtime_files(*, in_place: bool = False) -> dict[str, str]:
    """`in_place` if products read compressed weights."""
    in_header: set[str] = set()
    in_library: set[str] = set()
    parts = "presk_libm.c", "products.c", "compressed_products.c"
    library = [pasted(SOURCES / name, in_library) for name in parts]
    library.insert(-1, "#define PRESK_IN_PLACE" * in_place)
    return {
        "presk_rt.h": pasted(SOURCES / "presk_rt.h", in_header),
        "presk_rt.c": pasted(SOURCES / "presk_rt.c", in_header),
        "presk_libm.c": "\n".join(library),
    }


@cache
def runtime_names() -> frozenset[str]:
    """The runtime's functions, types and macros, which generated names must avoid."""
    files = runtime_files()
    text = "".join(files.values())
    joined = re.findall(r"NAMED\((\w+), *(\w*)\)", text)
    vectors = [f"f{bits}x{2**n}" for bits in (32, 64) for n in range(5)]
    arguments = {"name": [*map(str, NARROW), *vectors], "lanes": ["4", "8", "16"]}
    pasted_names = (
        "".join(parts)
        for pattern in re.findall(r"\bpresk_\w*(?:##\w+)+", text)
        for parts in itertools.product(*(arguments.get(x, [x]) for x in pattern.split("##")))
    )
    return frozenset(
        [
            *re.findall(r"\b(?:presk|PRESK)_\w+", text),
            *re.findall(r"^#define (\w+)", files["presk_rt.h"], re.MULTILINE),
            *pasted_names,
            *(f"presk_{name}{suffix}{part}" for name, part in joined for suffix in ("", "f")),
        ]
    )


def makefile(
    programs: Mapping[str, Sequence[str]],
    *,
    openmp: bool,
    check: bool = False,
    includes: Mapping[str, Sequence[str]] | None = None,
) -> str:
    """`programs` has the C files to compile for each, and `includes` what those include."""
    objects = {name: [f"{x[:-2]}.o" for x in sources] for name, sources in programs.items()}
    rules = [f"{name}: {' '.join(needs)}" for name, needs in objects.items()]
    rules += [f"{name[:-2]}.o: {' '.join(needs)}" for name, needs in (includes or {}).items()]
    if check:
        rules += ["", "check: all", "\t+@sh conformance/check.sh", "", ".PHONY: check"]
    return filled(
        SOURCES / "program.mk",
        openmp=" -fopenmp" * openmp,
        programs=" ".join(programs),
        rules="\n".join(rules),
        objects=" ".join(dict.fromkeys(x for needs in objects.values() for x in needs)),
    )
