"""`python -m tests.fuzz`: the trial of random programs, over any range of seeds."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import click

from presk.backends.cpu.native import usable_cores
from presk.cli.shared.progress import progress_bar
from tests.support.random_programs import generate
from tests.support.random_programs.trial import failures

# The programs whose kernels are built together.
BATCH = 200


@click.command()
@click.option("--first", default=20_000, show_default=True, help="The first seed.")
@click.option("--count", default=10_000, show_default=True, help="How many programs to try.")
@click.option("--jobs", default=usable_cores(), show_default=True, help="How many processes.")
@click.option("--thorough", is_flag=True, help="Build every form with every compiler.")
def main(first, count, jobs, thorough):
    """Tries random programs on every executor, and prints each one that fails.

    The seeds from 20,000 on may use all of the language.
    """
    seeds = range(first, first + count)
    batches = [seeds[start : start + BATCH] for start in range(0, count, BATCH)]
    failed = []
    with (
        tempfile.TemporaryDirectory(prefix="presk-fuzz-") as folder,
        ProcessPoolExecutor(jobs) as pool,
        progress_bar("Trying programs") as progress,
    ):
        os.environ["PRESK_CACHE"] = folder  # Keeps thousands of kernels out of the user's cache.
        outcomes = pool.map(partial(failures, thorough=thorough), batches)
        for batch, found in zip(batches, outcomes, strict=True):
            for seed, reason in found.items():
                print(f"-- seed {seed}\n{generate(seed).text}\n{reason}")
            failed += found
            print(f"seeds {batch[0]} to {batch[-1]}: {len(found)} failed", flush=True)
            progress((batch.stop - first) / count)
    print(f"{count - len(failed)} of {count} programs passed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
