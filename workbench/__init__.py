"""Notebook views of Presk. They show what `presk` computes.

`%load_ext workbench` adds the `%%presk` magic.
"""

try:
    from IPython.core.interactiveshell import InteractiveShell

    from presk.diag import activity
    from workbench.battery import versus
    from workbench.comparisons import compare
    from workbench.costs import formats
    from workbench.diagrams import network
    from workbench.explanations import explain
    from workbench.formulas import equations
    from workbench.magic import PreskMagics
    from workbench.magnitudes import ranges
    from workbench.memory_map import memory
    from workbench.precision import errors
    from workbench.qualities import evaluate
    from workbench.ranks import rank
    from workbench.reports import report
    from workbench.status import meter
    from workbench.times import timing
    from workbench.tradeoffs import tradeoff
    from workbench.training import curves, watch
    from workbench.tunes import tune
    from workbench.verdicts import recording, verdict
    from workbench.view import View
except ModuleNotFoundError as missing:
    if str(missing.name).startswith(("presk", "workbench", "cython_kernels")):
        raise
    advice = f"the workbench needs `{missing.name}`: pip install 'presk[lab]'"
    raise ModuleNotFoundError(advice, name=missing.name) from None

__all__ = [
    "View",
    "compare",
    "curves",
    "equations",
    "errors",
    "evaluate",
    "explain",
    "formats",
    "load_ipython_extension",
    "memory",
    "network",
    "ranges",
    "rank",
    "recording",
    "report",
    "timing",
    "tradeoff",
    "tune",
    "verdict",
    "versus",
    "watch",
]

activity.listen(meter)


def load_ipython_extension(shell: InteractiveShell) -> None:
    shell.register_magics(PreskMagics(shell))
