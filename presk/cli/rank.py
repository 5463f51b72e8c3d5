"""`presk rank`: the layout model against two days of measurements."""

from __future__ import annotations

from typing import Any

import click


@click.command("rank")
@click.argument("day1", metavar="DAY1")
@click.argument("day2", metavar="DAY2")
@click.option("--out", metavar="FILE.md", help="Write the report here, besides printing it.")
@click.option("--check", metavar="DIR", help="Sweeps that checked day one on the interpreter.")
@click.option("--frozen", metavar="TAG", help="Refuse days not measured at or after this commit.")
@click.option(
    "--entry",
    metavar="ENTRY",
    help="The subject of M, N and O.  [default: SelfAttention.apply, or else the slowest]",
)
@click.option(
    "--at",
    metavar="CONFIG",
    help="Its configuration, for M and O.  [default: B=16,T=256, or else the slowest]",
)
@click.option("--type", metavar="T", help="Its type.  [default: f32, or else the one measured]")
@click.option("--gemm", metavar="ENTRY", default="gemm", help="The subject of P.  [default: gemm]")
@click.option("--gemm-at", metavar="CONFIG", default="N=1024", help="Its size.  [default: N=1024]")
@click.option(
    "--statement-q", is_flag=True, expose_value=False, help="Decide Q, as is always done."
)
def command(*, day1: str, day2: str, out: str | None, **subjects: Any) -> None:
    """Say how well the layout model orders the points that two runs of `presk autotune` timed.

    A day is a sweep's folder, or a folder of them. The verdicts are findings, and the exit code
    is 0 whatever they are.

    \b
      presk rank monday monday
      presk rank monday tuesday --check bits --out ranking.md
    """
    from presk.api.files import save
    from presk.api.ranking import as_markdown, rank

    page = as_markdown(rank(day1, day2, **subjects))
    if out is not None:
        save(out, page)
    click.echo(page, nl=False)
