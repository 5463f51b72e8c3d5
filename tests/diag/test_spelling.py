import pytest

from presk.diag.spelling import at_the_shell, option


@pytest.mark.parametrize(
    ("arguments", "python", "shell"),
    [
        (("eval_every",), "`eval_every`", "--eval-every"),
        (("backend", "native"), '`backend="native"`', "`--backend native`"),
        (("skip_rows", 0), "`skip_rows=0`", "`--skip-rows 0`"),
        (("force", True), "`force=True`", "--force"),
        (("exact", False), "`exact=False`", "--no-exact"),
        (("dims", {"B": 2, "T": "N"}), '`dims={"B": 2, "T": N}`', "`--dim B=2 --dim T=N`"),
    ],
)
def test_an_option_is_spelled_as_its_caller_writes_it(arguments, python, shell):
    with at_the_shell({"dims": "--dim"}):
        assert option(*arguments) == shell
    assert option(*arguments) == python
