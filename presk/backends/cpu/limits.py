"""The schedule's limits on a CPU."""

from presk.lowering.schedule.limits import Limits

LIMITS = Limits(
    cheap_work=3,
    # Larger kernels take long to compile and run out of registers.
    most_operations=96,
    # Each would wait for the one before. A processor overlaps only shorter iterations.
    chains_elementary=False,
    # So few, as in pooling, would leave most of the 16 lanes empty.
    few_terms=8,
    most_stages=64,
    # A block of such rows still fits the second cache.
    longest_row=1 << 16,
    # It is packed once for all the blocks. A larger product runs as well alone.
    largest_factor=1 << 22,
)
