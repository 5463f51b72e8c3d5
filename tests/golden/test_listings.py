"""The launches and kernels of the examples, as text. `--snapshot-update` rewrites the listings.

A change that should move no loop leaves them alone, and any other shows in their diff.
"""

from pathlib import Path

import pytest

from tests.support.c_export import CASES, EXAMPLES

FURTHER = {
    "gpt": ("loss_grad", "bf16"),
    "oscillator": ("loss_grad", "f32"),
}
LISTINGS = {name: (name, *case) for name, case in CASES.items()} | {
    f"{name}.{chosen[1]}": (name, *chosen, CASES[name][2]) for name, chosen in FURTHER.items()
}


@pytest.mark.parametrize("title", LISTINGS)
def test_the_listing_is_unchanged(title, cli, request):
    name, entry, realize, sizes = LISTINGS[title]
    chosen = ["--entry", entry, "--realize", realize, *sizes]
    done = cli("dump", EXAMPLES / f"{name}.psk", "--stage", "kernel", *chosen)
    assert done.exit_code == 0, done.stderr
    golden = Path(__file__).with_name(f"{title}.txt")
    if request.config.getoption("update_snapshots"):
        golden.write_text(done.stdout, "utf-8")
    assert done.stdout == golden.read_text("utf-8")
