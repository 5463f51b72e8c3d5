"""The two compiled halves of a training step: the gradient, and the update.

They are apart so that a loss or gradient that is not finite can stop a run before its weights move.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from presk.core import ops
from presk.core.builder import Builder
from presk.core.entry import Entry
from presk.core.ir import Call, Core, Function
from presk.core.passes.auxiliary import loss_cotangent, with_still_aux
from presk.core.passes.buffers import with_updates
from presk.core.value import Value
from presk.data.listeners import Note
from presk.lowering.realize.realization import Realization
from presk.lowering.schedule.buffers import Buffer
from presk.running.call.compiler import Compiled, Compiler
from presk.running.call.dims import dimensions_of
from presk.running.pipeline import Options, Pipeline, in_mode
from presk.running.train.applying import Leaves
from presk.running.train.buffers import computing_buffers_in
from presk.running.train.carrying import carried_over
from presk.running.train.entries import entry_of
from presk.running.train.objective import Objective
from presk.running.train.plan import Recipe, TrainingPlan
from presk.running.train.pooling import Pooled, Pooling, pool
from presk.running.train.update import NORM, Update, function_names
from presk.types import Binding, DimVar, ScalarType, TupleType
from presk.types.formats import Format

# The components of the update's result, and the arguments that they overwrite.
UPDATED = {0: 1, 1: 2}
WEIGHTS, KEPT = UPDATED.values()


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

    The gradient's flat tree ends with the next values of the buffers. With `pooled_shards`, the
    number of shards and the totals follow those arguments. A loss's scale comes last.
    """
    options, pooled = _objective_options(recipe), pooled_shards(compiler, recipe)
    buffers, is_scaled = recipe.update.buffers, recipe.loss_scale is not None

    def differentiated(core: Core, entry: Entry, options: Options) -> Pipeline:
        core, entry = with_updates(core, entry) if buffers else (core, entry)
        return Pipeline(core, entry, options).value_vjp([0], recipe.trained)

    def make() -> Pipeline:
        entry = recipe.objective.entry
        core = objective_core(compiler, recipe.objective)
        own = computing_buffers_in(recipe.format, options, core, entry) if buffers else options
        derivative = differentiated(core, entry, own)
        if pooled:
            _ = derivative.warnings  # A realization that does not fit is refused in its own names.
            written, (core, entry) = derivative, _pooled_entry(pooled, entry, None)
            derivative = differentiated(core, entry, own)
            carried = carried_over(own, written.core, derivative.core, pooled.originals)
            derivative = replace(derivative, options=carried)
        b = Builder()
        args = [b.param(parameter.type, parameter.name) for parameter in entry.parameters]
        call = Call(derivative.entry.function, derivative.entry.binding)
        scale = b.param(ScalarType.F64, "scale").then(ops.Real()) if is_scaled else None
        seed = loss_cotangent(b, derivative.entry.parameters[-1].type, scale)
        value, cotangents = b.unpack(b.bind(call, derivative.entry.result, *args, seed))
        value, *following = b.unpack(value) if buffers else [value]
        loss, *metrics = _scalars(b, value)
        gradient = b.project(cotangents, 0)
        gradient = gradient * (b.real(1) / scale) if scale else gradient
        squares, joined = (
            gradient.then(ops.SumSquares(binary64=True)),
            Leaves(b, recipe.objective.tree),
        )
        for tree in (gradient, *following):
            joined.put_tree(tree)
        result = b.tuple(loss, joined.tree(recipe.moved), squares, *metrics)
        fn = b.finish(f"{entry.function}.train", result, [DimVar(name) for name in entry.dims])
        if is_scaled:  # Without its scale, the gradient would be lost in a narrow default.
            realization = derivative.realization
            functions = {**realization.functions, fn.name: recipe.sum_format}
            wide = replace(
                derivative.options, realization=replace(realization, functions=functions)
            )
            derivative = replace(derivative, options=wide)
        return replace(derivative, core=derivative.core.including([fn]), entry=entry_of(fn, entry))

    key = "gradient", recipe.objective.entry, recipe.trained, bool(pooled), is_scaled
    return compiler.compile(key, options, make)


def compile_update(compiler: Compiler, recipe: Recipe, code: Update | None = None) -> Compiled:
    """It overwrites the weights and the state. `code` takes the place of the recipe's own."""
    update = code or recipe.update
    options = _update_options(recipe, update)

    def make() -> Pipeline:
        return Pipeline(update.core, _own_entry(update.core[update.step_name]), options)

    return compiler.compile(("update", update), options, make, UPDATED)


def compile_initial(compiler: Compiler, recipe: Recipe, code: Update | None = None) -> Compiled:
    """It overwrites the state with its first value."""
    update = code or recipe.update
    options = _plain_options(recipe, recipe.format)

    def make() -> Pipeline:
        return Pipeline(update.initial, _own_entry(update.initial[update.init_name]), options)

    return compiler.compile(("initial", update), options, make, {0: 1})


