"""Each nest alone has the form that polyhedral tools read, and the native backend's bits."""

import json
import re

import pytest

from tests.support.c_export import Setting, presk, run

PROGRAM = """
module Net {
  param table : ℝ[7, model: 20]  init = normal(std = 1.0)
  param w : ℝ[model: 20, 7]  init = normal(std = 1.0)
  fn loss(text : idx[7][batch: 2, seq: 3], eps : f64) -> ℝ[] =
    let x = embed(table, text)
    let scaled = x / sqrt(sum(axis model, x^2) + real(eps))
    mean(cross_entropy(scaled · w, text))
}
fn slope(θ : params Net, text : idx[7][batch: 2, seq: 3], eps : f64 = 0.125) -> params Net =
  grad(λ p. Net.loss(p, text, eps))(θ)
fn others(k : key, x : ℝ[row: 3, col: 37], long : ℝ[n: 300])
    -> (idx[37][row: 3], idx[37][row: 3], ℝ[row: 3, col: 37], ℝ[n: 300], ℝ[]) uses Rand =
  (argmax(x), sample(k, x), cumsum(axis col, x), cumsum(axis n, long), sum(x))
fn long(x : ℝ[b: 3, t: 4500, i: 2], y : ℝ[b: 150, t: 50, j: 3]) =
  (sum(x), sum(y), ein[i](x), sum(axis b, y), ein[j](y * y), maximum(axis t, log(y)))
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    def made(entry, realize):
        folder = tmp_path_factory.mktemp("scop")
        (folder / "p.psk").write_text(PROGRAM, "utf-8")
        flags = ["--mode", "scop", "--entry", entry, "--realize", realize, "--seed", 3]
        presk("export", folder / "p.psk", "--target", "c", *flags, "-o", folder)
        return folder, json.loads((folder / "nests.json").read_text())["nests"]

    return made


def test_a_gradient_is_static_control_but_for_its_gathers_and_scatters(exported):
    folder, nests = exported("slope", "bf16")
    done = run("make", "-s", "-C", folder, "check")
    assert f"{len(nests)} of {len(nests)} nests equal" in done.stdout and not done.stderr
    assert {x["kernel"] for x in nests if not x["static_control"]} == {"embed", "embed_vjp"}
    product = next(x for x in nests if x["kernel"] == "dot")
    facts = [product[key] for key in ("operands", "dtype", "launches", "why_not")]
    assert facts == [[[2, 3, 20], [20, 7]], "bf16", 1, None]
    for nest in nests:
        text = (folder / "nests" / f"{nest['name']}.c").read_text("utf-8")
        body = text.split("#pragma scop")[1].split("#pragma endscop")[0]
        bounds = re.findall(r"for \((\w+) = 0; \1 < (\d+); \1\+\+\)", body)
        assert len(bounds) == body.count("for (") and not re.search(r"\b(if|while)\b", body)
        assert sum(int(n) > 1 for _, n in bounds) == nest["loops"]
        assert bool(re.search(r"\[(in|v)\d", body)) == (not nest["static_control"])

    timed = run(folder / "scop", "-r", 2, product["nest"]).stdout
    assert re.fullmatch(rf"{product['name']} +median .* µs +best .* µs\n", timed)
    assert "no nest is named" in run(folder / "scop", "nothing", code=2).stderr
    expected = folder / "conformance" / "native.bin"
    assert "differ" in run(folder / "scop", "-s", 4, "-c", expected, code=1).stdout
    expected.write_bytes(expected.read_bytes()[:-1])
    assert "too short" in run(folder / "scop", "-c", expected, code=1).stderr


def test_long_sums_are_static_control_too(exported):
    folder, nests = exported("long", "f32")
    assert (
        f"{len(nests)} of {len(nests)} nests equal"
        in run("make", "-s", "-C", folder, "check").stdout
    )
    assert all(x["static_control"] for x in nests)


def test_choices_and_prefix_sums_under_clang(exported):
    folder, nests = exported("others", "f32")
    sources = ["driver.c", "presk_libm.c", *(f"nests/{x['name']}.c" for x in nests)]
    run(*Setting("clang", openmp=False).command, *sources, "-o", "scop", "-lm", cwd=folder)
    run(folder / "scop", "-c", folder / "conformance" / "native.bin")
    assert {"argmax", "sample", "cumsum", "sum"} <= {x["kernel"] for x in nests}
