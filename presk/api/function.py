"""A compiled entry that is called like a Python function."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from presk.api.signature import Signature
from presk.core.entry import Entry, Parameter
from presk.core.ir import Core
from presk.core.passes import auxiliary
from presk.core.passes.buffers import with_updates
from presk.core.varying import cotangent_type
from presk.data.files import StrPath
from presk.diag import Code, PreskError
from presk.running.call.arrays import Array, wants_gradient
from presk.running.call.caller import (
    BorrowingCaller,
    Caller,
    Fit,
    Held,
    check_range,
    fetched,
    index_ranges,
    observe,
    prefix_names,
)
from presk.running.call.compiler import Compiled
from presk.running.call.compressed import with_compressed
from presk.running.call.dims import complete, solve
from presk.running.call.numbers import seed_of
from presk.running.call.options import describe
from presk.running.call.settings import switch
from presk.running.call.values import Writer, reader, writer
from presk.running.invocation import Invocation, open_prefix
from presk.running.pipeline import Options, Pipeline
from presk.running.train import entries
from presk.types import REAL, TreeType

if TYPE_CHECKING:
    from presk.api.program import Program

Wrt = int | str | Sequence[int | str]


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    """What `Program.compile` and `Program.exact` return.

    `dims` holds the dimensions that were given; each call reads the others from its shapes.
    Calls never change their arguments, and their results belong to the caller.
    """

    program: Program
    core: Core
    entry: Entry
    options: Options
    dims: Mapping[str, int]
    write_real: Writer
    held: Held | None = None
    _derived: dict[tuple[tuple[int, ...], bool], Caller] = field(default_factory=dict, init=False)
    _siblings: dict[str, Function] = field(default_factory=dict, init=False)
    _warned: list[bool] = field(default_factory=list, init=False)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        arguments = self.signature.bind(args, named)
        result = self._reading(arguments)._caller(arguments)
        if "torch" in sys.modules and not self._warned and wants_gradient(arguments):
            self._warned.append(True)
            message = f"autograd does not see this call of `{self.entry.name}`; use `fn.torch()`"
            warnings.warn(message, stacklevel=2)
        return result

    def __repr__(self) -> str:
        return f"<{self.signature} -> {self.entry.result}; {describe(self.options, self.dims)}>"

    @property
    def pipeline(self) -> Pipeline:
        """The stages of the compilation."""
        return self.compiled(self.entry).pipeline

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.entry.name, self.entry.parameters[self._skipped :])

    def check(self, /, *args: Any, **named: Any) -> tuple[list[Any], Fit]:
        """A call without the running: what the executable would take, and at which dimensions."""
        arguments = self.signature.bind(args, named)
        # An analysis gets the reals of compressed weights, if those give the same bits.
        own = self._reading(arguments) if self.options.realization.activations else self.reading({})
        return own._caller.check(arguments)

    def reading(self, weights: object) -> Function:
        """The function as it is compiled for these weights, of which some may be compressed."""
        if (options := with_compressed(self.options, weights)) is self.options:
            return self
        if (key := repr(options.realization.compressed)) not in self._siblings:
            self._siblings[key] = replace(self, options=options)
        return self._siblings[key]

    def _reading(self, arguments: Sequence[Any]) -> Function:
        weights = arguments[0] if self._takes_weights else None
        return self.reading(weights) if isinstance(weights, dict | Mapping) else self

    @cached_property
    def _takes_weights(self) -> bool:
        first = self.entry.parameters[:1]
        return self.held is None and any(isinstance(x.type, TreeType) for x in first)

    def invocation(self, /, *args: Any, **named: Any) -> Invocation:
        """The call on these arguments, checked and not yet run."""
        values, fit = self.check(*args, **named)
        made = dict(enumerate(fetched(values, fit.compiled.pipeline)))
        return Invocation(self.program.checked, fit.compiled, fit.dims, given=made)

    def inputs(self, seed: int = 0) -> dict[str, Any]:
        """The arguments that `presk run --seed` synthesizes, by name."""
        if self.entry.is_open:
            raise open_prefix(self.entry)
        dims = complete(self.core, self.entry, self.dims)
        made = entries.inputs(self.entry, dims, seed_of(seed), range(self._skipped))
        parameters = self.entry.parameters
        return {parameters[i].name: writer(parameters[i].type)(x) for i, x in made.items()}

    def bind(self, params: Any) -> Function:
        """The function without its first argument, which is copied and converted once."""
        if self.held is not None or not self.entry.parameters:
            reason = "is bound already" if self.held else "has no argument to bind"
            raise PreskError(None, f"`{self.entry.name}` {reason}")
        if isinstance(params, Mapping) and (own := self.reading(params)) is not self:
            return own.bind(params)
        first = self.entry.parameters[0]
        tensors: list[Array] = []
        device = self.options.device
        value = reader(first.type, first.name, device.exact_bits)(device.borrow(params), tensors)
        shapes = tuple(tensor.shape for tensor in tensors)
        entry = self.entry
        if entry.is_open:
            entry = entry.with_prefix(prefix_names(observe([first], shapes)), named=False)
        observed = observe(entry.parameters[:1], shapes)
        dims = solve(observed, self.dims)
        for place, bound, name in index_ranges(observed, dims):
            check_range(tensors[place], bound, name)
        held = Held(self.compiled(entry).bound.prepare(0, value), shapes)
        return replace(self, dims={n: dims[n] for n in self.entry.dims if n in dims}, held=held)

    def with_updates(self) -> Function:
        """The function that gives `(result, the next value of each buffer that it updates)`."""
        if self.options.mode != "training" or self.entry.is_open:
            message = "buffers are updated only in training mode, by an entry without `...`"
            raise PreskError(None, message, help='compile it with `mode="training"`')
        core, entry = with_updates(self.core, self.entry)
        return replace(self, core=core, entry=entry)

    def value_and_grad(
        self, /, *args: Any, wrt: Wrt = 0, has_aux: bool = False, **named: Any
    ) -> tuple[Any, Any]:
        """The scalar result and its gradient, from one forward pass.

        `wrt` is an argument's position or name. A tuple of them gives a tuple of gradients.
        With `has_aux` the result is `(scalar, aux…)`, and the gradient is that scalar's.
        """
        returns = f"`{self.entry.name}` returns `{self.entry.result}`"
        could_have = auxiliary.has_aux(self.entry.result)
        if switch(has_aux, "`has_aux`"):
            if not could_have:
                raise PreskError(Code.E7001, f"{returns}, and `has_aux` needs `(ℝ[], aux)`")
            return self._differentiate(self.signature.bind(args, named), wrt, has_aux=True)
        if self.entry.result != REAL:
            advice = "use `has_aux=True`, or `vjp`" if could_have else "use `vjp`"
            raise PreskError(
                Code.E7001, f"{returns}, and only a scalar has a gradient", help=advice
            )
        return self.vjp(*args, cotangent=1.0, wrt=wrt, **named)

    def vjp(self, /, *args: Any, cotangent: Any, wrt: Wrt = 0, **named: Any) -> tuple[Any, Any]:
        """The result, and the product of `cotangent` with its Jacobian.

        A cotangent has the structure of its value, with `()` in place of what holds no real.
        """
        return self._differentiate([*self.signature.bind(args, named), cotangent], wrt)

    def _differentiate(
        self, args: Sequence[Any], wrt: Wrt, has_aux: bool = False
    ) -> tuple[Any, Any]:
        if (own := self._reading(args)) is not self:
            return own._differentiate(args, wrt, has_aux)
        several = isinstance(wrt, tuple | list)
        items: Sequence[object] = wrt if isinstance(wrt, tuple | list) else [wrt]
        positions = tuple(map(self.signature.position, items))
        if (positions, has_aux) not in self._derived:
            self._derived[positions, has_aux] = self._derivative(positions, has_aux)
        value, cotangents = self._derived[positions, has_aux](args)
        return value, cotangents if several else cotangents[0]

    def trace(
        self,
        /,
        *args: Any,
        at: str | Sequence[str] | None = None,
        set: Mapping[str, Any] | None = None,
        grads: bool = False,
        **named: Any,
    ) -> dict[str, Any]:
        """The values inside a call, by address: a call path and a `let`'s name, or a path alone.

        `[*]` stacks the layers, and without `at` there is only `"result"`. `set` puts another value
        at each of its addresses: an array, or a function of the old one. With `grads`,
        `"ADDRESS.grad"` holds the cotangent, in float64.
        """
        from presk.api.tracing import Tracer

        with_grads = switch(grads, "`grads`")
        values, fit = self.check(*args, **named)
        pipeline, made = fit.compiled.pipeline, self.program.compiler.derived
        if (key := (Tracer, id(pipeline))) not in made:
            made[key] = Tracer(pipeline)
        tracer: Tracer = made[key]
        return tracer.trace(
            fetched(values, pipeline), fit.dims, at, set, with_grads, self.write_real
        )

    def torch(self) -> Callable[..., Any]:
        """A callable on torch tensors that takes part in autograd."""
        try:
            from presk.api.autograd import differentiable
        except ModuleNotFoundError as missing:
            if missing.name != "torch":
                raise
            raise PreskError(None, "`fn.torch()` needs PyTorch: pip install torch") from None
        return differentiable(self)

    def export(
        self,
        out: StrPath,
        target: str = "c",
        params: Any = None,
        *,
        mode: str | None = None,
        serve: bool = False,
        seed: int = 0,
        exact: bool | None = None,
    ) -> None:
        """Write the directory that `presk export` writes, as "c" or as "pytorch".

        `params` is a mapping or a weights file; by default, what the function is bound to.
        `exact` runs the reference for the conformance check; by default, if that is quick.
        """
        from presk.api.exporting import export_function

        export_function(self, out, target, params, mode=mode, serve=serve, seed=seed, exact=exact)

    def compiled(self, entry: Entry, wrt: tuple[int, ...] = ()) -> Compiled:
        """The entry with its prefix closed in one way, or with `wrt` its derivative."""

        def make() -> Pipeline:
            if wrt:
                return self.compiled(entry).pipeline.value_vjp(wrt)
            return Pipeline(self.core, entry, self.options)

        return self.program.compiler.compile((entry, wrt), self.options, make)

    @property
    def _skipped(self) -> int:
        return 0 if self.held is None else 1

    @cached_property
    def _caller(self) -> Caller:
        return self._make_caller(self.compiled, ())

    def _make_caller(
        self, compile: Callable[[Entry], Compiled], extra: Sequence[Parameter]
    ) -> Caller:
        device = self.options.device
        return (Caller if device.is_cpu else BorrowingCaller)(
            self.entry,
            self.dims,
            compile,
            write_real=self.write_real,
            device=device,
            held=self.held,
            extra=extra,
        )

    def _with_aux(self, entry: Entry, wrt: tuple[int, ...]) -> Compiled:
        def make() -> Pipeline:
            core = auxiliary.with_still_aux(self.core, entry.function)
            derivative = Pipeline(core, entry, self.options).value_vjp(wrt)
            fn = auxiliary.seeded(derivative.core[derivative.entry.function])
            seeded = replace(derivative.entry, function=fn.name, parameters=entry.parameters)
            return Pipeline(derivative.core.including([fn]), seeded, self.options)

        return self.program.compiler.compile((entry, wrt, "aux"), self.options, make)

    def _derivative(self, positions: tuple[int, ...], has_aux: bool) -> Caller:
        self.signature.require_reals(positions, self.entry.result)
        wrt = tuple(position + self._skipped for position in positions)
        if has_aux:
            return self._make_caller(lambda entry: self._with_aux(entry, wrt), ())
        seed = Parameter("cotangent", cotangent_type(self.entry.result))
        return self._make_caller(lambda entry: self.compiled(entry, wrt), [seed])
