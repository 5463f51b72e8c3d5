"""What a run is to do: the program's blocks under the caller's settings, checked in full."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from presk.data.files import StrPath
from presk.data.keys import seed_key
from presk.data.listeners import Note
from presk.data.state import Run, State, read_state
from presk.data.synthesize import initialize
from presk.data.weights import bare_name
from presk.diag import Code, PreskError, counted
from presk.diag.spelling import option
from presk.language.front import Checked
from presk.language.front.blocks import Checkpoint, Optimizer, Training
from presk.lowering.realize import file as realization_file
from presk.lowering.realize.parameters import require_master_weights
from presk.running.call.dims import check_known, complete, given_dims
from presk.running.call.inputs import check_room
from presk.running.call.numbers import natural, one_of, seed_of
from presk.running.call.settings import name_of, path_of
from presk.running.call.values import by_path
from presk.running.call.weights import Weights, closed_tree, load_weights, weights_dims
from presk.running.pipeline import Options
from presk.running.train import optimizer as optimizers
from presk.running.train.adamw import FORM_NAMES, FormName
from presk.running.train.objective import Objective, sample_type, with_shard_size
from presk.running.train.samples import Batching, Samples, open_samples
from presk.types import Binding, TreeType, leaves
from presk.types.formats import Format

Patterns = str | Iterable[str]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a caller may say about a run. `None` leaves a setting to the program's blocks."""

    objective: str | None = None
    dims: Mapping[str, int] | None = None
    params: Weights | None = None
    data: Any = None
    valid: Any = None
    eval_every: int | None = None
    batch: int | None = None
    shuffle: int | bool | None = None
    epochs: int | None = None
    steps: int | None = None
    seed: int = 0
    optimizer: Mapping[str, Any] | None = None
    train: Patterns | None = None
    no_decay: Patterns | None = None
    checkpoint: Checkpoint | None = None
    resume: StrPath | None = None
    adamw: str = "direct"
    replicas: int | None = None


@dataclass(frozen=True)
class Recipe:
    """What a step computes, whatever the data. `trained` and `undecayed` are paths.

    A batch is cut into `replicas` shards, and a call of the objective sees one of them.
    """

    objective: Objective
    options: Options
    optimizer: Optimizer
    trained: tuple[str, ...]
    undecayed: tuple[str, ...]
    form: FormName
    replicas: int

    @property
    def paths(self) -> list[str]:
        return [leaf.path for leaf in leaves(self.objective.tree)]

    @property
    def format(self) -> Format:
        """The type of the weights and the moments, in memory or, on the reference, when saved."""
        return _storage(self.options)

    @property
    def largest_norm(self) -> float:
        """Of a gradient. An infinite norm or second moment would stop its weights for good."""
        largest = 2.0**1023 if self.format is Format.F64 else 2.0**127
        clip, root = self.optimizer.grad_clip, math.sqrt(largest)
        return largest if clip is not None and clip < root else root

    @property
    def sum_format(self) -> Format:
        """The type in which a machine backend adds the shards' gradients."""
        return self.options.realization.default.arithmetic


@dataclass(frozen=True)
class TrainingPlan(Recipe):
    """`total` is the schedule's horizon, and the run ends after `steps`.

    `dims` are those of one shard, and `given` holds the dimensions that the caller fixed.
    """

    samples: Samples
    batching: Batching
    given: dict[str, int]
    dims: dict[str, int]
    tree: TreeType
    seed: int
    total: int
    steps: int

    @property
    def shard_size(self) -> int:
        return self.batching.size // self.replicas

    @property
    def learning(self) -> dict[str, Any]:
        """What a state's run digest covers.

        States outlive releases, so nothing here may change for a run that exists: a new setting
        adds its key only when it is used, as `frozen`, `no_decay` and `replicas` do.
        """
        numbers, batching = Binding.numbers(self.dims), self.batching
        samples = [sample_type(numbers.tensor(ty)) for ty in self.objective.tensors]
        frozen = [path for path in self.paths if path not in self.trained]
        replicas = self.replicas if self.replicas > 1 else None
        optional = {"frozen": frozen, "no_decay": list(self.undecayed), "replicas": replicas}
        return {
            "objective": self.objective.entry.name,
            "optimizer": optimizers.as_json(self.optimizer),
            "form": self.form,
            "pipeline": {
                "batch": batching.size,
                "shuffle": batching.shuffle,
                "take": batching.take,
            },
            "sample": [str(ty) for ty in samples],
            "realization": realization_file.as_json(self.options.realization),
        } | {key: value for key, value in optional.items() if value}

    @property
    def identity(self) -> Run:
        """What a state must belong to, if it is to continue this run."""
        encoding, count = self.format, self.samples.count
        return Run(self.tree, encoding, self.total, self.seed, count, self.learning, self.trained)


def make_recipe(checked: Checked, settings: Settings, options: Options) -> Recipe:
    block = checked.training
    objective = Objective.of(checked.entry(_objective_name(block, settings)))
    require_master_weights(options.realization)
    base = block.optimizer if block else checked.optimizer or Optimizer()
    optimizer = optimizers.overridden(base, settings.optimizer)
    form = one_of(settings.adamw, "`adamw`", FORM_NAMES)
    optimizers.check_moments(optimizer, _storage(options))
    if form == "folded32":
        optimizers.check_moments(optimizer, Format.F32)
    replicas = 1 if settings.replicas is None else natural(settings.replicas, "`replicas`", 1)
    trained, undecayed = _leaf_groups(objective.tree, block or base, settings)
    return Recipe(objective, options, optimizer, trained, undecayed, form, replicas)


