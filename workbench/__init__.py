"""Notebook views of Presk. They show what `presk` computes.

`%load_ext workbench` adds the `%%presk` magic.
"""

try:
    from IPython.core.interactiveshell import InteractiveShell

    from workbench.magic import PreskMagics
    from workbench.reports import report
    from workbench.training import curves, watch
    from workbench.view import View
except ModuleNotFoundError as missing:
    if str(missing.name).startswith(("presk", "workbench", "cython_kernels")):
        raise
    advice = f"the workbench needs `{missing.name}`: pip install 'presk[lab]'"
    raise ModuleNotFoundError(advice, name=missing.name) from None

__all__ = ["View", "curves", "load_ipython_extension", "report", "watch"]


def load_ipython_extension(shell: InteractiveShell) -> None:
    shell.register_magics(PreskMagics(shell))
