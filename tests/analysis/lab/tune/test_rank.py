"""`presk rank` on made-up days, against answers that were worked out by hand."""

import shutil
import subprocess

import pytest

import presk
import workbench as wb
from presk.analysis.lab.rank.nests import Tally
from presk.analysis.lab.rank.ranking import rank
from presk.analysis.lab.rank.statements import candidates_share
from presk.analysis.lab.tune.commits import stamp
from tests.analysis.lab.tune.days import BASELINE, POINTS, key, write_days, write_sweep
from tests.support.tools import need


def verdicts(found):
    return {each.letter: each.verdict for each in found.statements}


def test_a_nest_has_the_figures_that_were_worked_out_by_hand(tmp_path):
    found = rank(*write_days(tmp_path))
    (nest,) = found.nests
    # The points are a cube, whose twelve edges are the close pairs. Along `order`, one pair is
    # within twice its MAD on day one, one is predicted equal, and two are the wrong way round.
    assert nest.tally == Tally(
        close=12, distinguished=11, right=8, tied=1, decided=8, decided_right=8
    )
    assert found.classes == {
        "tile": Tally(4, 4, 4, 0, 4, 4),
        "order": Tally(4, 3, 0, 1, 0, 0),
        "split": Tally(4, 4, 4, 0, 4, 4),
    }
    assert (nest.pick.key, nest.best.key) == (
        key("4x16", "JI", "(0, 2)"),
        key("4x16", split="(0, 2)"),
    )
    assert (nest.regret, nest.candidate_regret, nest.speedup) == pytest.approx((1.3, 1, 4.5))
    # The ranks are 7.5 5 7.5 6 4 2 3 1 against 7 5 8 6 3 1 4 2.
    assert nest.spearman == pytest.approx(39.5 / (41.5 * 42) ** 0.5)
    # Each point costs two launches and one second beside them.
    assert candidates_share(nest, 0) == pytest.approx((0.2 + 2 * 4.4 + 2) / (2 * 47.9 + 8))
    assert candidates_share(nest, 1) == pytest.approx((0.2 + 2 * 4.8 + 2) / (2 * 51.3 + 8))
    expected = ["holds", "inconclusive", "holds", "fails", "not measured", "fails"]
    assert list(verdicts(found).values()) == expected
    assert "1,200×" in found.statements[2].evidence


def test_days_that_disagree_on_a_pair_do_not_distinguish_it(tmp_path):
    points = {key(): (1.0, (1.0, 0.0), (3.0, 0.0)), key("4x8"): (2.0, (2.0, 0.0), (2.5, 0.0))}
    assert rank(*write_days(tmp_path, points)).tally == Tally(close=1)


def ladder(swapped):
    """46 splits are 1,035 close pairs. Reversing the slowest n predictions misorders n(n − 1)/2."""
    times = [1.0 + n for n in range(46)]
    predicted = times[: 46 - swapped] + times[46 - swapped :][::-1]
    return {key(split=f"(0, {n})"): (predicted[n], (t, 0.1), (t, 0.1)) for n, t in enumerate(times)}


@pytest.mark.parametrize(
    ("points", "settings", "expected"),
    [
        (ladder(14), {}, {"M": "holds", "O": "holds", "Q": "holds"}),
        (ladder(15), {}, {"M": "fails"}),
        (
            ladder(15),
            {"sample": {"top": 1, "random": 45, "seed": 0}},
            {"M": "inconclusive", "N": "not measured", "Q": "not measured"},
        ),
        (POINTS, {"op": "softmax"}, dict.fromkeys("MOQ", "not measured")),
        (POINTS, {"wall_seconds": 259.0}, {"N": "fails"}),
        (POINTS, {"checked": False}, {"L": "not decided"}),
        (POINTS, {"not_identical": 1}, {"L": "fails"}),
        (POINTS, {"entry": "gemm", "config": "N=1024", "op": "dot"}, {"P": "holds"}),
        (POINTS, {"entry": "gemm", "config": "N=512", "op": "dot"}, {"P": "not measured"}),
        (
            POINTS | {BASELINE: (1.0, (5.0, 0.1), (6.9, 0.1))},
            {"entry": "gemm", "config": "N=1024", "op": "dot"},
            {"P": "fails"},
        ),
    ],
)
def test_each_statement_turns_at_its_threshold(tmp_path, points, settings, expected):
    assert verdicts(rank(*write_days(tmp_path, points, **settings))).items() >= expected.items()


