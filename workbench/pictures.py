"""A figure as an image that takes the light or the dark theme of the page around it.

An SVG in an `<img>` is told the page's colour scheme, and an untrusted notebook keeps it too.
"""

from __future__ import annotations

import re
from base64 import b64encode
from io import BytesIO

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from workbench import style

# In base 64 and with a table beside it, a picture of this size stays under 500 KB.
PICTURE_BYTES = 270_000
# As shapes, more points than this would not fit.
MOST_POINTS = 2000
# What stands for each colour on a dark theme. The rest of the palette reads on both.
DARK = {
    style.PAPER: "#111111",
    style.INK: "#e6edf3",
    style.BLACK: "#e6edf3",
    style.MUTED: "#9ba5b0",
    style.RULE: "#30363d",
    style.FADED: "#555c64",
    style.BLUE: "#1f86c9",
    style.SKY: "#8fd0f5",
}
_RECOLORED = "".join(
    f'[style*="{paint}: {light.lower()}"]{{{paint}:{dark}!important}}'
    for light, dark in DARK.items()
    for paint in ("fill", "stroke")
)
# Pixels are inverted, which takes white to the dark paper, and get their hues back.
_SHEET = (
    f"<style>@media (prefers-color-scheme:dark){{svg{{fill:{DARK[style.BLACK]}}}{_RECOLORED}"
    "image{filter:invert(0.933) hue-rotate(180deg)}}</style>"
)


def themed(figure: Figure) -> tuple[bytes, bool]:
    """The SVG, and whether its resolution had to be cut. A crowded figure becomes pixels."""
    width, height = figure.get_size_inches() * style.DOTS_PER_INCH
    points = sum(np.shape(x.get_offsets())[0] for axes in figure.axes for x in axes.collections)
    if points <= MOST_POINTS and len(svg := _shapes(figure, width, height)) <= PICTURE_BYTES:
        return svg, False
    dpi = float(style.DOTS_PER_INCH)
    while len(pixels := b64encode(style.picture(figure, dpi=dpi))) > PICTURE_BYTES:
        dpi *= 0.7
    size = f'width="{width:.0f}" height="{height:.0f}"'
    svg_text = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width:.0f} {height:.0f}">'
        f'{_SHEET}<image {size} href="data:image/png;base64,{pixels.decode()}"/></svg>'
    )
    return svg_text.encode(), dpi != style.DOTS_PER_INCH


def _shapes(figure: Figure, width: float, height: float) -> bytes:
    buffer = BytesIO()
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with rc_context({"svg.hashsalt": "presk", "svg.fonttype": "path", "svg.image_inline": True}):
        figure.savefig(buffer, format="svg", dpi=style.DOTS_PER_INCH, metadata=unsigned)
    text = buffer.getvalue().decode()
    text = text[text.index("<svg") :]
    size = f'width="{width:.0f}" height="{height:.0f}"'
    text = re.sub(r'width="[^"]*" height="[^"]*"([^>]*>)', rf"{size}\1{_SHEET}", text, count=1)
    return re.sub(r"<!--.*?-->|(?<=\n) +", "", text, flags=re.DOTALL).encode()
