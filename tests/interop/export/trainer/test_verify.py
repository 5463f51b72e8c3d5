"""Each admission check rejects a plan that is damaged to violate it."""

from dataclasses import replace
from pathlib import Path

import pytest

import presk
from presk.interop.export.trainer import project
from presk.interop.export.trainer.schedule import make_schedule
from presk.interop.export.trainer.verify import verify
from presk.lowering.schedule.buffers import Home
from presk.lowering.schedule.liveness import Arena
from tests.support.models import EXAMPLES, TINY_GPT, TINY_LLAMA, windows


def planned(trainer):
    plan = trainer.plan
    return make_schedule(trainer.compiler, plan, 0, lambda _, call: call.values.size), plan


@pytest.fixture(scope="module", params=["direct", "folded64"])
def sound(wide, request):
    return planned(presk.load(wide).trainer(backend="kernel", threads=3, adamw=request.param))


def with_call(schedule, name, **changes):
    return replace(
        schedule, calls=schedule.calls | {name: replace(schedule.calls[name], **changes)}
    )


def with_body(schedule, name, change):
    program = schedule.calls[name].program
    return with_call(schedule, name, program=replace(program, body=tuple(change(program.body))))


def moved(schedule, by):
    first, second, *rest = schedule.regions
    return replace(schedule, regions=(first, replace(second, offset=second.offset + by), *rest))


def values_at(schedule, offset):
    values = schedule.calls["gradient"].values
    offsets = dict.fromkeys(values.offsets, offset)
    return with_call(schedule, "gradient", values=Arena(offsets, values.size))


def racing(launch):
    """Every block writes the first block's rows."""

    def stuck(step):
        written, *read = step.slots
        if written.buffer.home is Home.SCRATCH:
            return step
        still = replace(
            written, strides=(0,) * len(written.strides), outer=(0,) * len(written.outer)
        )
        return replace(step, slots=(still, *read))

    return replace(launch, steps=tuple(map(stuck, launch.steps)))


def with_scalars(schedule, change):
    return with_call(schedule, "update", scalars=tuple(change(schedule.calls["update"].scalars)))


def rotated(scalars):
    return (replace(x, word=(x.word + 1) % len(scalars)) for x in scalars)


def shifted(transfers, by):
    *others, last = transfers
    return (*others, replace(last, position=last.position + by))


DAMAGE = [
    (lambda s: moved(s, 8), "`θ.bias` is not aligned"),
    (lambda s: moved(s, -64), "`θ.up` and `θ.bias` overlap"),
    (lambda s: replace(s, arena=s.arena - 64), "`the values in between` is outside the arena"),
    (lambda s: values_at(s, 0), "in the gradient overlap while live"),
    (lambda s: values_at(s, 8), "in the gradient is not aligned"),
    (lambda s: values_at(s, s.work.size), "in the gradient is outside the arena"),
    (lambda s: replace(s, issued=s.issued[::-1]), "of the update .* reads `g.up` before"),
    (lambda s: replace(s, batch=s.batch[1:]), "reads `batch.0` before it is written"),
    (lambda s: with_body(s, "gradient", lambda body: body[1:]), "before it is written"),
    (lambda s: with_body(s, "update", lambda body: map(racing, body)), "write one part of"),
    (lambda s: replace(s, issued=s.issued[:1]), "of the update .* is issued 0 times"),
    (lambda s: with_body(s, "update", lambda body: (*body, body[-1])), "is issued 2 times"),
    (
        lambda s: replace(s, reads=shifted(s.reads, 8)),
        "reads of a state leave a gap at `state:1.down`",
    ),
    (
        lambda s: replace(s, reads=shifted(s.reads, -8)),
        "reads of a state overlap at `state:1.down`",
    ),
    (lambda s: replace(s, writes=s.writes[:-1]), "writes of a state take 528000 bytes"),
    (lambda s: with_scalars(s, lambda scalars: scalars[1:]), "the host does not write"),
    (lambda s: with_scalars(s, rotated), "finds another scalar in word"),
    (
        lambda s: with_scalars(s, lambda scalars: (replace(x, source=None) for x in scalars)),
        "finds another scalar in word .* at step 2",
    ),
    (lambda s: replace(s, weights=(s.key, *s.weights[1:])), "no optimizer launch moves `the key`"),
    (lambda s: with_body(s, "start", lambda body: body[:-1]), "a fresh start leaves `state:"),
]


@pytest.mark.parametrize(("damage", "words"), DAMAGE, ids=[words for _, words in DAMAGE])
def test_a_damaged_plan_is_rejected(sound, damage, words):
    schedule, plan = sound
    verify(schedule, plan)
    with pytest.raises(presk.PreskError, match=words) as caught:
        verify(damage(schedule), plan)
    assert caught.value.code == "E8010"


def test_a_rejected_plan_leaves_no_program(cli, wide, monkeypatch):
    monkeypatch.setattr(project, "make_schedule", lambda *given: moved(make_schedule(*given), 8))
    result = cli("export", wide, "--target", "c", "--train", "-o", "out")
    assert (result.exit_code, "E8010" in result.stderr) == (1, True)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("name", "consts", "options"),
    [
        ("gpt", TINY_GPT | {"D": 96}, {"remat": "recompute"}),
        ("gpt", TINY_GPT | {"D": 96}, {"merge": False, "realize": "mixed"}),
        ("llama", TINY_LLAMA | {"D": 64, "FFN": 96}, {"replicas": 2}),
    ],
)
def test_sound_plans_of_transformers_are_admitted(name, consts, options):
    program = presk.load(EXAMPLES / f"{name}.psk", consts | {"CTX": 128})
    run = {"objective": "loss", "data": windows(16, 128, 11), "batch": 16, "threads": 7}
    schedule, plan = planned(program.trainer(backend="kernel", **run, **options))
    verify(schedule, plan)
    assert sum(each.region.size for each in schedule.reads) == plan.identity.payload_bytes
