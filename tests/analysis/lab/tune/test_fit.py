"""The fits recover the constants of times that are made from the models' own formulas."""

import math

import numpy as np
import pytest

from presk.analysis.lab.tune.fit import fit
from presk.analysis.lab.tune.machine import this_machine
from presk.analysis.lab.tune.model import Cost, Rules, Sample
from presk.analysis.lab.tune.profile import KernelTime
from presk.analysis.lab.tune.roofline import fit_roofline
from presk.analysis.lab.tune.selection import fnv1a
from presk.analysis.lab.tune.statistics import spearman

LAUNCH, SPAWN, BETAS = 2e-6, 9e-6, (6e10, 2e10, 7e9)
PI = {"f32+lanes1+w1": 6e9, "f32+lanes8+w1": 8e10, "f32+lanes8+w2": 7e10}
RHO = {"f32+lanes1+w1": 7e9, "f32+lanes8+w1": 5e9, "f32+lanes8+w2": 4e9}
COMBINED = {
    "max": max,
    "sum": lambda t: max(t[:2]) + max(t[2:]),
    "pnorm": lambda t: sum(x**2.5 for x in t) ** (1 / 2.5),
}


def made_up(combine, rho):
    rng, samples = np.random.default_rng(0), []
    for number in range(600):
        group = list(PI)[number % 3]
        p, scale = int(group[-1]), 10 ** rng.uniform(-6.5, -2)
        rates = (PI[group], rho[group] if rho else PI[group], BETAS[0], BETAS[1] / p, BETAS[2] / p)
        work, loads, *traffic = (int(x * scale * 10 ** rng.uniform(-1.3, 0)) for x in rates)
        spill = loads // 3
        inner = (
            (work / PI[group], (loads + spill) / rho[group])
            if rho
            else ((work + spill) / PI[group], 0)
        )
        times = [*inner, *(q / rate for q, rate in zip(traffic, rates[2:], strict=True))]
        seconds = (LAUNCH + SPAWN * (p > 1) + COMBINED[combine](times)) * rng.normal(1, 0.01)
        cost = Cost(work=work, bytes=0, traffic=tuple(traffic), loads=loads, spill=spill, workers=p)
        samples.append(Sample("", str(number), group, cost, seconds))
    return samples


@pytest.mark.parametrize("combine", COMBINED)
@pytest.mark.parametrize(
    ("load_term", "rho"), [("group", RHO), ("machine", dict.fromkeys(PI, 5e9)), ("none", None)]
)
def test_the_layout_model_recovers_its_constants_under_noise(combine, load_term, rho):
    samples = made_up(combine, rho)
    model = fit(samples, Rules(), load_term, combine)
    found = (model.launch, model.spawn, model.beta_l2, model.beta_l3, model.beta_mem)
    assert found == pytest.approx((LAUNCH, SPAWN, *BETAS), rel=0.1)
    assert model.pi == pytest.approx(PI, rel=0.1)
    assert model.rho == (rho and pytest.approx(rho, rel=0.1))
    assert combine != "pnorm" or model.combine.pnorm == pytest.approx(2.5, rel=0.1)
    # The median of |N(0, 0.01)| is 0.0067.
    assert 0.005 < model.u < 0.009 and model.spearman > 0.999


def test_a_fit_is_reproducible_and_prices_only_its_groups():
    samples = made_up("pnorm", RHO)[:90]
    model = fit(samples, Rules())
    assert model == fit(samples, Rules())
    assert model.price("f64+lanes1+w1", samples[0].cost).terms is None


@pytest.mark.parametrize("launch", [0, 3e-6])
def test_the_roofline_recovers_its_constants(launch):
    rng = np.random.default_rng(1)
    kernels = [
        KernelTime("", "", w, q, (launch + max(w / 4.2e10, q / 1.3e10)) * rng.normal(1, 0.01))
        for w, q in (10 ** rng.uniform(3, 8, (80, 2))).astype(int).tolist()
    ]
    found = fit_roofline(kernels)
    assert (found.pi, found.beta) == pytest.approx((4.2e10, 1.3e10), rel=0.03)
    assert found.launch == pytest.approx(launch, rel=0.05, abs=1e-8)


def test_spearman_takes_mean_ranks_and_is_zero_where_undefined():
    assert spearman([1, 2, 2, 4], [10, 30, 20, 40]) == pytest.approx(4.5 / math.sqrt(4.5 * 5))
    assert spearman([1, 1], [1, 2]) == spearman([], []) == 0


def test_the_hash_of_a_sample_is_fnv1a():
    assert fnv1a("foobar", 0) == 0x85944171F73967E8
    assert fnv1a("", 5) == 0xCBF29CE484222325 ^ 5


def test_the_caches_are_read_from_the_system_or_take_defaults(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {5, 7}, raising=False)
    plain = this_machine(3, tmp_path)
    assert (plain.workers, plain.l1, plain.l2, plain.l3) == (3, 32768, 1 << 20, 8 << 20)
    assert plain.source == "defaults"
    caches = [
        (1, "Data", "48K"),
        (1, "Instruction", "64K"),
        (2, "Unified", "2M"),
        (3, "Unified", "30M"),
    ]
    for number, (level, kind, size) in enumerate(caches):
        folder = tmp_path / f"cpu5/cache/index{number}"
        folder.mkdir(parents=True)
        files = {"level": level, "type": kind, "size": size, "coherency_line_size": 128}
        for name, text in (files | {"shared_cpu_list": "0-3,8"}).items():
            (folder / name).write_text(f"{text}\n")
    found = this_machine(3, tmp_path)
    assert (found.l1, found.l2, found.l3) == (48 << 10, 2 << 20, 30 << 20)
    assert (found.l3_sharing, found.line, found.source) == (5, 128, "cpu5")


def test_the_model_recovers_its_chains_starts_and_tiles_factors():
    rng, samples = np.random.default_rng(0), []
    factors = {"narrow": 0.8, "plain": 1.0, "wide": 1.25}
    for number in range(300):
        tile = list(factors)[number % 3]
        work, chain, tiles = (int(x * 10 ** rng.uniform(-1, 0)) for x in (1e7, 1e5, 1e4))
        inner = math.hypot(factors[tile] * work / 1e11, chain * 1e-9)
        cost = Cost(work=work, bytes=0, traffic=(0, 0, 0), tile=tile, tiles=tiles, chain=chain)
        samples.append(
            Sample("", str(number), "f32+lanes8+w1", cost, LAUNCH + 3e-9 * tiles + inner)
        )
    model = fit(samples, Rules())
    assert (model.step, model.start) == pytest.approx((1e-9, 3e-9), rel=0.05)
    assert model.factors == pytest.approx(factors, rel=0.05)
    # No sample reached a cache, and a kernel that does must still get a time of this world.
    assert 1e9 < model.beta_mem < model.beta_l3 < model.beta_l2 < 1e12
