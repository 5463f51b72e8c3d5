"""Random programs on every executor, what they cover, and that planted faults are caught."""

import inspect
import re
from dataclasses import replace
from functools import cache
from itertools import islice
from unittest import mock

import pytest

from presk.backends.cpu import blocking, launch, sharing, strips
from presk.backends.cpu.program import launches
from presk.core import ops
from presk.core.ir import Apply, Call, Fold
from presk.core.passes.buffers import with_updates
from presk.diag import verifying
from presk.lowering.graph.algebra import MachineAlgebra
from presk.lowering.schedule import cluster
from presk.types.formats import USUAL, Format
from tests.support.random_programs import case_of, generate
from tests.support.random_programs.case import in_other_types
from tests.support.random_programs.program import SUITE
from tests.support.random_programs.trial import Trial, failures
from tests.support.sums import tiny_pieces

BATCHES = [SUITE[start : start + 50] for start in SUITE[::50]]
# Only the optimizer and the trainer make these, so no source text can.
UNWRITABLE = {ops.SumSquares, ops.SelectLeaves}
# These are gone once a program is in its mode, so their forms are looked for instead.
OF_MODES = {ops.ByMode, ops.Latest, ops.Update}


@cache
def cases():
    return [case_of(seed) for seed in SUITE]


@pytest.mark.parametrize("seeds", BATCHES, ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")
def test_the_executors_agree(seeds):
    found = failures(seeds)
    assert not found, "\n".join(f"{generate(seed).text}\n{found[seed]}" for seed in found)


def test_the_executors_agree_when_every_sum_is_long():
    with tiny_pieces():
        assert not failures(SUITE[::5])


def test_the_executors_agree_when_short_rows_share_their_passes(monkeypatch):
    monkeypatch.setattr(sharing, "SHORTEST_ROW", 0)

    def shares_a_sum(case):
        made = launches(case.pipeline("kernel").host(case.dims).body)
        steps = (step for each, _ in made for step in each.steps)
        return any(step.written[1:] and any(step.routine.summed) for step in steps)

    seeds = [seed for seed, case in zip(SUITE, cases(), strict=True) if shares_a_sum(case)]
    assert seeds and not failures(seeds)


def test_the_executors_agree_when_few_columns_make_strips(monkeypatch):
    monkeypatch.setattr(cluster, "FEWEST_SLICES", 2)
    monkeypatch.setattr(strips, "FEWEST_SLICES", 2)
    monkeypatch.setattr(strips, "CHOICES", replace(strips.CHOICES, narrowest_strip=1))
    stripped = mock.Mock(wraps=strips._stripped)
    monkeypatch.setattr(strips, "_stripped", stripped)

    def has_strips(seed):
        stripped.reset_mock()
        (case := case_of(seed)).pipeline("kernel").host(case.dims)
        return stripped.called

    seeds = list(islice(filter(has_strips, SUITE), 12))
    assert seeds and not failures(seeds)


def test_the_executors_agree_on_rare_programs():
    """Empty windows and batches, a chaotic scan, and gradients of a `jvp` with its own types."""
    assert not failures([3199, 4654, 7345, 8369, 23417])


def in_f16(seed):
    """With f16 for bf16 and for the default type, but for the parameters, so that the two meet."""
    case = case_of(seed)
    changed = {
        field: {
            name: Format.F16 if format is Format.BF16 else format
            for name, format in getattr(case.realization, field).items()
        }
        for field in ("functions", "storage")
    }
    return replace(case, realization=replace(case.realization, default=Format.F16, **changed))


def test_the_executors_agree_in_f16(monkeypatch):
    monkeypatch.setattr("tests.support.random_programs.trial.case_of", in_f16)
    assert not failures(SUITE[::8])


def test_the_executors_agree_in_the_other_types(monkeypatch):
    """Roundings so coarse leave nothing of the meaning to compare, so only the bits are."""
    monkeypatch.setattr("tests.support.random_programs.trial.case_of", in_other_types)
    monkeypatch.setattr(Trial, "check_meaning", lambda self: None)
    assert not failures(SUITE[3::20])


def updating(seed):
    """The entry also gives the next values of its buffers."""
    case = case_of(seed)
    core, entry = with_updates(case.checked.core, case.entry)
    program = replace(case.program, wrt=None)
    return replace(case, program=program, checked=replace(case.checked, core=core), entry=entry)


def test_the_executors_agree_on_the_updates_of_buffers(monkeypatch):
    monkeypatch.setattr("tests.support.random_programs.trial.case_of", updating)
    seeds = [seed for seed in SUITE if "update " in generate(seed).text]
    assert any(updating(seed).entry.result.items[1].fields for seed in seeds)
    assert not failures(seeds)


def test_a_seed_gives_one_program():
    assert generate(7) == generate(7) != replace(generate(8), seed=7)


def test_the_programs_reach_every_primitive():
    defined = {
        kind
        for kind in vars(ops).values()
        if inspect.isclass(kind) and issubclass(kind, ops.Primitive) and hasattr(kind, "name")
    }
    reached = {
        type(let.op)
        for case in cases()
        for fn in case.pipeline().final.reachable([case.entry.function])
        for let in fn.body
    }
    assert defined - reached == UNWRITABLE | OF_MODES
    assert {Call, Apply, Fold} <= reached


@pytest.mark.parametrize(
    "pattern",
    [
        r"ℝ\[\.\.\.",
        r": dim\}",
        r"stack\{0\}",
        r"stack\{\d\}\(stack",
        r"carried : \(ℝ[^)]*, ℝ",
        r"carried : \([^)]*key\)",
        r"let g\d+ = λ",
        r"grad\(λ p\d+\. cost",
        r"(part\d+\.apply).* - \1",
        r"where = causal_mask\([^)]*\)\)",
        r"where = causal_mask\([^)]*\)\[",
        r"split_heads",
        r"grad\(λ q\. sum\(slope",
        r"jvp\(λ q\. slope",
        r"map\(axis \w+, λ \(a, b",
        r"map\(axis \w+, λ a\. tanh\(grad",
        r"p - 0\.01 \* sum\(axis",
        r"custom_grad.*grad\(",
        r"update b\d+ = ",
        r"where\(training",
        r"part\d+\[\d\.\.\d\]\.apply",
        r"nn\.rms_norm",
        *(rf"\w: {length}[,\]]" for length in (0, 1, 15, 17, 33)),
    ],
)
def test_the_programs_have_this_form(pattern):
    assert any(re.search(pattern, case.program.text) for case in cases())


def test_the_realizations_have_every_kind_of_choice():
    chosen = [case.realization for case in cases()]
    assert {each.default for each in chosen} == set(USUAL)
    assert {each.order.kind for each in chosen} == {"tree", "sequential", "blocked", "interleaved"}
    for field in ("functions", "storage", "params", "quant"):
        assert any(getattr(each, field) for each in chosen)


def test_large_programs_are_cut_into_blocks_packed_and_shared():
    cuts = [
        (each, blocking.blocking(each, case.dims, threads=3))
        for case in cases()
        if case.program.large
        for each, _ in launches(case.pipeline("kernel").host(case.dims).body)
    ]
    packed = [cut for each, cut in cuts if any(step.panels for step in each.steps)]
    assert any(cut.blocks > 1 and cut.threads == 3 and cut.packs for cut in packed)
    assert any(cut.blocks > 1 for each, cut in cuts if any(s.clip is not None for s in each.steps))


def assert_caught(check, words, wanted=lambda program: True):
    """Some small program of the suite fails this check, for this reason."""
    with pytest.raises(AssertionError, match=words):
        for seed in SUITE:
            if wanted(program := generate(seed)) and not program.large:
                check(Trial(seed))


def test_a_wrong_adjoint_is_caught(monkeypatch):
    monkeypatch.setattr(ops.Tanh, "partials", ops.Sigmoid.partials)
    assert_caught(Trial.check_meaning, "the gradient gives", lambda program: program.wrt)


def test_a_wrong_stride_in_every_machine_backend_is_caught(monkeypatch):
    slot = launch.Lowering.slot

    def stuck(lowering, access, loops):
        """A reader stays on its first row."""
        made = slot(lowering, access, loops)
        is_read = access != lowering.accesses[0] and len(loops) > 1
        return replace(made, strides=(0, *made.strides[1:])) if is_read else made

    monkeypatch.setattr(launch.Lowering, "slot", stuck)
    monkeypatch.setattr(verifying, "ENABLED", False)  # It would see the fault before any run.
    assert_caught(Trial.check_meaning, "the gaps are")


def test_a_wrong_stride_in_generated_code_is_caught(monkeypatch):
    from presk.backends.cpu import native
    from presk.backends.printer.printer import Printer

    position = Printer.position

    def dense(printer, operand, without=None):
        """A reader takes every stride for 1."""
        found = position(printer, operand, without)
        return re.sub(r" \* s\d+_\d+", "", found) if operand else found

    monkeypatch.setattr(Printer, "position", dense)
    # Later tests must not find the wrong text in its cache.
    monkeypatch.setattr(native, "text_of", native.text_of.__wrapped__)
    assert_caught(Trial.check_native, "have other bits")


def test_an_error_in_the_seventh_digit_is_caught(monkeypatch):
    number = MachineAlgebra.number

    def rough(algebra, value):
        return number(algebra, value * (1 + 1e-7) if isinstance(value, float) else value)

    monkeypatch.setattr(MachineAlgebra, "number", rough)
    assert_caught(Trial.check_meaning, "in f64 the gaps are")
