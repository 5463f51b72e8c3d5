"""The JupyterLab extension. Jupyter's server loads this package, which serves `editor/`.

`installed/` holds the three files by which Jupyter finds it. They are copied into the environment
and seldom change, so the page's code always has the version of the Python that answers it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: ServerApp) -> None:
    from presk.jupyter.handlers import add_handlers

    add_handlers(server)
