"""The effect `Rand`: which functions have it, and whether they say so."""

from __future__ import annotations

from collections.abc import Sequence

from presk.diag import Code
from presk.language.front import typed
from presk.language.front.program import Signature
from presk.language.front.report import Report, fault


def random_functions(callees_first: Sequence[typed.Function], report: Report) -> set[Signature]:
    random: set[Signature] = set()
    for function in callees_first:
        signature = function.signature
        for name in signature.syntax.effects:
            if name.text != "Rand":
                message = f"no effect named `{name.text}`"
                report.add(fault(Code.E4002, message, name.span, "the only effect is `Rand`"))
        uses = [*function.draws, *(span for callee, span in function.calls if callee in random)]
        if not uses:
            continue
        random.add(signature)
        if not any(name.text == "Rand" for name in signature.syntax.effects):
            message = f"`{signature.title}` has the effect `Rand`, and does not declare it"
            first = min(uses, key=lambda span: span.start)
            help = "write `uses Rand` before the function's `=`"
            report.add(fault(Code.E4001, message, first, "this is random", help=help))
    return random
