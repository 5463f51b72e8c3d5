"""The type of each site of a program under a realization, and the checks that need the program."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from presk.core import ops
from presk.core.ir import Core, Function, Let, site_name
from presk.diag import Code, Diagnostic, Label, PreskError, did_you_mean
from presk.passes.fusion import is_copy, roots
from presk.realize.realization import Format, Realization


@dataclass(frozen=True)
class Nest:
    """Where a binding is computed: the number of its nest's root, and that nest's type."""

    root: int
    format: Format


def nests(core: Core, fn: Function, realization: Realization) -> dict[int, Nest]:
    """The nest of each binding that computes a tensor. Carried values have none."""
    root_of = roots(core, fn)
    found = {}
    for let in fn.body:
        if isinstance(let.op, ops.Primitive) and let.op.role in (
            ops.Role.NEST,
            ops.Role.ELEMENTWISE,
        ):
            root = root_of.get(let.var.id, let.var.id)
            found[let.var.id] = Nest(root, _format(fn, let, root, realization))
    return found


def _format(fn: Function, let: Let, root: int, realization: Realization) -> Format:
    if isinstance(let.op, ops.SumSquares) and let.op.binary64:
        return Format.F64
    names = [fn.name]
    if fn.source is not None and fn.name.endswith(".value_vjp"):
        names.append(f"{fn.source}.vjp")
    # The rewriter leaves no binding marked as a copy.
    if fn.source is not None and (is_copy(let) or fn.name.endswith(".fwd")):
        names.append(fn.source)
    for name in names:
        stated = realization.storage.get(site_name(name, root)) or realization.functions.get(name)
        if stated:
            return stated
    return realization.default


def check_sites(core: Core, realization: Realization, *, machine: bool) -> list[Diagnostic]:
    """The warnings about a realization of this differentiated program, or its refusal (E7002)."""
    found = list(_problems(core, realization, machine))
    if any(each.is_error for each in found):
        raise PreskError.of(found)
    return found


def _problems(core: Core, realization: Realization, machine: bool) -> Iterator[Diagnostic]:
    sites = dict.fromkeys([*realization.storage, *realization.accum])
    named = [*realization.functions, *(site.rpartition("/%")[0] or site for site in sites)]
    for name in dict.fromkeys(named):
        stem = name.removesuffix(".vjp")
        if name in core.functions:
            continue
        if f"{stem}.bwd" not in core.functions:
            message = f"the realization names `{name}`, which is no function of this program"
            yield Diagnostic(Code.E7002, message, help=did_you_mean(name, core.functions))
        elif f"{stem}.bwd" not in named and f"{stem}.fwd" not in named:
            yield Diagnostic(
                Code.W0004,
                f"the realization types `{name}`, but the gradient runs as `{stem}.fwd` and "
                f"`{stem}.bwd`",
                help="name those, or pass `--remat recompute`",
            )
    for site in sites:
        name, _, number = site.rpartition("/%")
        if (name or site) in core.functions:
            yield from _site_problems(core, core[name or site], site, number, realization, machine)


def _site_problems(
    core: Core, fn: Function, site: str, number: str, realization: Realization, machine: bool
) -> Iterator[Diagnostic]:
    lets = {str(let.var.id): let for let in fn.body}
    if number not in lets and number not in (str(param.id) for param in fn.params):
        yield Diagnostic(
            Code.E7002,
            f"the realization names the site `{site}`, which `{fn.name}` lacks",
            help="`presk dump --stage core-after-ad` lists the sites",
        )
        return
    span = lets[number].span if number in lets else None
    labels = (Label(span, "this site"),) if span else ()
    nest = nests(core, fn, realization).get(int(number))
    if nest is None or nest.root != int(number):
        reason = (
            f"it is computed inside `{site_name(fn.name, nest.root)}`"
            if nest
            else "it only passes a value on"
        )
        yield Diagnostic(Code.W0005, f"the type of `{site}` has no effect: {reason}", labels)
    elif machine and realization.accum.get(site, nest.format.arithmetic) != nest.format.arithmetic:
        message = (
            f"`{site}` is stored in {nest.format} and accumulates in {nest.format.arithmetic}, "
            f"not in {realization.accum[site]}"
        )
        yield Diagnostic(Code.E7002, message, labels)
