"""The forms that the values of a block's fields can have. They are matched, never evaluated."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from presk.diag import Code, Label, PreskError, Span, did_you_mean
from presk.language.front.blocks import Batching, Budget, Schedule
from presk.language.front.blocks.optimizers import SCHEDULE_FORMS, schedule_of
from presk.language.front.report import fault
from presk.language.front.scope import NATURALS
from presk.language.syntax import tree

Form = Callable[[tree.Expr], Any]

_DURATION = re.compile(r"([0-9.eE+-]+)(ns|us|µs|ms|s)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1}


def ill_formed(node: tree.Node, expected: str, help: str | None = None) -> PreskError:
    message = f"this value must be {expected}"
    return fault(Code.E2010, message, node.span, "it has another form", help=help)


def number(value: tree.Expr) -> float:
    is_literal = isinstance(value, tree.Atom) and value.kind in ("NAT", "FLOAT")
    if is_literal and math.isfinite(float(value.span.text)):
        return float(value.span.text)
    raise ill_formed(value, "a finite literal without a sign, such as `1e-3`")


def natural(value: tree.Expr) -> int:
    if isinstance(value, tree.Atom) and value.kind == "NAT" and int(value.text) < NATURALS:
        return int(value.text)
    raise ill_formed(value, "a natural literal below 2^64")


def naturals(value: tree.Expr) -> tuple[int, ...]:
    return tuple(map(natural, value.items if isinstance(value, tree.Tuple) else [value]))


def positive(value: tree.Expr) -> int:
    if count := natural(value):
        return count
    raise ill_formed(value, "at least 1")


def string(value: tree.Expr) -> str:
    if isinstance(value, tree.Atom) and value.kind == "STRING" and "\0" not in value.text:
        return value.text
    raise ill_formed(value, "a string")


def name(value: tree.Expr) -> tree.Name:
    if bare := tree.bare_name(value):
        return bare
    raise ill_formed(value, "a name")


def betas(value: tree.Expr) -> tuple[float, float]:
    if isinstance(value, tree.Tuple) and len(value.items) == 2:
        return number(value.items[0]), number(value.items[1])
    raise ill_formed(value, "a pair of numbers, such as `(0.9, 0.999)`")


def patterns(value: tree.Expr) -> tuple[str, ...]:
    return tuple(map(string, value.items if isinstance(value, tree.Tuple) else [value]))


def _duration(value: tree.Expr) -> float:
    """In seconds."""
    if (
        isinstance(value, tree.Atom)
        and value.kind == "QUANTITY"
        and (parts := _DURATION.fullmatch(value.text))
    ):
        return float(parts[1]) * _SECONDS[parts[2]]
    raise ill_formed(value, "a time, such as `5ms`")


def _replicas(value: tree.Expr) -> int | None:
    return None if value.span.text == "auto" else positive(value)


def joined(value: tree.Expr, operator: str) -> list[tree.Expr]:
    if isinstance(value, tree.Chain) and all(k.operator.text == operator for k in value.links):
        parts = [value.first, *(link.operand for link in value.links)]
        return [operand for part in parts for operand in joined(part, operator)]
    return [value]


def choice(
    value: tree.Expr, usages: Mapping[str, Mapping[str, Form]]
) -> tuple[str, dict[str, Any]]:
    """Matches a call against usages such as `quantize(NAME, calibration = "path")`.

    Each maps its arguments to their forms: a keyword, `axis`, or "" for a positional one.
    Returns the callee and the arguments' values.
    """
    if isinstance(value, tree.Call) and isinstance(value.callee, tree.Path):
        written = [(_key(argument), argument.value) for argument in value.arguments]
        keys = sorted(key for key, _ in written)
        for usage, forms in usages.items():
            if usage.partition("(")[0] == str(value.callee) and keys == sorted(forms):
                return str(value.callee), {key: forms[key](expr) for key, expr in written}
    help = did_you_mean(value.span.text[:80], usages)
    raise ill_formed(value, " or ".join(f"`{usage}`" for usage in usages), help)


def _key(argument: tree.Argument) -> str:
    if argument.form == "keyword" and argument.name:
        return argument.name.text
    return "" if argument.form == "positional" else argument.form


def schedule(value: tree.Expr) -> Schedule | tree.Name:
    """A bare name is that of a function."""
    if function := tree.bare_name(value):
        return function
    if isinstance(value, tree.Call) and isinstance(value.callee, tree.Path):
        counted = {"warmup": natural, "every": positive}
        arguments = {_key(x): counted.get(_key(x), number)(x.value) for x in value.arguments}
        with located(value.span):
            made = schedule_of(str(value.callee), arguments)
        if made and len(arguments) == len(value.arguments):
            return made
    raise ill_formed(value, SCHEDULE_FORMS)


def groups(value: tree.Expr) -> list[tuple[str, dict[str, Any]]]:
    """Each one's pattern and fields."""
    forms: dict[str, Form] = {"kind": name, "betas": betas, "schedule": schedule}
    found = []
    for item in value.items if isinstance(value, tree.Tuple) else [value]:
        is_group = isinstance(item, tree.Call) and item.callee.span.text == "group"
        first, *others = (
            item.arguments if isinstance(item, tree.Call) and item.arguments else [None]
        )
        keys = [x.name.text for x in others if x and x.name and x.form == "keyword"]
        if not is_group or not first or first.form != "positional" or len({*keys}) < len(others):
            raise ill_formed(item, '`group("pattern", FIELD = VALUE, …)`, with each field once')
        values = {
            key: forms.get(key, number)(x.value) for key, x in zip(keys, others, strict=True) if x
        }
        found.append((string(first.value), values))
    return found


