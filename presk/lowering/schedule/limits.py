"""What a device tells the schedule about itself. No bit depends on it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    # The work that is worth doing again in each reader, where that saves a buffer.
    cheap_work: int
    # The operations in one stage.
    most_operations: int
    # Whether an elementary function may feed another in one stage.
    chains_elementary: bool
    # Maxima of at most so many terms advance side by side, and not each in its lanes.
    few_terms: int
    # The stages in one launch.
    most_stages: int
    # The elements that a fused stage may touch for one row, if several of its axes lie inside it.
    longest_row: int
    # The elements of a fused product's right operand, which all the rows read.
    largest_factor: int
    # Whether a product without a batch shares out its columns too. Only elementwise work on its
    # result can then join it.
    shares_columns: bool = False
    # Whether `argmax` compares only `f64`, so that it needs a wider copy of other scores.
    widens_scores: bool = True
    # Stages without a product may share any axes that they keep, and not only their outermost, if
    # one position of those has at most so many elements. A run counts as `shortest_run` at least.
    largest_slice: int = 0
    shortest_run: int = 1
    # The most multiply-adds of a product whose batch gets a launch of its own.
    tiny_product: int = 0
    # Whether reductions of the same terms share a launch even if it has no block of rows for them.
    shares_long_sums: bool = False
