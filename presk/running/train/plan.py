"""What a run is to do: the program's blocks under the caller's settings, checked in full."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from presk.data.files import StrPath
from presk.data.keys import seed_key
from presk.data.leaf_table import Shapes, shapes_of
from presk.data.listeners import Note
from presk.data.state import Run, State, read_state
from presk.data.synthesize import initialize
from presk.data.weights import bare_name
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.language.front import Checked
from presk.language.front.blocks import Checkpoint, Optimizer, Training
from presk.language.front.blocks.groups import Numbers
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
from presk.running.train.batches import BatchReader
from presk.running.train.buffers import updated_buffers
from presk.running.train.feeds import Feed, FunctionFeed, IterableFeed, SampleFeed
from presk.running.train.folded import FORM_NAMES, FormName
from presk.running.train.loss_scale import KEPT, LossScale, Scaler, loss_scale_of
from presk.running.train.objective import Objective, sample_type, with_shard_size
from presk.running.train.samples import Batching, Samples, open_samples
from presk.running.train.scalars import StepScalars, make_update
from presk.running.train.streams import Stream, as_stream, has_epochs
from presk.running.train.update import Update
from presk.types import Binding, TreeType, buffer_paths, leaves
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
    groups: Mapping[str, Mapping[str, Any]] | None = None
    ema: float | bool | None = None
    train: Patterns | None = None
    no_decay: Patterns | None = None
    checkpoint: Checkpoint | None = None
    resume: StrPath | None = None
    adamw: str = "direct"
    replicas: int | None = None
    log: StrPath | None = None
    loss_scale: float | bool | None = None
    loss_scale_every: int | None = None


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
    update: Update
    numbers: Numbers
    loss_scale: LossScale | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        realization = optimizers.for_kind(self.options.realization, self.optimizer.name)
        if realization is not self.options.realization:
            object.__setattr__(self, "options", replace(self.options, realization=realization))

    @property
    def moved(self) -> tuple[str, ...]:
        """The paths that an update overwrites: those that are trained, and then the buffers."""
        return (*self.trained, *self.update.buffers)

    @property
    def paths(self) -> list[str]:
        return [leaf.path for leaf in leaves(self.objective.tree)]

    @cached_property
    def format(self) -> Format:
        """The type of the weights and the state, in memory or, on the reference, when saved."""
        if self.options.device.is_exact:
            return Format.F64
        return optimizers.storage_format(self.options.realization, self.optimizer.name)

    @cached_property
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

    `dims` are those of a shard of the first batch, and `given` those that the caller fixed.
    """

    feed: Feed
    given: dict[str, int]
    dims: dict[str, int]
    tree: TreeType
    seed: int
    total: int
    steps: int

    @property
    def shard_size(self) -> int:
        return self.feed.size // self.replicas

    @property
    def samples(self) -> Samples:
        return self._sample_feed.samples

    @property
    def batching(self) -> Batching:
        return self._sample_feed.batching

    @property
    def _sample_feed(self) -> SampleFeed:
        if not isinstance(self.feed, SampleFeed):
            message = f"this needs samples in a file, and not {self.feed.description}"
            raise PreskError(None, message, help="`presk data` writes such a file")
        return self.feed

    @property
    def learning(self) -> dict[str, Any]:
        """What a state's run digest covers.

        States outlive releases, so nothing here may change for a run that exists: a new setting
        adds its key only when it is used, as `frozen`, `no_decay` and `replicas` do.
        """
        data: dict[str, Any] = {"pipeline": "batches"}
        if isinstance(self.feed, SampleFeed):
            numbers, batching = Binding.numbers(self.dims), self.batching
            pipeline = {"batch": batching.size, "shuffle": batching.shuffle, "take": batching.take}
            samples = [str(sample_type(numbers.tensor(ty))) for ty in self.objective.tensors]
            data = {"pipeline": pipeline, "sample": samples}
        frozen = [path for path in self.paths if path not in self.trained]
        replicas = self.replicas if self.replicas > 1 else None
        optional = {"frozen": frozen, "no_decay": list(self.undecayed), "replicas": replicas}
        scaling = {"loss_scale": asdict(self.loss_scale)} if self.loss_scale else {}
        return {
            "objective": self.objective.entry.name,
            "optimizer": optimizers.as_json(self.optimizer),
            "form": self.form,
            **data,
            "realization": realization_file.as_json(self.options.realization),
            **scaling,
        } | {key: value for key, value in optional.items() if value}

    @property
    def identity(self) -> Run:
        """What a state must belong to, if it is to continue this run."""
        encoding = self.format
        count = self.samples.count if isinstance(self.feed, SampleFeed) else 0
        kept = shapes_of(Binding.numbers(self.dims).type(self.update.state_type))
        kept = {**kept, KEPT: (len(Scaler._fields),)} if self.loss_scale else kept
        return Run(self.tree, encoding, self.total, self.seed, count, self.learning, kept)

    @property
    def moved_shapes(self) -> Shapes:
        shapes = shapes_of(self.tree)
        return {path: shapes[path] for path in self.moved}

    def scalars(self) -> StepScalars:
        return StepScalars(self.optimizer, self.numbers, self.form, self.total)


