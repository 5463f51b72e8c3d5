"""Users' names and text as C."""

from __future__ import annotations

import math
import re
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from presk.diag.text import printable
from presk.types.polynomial import Size, product, terms_of, variable

SOURCES = Path(__file__).with_name("sources")
WIDTH = 100

# Those of C and C++, and the names in the standard headers that a field or a variable could meet.
_KEYWORDS = re.compile(
    r"alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|compl|const"
    r"|constexpr|continue|default|delete|do|double|else|enum|explicit|export|extern|false|float|for"
    r"|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|not|not_eq|nullptr|operator|or"
    r"|or_eq|private|protected|public|register|restrict|return|short|signed|sizeof|static"
    r"|static_assert|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid"
    r"|typename|typeof|union|unsigned|using|virtual|void|volatile|while|xor|xor_eq"
    r"|errno|math_errhandling|linux|unix|i386|main|stdin|stdout|stderr|size_t|u?int\w*_t|L_tmpnam|L_ctermid|P_tmpdir"
    r"|NULL|EOF|FILE|BUFSIZ|NAN|INFINITY|(SEEK|EXIT|FP|M|MATH|MB|HUGE)_[A-Z]{2,}\w*|PR[IX]\w*[0-9]"
    r"|[A-Z0-9_]{3,}_(MAX|MIN|WIDTH)"
)
_HATS = "\N{COMBINING CIRCUMFLEX ACCENT}"


def c_name(name: str) -> str:
    """`θ.up.w` is `theta_up_w`, and `x̂` is `x_hat`."""
    spelled = "".join(map(_spelled, unicodedata.normalize("NFC", name)))
    plain = re.sub(r"_+", "_", spelled).strip("_")
    return plain if plain[:1].isalpha() else f"x_{plain}".rstrip("_")


def local_name(name: str) -> str:
    """For a variable, which may follow any header: `LENGTH` could be a macro, and `Wq` is none."""
    plain = c_name(name)
    return plain.lower() if re.match(r"[A-Z][A-Z0-9_].", plain) else plain


def _spelled(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    if char in _HATS:
        return "_hat_"
    parts = unicodedata.normalize("NFD", char)
    if len(parts) > 1 and (parts[1:] == _HATS or not parts[0].isascii()):
        return "".join(map(_spelled, parts))
    words = unicodedata.name(unicodedata.normalize("NFKC", char)[0], "").split()
    if words[:1] != ["GREEK"] or "LETTER" not in words:
        return "_"
    letter = words[-1].lower().replace("lamda", "lambda")
    return letter.capitalize() if "CAPITAL" in words else letter


class Names:
    """Distinct identifiers, none of which is a keyword or the runtime's.

    With `ignore_case` they can also name files, on a system that takes `F.c` for `f.c`.
    """

    def __init__(self, taken: Iterable[str] = (), *, ignore_case: bool = False) -> None:
        self._key: Callable[[str], str] = str.lower if ignore_case else str
        self._taken = set(map(self._key, taken))
        self._numbers: dict[str, int] = {}

    def take(self, name: str) -> str:
        stem = c_name(name)
        if re.match(r"presk_|PRESK_|launch_\d", stem):
            stem = f"x_{stem}"
        free = f"{stem}_" if _KEYWORDS.fullmatch(stem) else stem
        while self._key(free) in self._taken:
            self._numbers[stem] = self._numbers.get(stem, 1) + 1
            free = f"{stem}_{self._numbers[stem]}"
        self._taken.add(self._key(free))
        return free


def comment(text: str, indent: str = "", *, wrap: bool = True) -> str:
    """Without `wrap`, the text keeps its lines."""
    lines = map(printable, text.split("\n")) if not wrap else [printable(text)]
    safe = [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in lines]
    if wrap:
        safe = textwrap.wrap(safe[0], WIDTH - len(indent) - 6, break_on_hyphens=False)
    return f"{indent}/* " + f"\n{indent} * ".join(safe) + " */"


def string(text: str) -> str:
    """A literal with the text's bytes in UTF-8."""

    def escaped(char: str) -> str:
        if char in '"\\?':
            return f"\\{char}"
        if char.isprintable():
            return char
        return "".join(f"\\{byte:03o}" for byte in char.encode(errors="surrogateescape"))

    return f'"{"".join(map(escaped, text))}"'


def double(number: float) -> str:
    """A literal that reads back exactly."""
    if math.isfinite(number):
        return repr(number)
    sign = "-" * (math.copysign(1, number) < 0)
    return sign + ("PRESK_NAN" if math.isnan(number) else "PRESK_INFINITY")


def substituted(size: Size, values: Mapping[str, int]) -> Size:
    """With numbers for the variables that have one."""
    coefficients: dict[tuple[str, ...], float] = defaultdict(int)
    for names, k in terms_of(size):
        unknown = tuple(name for name in names if name not in values)
        coefficients[unknown] += k * math.prod(values.get(name, 1) for name in names)
    assert all(k == int(k) for names, k in coefficients.items() if names), f"{size} has a fraction"
    return sum((product([int(k), *map(variable, names)]) for names, k in coefficients.items()), 0)


def expression(size: Size, names: Mapping[str, str]) -> str:
    """A polynomial whose variables have these names in C."""
    terms = [
        " * ".join([str(int(k))] * (k != 1 or not factors) + [names[x] for x in factors])
        for factors, k in reversed(terms_of(size))
    ]
    return " + ".join(terms).replace("+ -1 * ", "- ").replace("+ -", "- ")


def listed(items: Iterable[str], first: str, last: str = "", indent: str | None = None) -> str:
    """`first`, the items between commas and `last`, broken into lines between items."""
    indent = " " * (len(first) - len(first.lstrip()) + 4) if indent is None else indent
    lines, between = [first], ""
    for item in items:
        if between and len(lines[-1]) + len(item) + len(last) + 3 > WIDTH:
            lines[-1] += ","
            lines.append(indent + item)
        else:
            lines[-1] += between + item
        between = ", "
    return "\n".join(lines) + last
