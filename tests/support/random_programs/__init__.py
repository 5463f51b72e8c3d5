"""Seeded random programs that are well typed, defined and finite on their arguments.

`generate(seed)` writes one as source text, and `case_of(seed)` adds arguments and a realization.
"""

from tests.support.random_programs.case import Case, case_of
from tests.support.random_programs.program import Program, generate

__all__ = ["Case", "Program", "case_of", "generate"]
