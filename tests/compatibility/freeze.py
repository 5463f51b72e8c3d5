"""`python -m tests.compatibility.freeze` adds what is new to the lists in `frozen/`.

It never removes or changes an entry, and it writes nothing if one no longer holds.
"""

import json
import sys

from tests.compatibility import outputs, runs, surface
from tests.compatibility.surface import HERE, breaks, extended


def current(name, old):
    """What must keep the old facts, and what may add to them."""
    if name == "api":
        return surface.api(old), surface.api()
    if name == "flags":
        now = surface.flags()
    elif name == "json":
        now = {each: outputs.keys(each) for each in outputs.OUTPUTS}
    else:
        now = {each: [f"gives {runs.digest(each)}"] for each in runs.RUNS}
    return now, now


def main():
    texts, broken = {}, []
    for name in ("api", "flags", "json", "bits"):
        path = HERE / "frozen" / f"{name}.json"
        old = surface.frozen(name) if path.exists() else {}
        kept, offered = current(name, old)
        broken += breaks(old, kept)
        new = extended(old, offered)
        lines = (json.dumps({x: new[x]}, ensure_ascii=False)[1:-1] for x in sorted(new))
        texts[path] = "{\n" + ",\n".join(lines) + "\n}\n"
        print(f"{path.name}: {len(new)} names, of which {len(new) - len(old)} are new")
    if broken:
        sys.exit("\n".join(["nothing was written, because", *broken]))
    for path, text in texts.items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
