"""Random programs under random `products` have the same bytes wherever they run."""

from tests.support.random_programs.exported import exported_together
from tests.support.random_programs.scaled import scaled_case_of, seeds_with_products
from tests.support.random_programs.trial import TINY_BLOCKS, Trial, build_together


def check(seeds):
    trials = {seed: Trial(seed, case=scaled_case_of(seed)) for seed in seeds}
    build_together(trials.values())
    in_c = exported_together(trials, TINY_BLOCKS)
    for seed, trial in trials.items():
        trial.check_forms()
        trial.check_native()
        trial.check_exported(in_c[seed])


def test_every_backend_and_the_c_export_agree():
    check(seeds_with_products(400, 6))
