"""`presk doctor`: what this installation can do, and what to do about the rest."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from presk.cli.main import REFUSED
from presk.cli.shared import options
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.api.doctor import Compiler, Report

MARGIN = 10
WIDTH = 100


@click.command("doctor")
@options.json_option
def command(as_json: bool) -> None:
    """Check the compilers, the processor, the cache and the extras, and say what to mend.

    Each compiler builds a small kernel, which must give the specified bits. The exit code is 1 if
    native code cannot run, and 0 if there are only warnings.

    \b
      presk doctor
      presk doctor --json
    """
    from presk.api.doctor import examine
    from presk.api.reports.figures import json_line

    report = examine()
    if as_json:
        click.echo(json_line(asdict(report) | {"healthy": report.healthy}))
    else:
        _print(report)
    if not report.healthy:
        click.get_current_context().exit(REFUSED)


def _print(report: Report) -> None:
    for name, text in _rows(report):
        lines = textwrap.wrap(
            printable(text), WIDTH - MARGIN, break_long_words=False, break_on_hyphens=False
        )
        click.echo(name.ljust(MARGIN) + ("\n" + " " * MARGIN).join(lines))
    for problem in report.problems:
        click.echo(f"\n{problem.severity}: {printable(problem.message)}")
        for line in (*problem.notes, *([f"help: {problem.help}"] if problem.help else [])):
            click.echo(f"  {printable(line)}")
    if not report.problems:
        click.echo("\nNo problem was found.")


def _rows(report: Report) -> Iterator[tuple[str, str]]:
    from presk.api.cache import summary

    yield "presk", f"{report.version}, in {report.folder}"
    yield "python", f"{report.python} on {report.platform}, at {report.executable}"
    yield "cores", str(report.cores)
    yield "vectors", f"{report.instruction_set or 'none'}, of {', '.join(report.instruction_sets)}"
    yield from (("gpu", line) for line in report.gpus)
    for compiler in report.compilers:
        yield compiler.backend, _compiler(compiler)
    yield "cache", summary(report.cache) if report.cache else "unusable"
    yield "packages", _versions(report.packages)
    for extra, packages in report.extras.items():
        lacking = [name for name, version in packages.items() if version is None]
        what = "not installed" if len(lacking) == len(packages) else f"lacks {', '.join(lacking)}"
        yield extra, f"{what}: pip install 'presk[{extra}]'" if lacking else _versions(packages)


def _compiler(compiler: Compiler) -> str:
    if compiler.command is None:
        return "no usable compiler"
    return f"{compiler.command} {'works' if compiler.works else 'fails'}: {compiler.version}"


def _versions(packages: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} {version or 'absent'}" for name, version in packages.items())
