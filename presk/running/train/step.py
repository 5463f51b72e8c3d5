"""The two compiled halves of a training step: the gradient, and the update.

They are apart so that a loss or gradient that is not finite can stop a run before its weights move.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from presk.core import ops
from presk.core.builder import Builder
from presk.core.entry import Entry
from presk.core.ir import Call, Core
from presk.core.passes.auxiliary import loss_cotangent, with_still_aux
from presk.core.value import Value
from presk.data.listeners import Note
from presk.lowering.realize.realization import Realization
from presk.lowering.schedule.buffers import Buffer
from presk.running.call.compiler import Compiled, Compiler
from presk.running.call.dims import dimensions_of
from presk.running.pipeline import Options, Pipeline, in_mode
from presk.running.train import adamw
from presk.running.train.carrying import carried_over
from presk.running.train.entries import OPTIMIZER_ENTRIES, entry_of
from presk.running.train.objective import Objective
from presk.running.train.plan import Recipe, TrainingPlan
from presk.running.train.pooling import Pooled, Pooling, pool
from presk.types import DimVar, ScalarType, TreeType, TupleType
from presk.types.formats import Format

# The components of the update's result, and the arguments that they overwrite.
UPDATED = {0: 1, 1: 2}
WEIGHTS, MOMENTS = UPDATED.values()


def objective_core(compiler: Compiler, objective: Objective) -> Core:
    """The program in which the metrics have no derivative."""
    if (key := ("still", objective.entry)) not in compiler.derived:
        compiler.derived[key] = with_still_aux(compiler.checked.core, objective.entry.function)
    core: Core = compiler.derived[key]
    return core


def pooling_of(compiler: Compiler, objective: Objective) -> Pooling:
    if (key := ("pooling", objective.entry)) not in compiler.derived:
        compiler.derived[key] = pool(objective_core(compiler, objective), objective)
    pooling: Pooling = compiler.derived[key]
    return pooling


def pooled_shards(compiler: Compiler, recipe: Recipe) -> Pooled | None:
    """The objective as the shards of a step compute it, unless that is as it is written."""
    return pooling_of(compiler, recipe.objective).pooled if recipe.replicas > 1 else None


def note_mixing(compiler: Compiler, recipe: Recipe, note: Note) -> None:
    pooling = pooling_of(compiler, recipe.objective)
    for operation in pooling.mixing_metrics[:1]:
        note(f"a metric takes {operation} of one shard at a time, and is averaged over the shards")
    if mixing := pooling.mixing:
        note(
            f"the samples of a batch meet through {mixing[0]}, which sees one shard at a time, so "
            "steps depend on the replicas, and a held-out loss on the size of a shard"
        )


def compile_gradient(compiler: Compiler, recipe: Recipe) -> Compiled:
    """The objective's arguments to `(loss, gradient, Σ gradient² in binary64, metrics…)`.

    With `pooled_shards`, the number of shards and the totals follow those arguments.
    """
    options, pooled = _objective_options(recipe), pooled_shards(compiler, recipe)

    def make() -> Pipeline:
        entry = recipe.objective.entry
        core = objective_core(compiler, recipe.objective)
        derivative = Pipeline(core, entry, options).value_vjp([0], recipe.trained)
        if pooled:
            _ = derivative.warnings  # A realization that does not fit is refused in its own names.
            written, (core, entry) = derivative, _pooled_entry(pooled, entry, None)
            derivative = Pipeline(core, entry, options).value_vjp([0], recipe.trained)
            carried = carried_over(options, written.core, derivative.core, pooled.originals)
            derivative = replace(derivative, options=carried)
        b = Builder()
        args = [b.param(parameter.type, parameter.name) for parameter in entry.parameters]
        call = Call(derivative.entry.function, derivative.entry.binding)
        seed = loss_cotangent(b, entry.result)
        value, cotangents = b.unpack(b.bind(call, derivative.entry.result, *args, seed))
        loss, *metrics = _scalars(b, value)
        gradient = b.project(cotangents, 0)
        result = b.tuple(loss, gradient, gradient.then(ops.SumSquares(binary64=True)), *metrics)
        fn = b.finish(f"{entry.function}.train", result, [DimVar(name) for name in entry.dims])
        return replace(derivative, core=derivative.core.including([fn]), entry=entry_of(fn, entry))

    key = "gradient", recipe.objective.entry, recipe.trained, bool(pooled)
    return compiler.compile(key, options, make)


def compile_update(compiler: Compiler, recipe: Recipe) -> Compiled:
    """`adamw.step` on the flat tree of the trained leaves, which it overwrites."""
    entry, options = recipe.objective.entry, _update_options(recipe)
    tree = _trained_tree(recipe)
    form = adamw.Form.of(recipe.optimizer, recipe.undecayed, recipe.form)

    def make() -> Pipeline:
        dims = [DimVar(name) for name in dimensions_of(tree)]
        core = Core({}).including(adamw.trainer_functions(tree, dims, form))
        return Pipeline(core, entry_of(core[adamw.STEP], entry), options)

    return compiler.compile(("update", entry, tree, form), options, make, UPDATED)


def is_handed_over(gradient: Compiled, update: Compiled, plan: TrainingPlan) -> bool:
    """Whether a GPU's update reads the gradient as it is written, with no work for the host."""
    if plan.replicas > 1 or plan.options.device.is_cpu:
        return False
    written = gradient.pipeline.host(plan.dims).outputs[1 : 1 + len(plan.trained)]
    read = update.pipeline.host(plan.dims, update.updates).inputs
    pairs = zip(written, read, strict=False)
    return all(isinstance(x, Buffer) and y and x.dtype is y.dtype for x, y in pairs)


