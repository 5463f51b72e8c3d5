"""The counts of one worker, against sums that were done by hand."""

import pytest
from msgspec.structs import replace

import presk
from presk.analysis.lab.tune.costs import costs
from presk.analysis.lab.tune.counting import Counter
from presk.analysis.lab.tune.machine import Machine
from presk.analysis.lab.tune.model import Cost, Rules
from presk.backends.cpu.layout.decisions import Layout, Split
from presk.running.call.nests import nests_of

MACHINE = Machine(workers=2, vector_registers=16, vector_bytes=16, l1=32 << 10)


@pytest.fixture
def count(gemm):
    def counted(
        rules, tile=(4, 16), order="IJ", sizes=(64, 128, 64), split="none", form=None, **machine
    ):
        dims = dict(zip("MKN", sizes, strict=True))
        (nest,) = nests_of(presk.load(gemm).compile("matmul", dims, "f32").pipeline, dims)
        layout = Layout("tiled", tile, "none", order, 4, split, False)
        if form:
            layout = Layout(form, split=split, blocks=nest.geometry.blocks[0])
        (found,) = costs(nest, layout, Counter(replace(MACHINE, **machine), Rules.named(rules)), 16)
        return found

    return counted


def test_a_tiled_product_whose_operands_fit(count):
    assert count("lines,overhead") == (
        "f32+lanes4+w1",
        Cost(
            work=1_048_576 + 8_272,
            bytes=81_920,
            traffic=(81_920,) * 3,
            regs=24,
            spilled=8,
            loads=66_560,
            spill=131_072,
        ),
    )


def test_a_split_counts_the_longest_share(count):
    group, cost = count("none", sizes=(12, 128, 64), split=Split(0, 2))
    assert (group, cost.workers, cost.depth) == ("f32+lanes4+w2", 2, 0)
    assert (cost.work, cost.bytes) == (2 * 8 * 128 * 64, 4 * (8 * 128 + 128 * 64 + 8 * 64))


@pytest.mark.parametrize(
    ("rules", "order", "tile", "kilobytes"),
    [
        # In 16 KB, the 32 KB of b come in again for each of 16 strips of a.
        ("none", "IJ", (4, 16), 16 + 32 + 16 * 32),
        ("none", "JI", (4, 16), 16 + 4 * 32 + 32),
        # One iteration along J fits, so the next finds the rest of its lines.
        ("lines", "IJ", (4, 4), 16 + 32 + 16 * 32),
        # The output's 16 KB fit alone, but not beside a, so its lines come in for each quarter.
        ("lines", "JI", (4, 4), 16 + 16 * 32 + 32),
        ("lines,shared", "JI", (4, 4), 4 * 16 + 16 * 32 + 4 * 32),
        # A column of b needs the room of all of b, since its rows lie 256 bytes apart.
        ("lines,sets", "JI", (4, 16), 16 + 4 * 32 + 16 * 32),
        ("lines,pages", "JI", (4, 16), 16 + 4 * 32 + 32 * 1.25),
    ],
)
def test_traffic_into_a_small_cache(count, rules, order, tile, kilobytes):
    assert count(rules, tile, order, l1=16 << 10)[1].traffic[0] == 1024 * kilobytes


def test_few_sums_wait_and_only_live_values_spill(count):
    assert count("latency", (1, 8))[1].work == 4 * 1_048_576
    assert count("latency", (2, 16))[1].work == 1_048_576
    assert count("live")[1].regs == 16 + 4 + 1


def test_the_packed_form_pays_for_whole_panels_but_only_for_its_rows(count):
    def work(*sizes):
        group, cost = count("none", sizes=sizes, form="packed")
        assert group == "f32+packed+w1"
        return cost.work

    assert work(12, 32, 16) == work(12, 32, 9) == 2 * 12 * 32 * 16
    assert work(7, 32, 16) == 2 * 7 * 32 * 16


def test_a_tile_waits_for_the_part_of_its_chain_that_the_next_does_not_hide(count):
    cost = count("tiles")[1]
    assert (cost.tile, cost.tiles) == ("f32+lanes4+4x16", 16 * 4)
    assert cost.chain == 16 * 4 * 128 * 128 // (128 + 32)


def test_a_cache_that_holds_every_operand_takes_in_nothing(count):
    assert count("warm")[1].traffic == (81_920, 0, 0)


def test_the_prebuilt_product_pays_for_its_vectors_and_for_a_copy_of_a_large_factor(count):
    def work(*sizes):
        return count("routines", sizes=sizes, form="packed")[1].work

    # Nine columns are three vectors of four.
    assert work(12, 32, 9) == 2 * 12 * 32 * 12
    assert work(48, 128, 128) == 2 * 48 * 128 * 128 + 2 * 2 * 2 * 128 * 128
