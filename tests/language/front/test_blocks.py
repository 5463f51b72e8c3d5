import pytest

import presk
from presk.data.container import Layout, header_bytes
from presk.language.front.blocks import Budget, Checkpoint, Data, Schedule
from presk.language.front.listing import summary
from tests.support.programs import checked, codes

MODEL = """
dim B
dim T <= 16
type Text = idx[8][batch: B, seq: T]
module Lm {
  param table : ℝ[8, 8]
  fn apply(text : Text) -> ℝ[batch: B, seq: T, 8] = embed(table, text)
}
module Other { param w : ℝ }
module Generic{N : dim} {}
fn loss(θ : params Lm, k : key, text : Text, by : f64 = 1.0) -> ℝ = mean(Lm.apply(θ, text)) * by
fn two(θ : params Lm, a : Text, b : Text) -> ℝ = mean(Lm.apply(θ, a))
fn unnamed(θ : params Lm, a : ℝ[4]) -> ℝ = mean(a)
fn next(θ : params Lm, text : Text) -> idx[8][batch: B] = argmax(Lm.apply(θ, text)[seq: -1])
"""


def block(head, fields):
    return head + " {\n" + "".join(f"{k} = {v}\n" for k, v in fields.items() if v) + "}\n"


def training(adamw=None, **fields):
    run = {"model": "Lm", "objective": "loss", "optimizer": "adamw"} | fields
    return MODEL + block("optimizer adamw", adamw or {}) + block("training run", run)


def serving(**fields):
    return MODEL + block("inference serve", {"model": "Lm"} | fields)


def test_defaults():
    run = checked(training()).training
    assert [run.optimizer.name, *run.optimizer.fields.values()] == [
        "adamw",
        1e-3,
        (0.9, 0.999),
        1e-8,
        0.0,
        None,
        Schedule(),
    ]
    assert (run.data, run.epochs, run.checkpoint, run.takes_key) == (None, 1, None, True)
    serve = checked(serving()).serving
    assert (serve.generate, serve.cache_axis, serve.weights) == ("next", "seq", None)


def test_every_field_of_a_run(tmp_path):
    text = training(
        {"lr : f64": "1", "schedule": "linear(warmup = 3)", "no_decay": '("tab*",)'},
        data='stream "d.psk.d"\n |> take(n = 2) |> batch(size = 4) |> shuffle(seed = 9)',
        epochs='3\ncheckpoint every 0 steps to "out"',
        train='"table"',
        precision='quantize(int8, calibration = "c") | budget(abs_error = 2e-3)',
        parallel="data_parallel(replicas = auto) ⊗ tensor_parallel(axis a) >< pipeline(stages = 2)",
    )
    program = checked(text, base=tmp_path)
    run = program.training
    assert (run.optimizer.fields["lr"], run.optimizer.schedule) == (1.0, Schedule("linear", 3))
    assert run.data == Data(tmp_path / "d.psk.d", batch=4, shuffle=9, take=2)
    assert (run.epochs, run.checkpoint) == (3, Checkpoint(0, tmp_path / "out"))
    assert (run.train, run.no_decay, run.budget) == (
        ("table",),
        ("tab*",),
        Budget("abs_error", 2e-3),
    )
    assert sorted(each.code for each in program.warnings) == ["W0002", *["W0007"] * 3]


@pytest.mark.parametrize(
    ("text", "idle"),
    [
        (serving(target="gpu(a100) | gpu(h100) | cpu(avx2)"), ["gpu(h100)"]),
        (
            serving(precision='quantize(int8, calibration = "c")'),
            ['quantize(int8, calibration = "c")'],
        ),
        (
            serving(precision="budget(rel_error = 1) | budget(abs_error = 2)"),
            ["budget(abs_error = 2)"],
        ),
        (training(parallel="tensor_parallel(axis a)"), ["tensor_parallel(axis a)"]),
        (
            training(parallel="pipeline(stages = 2) ⊗ data_parallel(replicas = 2)"),
            ["pipeline(stages = 2)"],
        ),
        (training(parallel="data_parallel(replicas = 2)", precision="budget(rel_error = 1)"), []),
        (serving() + "inference serve { model = Lm }", ["serve"]),
    ],
    ids=range(7),
)
def test_what_has_no_effect_warns(text, idle):
    warnings = checked(text).warnings
    assert [(x.code, x.labels[0].span.text) for x in warnings] == [("W0007", x) for x in idle]