def make_recipe(checked: Checked, settings: Settings, options: Options) -> Recipe:
    block = checked.training
    objective = Objective.of(checked.entry(_objective_name(block, settings)))
    require_master_weights(options.realization)
    optimizer = optimizers.overridden(checked, settings.optimizer, settings.groups, settings.ema)
    form = one_of(settings.adamw, "`adamw`", FORM_NAMES)
    replicas = 1 if settings.replicas is None else natural(settings.replicas, "`replicas`", 1)
    if replicas > 1:
        objective.require_samples("replicas would cut", "join more graphs in one batch instead")
    trained, undecayed = _leaf_groups(objective.tree, block or optimizer, settings)
    buffers = updated_buffers(checked.core, objective.entry)
    update = make_update(optimizer, objective.tree, trained, undecayed, buffers, form)
    recipe = Recipe(objective, options, optimizer, trained, undecayed, form, replicas, *update)
    for format in (recipe.format, *[Format.F32] * (form == "folded32")):
        optimizers.check_numbers(*update, format)
    stated = settings.loss_scale, settings.loss_scale_every
    return replace(recipe, loss_scale=loss_scale_of(*stated, options.realization, recipe.format))


def make_plan(checked: Checked, settings: Settings, options: Options) -> TrainingPlan:
    block, recipe = checked.training, make_recipe(checked, settings, options)
    objective, seed = recipe.objective, seed_of(settings.seed)
    entry = objective.entry

    given = given_dims(settings.dims)
    check_known(given, entry.dims, f"`{entry.name}`")
    dims = weights_dims(objective.tree, settings.params, given, "params")
    data, epochs = _data(block, settings), _epochs(block, settings)
    if (stream := as_stream(data, objective, "data")) is None:
        objective.require_samples("samples need", "give `data` as an iterable of batches")
        batching = _batching(block, settings, objective, dims, seed)
        dims = with_shard_size(objective, dims, batching.size, recipe.replicas)
        samples = open_samples(data, "data", objective, dims)
        dims = complete(checked.core, entry, samples.dims)
        feed: Feed = SampleFeed(samples, batching, dims, recipe.replicas)
    else:
        read = BatchReader(checked.core, objective, dims, recipe.replicas)
        feed = _stream_feed(stream, settings, epochs, read)
    total, steps = _horizon(settings, epochs if has_epochs(data) else None, feed)
    return TrainingPlan(
        **vars(recipe),
        feed=feed,
        given=given,
        dims=feed.dims,
        tree=closed_tree(objective.tree, feed.dims),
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
    """With where it comes from, in words. A fresh one has only weights."""
    if settings.resume is not None:
        path = path_of(settings.resume, "`resume`")
        return read_state(path, plan.identity), f"resumed from {path}"
    if settings.params is None:
        origin = f"initialised from seed {plan.seed}"
    else:
        origin = f"started from given weights, with seed {plan.seed}"
    weights = by_path(initial_weights(plan, settings, note))
    return State(0, list(weights.values()), {}), origin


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
    buffers = set(buffer_paths(tree))
    trained = [path for path in trained if path not in buffers]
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


def _stream_feed(stream: Stream, settings: Settings, epochs: int | None, read: BatchReader) -> Feed:
    for name in ("batch", "shuffle"):
        if getattr(settings, name) is not None:
            message = f"{option(name)} applies to samples, and {option('data')} gives whole batches"
            raise PreskError(None, message, help=f"drop {option(name)}")
    if not has_epochs(stream) and settings.epochs not in (None, 1):
        message = f"a function or an iterator as {option('data')} has no epochs to repeat"
        raise PreskError(None, message, help=f"give {option('steps')}, or a list or a loader")
    if isinstance(stream, Iterable):
        return IterableFeed(stream, epochs if has_epochs(stream) else 1, read)
    return FunctionFeed(stream, read)


def _epochs(block: Training | None, settings: Settings) -> int | None:
    """`None` repeats them for as long as `steps` needs."""
    if settings.epochs is not None:
        return natural(settings.epochs, "`epochs`")
    return None if settings.steps is not None else block.epochs if block else 1


def _horizon(settings: Settings, epochs: int | None, feed: Feed) -> tuple[int, int]:
    """The horizon, and the steps that are taken unless the data ends."""
    steps = None if settings.steps is None else max(natural(settings.steps, "`steps`"), 1)
    if steps is not None and (epochs is None or feed.per_epoch is None):
        return steps, 0 if epochs == 0 else steps
    if feed.per_epoch is None:
        message = f"the schedule needs the run's length, which {option('data')} does not tell"
        raise PreskError(None, message, help=f"give {option('steps')}")
    available = natural((1 if epochs is None else epochs) * feed.per_epoch, "the number of steps")
    total = max(available, 1) if steps is None else steps
    return total, min(total, available)
