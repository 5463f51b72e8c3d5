"""The pipeline from PSK-Core to something that runs, as lazily computed stages."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

from presk.backends.cpu.layout.plan import Plan, Planned, planned_launches, planned_sites
from presk.backends.device import Backend, Device, Executable, MachineDevice, Progress, Updates
from presk.backends.devices import device_of, machine_of
from presk.core.entry import Entry, Parameter
from presk.core.ir import Core, site_name
from presk.core.passes.batching import with_batched
from presk.core.passes.differentiate import Remat, differentiate, with_value_vjp
from presk.core.passes.modes import in_one_mode
from presk.core.passes.tangents import with_jvp
from presk.core.verify import verify
from presk.diag import Code, Diagnostic, PreskError
from presk.diag.collector import rare_collections
from presk.diag.limits import deep_stack
from presk.diag.spelling import option
from presk.lowering.realize.matrices import with_matrices
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import check_sites
from presk.types import Dim, DimVar, Shape, TupleType, Type, leaves

if TYPE_CHECKING:
    from presk.backends.cpu.layout.launches import LaunchLayouts
    from presk.backends.cpu.layout.planned import Layouts
    from presk.backends.cpu.program import HostProgram
    from presk.core.passes.rewrite import Report
    from presk.core.passes.rewrite.prices import Prices
    from presk.lowering.graph.trace import Trace


@dataclass(frozen=True)
class Options:
    """How an entry is compiled and run."""

    # Where it runs. No `threads` means the cores that the process may use.
    backend: Backend = "interp"
    _: KW_ONLY
    threads: int | None = None
    # The number of a GPU that runs the kernels of `native` in place of the CPU.
    gpu: int | None = None

    # What decides the bits.
    realization: Realization = field(default_factory=Realization)
    mode: Literal["inference", "training"] = "inference"
    opt: bool = False
    # What `opt` minimises, in place of a count of operations.
    prices: Prices | None = None
    # The precision of the reference.
    bits: int = 256

    # What decides the schedule, and so only time and memory.
    remat: Remat = "store"
    merge: bool = True
    # Only its layouts are read: `make_options` copies its realization above.
    plan: Plan | None = None

    @cached_property
    def device(self) -> Device:
        return device_of(self.backend, self.threads, self.bits, self.gpu)

    @cached_property
    def machine(self) -> MachineDevice:
        """The device whose launches and buffers are shown and counted."""
        return machine_of(self.backend, self.threads, self.gpu)

    @property
    def where(self) -> str:
        """The backend or the GPU, for captions."""
        return self.backend if self.device.is_cpu else f"cuda:{self.gpu}"

    def require_cpu(self, what: str) -> None:
        if not self.device.is_cpu:
            raise PreskError(None, f"{what} runs on the CPU: leave out {option('device')}")


@rare_collections()
def derived(core: Core, options: Options) -> Core:
    """The program in its mode, without `grad`."""
    result = differentiate(in_mode(core, options), options.remat)
    verify(result)
    return result


def in_mode(core: Core, options: Options) -> Core:
    return in_one_mode(core, training=options.mode == "training")


@dataclass(frozen=True)
class Growth:
    """A context that each call continues."""

    # Its number among the leaves of the arguments.
    leaf: int
    # The dimension of its last axis.
    length: str
    # The leaf that an encoder reads.
    source: int | None = None
    # Which graph: that of one text's new tokens, of several texts' newest, or of the source.
    part: Literal["incremental", "together", "encoding"] = "incremental"


@dataclass(frozen=True)
class Pipeline:
    """One entry of a checked program under one set of options.

    The stages import what they need, so that no backend loads another's modules.
    """

    core: Core
    entry: Entry
    options: Options = field(default_factory=Options)
    # The graphs and host programs made so far, which `with_threads` shares.
    _graphs: list[Trace] = field(default_factory=list, init=False, repr=False, compare=False)
    _incremental: dict[Growth, Trace] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    _hosts: dict[Hashable, HostProgram] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        if self.options.realization.matrices:
            spelled = with_matrices(self.options.realization, self.core, self.entry)
            object.__setattr__(self, "options", replace(self.options, realization=spelled))

    @property
    def realization(self) -> Realization:
        return self.options.realization

    def with_threads(self, threads: int | None) -> Pipeline:
        """No stage depends on the threads, so the two pipelines share them."""
        other = copy(self)
        object.__setattr__(other, "options", replace(self.options, threads=threads))
        return other

    @rare_collections()
    def value_vjp(self, wrt: Sequence[int], only: Sequence[str] | None = None) -> Pipeline:
        """The entry `(*args, cotangent) -> (value, (the cotangent of each argument in wrt))`.

        With `only`, the first of those cotangents is a flat tree of the leaves with these dotted
        paths, and machine backends spend nothing on the others.
        """
        entry, core = self.entry, in_mode(self.core, self.options)
        core, fn = with_value_vjp(core, entry.function, wrt, self.options.remat, only)
        seed = Parameter("cotangent", entry.binding.type(fn.params[-1].type))
        result = entry.binding.type(fn.result.type)
        derivative = replace(
            entry, function=fn.name, parameters=(*entry.parameters, seed), result=result
        )
        return Pipeline(core, derivative, self.options)

    def jvp(self, varied: tuple[int, ...]) -> Pipeline:
        """The entry `(*args, the tangent of each varied argument) -> (value, tangent)`."""
        entry = self.entry
        core, fn = with_jvp(self.differentiated, entry.function, varied)
        added = fn.params[len(entry.parameters) :]
        tangents = (Parameter("tangent", entry.binding.type(x.type)) for x in added)
        parameters, result = (*entry.parameters, *tangents), entry.binding.type(fn.result.type)
        pushed = replace(entry, function=fn.name, parameters=parameters, result=result)
        return Pipeline(core, pushed, self.options)

    def batched(self, positions: tuple[int, ...]) -> Pipeline:
        """The entry with a new first axis in the tensors of these arguments and of the result."""
        entry, name = self.entry, f"batch'{len(self.entry.dims)}"
        length = Dim.of(DimVar(name))
        prefix = entry.binding.prefix or Shape()
        core, fn = with_batched(self.differentiated, entry.function, prefix, positions, length)
        pairs = zip(entry.parameters, fn.params, strict=True)
        parameters = tuple(replace(old, type=entry.binding.type(new.type)) for old, new in pairs)
        dims, result = (*entry.dims, name), entry.binding.type(fn.result.type)
        whole = replace(entry, function=fn.name, dims=dims, parameters=parameters, result=result)
        return Pipeline(core, whole, self.options)

    @cached_property
    def differentiated(self) -> Core:
        return derived(self.core, self.options)

    @cached_property
    def rewritten(self) -> tuple[Core, Report]:
        from presk.core.passes.rewrite import rewrite

        roots, prices = [self.entry.function], self.options.prices
        core, report = rewrite(self.differentiated, roots, prices=prices)
        realization, plan = self.options.realization, self.options.plan
        typed = {x for x in (*realization.storage, *realization.accum) if "/%" in x}
        if sites := sorted(typed.union((*plan.layout, *plan.launches) if plan else ())):
            lets = ((fn.name, let) for fn in core.functions.values() for let in fn.body)
            moved = {
                let.derivation.site: site_name(name, let.var.id)
                for name, let in lets
                if let.derivation
            }
            notes = [
                f"`{x}` becomes `{moved[x]}`" if x in moved else f"`{x}` is gone" for x in sites
            ]
            what = "the realization types" if typed else "the plan lays out"
            opt = option("opt")
            advice = "type whole `functions` instead" if typed else f"drop {opt} or the plan"
            message = f"{what} sites by number, and {opt} renumbers them"
            raise PreskError(Code.E7002, message, notes=notes, help=advice)
        return core, report

    @property
    def final(self) -> Core:
        """The program that runs."""
        return self.rewritten[0] if self.options.opt else self.differentiated

    @cached_property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """Those of the realization. One that does not fit the program, or a plan, is refused."""
        machine = not self.options.device.is_exact
        realization, function = self.options.realization, self.entry.function
        warnings = check_sites(self.final, realization, machine=machine, entry=function)
        _ = self.planned, self._launches
        return tuple(warnings)

    @cached_property
    def planned(self) -> dict[str, Planned]:
        """The plan's layout of each site that has one."""
        plan = self.options.plan
        return planned_sites(self.final, self.options.realization, plan.layout) if plan else {}

    @property
    def _launches(self) -> LaunchLayouts:
        plan = self.options.plan
        return planned_launches(self.final, self.options.realization, plan.launches) if plan else {}

    @cached_property
    def layouts(self) -> Layouts:
        from presk.backends.cpu.layout.planned import Layouts
        from presk.backends.cpu.toolchain import vector_bytes

        of_nests = Layouts(self.planned, vector_bytes()) if self.planned else Layouts()
        return replace(of_nests, launches=self._launches)

    def traced(self, dims: Mapping[str, int] | None = None) -> Trace:
        """The graph that fixes the bits at these dimensions, symbolic in them if it can be."""
        from presk.lowering.graph.recall import Recompute
        from presk.lowering.graph.trace import trace

        fixed = dims if self.depends_on_dims else None
        for graph in () if fixed else self._graphs:
            if graph.serves(dims):
                return graph
        options, apart = self.options, self.planned.keys()
        again = Recompute.ELEMENTWISE if options.machine.keeps_scores else Recompute.SCORES
        with deep_stack(), rare_collections():
            graph = trace(
                self.final,
                self.entry,
                options.realization,
                recompute=again if options.merge else Recompute.NOTHING,
                dims=fixed,
                apart=apart,
                serving=dims,
            )
        if not fixed:
            self._graphs.append(graph)
        return graph

    def incremental(self, growth: Growth) -> Trace:
        """The graph with a key-value cache. Raises `NotCausal` if there can be none."""
        from presk.lowering.schedule.incremental import encoding, incremental
        from presk.lowering.schedule.together import together

        if growth not in self._incremental:
            derive = {"incremental": incremental, "together": together, "encoding": encoding}
            with deep_stack():
                self._incremental[growth] = derive[growth.part](
                    self.traced(), growth.leaf, growth.length, growth.source
                )
        return self._incremental[growth]

    def host(
        self,
        dims: Mapping[str, int] | None = None,
        updates: Updates | None = None,
        growth: Growth | None = None,
    ) -> HostProgram:
        """The host program. It serves all that its graph does, unless a layout needs a length."""
        graph = self.incremental(growth) if growth else self.traced(dims)
        key = tuple((updates or {}).items()), tuple(graph.assumed.items()), growth
        if key in self._hosts:
            return self._hosts[key]
        layouts = replace(self.layouts, dims=dims)
        program = self.assembled(graph, merge=self.options.merge, layouts=layouts, updates=updates)
        if not self.host_depends_on_dims:
            self._hosts[key] = program
        return program

    def assembled(
        self,
        graph: Trace,
        *,
        merge: bool,
        layouts: Layouts | None = None,
        updates: Updates | None = None,
    ) -> HostProgram:
        """The host program of any graph over the entry's arguments."""
        pairs = self._leaf_pairs(updates or {})
        with deep_stack(), rare_collections():
            return self.options.machine.assemble(graph, pairs, merge=merge, layouts=layouts)

    @property
    def depends_on_dims(self) -> bool:
        """Whether a sum is interleaved depends on its length."""
        return self.options.realization.order.kind == "interleaved"

    @property
    def host_depends_on_dims(self) -> bool:
        return self.depends_on_dims or any(site.depends_on_dims for site in self.planned.values())

    def _leaf_pairs(self, updates: Mapping[int, int]) -> dict[int, int]:
        if not updates:
            return {}
        assert isinstance(self.entry.result, TupleType)
        results = [0, *accumulate(len(leaves(ty)) for ty in self.entry.result.items)]
        arguments = [0, *accumulate(len(leaves(x.type)) for x in self.entry.parameters)]
        return {
            leaf: leaf - results[component] + arguments[position]
            for component, position in updates.items()
            for leaf in range(results[component], results[component + 1])
        }

    def executable(
        self, updates: Updates | None = None, progress: Progress | None = None
    ) -> Executable:
        """The entry on the device of the options. Kernels are built at the first call.

        `updates` maps components of the result, a tuple, to the prepared arguments whose arrays a
        machine backend overwrites with them. Such a call is never interrupted half-way.
        `progress` is told which fraction of a call of the reference is done.
        """
        _ = self.warnings
        return self.options.device.executable(self, updates, progress)

    def inspecting(self, graph: Trace, result: Type, *, merge: bool) -> Executable:
        """Runs a graph of the entry whose outputs, of the type `result`, are values inside it."""
        from presk.backends.machine import Machine

        device = self.options.machine
        runner = device.build(self.assembled(graph, merge=merge))
        return Machine(
            device, replace(self.entry, result=result), self.realization, lambda _: runner
        )