@contextmanager
def located(span: Span) -> Iterator[None]:
    """A refusal that points at nothing becomes one of this part of a block."""
    try:
        yield
    except PreskError as error:
        if (first := error.found[0]).labels:
            raise
        here = (Label(span, "given here"),)
        raise PreskError.of([replace(first, code=Code.E2010, labels=here)]) from None


def pipeline(value: tree.Expr) -> dict[str, Any]:
    """The argument of each stage: `stream`, `batch`, and perhaps `shuffle` and `take`."""
    first, *rest = joined(value, "|>")
    stages = {"stream": choice(first, {'stream("path")': {"": string}})[1][""]}
    for part in rest:
        stage, arguments = choice(
            part,
            {
                "shuffle(seed = s)": {"seed": natural},
                "batch(B = n)": {"B": positive},
                "batch(size = n)": {"size": positive},
                "take(n = k)": {"n": natural},
            },
        )
        if stage in stages:
            raise fault(Code.E2010, f"the stage `{stage}` is given twice", part.span, "again here")
        [stages[stage]] = arguments.values()
    if "batch" not in stages:
        raise fault(Code.E2010, "the data has no batch size", value.span, "add `|> batch(B = n)`")
    return stages


def precision(value: tree.Expr) -> Budget | None:
    """The first budget among the alternatives."""
    usages: dict[str, dict[str, Form]] = {
        "budget(rel_error = ε)": {"rel_error": number},
        "budget(abs_error = ε)": {"abs_error": number},
        'quantize(NAME, calibration = "path")': {"": name, "calibration": string},
    }
    alternatives = [choice(part, usages)[1] for part in joined(value, "|")]
    budgets = [
        Budget(kind, arguments[kind])
        for arguments in alternatives
        for kind in ("rel_error", "abs_error")
        if kind in arguments
    ]
    return budgets[0] if budgets else None


def parallel(value: tree.Expr) -> int | None:
    """The number of replicas, if it is stated."""
    usages: dict[str, dict[str, Form]] = {
        "data_parallel(replicas = auto or N)": {"replicas": _replicas},
        "tensor_parallel(axis a)": {"axis": name},
        "pipeline(stages = N)": {"stages": positive},
    }
    parts: dict[str, dict[str, Any]] = {}
    for part in joined(value, "⊗"):
        kind, arguments = choice(part, usages)
        if parts.setdefault(kind, arguments) is not arguments and kind == "data_parallel":
            raise fault(Code.E2010, "`data_parallel` is given twice", part.span, "again here")
    return parts.get("data_parallel", {}).get("replicas")


def target(value: tree.Expr) -> tuple[str, ...]:
    usages = {"gpu(NAME)": {"": name}, "cpu(NAME)": {"": name}}
    return tuple(choice(part, usages)[0] for part in joined(value, "|"))


def start(value: tree.Expr) -> tuple[range, ...]:
    """Nothing is scored before the first token, so that one is a number."""

    def among(item: tree.Expr) -> range:
        if isinstance(item, tree.Atom):
            return range(natural(item), natural(item) + 1)
        usage = {"likeliest(first = N, last = N)": {"first": natural, "last": natural}}
        ends = choice(item, usage)[1]
        if ends["last"] < ends["first"]:
            raise ill_formed(item, "a range whose `last` is at least its `first`")
        return range(ends["first"], ends["last"] + 1)

    items = value.items if isinstance(value, tree.Tuple) and value.items else [value]
    natural(items[0])
    return tuple(map(among, items))


def batching(value: tree.Expr) -> Batching:
    dynamic: dict[str, Form] = {"max_batch": positive, "timeout": _duration}
    _, given = choice(
        value,
        {
            "dynamic(max_batch = N, timeout = 5ms)": dynamic,
            "static(batch = N)": {"batch": positive},
        },
    )
    return Batching(given.get("batch") or given["max_batch"], given.get("timeout"))


def cache(value: tree.Expr) -> str:
    axis: tree.Name = choice(value, {"kv_cache(axis NAME)": {"axis": name}})[1]["axis"]
    return axis.text
