"""The commands that a new user runs first."""

import re

from tests.support.models import EXAMPLES


def test_the_demo_learns_writes_and_measures(cli):
    result = cli("demo", "--steps", 100)
    first, *_, last = map(float, re.findall(r"loss (\S+)", result.stderr))
    assert last < first - 1
    assert "The value of " in result.stdout
    assert 0 < float(re.search(r"which is (\S+) of the largest", result.stdout)[1]) < 1e-5


def test_examples_are_copied_and_a_changed_copy_is_kept(cli, tmp_path):
    assert "models/gpt.psk" in cli("examples", "models").stdout
    assert cli("examples", "models").exit_code == 0
    (copy := tmp_path / "models" / "gpt.psk").write_text("mine")
    assert cli("examples", "models").exit_code == 2
    assert copy.read_text() == "mine"
    cli("examples", "models", "--force")
    assert copy.read_bytes() == (EXAMPLES / "gpt.psk").read_bytes()
