"""`python -m tests.exports`: every example as C, under every compiler setting."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click

from presk.backends.cpu.native import usable_cores
from tests.support.c_export import (
    CASES,
    SETTINGS,
    build,
    export_example,
    native,
    output,
    runtime_objects,
)


def build_runtime(setting):
    list(runtime_objects(setting))


def faults(name, realize):
    found = []
    with tempfile.TemporaryDirectory(prefix="presk-export-") as temporary:
        folder = export_example(name, Path(temporary), realize=realize)
        for setting in SETTINGS:
            try:
                build(folder, setting)
                assert output(folder, OMP_NUM_THREADS=3) == native(folder), "other bytes"
            except AssertionError as error:
                found.append(f"{setting}: {error}")
    return found


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--realize", help="One realization for all.  [default: each example's own]")
@click.option("--jobs", default=usable_cores(), show_default=True, help="How many processes.")
def main(names, realize, jobs):
    """Compares each export's bytes with the native backend's. A warning or a sanitizer fails it."""
    os.environ.setdefault("PRESK_CACHE", str(Path(__file__).parent.parent / "build" / "test-cache"))
    names, failed = names or list(CASES), 0
    with ProcessPoolExecutor(jobs) as pool:
        # Once for each setting, the slowest first, and not by every process that meets it.
        print("Building the runtime under each setting", flush=True)
        list(pool.map(build_runtime, sorted(SETTINGS, key=lambda x: (not x.extra, x.openmp))))
        for name, found in zip(
            names, pool.map(partial(faults, realize=realize), names), strict=True
        ):
            print(
                f"{name}: {len(SETTINGS) - len(found)} of {len(SETTINGS)} settings",
                *found,
                sep="\n",
                flush=True,
            )
            failed += len(found)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
