"""How far a solved realization was measured, and the warning for a run that goes beyond."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from presk.diag import Code, Diagnostic
from presk.lowering.realize.realization import Realization


def solved_at(realization: Realization, dims: Mapping[str, int]) -> Realization:
    """Plain `f64` holds nothing that was chosen, and a prefix's axes have no lasting names."""
    if realization == Realization():
        return realization
    return replace(realization, dims={name: n for name, n in dims.items() if "'" not in name})


class Reach:
    """Watches the dimensions of one function's calls.

    A context grows with every token, so a dimension is named again only once it has doubled.
    """

    def __init__(self, realization: Realization) -> None:
        self._solved, self._quiet = realization.dims, dict(realization.dims)

    def check(self, dims: Mapping[str, int]) -> None:
        beyond = {name: n for name, n in dims.items() if n > self._quiet.get(name, n)}
        if not beyond:
            return
        from presk.diag.warning import warn

        self._quiet |= {name: 2 * n for name, n in beyond.items()}
        solved = ", ".join(f"{name}={self._solved[name]}" for name in beyond)
        now = ", ".join(f"{name}={n}" for name, n in beyond.items())
        message = f"the realization was solved at {solved}, and its budget may not hold at {now}"
        advice = "calibrate and solve at the largest dimensions that you will run"
        warn(Diagnostic(Code.W0006, message, help=advice))
