"""Finding things in a live diagram, which is the same in the page and in a notebook."""

import re

IS_IN_SIGHT = """(card) => {
  const [inner, outer] = [card, card.closest(".pd-canvas")].map((x) => x.getBoundingClientRect());
  return ["top", "left"].every((side) => inner[side] >= outer[side] - 1)
    && ["bottom", "right"].every((side) => inner[side] <= outer[side] + 1);
}"""


def card(place, title):
    """The first whose title begins so."""
    page = getattr(place, "page", place)
    named = page.locator("b", has_text=re.compile(f"^{re.escape(title)}"))
    return place.locator(".pd-card", has=named).first


def comes_into_sight(card):
    card.page.wait_for_function(IS_IN_SIGHT, arg=card.element_handle())


def lightness(element):
    """Of its background, from 0 to 1."""
    return element.evaluate(
        """(x) => {
          const pen = new OffscreenCanvas(1, 1).getContext("2d");
          pen.fillStyle = getComputedStyle(x).backgroundColor;
          pen.fillRect(0, 0, 1, 1);
          const [red, green, blue] = pen.getImageData(0, 0, 1, 1).data;
          return (red + green + blue) / 765;
        }"""
    )