def test_a_check_in_shards_decides_l_only_when_it_is_complete(tmp_path):
    days, items = write_days(tmp_path, checked=False), list(POINTS.items())
    write_sweep(tmp_path / "check/0", 0, dict(items[::2]), shard=[0, 2])
    assert verdicts(rank(*days, check=tmp_path / "check"))["L"] == "not decided"
    write_sweep(tmp_path / "check/1", 0, dict(items[1::2]), shard=[1, 2])
    assert verdicts(rank(*days, check=tmp_path / "check"))["L"] == "holds"


def test_the_command_prints_what_it_writes_and_names_what_a_day_lacks(cli, tmp_path):
    one, two = write_days(tmp_path, nest="a|b`<c>/%3")
    write_sweep(one / "small", 0, config="B=1,T=256")
    result = cli("rank", one, two, "--out", "r.md", "--at", "B=1", "--statement-q")
    assert result.exit_code == 0 and result.stdout == (tmp_path / "r.md").read_text()
    assert "second day did not time 9 of the 9 lines" in result.stdout
    assert "| not measured | both days must time and price such a contraction" in result.stdout
    assert r"| a\|b\`\<c\>/%3 |" in result.stdout and "72.7 %" in result.stdout
    assert "Both days are one folder" in cli("rank", one, one).stdout
    assert cli("rank", one, two, "--at", "B16").exit_code == 2
    assert cli("rank", one, "nowhere").exit_code == 2


def cut(path, keep):
    path.write_text(keep(path.read_text()))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda x: (x / "sweep.json").unlink(), "unfinished"),
        (lambda x: (x / "unfinished.log").touch(), "unfinished"),
        (lambda x: (x / "f__3.jsonl").unlink(), "counts 8 points"),
        (lambda x: cut(x / "f__3.jsonl", lambda t: t.split("\n", 1)[1]), "hold 7 and 1"),
        (lambda x: cut(x / "f__3.jsonl", lambda t: t[:-30]), "line 9"),
        (lambda x: cut(x / "f__3.jsonl", lambda t: t.replace('n": 12.0', 'n": NaN')), "line 1"),
        (lambda x: cut(x / "f__3.jsonl", lambda t: t.replace('n": 12.0', 'n": 0')), "above 0"),
        (lambda x: cut(x / "sweep.json", lambda t: "[]"), "sweep.json is damaged"),
        (lambda x: shutil.copytree(x, x.parent / "again"), "twice"),
    ],
)
def test_a_damaged_or_unfinished_day_is_named(cli, tmp_path, damage, words):
    one, two = write_days(tmp_path)
    damage(two / "attention")
    result = cli("rank", one, two, "--out", "r.md")
    assert result.exit_code == 1 and not (tmp_path / "r.md").exists()
    assert words in result.stderr and str(two / "attention") in result.stderr


def test_frozen_refuses_days_from_before_the_tag_or_from_a_changed_tree(cli, tmp_path):
    need("git")

    def git(*words):
        settings = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *settings, *words], check=True, capture_output=True)

    def refusal():
        result = cli("rank", one, two, "--frozen", "model")
        return result.exit_code, result.stderr

    one, two = write_days(tmp_path)
    git("init")
    assert refusal()[0] == 2
    (tmp_path / "source").write_text("1")
    git("add", "source")
    git("commit", "-m", "first")
    git("tag", "model")
    assert "names no commit" in refusal()[1]
    stamp(one / "attention")
    stamp(two / "attention")
    assert refusal() == (0, "")
    (tmp_path / "source").write_text("2")
    stamp(two / "attention")
    assert "-dirty" in refusal()[1]
    git("commit", "-am", "second")
    git("tag", "-f", "model")
    assert refusal()[0] == 1 and "does not descend" in refusal()[1]


def test_the_view_shows_the_table_and_the_misordered_pairs(tmp_path):
    view = wb.rank(*write_days(tmp_path), type="f32")
    assert view.df.loc[0, ["accuracy", "regret"]].tolist() == pytest.approx([8 / 11, 1.3])
    assert view.misordered["measured_ratio"].tolist() == pytest.approx([4 / 3, 1.3, 14 / 11])
    controls, picture, *_ = view.widget().children
    assert "3 misordered pairs" in picture.value
    controls.children[1].value = "tile"
    assert "0 misordered pairs" in picture.value


def test_a_subject_that_the_days_lack_is_named_with_those_that_they_have(tmp_path):
    days = write_days(tmp_path)
    lacking = "The days lack attend at B=2 in f32. They have attend at B=16,T=256 in f32."
    assert lacking in wb.rank(*days, at={"B": 2}).markdown
    assert "lack" not in " ".join(rank(*days, at="B=16").notes)
    with pytest.raises(presk.PreskError, match="no flag `entri`"):
        wb.rank(*days, entri="attend")
