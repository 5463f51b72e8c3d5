"""`--opt`: each function becomes the cheapest equal one that an e-graph finds.

%3 = mul %0, %1
%4 = mul %0, %2          becomes       %3 = add %1, %2
%5 = add %3, %4                        %4 = mul %0, %3

The value over the reals stays, and rounded results may change.
"""

from presk.core.passes.rewrite.driver import rewrite
from presk.core.passes.rewrite.report import FunctionReport, Report, Stop

__all__ = ["FunctionReport", "Report", "Stop", "rewrite"]
