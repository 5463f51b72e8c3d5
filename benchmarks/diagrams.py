"""How long `wb.network` takes on a large Llama: `python -m benchmarks.diagrams`."""

from time import perf_counter

import presk
import workbench as wb
from tools.pictures import EXAMPLES, LLAMA_8B


def main() -> None:
    start = perf_counter()
    llama = presk.load(EXAMPLES / "llama.psk", LLAMA_8B)
    view = wb.network(llama.compile("Llama.apply", dims={"B": 1, "T": 8192}, realize="bf16"))
    view.html()
    seconds = {"Check, count and draw": perf_counter() - start}

    controls = {each.description: each for each in view.widget().children[0].children}
    for name, value in (("level", 2), ("color", "work"), ("layer", 7), ("color", "memory")):
        start = perf_counter()
        controls[name].value = value
        seconds[f"Redraw for `{name}={value!r}`"] = perf_counter() - start
    print("| `wb.network` | Milliseconds |\n|---|---:|")
    for step, taken in seconds.items():
        print(f"| {step} | {1000 * taken:.0f} |")


if __name__ == "__main__":
    main()
