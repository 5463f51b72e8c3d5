"""The schedule's limits on a CPU, and the sizes by which its generated kernels are arranged."""

from dataclasses import dataclass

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
    widens_scores=False,
    # Several buffers of so many elements still fit the second cache.
    largest_slice=1 << 17,
    # A few cache lines, since the processor must first notice that they are read in turn.
    shortest_run=256,
    # It takes less time than the steps of a fused block take to start.
    tiny_product=4096,
    shares_long_sums=True,
)


@dataclass(frozen=True)
class Choices:
    """No bit depends on any of them."""

    # Elements at most so far apart are picked out of whole vectors.
    widest_gap: int = 8
    # A longer row without gaps is left to the C compiler, whose remainder then costs little.
    longest_chunked_row: int = 256
    # A longer one has separate code for its whole chunks, which takes twice as long to compile.
    longest_masked_row: int = 63
    # A reduction over more rows than this reads a `span` of each before it goes to the next.
    most_streams: int = 8
    span: int = 2048
    # The most that their running results take on the stack.
    span_bytes: int = 32768
    # Rows of a block that is turned in tiles, so that both sides touch a run of cache lines.
    turned_rows: int = 64
    # An outer axis becomes the rows where one position of it has at most so many elements.
    smallest_block: int = 8192
    # Elements of each operand in a block without a product: all its steps fit the second cache.
    merged_elements: int = 16384
    lone_elements: int = 32768
    # Elements of each buffer in a strip of columns, and the fewest columns that are worth a strip.
    strip_elements: int = 32768
    narrowest_strip: int = 64
    # The bytes from which a buffer is written past the caches: a result, and what is read again.
    streamed_result: int = 8 << 20
    streamed_value: int = 48 << 20


CHOICES = Choices()
