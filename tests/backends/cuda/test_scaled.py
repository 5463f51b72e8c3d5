"""Scaled formats and loss scaling on the CUDA device."""

from tests.support.gpu.programs import differing
from tests.support.random_programs.scaled import scaled_case_of, seeds_with_products


def test_random_products_have_the_kernel_interpreters_bytes(gpu):
    assert not differing(seeds_with_products(400, 4), scaled_case_of)