def _own_entry(fn: Function) -> Entry:
    """It needs only the dimensions of the weights."""
    names = tuple(var.name for var in fn.dims)
    return entry_of(fn, Entry(fn.name, fn.name, names, Binding(), (), fn.result.type))


def _plain_options(recipe: Recipe, format: Format) -> Options:
    realization = Realization(format, order=recipe.options.realization.order)
    return replace(recipe.options, realization=realization, opt=False, remat="store", plan=None)


def is_handed_over(gradient: Compiled, update: Compiled, plan: TrainingPlan) -> bool:
    """Whether a GPU's update reads the gradient as it is written, with no work for the host."""
    if plan.replicas > 1 or plan.options.device.is_cpu:
        return False
    written = gradient.pipeline.host(plan.dims).outputs[1 : 1 + len(plan.moved)]
    read = update.pipeline.host(plan.dims, update.updates).inputs
    pairs = zip(written, read, strict=False)
    return all(isinstance(x, Buffer) and y and x.dtype is y.format for x, y in pairs)


def compile_squares(
    compiler: Compiler, recipe: Recipe, apart: Sequence[str] | None = None
) -> Compiled:
    """The shards' mean gradient to Σ gradient² in binary64, or to that of each leaf `apart`."""
    tree = ops.SelectLeaves(tuple(apart or recipe.trained)).infer(recipe.objective.tree)
    options = _plain_options(recipe, recipe.sum_format)

    def make() -> Pipeline:
        b, squares = Builder(), ops.SumSquares(binary64=True)
        g = b.param(tree, "g")
        result = (
            b.tuple(*(b.field(g, x).then(squares) for x in apart)) if apart else g.then(squares)
        )
        fn = b.finish("gradient.squares", result, [DimVar(name) for name in dimensions_of(tree)])
        return Pipeline(Core({}).including([fn]), _own_entry(fn), options)

    return compiler.compile(("squares", tree, bool(apart)), options, make)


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


def _objective_options(recipe: Recipe) -> Options:
    options = _of_one_half(recipe, is_update=False)
    params = _stored_as(recipe, recipe.paths, recipe.format, options.realization.default)
    return replace(options, realization=replace(options.realization, params=params))


def _update_options(recipe: Recipe, update: Update) -> Options:
    options = _of_one_half(recipe, is_update=True)
    params = _stored_as(recipe, recipe.trained, options.realization.default, recipe.format)
    if recipe.replicas > 1 or recipe.loss_scale:
        # A sum is read as it is, so that the norm that clips it is the one that the host finds.
        is_own = recipe.options.device.is_exact or recipe.sum_format is recipe.format
        params = {} if is_own else dict.fromkeys(recipe.moved, recipe.sum_format)
    params |= {NORM: Format.F64} if NORM in dict(update.gradient_type.fields) else {}
    # A function that is called for a tensor rounds only its results, as a rounding group does.
    inner = (name for name in update.core.functions if name not in function_names(update.kind))
    wide = dict.fromkeys(inner if recipe.format.is_narrow else (), recipe.format.arithmetic)
    realization = replace(options.realization, functions={**wide, **options.realization.functions})
    realization = replace(realization, default=recipe.format, params=params, paths={})
    realization = replace(realization, products=None, product_paths={})
    # The update's bracketing is part of its definition, so it is never rewritten.
    return replace(options, realization=realization, opt=False, remat="store")


def _of_one_half(recipe: Recipe, *, is_update: bool) -> Options:
    """Without the types and the layouts that are stated for the other half of the step."""
    options, update = recipe.options, recipe.update

    def is_own(name: str) -> bool:
        return update.owns(name.partition("/")[0]) == is_update

    def kept(types: Mapping[str, Format]) -> dict[str, Format]:
        return {name: ty for name, ty in types.items() if is_own(name) and name != update.init_name}

    whole, plan = options.realization, options.plan
    own = replace(
        whole, functions=kept(whole.functions), storage=kept(whole.storage), accum=kept(whole.accum)
    )
    if plan is not None:
        layouts = {site: layout for site, layout in plan.layout.items() if is_own(site)}
        launches = {site: stages for site, stages in plan.launches.items() if is_own(site)}
        plan = replace(plan, layout=layouts, launches=launches)
    return replace(options, realization=own, plan=plan)


def _stored_as(
    recipe: Recipe, paths: Sequence[str], format: Format, default: Format
) -> dict[str, Format]:
    """The `params` under which arrays that come in `format` are read where they lie."""
    if recipe.options.device.is_exact or format in (default, Format.F64):
        return {}
    return dict.fromkeys(paths, format)