def compile_squares(compiler: Compiler, recipe: Recipe) -> Compiled:
    """The mean of the shards' gradients to Σ gradient² in binary64."""
    entry, tree = recipe.objective.entry, _trained_tree(recipe)
    realization = Realization(recipe.sum_format, order=recipe.options.realization.order)
    options = replace(recipe.options, realization=realization, opt=False, remat="store", plan=None)

    def make() -> Pipeline:
        b = Builder()
        result = b.param(tree, "g").then(ops.SumSquares(binary64=True))
        fn = b.finish("gradient.squares", result, [DimVar(name) for name in dimensions_of(tree)])
        return Pipeline(Core({}).including([fn]), entry_of(fn, entry), options)

    return compiler.compile(("squares", entry, tree), options, make)


def compile_loss(compiler: Compiler, recipe: Recipe, pooled: Pooled | None) -> Compiled:
    """The objective in inference mode, on the weights as training stores them."""
    options = replace(_objective_options(recipe), mode="inference")
    return _compile_forward(compiler, recipe, options, pooled, None)


def compile_rounds(
    compiler: Compiler, recipe: Recipe, pooled: Pooled | None, *, training: bool
) -> list[Compiled]:
    """For each round, the arguments of the pooled objective to that round's estimates."""
    options = _objective_options(recipe)
    options = options if training else replace(options, mode="inference")
    rounds = pooled.rounds if pooled else []
    return [_compile_forward(compiler, recipe, options, pooled, tuple(x)) for x in rounds]


def _compile_forward(
    compiler: Compiler,
    recipe: Recipe,
    options: Options,
    pooled: Pooled | None,
    estimates: tuple[int, ...] | None,
) -> Compiled:
    written, objective = objective_core(compiler, recipe.objective), recipe.objective.entry

    def make() -> Pipeline:
        core, entry = (
            _pooled_entry(pooled, objective, estimates) if pooled else (written, objective)
        )
        # The realization may name derivatives and dropout's masks, which need not exist here.
        originals, unplanned = pooled.originals if pooled else {}, replace(options, plan=None)
        carried = carried_over(unplanned, written, in_mode(core, options), originals)
        return Pipeline(core, entry, carried)

    return compiler.compile(("loss", objective, bool(pooled), estimates), options, make)


def _pooled_entry(
    pooled: Pooled, objective: Entry, estimates: tuple[int, ...] | None
) -> tuple[Core, Entry]:
    """It gives the estimates at these positions, or with `None` the objective's result."""
    b, types = Builder(), [total.type for total in pooled.totals]
    args = [b.param(parameter.type, parameter.name) for parameter in objective.parameters]
    args += [b.param(ScalarType.F64, "parts"), *(b.param(ty, "total") for ty in types)]
    ty = TupleType((objective.result, *types)) if types else objective.result
    whole = b.bind(Call(pooled.function, objective.binding), ty, *args)
    loss, *all_estimates = b.unpack(whole) if types else [whole]
    result = loss if estimates is None else b.tuple(*(all_estimates[k] for k in estimates))
    fn = b.finish(f"{pooled.function}.entry", result, [DimVar(name) for name in objective.dims])
    return pooled.core.including([fn]), entry_of(fn, objective)


def _scalars(b: Builder, value: Value) -> list[Value]:
    if not isinstance(value.type, TupleType):
        return [value]
    return [scalar for part in b.unpack(value) for scalar in _scalars(b, part)]


def _trained_tree(recipe: Recipe) -> TreeType:
    tree = ops.SelectLeaves(recipe.trained).infer(recipe.objective.tree)
    assert isinstance(tree, TreeType)
    return tree


def _objective_options(recipe: Recipe) -> Options:
    options = _of_one_half(recipe.options, is_update=False)
    params = _stored_as(recipe, recipe.paths, recipe.format, options.realization.default)
    return replace(options, realization=replace(options.realization, params=params))


def _update_options(recipe: Recipe) -> Options:
    options = _of_one_half(recipe.options, is_update=True)
    arriving = options.realization.default if recipe.replicas == 1 else recipe.sum_format
    params = _stored_as(recipe, list(recipe.trained), arriving, recipe.format)
    realization = replace(options.realization, default=recipe.format, params=params, paths={})
    # The update's bracketing is part of its definition, so it is never rewritten.
    return replace(options, realization=realization, opt=False, remat="store")


def _of_one_half(options: Options, *, is_update: bool) -> Options:
    """Without the types and the layouts that are stated for the other half of the step."""

    def is_own(name: str) -> bool:
        return (name.partition("/")[0] in OPTIMIZER_ENTRIES) == is_update

    def kept(types: Mapping[str, Format]) -> dict[str, Format]:
        return {name: ty for name, ty in types.items() if is_own(name) and name != adamw.INIT}

    whole, plan = options.realization, options.plan
    own = replace(
        whole, functions=kept(whole.functions), storage=kept(whole.storage), accum=kept(whole.accum)
    )
    if plan is not None:
        layouts = {site: layout for site, layout in plan.layout.items() if is_own(site)}
        plan = replace(plan, layout=layouts)
    return replace(options, realization=own, plan=plan)


def _stored_as(
    recipe: Recipe, paths: list[str], format: Format, default: Format
) -> dict[str, Format]:
    """The `params` under which arrays that come in `format` are read where they lie."""
    if recipe.options.device.is_exact or format in (default, Format.F64):
        return {}
    return dict.fromkeys(paths, format)
