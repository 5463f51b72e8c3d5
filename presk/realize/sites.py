"""The type of each site of a program under a realization, and the checks that need the program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from presk.core import ops
from presk.core.ir import Core, Function, Let, Var, site_name
from presk.diag import Code, Diagnostic, Label, PreskError, Span, did_you_mean
from presk.passes.fusion import is_copy, roots
from presk.realize.paths import Path, format_under, unknown_paths
from presk.realize.realization import Format, Realization


@dataclass(frozen=True)
class Nest:
    """Where a binding is computed: the number of its nest's root, and that nest's type."""

    root: int
    format: Format


class Typing:
    """The nests of each call of a program under one realization, each worked out once."""

    def __init__(self, core: Core, realization: Realization) -> None:
        self.core, self.realization = core, realization
        self._nests: dict[tuple[str, Format | None], dict[int, Nest]] = {}
        self._forced: dict[Path, Format | None] = {}

    def nests(self, fn: Function, path: Path) -> dict[int, Nest]:
        if path not in self._forced:
            self._forced[path] = format_under(self.core, self.realization.paths, path)
        return self.stated(fn, self._forced[path])

    def stated(self, fn: Function, forced: Format | None = None) -> dict[int, Nest]:
        """The nests with `paths` aside, or all in the type that a path forces."""
        if (fn.name, forced) not in self._nests:
            realization = Realization(forced) if forced else self.realization
            self._nests[fn.name, forced] = nests(self.core, fn, realization)
        return self._nests[fn.name, forced]


def computes(let: Let) -> bool:
    """Whether the binding belongs to a nest."""
    roles = (ops.Role.NEST, ops.Role.ELEMENTWISE)
    return isinstance(let.op, ops.Primitive) and let.op.role in roles


def nests(core: Core, fn: Function, realization: Realization) -> dict[int, Nest]:
    """The nest of each binding that computes a tensor, `paths` aside. Carried values have none."""
    root_of = roots(core, fn)
    names = {let.var.id: let.var.name for let in fn.body}
    originals, found = _originals(core, fn), {}
    for let in filter(computes, fn.body):
        root = root_of.get(let.var.id, let.var.id)
        copied = originals.get(let.var.id, [])
        found[let.var.id] = Nest(root, _format(fn, let, root, names.get(root), copied, realization))
    return found


def _originals(core: Core, fn: Function) -> dict[int, list[str]]:
    """For each copied binding, the functions that it comes from, the nearest first."""
    if fn.source is None:
        return {}
    source = core.functions.get(fn.source)
    further = _originals(core, source) if source else {}
    # The rewriter leaves no binding marked as a copy.
    copies = (let.var.id for let in fn.body if is_copy(let) or fn.name.endswith(".fwd"))
    return {number: [fn.source, *further.get(number, ())] for number in copies}


def _format(
    fn: Function,
    let: Let,
    root: int,
    named: str | None,
    originals: Sequence[str],
    realization: Realization,
) -> Format:
    if isinstance(let.op, ops.SumSquares) and let.op.binary64:
        return Format.F64
    names = [fn.name]
    if fn.source is not None and fn.name.endswith(".value_vjp"):
        names.append(f"{fn.source}.vjp")
    for name in (*names, *originals):
        stated = (
            realization.storage.get(site_name(name, root))
            or (named and realization.storage.get(f"{name}/{named}"))
            or realization.functions.get(name)
        )
        if stated:
            return stated
    return realization.default


def check_sites(
    core: Core, realization: Realization, *, machine: bool, entry: str | None = None
) -> list[Diagnostic]:
    """The warnings about a realization of this differentiated program, or its refusal (E7002).

    `paths` is checked against the calls under the function `entry`, if one is given.
    """
    found = list(_problems(core, realization, machine))
    if entry is not None:
        found += unknown_paths(core, entry, realization.paths)
    if any(each.is_error for each in found):
        raise PreskError.of(found)
    return found


def _problems(core: Core, realization: Realization, machine: bool) -> Iterator[Diagnostic]:
    sites = dict.fromkeys([*realization.storage, *realization.accum])
    named = [*realization.functions, *(site.partition("/")[0] for site in sites)]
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
    typing, labelled = Typing(core, realization), cache(lambda name: _by_label(core[name]))
    for site in sites:
        name, _, label = site.partition("/")
        if name in core.functions:
            yield from _site_problems(typing, core[name], site, labelled(name)[label], machine)


def _by_label(fn: Function) -> defaultdict[str, list[tuple[Var, Span | None]]]:
    """A function's variables under their numbers, and under their names."""
    found = defaultdict(list)
    for var, span in (*((x, None) for x in fn.params), *((x.var, x.span) for x in fn.body)):
        for label in filter(None, (str(var), var.name)):
            found[label].append((var, span))
    return found


def _site_problems(
    typing: Typing,
    fn: Function,
    site: str,
    variables: Sequence[tuple[Var, Span | None]],
    machine: bool,
) -> Iterator[Diagnostic]:
    realization = typing.realization
    if not variables:
        known = [f"{fn.name}/{let.var.name}" for let in fn.body if let.var.name]
        yield Diagnostic(
            Code.E7002,
            f"the realization names the site `{site}`, which `{fn.name}` lacks",
            help=("/%" not in site and did_you_mean(site, known))
            or "`presk dump --stage core-after-ad` lists the sites",
        )
    for var, span in variables:
        labels = (Label(span, "this site"),) if span else ()
        nest = typing.stated(fn).get(var.id)
        if nest is None or nest.root != var.id:
            reason = (
                f"it is computed inside `{site_name(fn.name, nest.root)}`"
                if nest
                else "it only passes a value on"
            )
            yield Diagnostic(Code.W0005, f"the type of `{site}` has no effect: {reason}", labels)
            continue
        arithmetic = nest.format.arithmetic
        if machine and realization.accum.get(site, arithmetic) != arithmetic:
            message = (
                f"`{site}` is stored in {nest.format} and accumulates in {arithmetic}, "
                f"not in {realization.accum[site]}"
            )
            yield Diagnostic(Code.E7002, message, labels)