def test_generating_from_python_warns_of_it_too():
    program = presk.loads(serving(target="cpu(avx2)"))
    with pytest.warns(UserWarning, match="target = cpu"):
        program.generate(program.init("Lm"), [1], 1, backend="kernel", cache=False)


def test_every_field_of_serving(tmp_path):
    for batching, listed in {
        "dynamic(max_batch = 8, timeout = 5ms)": "at most 8, waiting 0.005 s",
        "static(batch = 2)": "at most 2, waiting for all",
    }.items():
        text = serving(
            weights='"run.1/final"',
            cache="kv_cache(axis t)",
            target="gpu(a100) | cpu(avx2)",
            batching=batching,
        )
        program = checked(text, base=tmp_path)
        assert program.serving.weights == tmp_path / "run.1" / "final.psk.d"
        assert program.serving.cache_axis == "t"
        assert f"batching : {listed}\n" in summary(program)


@pytest.mark.parametrize(
    ("case", "text"),
    {
        "negative": training({"lr": "-1e-3"}),
        "computed": training({"lr": "1e-3 * 2"}),
        "infinite": training({"lr": "1e999"}),
        "declared type": training({"lr : nat": "1"}),
        "repeated": training({"lr": "1.0", " lr": "2.0"}),
        "schedule": training({"schedule": "cosine(20)"}),
        "two counts": training(
            parallel="data_parallel(replicas = 2) ⊗ data_parallel(replicas = 4)"
        ),
        "algorithm": "optimizer adamax {}",
        "another kind's field": training({"momentum": "0.9"}),
        "no such schedule": training({"schedule": "wave"}),
        "no schedule": training({"schedule": "loss"}),
        "floor": training({"schedule": "cosine(floor = 2)"}),
        "step": training({"schedule": "step(factor = 0.5)"}),
        "group's form": training({"groups": 'group(lr = 1, "*")'}),
        "group's match": training({"groups": 'group("nothing", lr = 1)'}),
        "group's kind": training({"groups": 'group("*", kind = adamax)'}),
        "group's field": training({"groups": 'group("*", kind = sgd, eps = 1)'}),
        "missing": training(objective=None),
        "no function": training(objective="nope"),
        "no optimizer": training(optimizer="sgd"),
        "other model": training(model="Other"),
        "generic model": training(model="Generic{2}"),
        "not a loss": training(objective="next"),
        "two batches": training(objective="two"),
        "no batch axis": training(objective="unnamed", data='stream "d" |> batch(B = 1)'),
        "no batch size": training(data='stream "d"'),
        "empty batch": training(data='stream "d" |> batch(B = 0)'),
        "stage twice": training(data='stream "d" |> batch(B = 1) |> batch(size = 1)'),
        "not a clause": training(checkpoint='(1, "d")'),
        "no match": training(no_decay='("*.bias",)'),
        "both blocks": training({"train": '"*"'}, train='"*"'),
        "not a generator": serving(generate="loss"),
        "a start without a source": serving(generate="next", start="1"),
        "a start that chooses first": serving(start="likeliest(first = 1, last = 2)"),
        "timeout": serving(batching="dynamic(max_batch = 8, timeout = 5GB)"),
    }.items(),
    ids=lambda value: value[:16],
)
def test_refusals(case, text):
    assert codes(text) == "E2010", case


def with_data(folder, sample):
    (folder / "d.psk.d").write_bytes(header_bytes(sample, 0, Layout(())))
    return training(data='stream "d.psk.d" |> batch(B = 4)')


def test_the_data_file_binds_dimensions(tmp_path):
    program = checked(with_data(tmp_path, "idx[5][12]"), base=tmp_path)
    assert dict(program.training.dims) == {"B": 4, "T": 12}
    assert not program.warnings


@pytest.mark.parametrize(
    "sample", ["idx[9][12]", "idx[8][17]", "ℝ[12]", "idx[8][2, 2]", "params Lm"]
)
def test_a_data_file_that_does_not_fit(tmp_path, sample):
    text = with_data(tmp_path, sample)
    assert codes(text, base=tmp_path) == "E2010"
    assert codes(text, base=tmp_path, match_data=False) == ""
