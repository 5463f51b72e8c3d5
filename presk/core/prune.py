"""Dead code."""

from dataclasses import replace

from presk.core.ir import Function, Let


def prune(fn: Function) -> Function:
    """Drop the bindings that the result does not depend on.

    Survivors keep their numbers, because a realization names its sites by number.
    """
    live = {fn.result}
    kept: list[Let] = []
    for let in reversed(fn.body):
        if let.var in live:
            live.update(let.args)
            kept.append(let)
    return replace(fn, body=tuple(reversed(kept)))
