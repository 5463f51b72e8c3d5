"""The first example in the help of each measuring command runs, on what the earlier ones wrote."""

from tests.cli.test_help import COMMANDS, examples
from tests.support import measurements


def test_the_examples_run_in_order(cli, profile):
    assert cli("examples", ".").exit_code == 0
    profile("here.json", model={"samples": measurements.profile()["layout"]["samples"]})
    for name in ("calibrate", "solve", "plan", "refit", "autotune", "reprice", "rank"):
        result = cli(*examples(COMMANDS[name])[0])
        assert result.exit_code == 0, result.stderr
