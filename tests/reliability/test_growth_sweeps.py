"""Ten times the points cost ten times the work to read, resume, rank, reprice and refit."""

import contextlib
import json
from pathlib import Path

from presk.analysis.lab.rank.markdown import as_markdown
from presk.analysis.lab.rank.ranking import rank
from presk.analysis.lab.tune.journal import journal_in
from presk.analysis.lab.tune.sweeps import read_sweeps
from tests.analysis.lab.tune.days import key, write_large_sweep, write_sweep
from tests.support import measurements
from tests.support.growth import assert_proportional


def test_ranking(tmp_path):
    def prepare(nests):
        write_large_sweep(day := tmp_path / str(nests), 0, nests, tiles=1)
        return lambda: as_markdown(rank(day, day))

    assert_proportional(prepare, 8)


def test_the_pairs_of_a_decision_with_very_many_values_are_a_sample(tmp_path):
    for tiles in (64, 640):
        points = {key(f"{m}x8"): (1.0 + m, (1.0 + m, 0.1)) for m in range(tiles)}
        write_sweep(day := tmp_path / str(tiles), 0, points)
        found = rank(day, day)
        assert found.tally.close == found.tally.right == tiles * 63 // 2
        assert any("pairs are a sample" in note for note in found.notes) == (tiles > 64)


def test_resuming(tmp_path):
    def prepare(n):
        write_large_sweep(tmp_path / str(n), 0, n)
        lines, folder = read_sweeps(tmp_path / str(n))[0].lines, tmp_path / f"killed{n}"
        with contextlib.suppress(KeyboardInterrupt), journal_in(folder, "", fresh=True) as journal:
            journal.add(lines, {})
            raise KeyboardInterrupt

        def resume():
            with journal_in(folder, "", fresh=False) as journal:
                assert len(journal.lines) == len(lines)

        return resume

    assert_proportional(prepare, 2)


def test_repricing(cli):
    measurements.write_all()
    summary, (line, *_) = measurements.sweep()

    def prepare(n):
        Path("day/sweep.json").write_text(json.dumps(summary | {"points": n}))
        lines = (line | {"key": str(k)} for k in range(n))
        Path("day/matmul__2.jsonl").write_text(measurements.as_lines(lines))
        words = f"reprice m.psk --entry matmul --day day --profile p.json --out out{n}"
        return lambda: succeeds(cli(*words.split()))

    assert_proportional(prepare, 10)


def test_refitting(cli):
    def prepare(n):
        Path("p.json").write_text(json.dumps(measurements.profile(n)))
        return lambda: succeeds(cli("refit", "p.json"))

    assert_proportional(prepare, 30)


def succeeds(result):
    assert result.exit_code == 0, result.stderr
