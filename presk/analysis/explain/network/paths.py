"""The box that a call path, such as `layers[2].attn.qkv`, leads to."""

from __future__ import annotations

import re

from presk.analysis.explain.network.model import Network, Node
from presk.analysis.explain.network.opening import unnumbered


class Paths:
    """`boxes` has the first box of each path, starting with the root's."""

    def __init__(self, network: Network) -> None:
        self.boxes: dict[str, Node] = {}
        for box in network.boxes:
            self.boxes.setdefault(box.path, box)
        split = (path.split(".") for path in self.boxes)
        self._beginnings = {".".join(x[:k]) for x in split for k in range(1, len(x) + 1)}
        self._plain = [x for x in self.boxes.values() if x.callee and x.path.endswith(x.callee)]

    def find(self, path: str) -> tuple[Node, int | None]:
        """The innermost box on the path, and the layer that it names in the outermost stack.

        A path may leave out the plain function calls at its start. One that leads nowhere gives
        the root.
        """
        root = self.boxes[""]
        for start in (root, *self._plain) if path else ():
            box, layer = self._follow(start, path)
            if box is not start:
                return box, layer
        return root, None

    def _follow(self, box: Node, path: str) -> tuple[Node, int | None]:
        reached, layers = box.path, []
        for step in path.split("."):
            forms = (f"{reached}.{x}".lstrip(".") for x in (step, unnumbered(step), f"{step}[*]"))
            further = next((form for form in forms if form and form in self._beginnings), None)
            if further is None:
                break
            if further.endswith("[*]"):
                number = re.search(r"\[([0-9]+)\]", step)
                layers.append(int(number[1]) if number else None)
            reached, box = further, self.boxes.get(further, box)
        return box, layers[0] if layers else None
