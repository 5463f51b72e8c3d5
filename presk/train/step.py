"""The two compiled halves of a training step: the gradient, and the update.

They are apart so that a loss or gradient that is not finite can stop a run before its weights move.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from presk.call.compiler import Compiled, Compiler
from presk.call.dims import dimensions_of
from presk.compile import Options, Pipeline
from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Call, Core, site_name
from presk.passes.inference import without_dropout
from presk.realize.realization import Format, Realization
from presk.train import adamw
from presk.train.entries import entry_of
from presk.train.plan import Recipe
from presk.types import DimVar, TreeType

# The components of the update's result, and the arguments that they overwrite.
UPDATED = {0: 1, 1: 2}
WEIGHTS, MOMENTS = UPDATED.values()


def compile_gradient(compiler: Compiler, recipe: Recipe) -> Compiled:
    """The objective's arguments to `(loss, gradient, Σ gradient² in binary64)`."""
    entry, options = recipe.objective.entry, _objective_options(recipe)

    def make() -> Pipeline:
        objective = Pipeline(compiler.checked.core, entry, options)
        derivative = objective.value_vjp([0], only=recipe.trained)
        b = Builder()
        args = [b.param(parameter.type, parameter.name) for parameter in entry.parameters]
        call = Call(derivative.entry.function, derivative.entry.binding)
        loss, cotangents = b.unpack(b.bind(call, derivative.entry.result, *args, b.real(1)))
        gradient = b.project(cotangents, 0)
        result = b.tuple(loss, gradient, gradient.then(ops.SumSquares(binary64=True)))
        fn = b.finish(f"{entry.function}.train", result, [DimVar(name) for name in entry.dims])
        return replace(derivative, core=derivative.core.including([fn]), entry=entry_of(fn, entry))

    return compiler.compile(("gradient", entry, recipe.trained), options, make)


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


def compile_loss(compiler: Compiler, recipe: Recipe) -> Compiled:
    """The objective in inference mode, on the weights as training stores them."""
    entry, options = recipe.objective.entry, _objective_options(recipe)
    core = compiler.checked.core

    def make() -> Pipeline:
        # The realization may name derivatives and dropout's masks, which do not exist here.
        functions = without_dropout(core).functions
        sites = {site_name(name, let.var.id) for name, fn in functions.items() for let in fn.body}
        sites |= {f"{name}/{let.var.name}" for name, fn in functions.items() for let in fn.body}
        realization = _restricted(options.realization, {*functions, *sites}.__contains__)
        inference = replace(options, mode="inference", realization=realization, plan=None)
        return Pipeline(core, entry, inference)

    return compiler.compile(("loss", entry), options, make)


def _trained_tree(recipe: Recipe) -> TreeType:
    tree = ops.SelectLeaves(recipe.trained).infer(recipe.objective.tree)
    assert isinstance(tree, TreeType)
    return tree


def _objective_options(recipe: Recipe) -> Options:
    whole = recipe.options.realization
    own = _restricted(whole, lambda name: not _is_optimizer(name))
    params = _stored_as(recipe, recipe.paths, recipe.format, own.default)
    options = _laid_out(recipe.options, lambda name: not _is_optimizer(name))
    return replace(options, realization=replace(own, params=params))


def _update_options(recipe: Recipe) -> Options:
    whole = recipe.options.realization
    own = _restricted(whole, _is_optimizer)
    given = whole.default if recipe.replicas == 1 else recipe.sum_format
    params = _stored_as(recipe, list(recipe.trained), given, recipe.format)
    realization = replace(own, default=recipe.format, params=params, paths={})
    # The update's bracketing is part of its definition, so it is never rewritten.
    options = _laid_out(recipe.options, _is_optimizer)
    return replace(options, realization=realization, opt=False, remat="store")


def _laid_out(options: Options, keeps: Callable[[str], bool]) -> Options:
    """With the plan's layouts of one half of the step."""
    if options.plan is None:
        return options
    layout = {site: each for site, each in options.plan.layout.items() if keeps(site)}
    return replace(options, plan=replace(options.plan, layout=layout))


def _stored_as(
    recipe: Recipe, paths: list[str], format: Format, default: Format
) -> dict[str, Format]:
    """The `params` under which arrays that come in `format` are read where they lie."""
    if recipe.options.backend == "interp" or format in (default, Format.F64):
        return {}
    return dict.fromkeys(paths, format)


def _is_optimizer(name: str) -> bool:
    return name.partition("/")[0] in (adamw.STEP, adamw.RATE, adamw.INIT)


def _restricted(realization: Realization, keeps: Callable[[str], bool]) -> Realization:
    def kept(types: Mapping[str, Format]) -> dict[str, Format]:
        return {name: ty for name, ty in types.items() if keeps(name) and name != adamw.INIT}

    return replace(
        realization,
        functions=kept(realization.functions),
        storage=kept(realization.storage),
        accum=kept(realization.accum),
    )
