"""What describes a training run: `--set`, the blocks' numbers, and a state to resume."""

import hashlib
import random
import re
from itertools import islice

import numpy as np
import pytest

import presk
from presk.cli.shared.optimizer import parse_setting
from presk.running.train.optimizer import FIELDS, overridden
from tests.support.fuzzing import examples
from tests.support.models import DROPPING, LINE_RUN, finished, write_program
from tests.support.mutations import altered_bytes

PIECES = [*"0019.,-+e_=()[] \u2212\u00a0\0\udcff", "nan", "inf", "none", "1e400", "9" * 30]
PIECES += ["0.5", "cosine", "linear", "constant", "(warmup="]
NUMBERS = ["0", "1", "2", "0.0", "1.0", "1.5", "-1", "-1.0", "1e-320", "1e300", "1e400"]
NUMBERS += [str(2**n) for n in (31, 48, 63, 64, 200)]
PLAIN = presk.loads("").checked


def setting(text):
    return overridden(PLAIN, dict([parse_setting(text)])).fields


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("lr=3E-4", 3e-4),
        ("lr = 3e\N{MINUS SIGN}4", 3e-4),
        ("lr=\N{NO-BREAK SPACE}+.5", 0.5),
        ("betas=0.8,0.9", (0.8, 0.9)),
        ("betas=[0.8, 0.9]", (0.8, 0.9)),
        ("grad_clip=None", None),
    ],
)
def test_a_setting_as_people_type_it(text, value):
    assert setting(text)[text.partition("=")[0].strip()] == value


@pytest.mark.parametrize("text", ["lr=0,001", "lr=nan", "lr=1e400", "lr=", "betas=0,9,0,99"])
def test_a_setting_that_is_no_number_is_refused_by_name(text):
    with pytest.raises(presk.PreskError, match=text.partition("=")[0]):
        setting(text)


def test_any_text_is_refused_or_gives_a_sound_optimizer():
    rng = random.Random(0)
    for _ in range(examples(2000)):
        text = f"{rng.choice(FIELDS)}={''.join(rng.choices(PIECES, k=rng.randrange(6)))}"
        try:
            found = setting(text)
        except presk.PreskError as error:
            assert error.code is None and str(error), text
            continue
        numbers = [found[name] or 0 for name in ("lr", "eps", "weight_decay", "grad_clip")]
        assert all(0 <= x < np.inf for x in numbers) and all(0 <= x < 1 for x in found["betas"]), (
            text
        )


def test_any_numbers_in_the_blocks_train_or_are_refused(tmp_path):
    rng, path = random.Random(0), write_program(tmp_path, LINE_RUN)
    source = LINE_RUN.replace("  lr =", "  betas = (0.9, 0.99)\n  eps = 0.001\n  lr =")
    places = list(re.compile(r"\d[\d.]*").finditer(source, source.index("optimizer adamw")))
    changes = [(place, number) for place in places for number in NUMBERS]
    for place, number in rng.sample(changes, min(examples(25), len(changes))):
        path.write_text(source[: place.start()] + number + source[place.end() :], "utf-8")
        try:
            trainer = presk.load(path).trainer(backend="interp", bits=53)
            list(islice(trainer, 1))
        except presk.PreskError as error:
            assert str(error)
            continue
        assert trainer.log[0]["lr"] >= 0 if trainer.log else not trainer.steps, (place, number)


def test_a_beta_above_one_in_the_block_is_refused(tmp_path):
    source = LINE_RUN.replace("  lr =", "  betas = (1.5, 0.99)\n  lr =")
    with pytest.raises(presk.PreskError, match="`betas` must be at least 0 and below 1"):
        presk.load(write_program(tmp_path, source)).trainer(backend="kernel")


def test_a_damaged_state_is_refused_even_under_a_new_checksum(tmp_path):
    prog, rng = presk.load(write_program(tmp_path, DROPPING)), random.Random(0)
    first = prog.trainer(4, backend="kernel")
    list(islice(first, 2))
    path = first.save(tmp_path / "state").with_suffix(".s")
    good, (weights, _) = path.read_bytes(), finished(first)
    updates = slice(8, 16)
    for _ in range(examples(60)):
        header = altered_bytes(rng, good[:128])
        signed = header + good[128:-32] + hashlib.sha256(header + good[128:-32]).digest()
        data = rng.choice([signed, altered_bytes(rng, good)])
        path.write_bytes(data)
        try:
            resumed = prog.trainer(4, backend="kernel", resume=path)
        except presk.PreskError as error:
            assert error.code in ("E9002", "E9003", "E9005") and "state.psk.s" in str(error), data
            continue
        # Nothing but the checksum guards the count of updates.
        assert data[:8] + data[16:-32] == good[:8] + good[16:-32]
        assert data[updates] != good[updates] or finished(resumed)[0] == weights


@pytest.mark.parametrize("foreign", ["line.psk.d", "model.psk", "absent.psk.s", "."])
def test_a_file_that_is_no_state_never_starts_afresh(cli, tmp_path, foreign):
    write_program(tmp_path, DROPPING)
    result = cli("train", "model.psk", "--backend", "kernel", "--resume", foreign)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "E9002" in result.stderr
    assert not (tmp_path / "ckpt").exists()
