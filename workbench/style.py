"""The look that all views share: one palette, and figures that need no pyplot."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from html import escape
from io import BytesIO
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from presk.api.display import palette
from presk.diag.text import printable

BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK = PALETTE = palette.PALETTE
INK, MUTED, RULE, PAPER = palette.INK, palette.MUTED, palette.RULE, palette.PAPER
# Of points that a filter leaves out.
FADED = "#cccccc"

DASHES = ("solid", "dashed", "dotted", "dashdot")
DOTS_PER_INCH = 110
# What a view's figure starts from, whatever style the notebook has set for its own.
LOOK: dict[Any, Any] = {
    "text.color": INK,
    "axes.facecolor": PAPER,
    "axes.labelcolor": INK,
    "axes.labelsize": 9,
    "axes.titlecolor": INK,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "legend.fontsize": 9,
    "legend.frameon": False,
}

# For code. Both fonts ship with matplotlib, and the second has the letters that the first lacks.
MONOSPACE = ("DejaVu Sans Mono", "DejaVu Sans")


def color(series: int) -> str:
    return PALETTE[series % len(PALETTE)]


def dashes(series: int) -> str:
    """The line style that tells apart series whose colours repeat."""
    return DASHES[series // len(PALETTE) % len(DASHES)]


def new_figure(width: float, height: float) -> Figure:
    """A figure, sized in inches, that is opaque so that it reads on any page."""
    return Figure((width, height), dpi=DOTS_PER_INCH, facecolor=PAPER, layout="constrained")


def tidy(axes: Axes) -> Axes:
    """Give axes a light grid and no frame."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.tick_params(colors=MUTED, labelsize=9, which="both")
    axes.grid(color=RULE, linewidth=0.6)
    axes.set_axisbelow(True)
    return axes


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def literal(text: object) -> str:
    """A user's text as a label, which matplotlib must not read as mathematics."""
    return printable_lines(str(text)).replace("$", r"\$")


def picture(figure: Figure, kind: str = "png", dpi: float = DOTS_PER_INCH) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format=kind, dpi=dpi)
    return buffer.getvalue()


def image_tag(data: bytes, description: str, media: str = "image/png") -> str:
    """An `<img>` with a data URI, the one kind of picture that an untrusted notebook keeps."""
    source = f"data:{media};base64,{b64encode(data).decode()}"
    return f'<img src="{source}" alt="{escape(description)}" style="max-width:100%">'


def write_lines(figure: Figure, lines: Sequence[str], points: float = 9) -> None:
    """Size the figure to hold these lines of code, and write them."""
    width, height = 0.66 * max(map(len, lines)) + 2, 1.5 * (len(lines) + 1)
    figure.set_size_inches(width * points / 72, height * points / 72)
    for row, line in enumerate(lines, 1):
        at = 1 / width, 1 - (1.5 * row + 0.3) / height
        figure.text(*at, literal(line), size=points, c=INK, family=MONOSPACE)
