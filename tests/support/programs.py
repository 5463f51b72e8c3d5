"""Small programs through the front end."""

from pathlib import Path

import presk
from presk.core.verify import verify
from presk.diag import PreskError
from presk.language.front import loads

EXAMPLES = Path(presk.__file__).parent / "examples"


def checked(text, **options):
    """A program that must check, and whose PSK-Core must verify."""
    program = loads(text, **options)
    verify(program.core)
    return program


def codes(text, **options):
    """The codes of a program's diagnostics, in order and separated by spaces."""
    try:
        found = checked(text, **options).warnings
    except PreskError as error:
        found = error.found
    return " ".join(each.code for each in found)


def outcome(text, entry="f", **options):
    """The result type of an entry, or else the codes of the program's errors."""
    try:
        return str(checked(text, **options).entry(entry).result)
    except PreskError as error:
        return " ".join(each.code for each in error.found if each.is_error)
