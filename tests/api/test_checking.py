"""`presk.loads` and `presk.load` refuse what `presk check` refuses, with the same diagnostics."""

import json
from pathlib import Path

import pytest

import presk
from presk.diag.render import as_json

TEXTS = {
    path.stem: path.read_text("utf-8")
    for path in sorted((Path(__file__).parents[1] / "diagnostics").glob("*.psk"))
    if path.stem not in ("E0002", "E1002")  # One is no text, and one imports its own file.
} | {
    "a gradient through a lambda out of a tuple": """fn f(x : ℝ) =
  let (g, _) = (λ a. a * x, x)
  grad(λ p. g(p))(x)""",
    "a mark of byte order, and lone returns": "\ufefffn f(x : ℝ) =\r  let y = x\r  z",
}


def diagnosed(load):
    try:
        return True, load().warnings
    except presk.PreskError as error:
        return False, list(map(as_json, error.found))


@pytest.mark.parametrize("name", TEXTS)
def test_the_three_agree(name, cli):
    Path("a.psk").write_bytes(TEXTS[name].encode())
    verdict = json.loads(cli("check", "a.psk", "--json").stdout)
    expected = verdict["ok"], verdict["diagnostics"]
    assert diagnosed(lambda: presk.loads(TEXTS[name], name="a.psk")) == expected
    assert diagnosed(lambda: presk.load("a.psk")) == expected
    assert not (verdict["ok"] and (name == "E6001" or name.startswith("a ")))
