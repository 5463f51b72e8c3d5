"""`presk dump --stage network --profile` draws the program under that profile's plan."""


def test_the_memory_is_that_of_the_plan(cli, profile, tmp_path):
    text = "fn f(a : ℝ[i: 256, 64], b : ℝ[64, j: 64]) = softmax(axis j, a · b) · b"
    (tmp_path / "a.psk").write_text(text, "utf-8")
    call = "a.psk", "--entry=f", "--realize=f32"
    drawn = "dump", "--stage=network", "--memory", "--format=json"
    # Where the default product is slow, the plan states layouts, which keep nests apart.
    slow = profile(packed=1e3)
    assert cli("plan", *call, "--profile", slow, "--out=plan.json").exit_code == 0
    planned = cli(*drawn, *call[:-1], "--plan=@plan.json")
    assert cli(*drawn, *call, "--profile", slow).stdout == planned.stdout != ""
    assert planned.stdout != cli(*drawn, *call).stdout


def test_a_profile_that_changes_nothing_gets_a_note(cli, attention, profile):
    call = "dump", attention, "--stage=network", "--entry=attend", "--dim=B=2", "--dim=T=4"
    assert "only in --memory" in cli(*call, "--profile", profile()).stderr
    assert cli(*call, "--profile", "absent.json").exit_code == 2
