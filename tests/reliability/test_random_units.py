"""Random programs whose products run on a tensor core have the same bytes on every executor."""

from presk.backends.cpu.program import Emulated, launches
from tests.support.random_programs.program import SUITE
from tests.support.random_programs.trial import Trial, failures
from tests.support.sums import tiny_pieces
from tests.support.units import on_a_unit, seeds_with_products


def is_emulated(seed):
    case = on_a_unit(seed)
    made = launches(case.pipeline("kernel").host(case.dims).body)
    return any(isinstance(step.routine, Emulated) for launch, _ in made for step in launch.steps)


def test_the_executors_agree_on_the_units(monkeypatch):
    monkeypatch.setattr("tests.support.random_programs.trial.case_of", on_a_unit)
    # Eight bits are near no reference. The sums themselves are held to MMA-Sim elsewhere.
    monkeypatch.setattr(Trial, "check_meaning", lambda self: None)
    seeds = list(filter(is_emulated, seeds_with_products(SUITE[:22])))
    assert len(seeds) > 4 and not failures(seeds[2:])
    with tiny_pieces():
        assert not failures(seeds[:2])
