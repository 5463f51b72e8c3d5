"""An objective, rewritten so that its mean over the parts of a batch is its value on the whole.

sum(l * m) / sum(m)        becomes        (sum(l * m) * parts) / total

An *estimate* is a value of one part whose mean over the parts is the whole batch's value. A mean
over the samples is one, and so is a sum times the number of parts, and anything linear in those.
Any other use of an estimate x *pools* it: the use reads `total + (x − stop_grad(x))`, where the
host has found `total` as the mean of x in an earlier round over the parts. That has the whole
batch's value, and a derivative whose mean is the whole batch's derivative.

The derivative would be wrong if such an x depended on the weights and flowed back into the samples,
as in batch normalisation. That sum stays *local* to its part, and the objective is said to mix.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from presk.core import ops
from presk.core.builder import Builder
from presk.core.defined import entry_frame
from presk.core.evaluate import Frame
from presk.core.ir import (
    Apply,
    Call,
    Closure,
    Core,
    Fold,
    Function,
    Grad,
    Let,
    MakeTuple,
    Project,
    Var,
)
from presk.core.value import Value
from presk.core.varying import with_calls
from presk.diag.limits import deep_stack
from presk.running.train.batch_axis import Action, BatchAxis
from presk.running.train.objective import Objective
from presk.types import ScalarType, TensorType, TupleType, Type

# The numbers of the calls around a binding, and then its own.
Site = tuple[int, ...]


@dataclass(frozen=True)
class Total:
    type: Type
    # Counts from 0. An estimate depends only on the totals of earlier rounds.
    round: int


@dataclass(frozen=True)
class Pooled:
    """`function(*arguments, parts, *totals)` gives the loss, or else `(loss, *estimates)`."""

    core: Core
    function: str
    totals: tuple[Total, ...]
    # The original of each function that has been rewritten.
    originals: Mapping[str, str]

    @property
    def rounds(self) -> list[list[int]]:
        """The positions of the totals that each round finds."""
        numbers = sorted({total.round for total in self.totals})
        return [[k for k, total in enumerate(self.totals) if total.round == n] for n in numbers]


@dataclass(frozen=True)
class Pooling:
    # It is `None` if the objective's own mean over the parts is already right.
    pooled: Pooled | None
    # The operations through which the samples of one part meet, in words.
    mixing: tuple[str, ...]
    # Those through which they meet only in a metric.
    mixing_metrics: tuple[str, ...] = ()


def pool(core: Core, objective: Objective) -> Pooling:
    if not objective.has_samples:
        return Pooling(None, ())
    axis = BatchAxis(objective.batch_axes[0].length, bool(objective.own_dimensions))
    frame = entry_frame(core, objective.entry)
    flows: list[Flows] = [Flow(learns=True), *[Flow()] * objective.takes_key]
    flows += [Flow(has_samples=True)] * len(objective.batch) + [Flow()] * len(objective.defaults)

    def attempt(local: set[Site], scaled: set[Site] | None) -> tuple[_Search, _Body]:
        search = _Search(core, axis, set(local), scaled)
        with deep_stack():
            return search, _Body(search, frame, (), flows, in_fold=False)

    local: set[Site] = set()
    search, body = attempt(local, None)
    while search.local != local:
        local = search.local
        search, body = attempt(local, None)
    if _joined([_component(body.result, 0)]).mixing or not axis.is_free:
        # With a fixed length, `sum(x) / 32` is how a mean is written, and what mixes may have been
        # normalised within its part. Only the two sides of a quotient surely grow with the batch.
        are_sums = search.means.isdisjoint(search.in_quotients)
        search, body = attempt(local, search.in_quotients if are_sums else set())
    result = _joined([body.result])
    in_loss = _joined([_component(body.result, 0)]).mixing
    mixing = tuple(sorted(in_loss)), tuple(sorted(result.mixing - in_loss))
    if not (result.is_changed or search.changes_buffer):
        return Pooling(None, *mixing)
    totals = tuple(Total(frame.binding.type(x.type), x.round) for x in body.totals)
    originals = {fn.name: original for fn, original in search.rewritten.values()}
    whole = core.including(fn for fn, _ in search.rewritten.values())
    return Pooling(Pooled(whole, body.name, totals, originals), *mixing)


@dataclass(frozen=True)
class Flow:
    """How a value depends on the batch. By default it does not."""

    has_samples: bool = False
    is_estimate: bool = False
    # Whether it has a derivative in the weights.
    learns: bool = False
    # The sums over the batch that it is made from, without a return to the samples.
    sums: frozenset[Site] = frozenset()
    # Those of them through which it has a derivative.
    sloped: frozenset[Site] = frozenset()
    # Whether something has been divided by a sum on the way to it.
    is_divided: bool = False
    # The rounds that it waits for.
    rounds: int = 0
    # Whether the rewriting changes it.
    is_changed: bool = False
    mixing: frozenset[str] = frozenset()

    def __or__(self, other: Flow) -> Flow:
        return Flow(
            self.has_samples or other.has_samples,
            self.is_estimate or other.is_estimate,
            self.learns or other.learns,
            self.sums | other.sums,
            self.sloped | other.sloped,
            self.is_divided or other.is_divided,
            max(self.rounds, other.rounds),
            self.is_changed or other.is_changed,
            self.mixing | other.mixing,
        )


# A tuple may have one for each component.
Flows: TypeAlias = "Flow | tuple[Flows, ...]"


def _joined(flows: Iterable[Flows]) -> Flow:
    whole = Flow()
    for flow in flows:
        whole |= _joined(flow) if isinstance(flow, tuple) else flow
    return whole


def _component(flows: Flows, index: int) -> Flows:
    return flows[index] if isinstance(flows, tuple) else flows


def _stopped(flows: Flows) -> Flows:
    if isinstance(flows, tuple):
        return tuple(map(_stopped, flows))
    return replace(flows, learns=False, sloped=frozenset())


def _either(a: Flows, b: Flows, ty: Type) -> Flows:
    if not isinstance(ty, TupleType):
        return _joined([a, b])
    return tuple(_either(_component(a, k), _component(b, k), x) for k, x in enumerate(ty.items))


@dataclass
class _Search:
    """One pass over the calls. If it adds to `local`, its result is void."""

    core: Core
    axis: BatchAxis
    local: set[Site]
    # The sums to multiply by the number of parts, or `None` for all.
    scaled: set[Site] | None
    means: set[Site] = field(default_factory=set)
    in_quotients: set[Site] = field(default_factory=set)
    changes_buffer: bool = False
    # For each call that changes, its new function and the name of the original.
    rewritten: dict[Site, tuple[Function, str]] = field(default_factory=dict)


class _Body:
    """One call, rewritten. Its bindings keep their numbers, by which realizations name them."""

    def __init__(
        self, search: _Search, frame: Frame, site: Site, flows: Sequence[Flows], *, in_fold: bool
    ) -> None:
        self._search, self._frame, self._site, self._in_fold = search, frame, site, in_fold
        fn = with_calls(search.core, frame.function)
        variables = (*fn.params, *(let.var for let in fn.body))
        self._b = b = Builder(1 + max(var.id for var in variables))
        b.params = list(fn.params)
        self._parts = b.param(ScalarType.F64, "parts")
        self._flows: dict[Var, Flows] = dict(zip(fn.params, flows, strict=True))
        self._stands_for: dict[Var, Var] = {}
        self._estimates: list[Value] = []
        self._lets = {let.var: let for let in fn.body}
        self._mapped = {
            x for let in fn.body if self._is_over_samples(let) for x in self._stacks(let.args[0])
        }
        self.totals: list[Total] = []
        self.is_changed = False
        for let in fn.body:
            b.span = let.span
            self._visit(let)
        result = b.value(self._current(fn.result))
        self.result, self.name = self._flows[result.var], fn.name
        if self.is_changed:
            self.name = ".".join([fn.name, "pooled", *map(str, site)])
            result = b.tuple(result, *self._estimates) if self.totals else result
            new = replace(
                fn, name=self.name, params=tuple(b.params), body=tuple(b.body), result=result.var
            )
            search.rewritten[site] = new, fn.name

    def _current(self, var: Var) -> Var:
        while var in self._stands_for:
            var = self._stands_for[var]
        return var

    def _flow(self, var: Var) -> Flow:
        return _joined([self._flows[self._current(var)]])

    def _arguments(self, let: Let) -> tuple[Var, ...]:
        return tuple(map(self._current, let.args))

    def _keep(self, let: Let, flows: Flows) -> None:
        self._b.body.append(replace(let, args=self._arguments(let)))
        self._flows[let.var] = flows

    def _substitute(self, old: Var, new: Value, flows: Flows) -> None:
        self._stands_for[old], self._flows[new.var] = new.var, flows
        self.is_changed = True

    def _visit(self, let: Let) -> None:
        flows = [self._flows[arg] for arg in self._arguments(let)]
        match op := let.op:
            case MakeTuple():
                self._keep(let, tuple(flows))
            case Project(index):
                self._keep(let, _component(flows[0], index))
            case Call(backward=str()) if self._alone(self._callee(let, op), flows)[1].is_changed:
                # The rule is that of the callee as written, so its sums stay within their part.
                self._keep(let, self._mixed(self._without_estimates(let), "`custom_grad`"))
            case Call():
                self._call(let, op, flows)
            case Fold() if self._is_over_samples(let):
                shares_samples = any(self._flow(arg).has_samples for arg in let.args[2:])
                flow = replace(self._without_estimates(let), has_samples=True, is_estimate=False)
                flow = replace(flow, sums=frozenset(), sloped=frozenset())
                self._keep(let, self._mixed(flow, "`map`") if shares_samples else flow)
            case Fold():
                self._fold(let, op)
            case ops.Update():
                self._update(let)
            case ops.StopGrad() if isinstance(let.var.type, TupleType):
                self._keep(let, _stopped(flows[0]))
            case ops.Primitive():
                self._primitive(let, op)
            case _:
                flow = self._without_estimates(let)
                if isinstance(op, Apply) and flow.has_samples and not self._is_of_each_sample(let):
                    flow = self._mixed(flow, "a lambda")
                self._keep(let, flow)

    def _stacks(self, var: Var) -> list[Var]:
        let = self._lets.get(var)
        is_tuple = let is not None and isinstance(let.op, MakeTuple)
        return [x for arg in let.args for x in self._stacks(arg)] if let and is_tuple else [var]

    def _is_over_samples(self, let: Let) -> bool:
        """Whether this is a `map` whose every position is one sample."""
        if not (isinstance(let.op, Fold) and let.op.is_map):
            return False
        axis, stacks = self._search.axis, self._stacks(let.args[0])
        is_along = let.op.times(self._frame.binding) == axis.length
        return is_along and not any(axis.marked(self._closed(x.type)) for x in stacks)

    def _is_of_each_sample(self, apply: Let) -> bool:
        """A gradient in the samples is, if it is that of a plain sum over them."""
        grad = self._lets.get(apply.args[0])
        closure = self._lets.get(grad.args[0]) if grad and grad.op == Grad() else None
        if not self._is_marked(apply) or not closure or not isinstance(closure.op, Closure):
            return self._is_marked(apply)
        frame = replace(self._frame, function=self._search.core[closure.op.callee])
        flows = [self._flow(arg) for arg in (*closure.args, *apply.args[1:])]
        search, inner = self._alone(frame, flows)
        return not (search.means or search.local or inner.totals or _joined([inner.result]).mixing)

    def _alone(self, frame: Frame, flows: Sequence[Flows]) -> tuple[_Search, _Body]:
        """What pooling would do to a function that it cannot rewrite."""
        search = _Search(self._search.core, self._search.axis, set(), None)
        return search, _Body(search, frame, (), flows, in_fold=False)

    def _callee(self, let: Let, op: Call | Fold) -> Frame:
        return self._frame.enter(self._search.core[op.callee], let, "")

    def _is_marked(self, let: Let) -> bool:
        ty = let.var.type
        return isinstance(ty, TensorType) and bool(self._search.axis.marked(self._closed(ty)))

    def _closed(self, ty: Type) -> Type:
        return self._frame.binding.type(ty)

    def _mixed(self, flow: Flow, what: str) -> Flow:
        return replace(flow, mixing=flow.mixing | {f"{what} in `{self._frame.function.name}`"})

    def _enter(self, let: Let, op: Call | Fold, flows: Sequence[Flows], *, in_fold: bool) -> _Body:
        site = (*self._site, let.var.id)
        return _Body(self._search, self._callee(let, op), site, flows, in_fold=in_fold)

    def _call(self, let: Let, op: Call, flows: Sequence[Flows]) -> None:
        callee, b = self._enter(let, op, flows, in_fold=self._in_fold), self._b
        if not callee.is_changed:
            self._keep(let, callee.result)
            return
        totals = [Total(op.binding.type(total.type), total.round) for total in callee.totals]
        types = [total.type for total in totals]
        args = [*map(b.value, self._arguments(let)), self._parts, *map(b.param, types)]
        ty = TupleType((let.var.type, *types)) if totals else let.var.type
        result = b.bind(replace(op, callee=callee.name), ty, *args)
        value, *estimates = b.unpack(result) if totals else [result]
        self.totals += totals
        self._estimates += estimates
        self._substitute(let.var, value, callee.result)

    def _fold(self, let: Let, op: Fold) -> None:
        for arg in let.args:
            if isinstance(arg.type, TensorType) and not self._in_fold:
                self._pool(arg)
        stack, state, *extras = (self._flows[arg] for arg in self._arguments(let))
        before = None
        while state != before:
            step = self._enter(let, op, [stack, state, *extras], in_fold=True)
            after = _component(step.result, 0) if op.emits else step.result
            before, state = state, _either(state, after, let.args[1].type)
        if step.is_changed:
            self.is_changed = True
            let = replace(let, op=replace(op, callee=step.name), args=(*let.args, self._parts.var))
        self._keep(let, (state, _component(step.result, 1)) if op.emits else state)

    def _update(self, let: Let) -> None:
        """The host averages a buffer's next values. One made within a part has only its sums."""
        flow = _joined(map(self._flow, let.args))
        if flow.mixing:
            self._search.local |= flow.sums
        self._search.changes_buffer |= flow.is_changed
        self._keep(let, Flow())

    def _primitive(self, let: Let, op: ops.Primitive) -> None:
        if any(self._flow(arg).has_samples for arg in let.args) or self._is_marked(let):
            self._on_samples(let, op)
            return
        flows = [self._flow(arg) for arg in let.args]
        is_tensor = isinstance(let.var.type, TensorType)
        linear = _linear_operands(op, flows) if is_tensor else ()
        for position, arg in enumerate(let.args):
            if position not in linear:
                self._pool(arg)
        self._keep(let, self._through(let, op))

    def _through(self, let: Let, op: ops.Primitive) -> Flow:
        flow = _joined(map(self._flow, let.args))
        if isinstance(op, ops.Flat):
            flow = replace(flow, learns=False, sloped=frozenset())
        if isinstance(op, ops.Div) and self._flow(let.args[1]).sums:
            flow = replace(flow, is_divided=True)
        if flow.is_divided and isinstance(op, ops.Mul | ops.Div):
            self._search.in_quotients |= flow.sums
        return flow

    def _on_samples(self, let: Let, op: ops.Primitive) -> None:
        search, b, site = self._search, self._b, (*self._site, let.var.id)
        self._without_estimates(let)
        flow = replace(self._through(let, op), is_estimate=False, has_samples=True)
        flow = replace(flow, sums=frozenset(), sloped=frozenset())
        operands = [self._closed(x.type) if self._flow(x).has_samples else None for x in let.args]
        action = Action.KEEPS
        if any(operands) and not (isinstance(op, ops.Unstack) and let.var in self._mapped):
            action = search.axis.action(op, operands, self._closed(let.var.type))
        if action is Action.KEEPS:
            self._keep(let, flow)
        elif action is not Action.ADDS or site in search.local:
            flow = replace(flow, has_samples=action is Action.MIXES)
            self._keep(let, self._mixed(flow, f"`{op.name}`"))
        else:
            sums = frozenset([site])
            sloped = sums if flow.learns else frozenset()
            flow = replace(flow, has_samples=False, is_estimate=True, sums=sums, sloped=sloped)
            self._keep(let, flow)
            if flow.is_divided:
                search.in_quotients.add(site)
            if isinstance(op, ops.Mean):
                search.means.add(site)
            elif search.scaled is None or site in search.scaled:
                scaled = b.value(let.var) * self._parts.then(ops.Real())
                self._substitute(let.var, scaled, replace(flow, is_changed=True))

    def _without_estimates(self, let: Let) -> Flow:
        """The operands' flow, once each is fit to meet the samples."""
        for arg in let.args:
            self._search.local |= self._flow(arg).sloped
            self._pool(arg)
        return _joined(map(self._flow, let.args))

    def _pool(self, var: Var) -> None:
        flow, b = self._flow(var), self._b
        if not flow.is_estimate:
            return
        if self._in_fold or not isinstance(var.type, TensorType):
            self._search.local |= flow.sums
            return
        estimate, total = b.value(self._current(var)), b.param(var.type)
        self._estimates.append(still := estimate.then(ops.StopGrad()))
        self.totals.append(Total(var.type, flow.rounds))
        pooled = total + (estimate - still) if flow.sloped else total
        flow = replace(flow, is_estimate=False, rounds=flow.rounds + 1, is_changed=True)
        self._substitute(estimate.var, pooled, flow)


def _linear_operands(op: ops.Primitive, flows: Sequence[Flow]) -> Sequence[int]:
    """The positions that may stay estimates, once the others are pooled."""
    if isinstance(op, ops.Mul | ops.Div | ops.Dot | ops.Ein):
        # A pooled factor's derivative is an estimate still, and two estimates must not multiply.
        sloped = [k for k, flow in enumerate(flows) if flow.sloped]
        kept = sloped or [k for k, flow in enumerate(flows) if flow.is_estimate][:1]
        return () if len(kept) > 1 or (isinstance(op, ops.Div) and kept == [1]) else kept
    is_linear = isinstance(op, ops.Add | ops.Sub | ops.Neg | ops.Where | ops.Sum | ops.Cumsum)
    is_moved = isinstance(op, ops.View | ops.Broadcast | ops.Concat | ops.Take | ops.Embed)
    is_moved |= isinstance(op, ops.Gather | ops.ScatterAdd | ops.ScatterMean)
    return range(len(flows)) if is_linear or is_moved else ()