def make_plan(checked: Checked, settings: Settings, options: Options) -> TrainingPlan:
    block, recipe = checked.training, make_recipe(checked, settings, options)
    objective, seed = recipe.objective, seed_of(settings.seed)
    entry = objective.entry

    given = given_dims(settings.dims)
    check_known(given, entry.dims, f"`{entry.name}`")
    dims = weights_dims(objective.tree, settings.params, given, "params")
    batching = _batching(block, settings, objective, dims, seed)
    dims = with_shard_size(objective, dims, batching.size, recipe.replicas)
    samples = open_samples(_data(block, settings), "data", objective, dims)
    dims = complete(checked.core, entry, samples.dims)
    total, steps = _horizon(block, settings, _batches_per_epoch(batching, samples))
    return TrainingPlan(
        **vars(recipe),
        samples=samples,
        batching=batching,
        given=given,
        dims=dims,
        tree=closed_tree(objective.tree, dims),
        seed=seed,
        total=total,
        steps=steps,
    )


def initial_weights(plan: TrainingPlan, settings: Settings, note: Note) -> Any:
    """The tree that a run starts from, unless it resumes."""
    check_room([plan.tree], f"the parameters of `{bare_name(plan.tree)}`")
    if settings.params is None:
        return initialize(plan.tree, seed_key(plan.seed))
    return load_weights(plan.objective.tree, settings.params, plan.dims, "params", note)


def starting_state(plan: TrainingPlan, settings: Settings, note: Note) -> tuple[State, str]:
    """With where it comes from, in words."""
    if settings.resume is not None:
        path = path_of(settings.resume, "`resume`")
        return read_state(path, plan.identity), f"resumed from {path}"
    if settings.params is None:
        origin = f"initialised from seed {plan.seed}"
    else:
        origin = f"started from given weights, with seed {plan.seed}"
    weights = by_path(initial_weights(plan, settings, note))
    zeros = [np.zeros(weights[path].shape, np.float32) for path in plan.trained]
    return State(0, list(weights.values()), zeros, zeros), origin


def _storage(options: Options) -> Format:
    is_exact = options.device.is_exact
    return Format.F64 if is_exact else optimizers.storage_format(options.realization)


def _objective_name(block: Training | None, settings: Settings) -> str:
    if settings.objective is not None:
        return name_of(settings.objective, "`objective`")
    if block is None:
        advice = f"name the function to minimise with {option('objective')}"
        raise PreskError(None, "the program has no `training run`", help=advice)
    return block.objective


def _data(block: Training | None, settings: Settings) -> Any:
    if settings.data is not None:
        return settings.data
    if block is None or block.data is None:
        advice = f"give {option('data')}"
        raise PreskError(None, "there is no data to train on", help=advice)
    return block.data.path


def _leaf_groups(
    tree: TreeType, block: Training | Optimizer, settings: Settings
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The paths that are trained, and those among them that do not decay."""
    paths = [leaf.path for leaf in leaves(tree)]
    train = block.train if settings.train is None else settings.train
    no_decay = block.no_decay if settings.no_decay is None else settings.no_decay
    trained = paths if train is None else optimizers.matching(paths, train, "train")
    if not trained:
        raise PreskError(Code.E7001, f"no parameter of `{tree}` is left to train")
    undecayed = optimizers.matching(paths, no_decay, "no_decay")
    return tuple(trained), tuple(path for path in undecayed if path in trained)


def _batching(
    block: Training | None,
    settings: Settings,
    objective: Objective,
    dims: Mapping[str, int],
    seed: int,
) -> Batching:
    data = block.data if block else None
    length = Binding.numbers(dims).dim(objective.batch_axes[0].length)
    if settings.batch is not None:
        size = settings.batch
    elif length.is_constant:
        size = int(length.constant)
    elif data is not None:
        size = data.batch
    else:
        advice = f"give {option('batch')}"
        raise PreskError(None, "the size of a batch is not known", help=advice)
    match settings.shuffle:
        case None:
            shuffle = data.shuffle if data else seed
        case bool() | np.bool_() as wanted:
            shuffle = seed if wanted else None
        case number:
            shuffle = seed_of(number, "`shuffle`")
    return Batching(natural(size, "`batch`", 1), shuffle, data.take if data else None)


def _batches_per_epoch(batching: Batching, samples: Samples) -> int:
    if batching.take == 0:
        raise PreskError(Code.E9003, "`take(n = 0)` leaves no batch to train on")
    if samples.count < batching.size:
        message = f"{samples.name} has {counted(samples.count, 'sample')}"
        raise PreskError(Code.E9003, f"{message}, which is less than one batch of {batching.size}")
    return batching.per_epoch(samples.count)


def _horizon(block: Training | None, settings: Settings, per_epoch: int) -> tuple[int, int]:
    """The horizon, and the steps that are taken. Without `epochs`, `steps` repeats them."""
    steps = None if settings.steps is None else max(natural(settings.steps, "`steps`"), 1)
    if settings.epochs is None and steps is not None:
        return steps, steps
    epochs = (block.epochs if block else 1) if settings.epochs is None else settings.epochs
    available = natural(natural(epochs, "`epochs`") * per_epoch, "the number of steps")
    total = max(available, 1) if steps is None else steps
    return total, min(total, available)
