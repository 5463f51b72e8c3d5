"""The training loop, as an iterator that takes one step at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from presk.backends.device import RESIDENT, Executable
from presk.backends.devices import CudaDevice
from presk.backends.interrupts import uninterrupted
from presk.data.files import StrPath, together
from presk.data.keys import child, seed_key, split
from presk.data.listeners import Note
from presk.data.reals import convert, widen
from presk.data.state import State, write_state
from presk.data.weights import bare_name, write_weights
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.running.call.arrays import Array, number
from presk.running.call.compiler import Compiler
from presk.running.call.numbers import natural
from presk.running.call.options import describe
from presk.running.call.settings import path_of
from presk.running.call.values import writer
from presk.running.pipeline import Options
from presk.running.train import loss_scale, optimizer
from presk.running.train.batches import naming
from presk.running.train.divergence import require_finite_step, require_finite_weights
from presk.running.train.feeds import Drawn
from presk.running.train.folder import AVERAGED, RunFolder
from presk.running.train.footprint import require_room
from presk.running.train.learner import make_learner
from presk.running.train.logs import LogError, open_log
from presk.running.train.metrics import COLUMNS, HELD_OUT, metric_names
from presk.running.train.plan import Settings, make_plan, starting_state
from presk.running.train.processes import Processes
from presk.running.train.replicas import Accumulator, check_shares
from presk.running.train.step import (
    compile_gradient,
    compile_rounds,
    is_handed_over,
    note_mixing,
    pooled_shards,
)
from presk.running.train.totals import Part, find_totals
from presk.running.train.update import AVERAGE
from presk.running.train.validation import Validation
from presk.types import unflatten
from presk.types.leaves import build, outline

EVAL_EVERY = 100
FINAL = "final"

Record = dict[str, Any]


class Trainer:
    """Each `next` takes one step, and yields its record of the log.

    `params`, `step` and `log` always describe the last whole step. After an interrupt or an error,
    iterating again goes on from there, and ends in the bytes of an uninterrupted run. `steps` is
    the step at which the run ends, which falls if the data ends before it, and `total` the horizon
    of its schedule.

    Each process of a `team` holds all the weights, and takes the same steps. Only the first is sure
    to have `state` and `ema`, at a checkpoint and after `finish`.
    """

    def __init__(
        self,
        compiler: Compiler,
        settings: Settings,
        options: Options,
        note: Note,
        team: Processes | None = None,
    ) -> None:
        self.compiler, self.team = compiler, team or Processes()
        self.plan = plan = make_plan(compiler.checked, settings, options)
        check_shares(plan.replicas, self.team.size)
        self.source = compiler.checked.source
        self.model, self._outline = bare_name(plan.tree), outline(plan.tree)
        self.seed, self.steps, self.total = plan.seed, plan.steps, plan.total
        self._scale_column = [loss_scale.COLUMN] if plan.loss_scale else []
        self.metrics = metric_names(compiler.checked.core, plan.objective.entry, self._scale_column)
        self.log: list[Record] = []
        self.checkpoints: list[Path] = []
        self.final: Path | None = None
        self.launches: int | None = None
        # A profiler may put its own executables in the place of a step's.
        self.watch: Callable[[Executable], Executable] = _unwatched
        self._finished_at: int | None = None

        checkpoint, resume = settings.checkpoint, settings.resume
        resume = None if resume is None else path_of(resume, "`resume`")
        self._folder = RunFolder(checkpoint.directory, resume, note) if checkpoint else None
        # The first process writes the files, and the others hand it their part of the state.
        saving = bool(checkpoint), checkpoint.every if checkpoint else 0
        self._saves, self._save_every = self.team.gather(saving)[0]
        self._eval_every = _eval_every(settings)
        self._validation = None
        if settings.valid is not None:
            self._validation = Validation(compiler, plan, settings.valid, "valid")
        self.gradient = compile_gradient(compiler, plan)
        self.learner = learner = make_learner(compiler, plan, self.team)
        self.update = learner.update
        self._pooled = pooled_shards(compiler, plan)
        self._rounds = compile_rounds(compiler, plan, self._pooled, training=True)
        require_room(plan, learner, [self.gradient, *self._rounds], settings, self.team.size)
        if plan.replicas > 1 or self._validation:
            note_mixing(compiler, plan, note)
        self._note = note
        start, self._origin = starting_state(plan, settings, note)

        self._key = seed_key(plan.seed)
        learner.start(start.weights, None if resume is None else start.kept)
        self._scaler: loss_scale.Scaler | None = None
        if plan.loss_scale:
            scale, *counts = start.kept.get(loss_scale.KEPT, [plan.loss_scale.first])
            self._scaler = loss_scale.Scaler(float(scale), *map(int, counts))
        # That of the file that it resumes, or else empty.
        self.step, self.resumed_checksum = start.updates, start.checksum
        self._logged = None
        if settings.log is not None:
            done = None if resume is None else self.step
            self._logged = open_log(settings.log, self.columns, done, note)
        if 0 < self.step < self.steps:
            plan.feed.resume(self.step, note)
        self._derivative: Any = RESIDENT
        self._is_handed_over = False
        self._accumulator: Accumulator | None = None
        # Whether the last step's validation and files are still to be done.
        self._unfinished = False

    @property
    def params(self) -> dict[str, Array]:
        """A copy of the weights."""
        return self._copied(self.learner.weights)

    @property
    def ema(self) -> dict[str, Array] | None:
        """A copy of the averaged weights, if the run keeps them."""
        averaged = self._averaged()
        return None if averaged is None else self._copied(averaged)

    @property
    def state(self) -> State:
        """On a CPU the very weights and state of the optimizer, which the next step overwrites."""
        if (kept := self.learner.whole_state()) is None:
            raise PreskError(None, "each process has only its own slice of the optimizer's state")
        weights = [np.asarray(x) for x in self.learner.weights.values()]
        arrays = {name: np.asarray(x) for name, x in kept.items()}
        if self._scaler:
            arrays[loss_scale.KEPT] = np.array(self._scaler, self.plan.format.numpy)
        return State(self.step, weights, arrays)

    @property
    def folder(self) -> Path | None:
        """Where the checkpoints go."""
        return self._folder.path if self._folder else None

    @property
    def validates(self) -> bool:
        return self._validation is not None

    @property
    def columns(self) -> list[str]:
        """All that a record may have."""
        held_out = [HELD_OUT + name for name in ("loss", *self.metrics) if self.validates]
        return [*COLUMNS, *self._scale_column, *self.metrics, *held_out]

    @property
    def description(self) -> str:
        plan, files = self.plan, self.compiler.checked.program.files
        sizes = {name: n for file in files for name, n in file.constants.items() if n is not None}
        form = f", {plan.form}" * (plan.form != "direct")
        form += f"; a loss scale from {plan.loss_scale.first:g}" if plan.loss_scale else ""
        shards = f"; {plan.replicas} such shards in a batch" * (plan.replicas > 1)
        return (
            f"`{plan.objective.entry.name}` at {describe(plan.options, sizes | plan.dims)}"
            f"{shards}; "
            f"{self._origin}; {plan.feed.description}; "
            f"{optimizer.describe(plan.optimizer)}{form}."
        )

    def __repr__(self) -> str:
        return f"<Trainer of {self.model} at step {self.step} of {self.steps}>"

    def __iter__(self) -> Trainer:
        return self

    def __next__(self) -> Record:
        if self._folder and (self._unfinished or self.step < self.steps):
            self._folder.hold()
        if not self._unfinished and self.step < self.steps:
            try:
                self._advance()
            except BaseException:
                # A notebook keeps the traceback, and so this trainer, while another run starts.
                if self._folder:
                    self._folder.release()
                raise
        if not self._unfinished:
            self._complete_record()
            self.finish()
            raise StopIteration
        self._complete_record()
        if self._save_every and self.step % self._save_every == 0:
            self.learner.collect()
            if self.folder:
                path = self.save(self.folder / f"step-{self.step}")
                self.checkpoints += [path] * (path not in self.checkpoints[-1:])
        if self.step == self.steps:
            self.finish()
        self._unfinished = False
        return self.log[-1]

    def evaluate(self, data: Any) -> float:
        """The loss on all this data as one batch, in inference mode."""
        return self.measure(data)["loss"]

    def measure(self, data: Any) -> dict[str, float]:
        """The same, and the metrics, by name."""
        note_mixing(self.compiler, self.plan, self._note)
        return self._measured(Validation(self.compiler, self.plan, data, "data"))

    def inputs(self, step: int, shard: int = 0) -> dict[str, Any]:
        """That step's key and batch, or one shard's, under the objective's names for them."""
        shard, feed = natural(shard, "`shard`", 0, self.plan.replicas - 1), self.plan.feed
        step = natural(step, "`step`", 1, self.steps)
        if not feed.is_seekable and step != self.step + 1:
            raise PreskError(None, f"an iterable has only the next step's batch, {self.step + 1}")
        if (batch := feed.draw(step)) is None:
            raise PreskError(None, f"the data has ended after step {self.step}")
        args = self._arguments(step, batch, shard)
        pairs = zip(self.plan.objective.entry.parameters[1:], args[1:], strict=True)
        return {parameter.name: writer(parameter.type)(value) for parameter, value in pairs}

    def save(self, stem: StrPath) -> Path:
        """Write the state to `STEM.psk.s`, and the weights to `STEM.psk.d`, which is returned.

        Averaged weights go to `STEM.ema.psk.d`.
        """
        stem, folder = path_of(stem, "`stem`"), self._folder
        path = Path(f"{stem}.psk.d")
        # A run that resumes from this state does not log its last step again.
        with suppress(LogError):
            self._log_last()
        with folder.saving(Path(stem).name) if folder and folder.owns(stem) else together(path):
            write_state(f"{stem}.psk.s", self.plan.identity, state := self.state)
            write_weights(path, self.plan.tree, unflatten(self.plan.tree, state.weights))
            if (averaged := self._averaged()) is not None:
                tree = self.plan.tree
                write_weights(
                    f"{stem}{AVERAGED}", tree, unflatten(tree, map(np.asarray, averaged.values()))
                )
        return path

    def finish(self) -> None:
        """Write the final files if there is a folder, and let it and the gradient's memory go."""
        self._derivative, self._accumulator = RESIDENT, None
        if self._logged:
            self._logged.close()
        if self.log:
            moved = {path: self.learner.weights[path] for path in self.plan.moved}
            require_finite_weights(self.step, moved)
        if self._saves or self.plan.optimizer.ema is not None:
            self.learner.collect()
        if self._folder:
            if self._finished_at != self.step:
                self.final = self.save(self._folder.path / FINAL)
                self._finished_at = self.step
            self._folder.release()

    def _averaged(self) -> dict[str, Array] | None:
        kept = self.learner.whole_state()
        if self.plan.optimizer.ema is None or kept is None:
            return None
        return {path: kept.get(AVERAGE + path, x) for path, x in self.learner.weights.items()}

    def _copied(self, weights: Mapping[str, Array]) -> dict[str, Array]:
        return {path: np.array(widen(convert(x, self.plan.format))) for path, x in weights.items()}

    def _theta(self) -> Any:
        return build(self._outline, iter(self.learner.weights.values()))

    def _named(self, values: Sequence[float]) -> dict[str, float]:
        return dict(zip(("loss", *self.metrics), values, strict=True))

    def _measured(self, validation: Validation) -> dict[str, float]:
        return self._named(validation(self._theta(), self.step))

    def _complete_record(self) -> None:
        """Add what is held out, if that is due, and write the record."""
        is_due = self.step == self.steps or (self._eval_every and self.step % self._eval_every == 0)
        if self._validation and is_due and self.log and f"{HELD_OUT}loss" not in self.log[-1]:
            with naming(f"step {self.step}"):
                measured = self._measured(self._validation)
            self.log[-1] |= {HELD_OUT + name: value for name, value in measured.items()}
        self._log_last()

    def _log_last(self) -> None:
        if self._logged and self.log:
            # The record is the caller's too, who may add to it.
            self._logged.write({x: self.log[-1][x] for x in self.columns if x in self.log[-1]})

    def _arguments(self, step: int, batch: Drawn, shard: int) -> list[Any]:
        key = self._key
        if self.plan.objective.takes_key:
            key = child(key, step)
            key = split(key, shard) if self.plan.replicas > 1 else key
        return self.plan.objective.arguments(self._theta(), key, batch.shard(shard))

    @property
    def _scale(self) -> list[float]:
        """The last argument of the gradient, if it has one."""
        return [self._scaler.scale] if self._scaler else []

    def _build(self) -> int:
        """Returns the launches of a step in this process."""
        plan = self.plan
        per_shard = sum(call.build(plan.dims).launches for call in (self.gradient, *self._rounds))
        rest = self.learner.build()
        self._is_handed_over = is_handed_over(self.gradient, self.update, plan)
        return per_shard * (plan.replicas // self.team.size) + rest

    def _differentiate(
        self, t: int, batch: Drawn
    ) -> tuple[list[float], Mapping[str, Array], float]:
        """The step's loss and metrics, its gradient, and the sum of that gradient's squares."""
        dims, differentiate = batch.dims, self.watch(self.gradient.executable)
        if self.plan.replicas == 1:
            args = self._arguments(t, batch, 0) + self._scale
            self._derivative = differentiate(args, dims, self._derivative)
            loss, gradient, squares, *metrics = self._derivative
            return list(map(number, (loss, *metrics))), gradient, number(squares)
        self._accumulator = self._accumulator or Accumulator(self.plan, self.team)
        further = self._totals(t, batch) + self._scale
        values = self._accumulator(
            lambda shard, out: differentiate(self._arguments(t, batch, shard) + further, dims, out)
        )
        return values, self._accumulator.mean, self.learner.squares(self._accumulator, self.watch)

    def _totals(self, t: int, batch: Drawn) -> list[Any]:
        """The arguments that a pooled objective takes after its own."""
        if self._pooled is None:
            return []
        plan, team, count = self.plan, self.team, float(self.plan.replicas)

        def shards() -> Iterator[Part]:
            for shard in range(team.rank, plan.replicas, team.size):
                yield Part([*self._arguments(t, batch, shard), count], batch.dims)

        rounds = [self.watch(call.executable) for call in self._rounds]
        return [count, *find_totals(self._pooled, rounds, shards, batch.dims, plan.options, team)]

    def _advance(self) -> None:
        plan, t = self.plan, self.step + 1
        if self.launches is None:
            # Compiling belongs neither in a step's time nor where an interrupt must wait.
            self.launches = self._build()
        learner, device = self.learner, plan.options.device
        start = perf_counter()
        if (batch := plan.feed.shared(t, self.team)) is None:
            if self.team.is_first:
                self._note(f"the data ended after step {self.step} of {self.steps}")
            self.steps = self.step
            return
        scaler = self._scaler
        # The optimizer counts only the steps that it has made.
        scalars = learner.scalars(t - scaler.skipped if scaler else t)

        def skips(values: list[float], norm: float) -> bool:
            if not scaler or not scaler.skips(values[0], norm):
                return False
            with uninterrupted():
                self._scaler = scaler.after_skip()
                close(0.0, values, math.inf)
            return True

        def commit(result: Any, values: list[float], norm: float) -> None:
            rate = learner.commit(result)
            if scaler and plan.loss_scale:
                self._scaler = scaler.after_update(plan.loss_scale.every)
            close(rate, values, norm)

        def close(rate: float, values: list[float], norm: float) -> None:
            self.step = t
            self._unfinished = True
            record = {"epoch": batch.epoch, "grad_norm": norm, **self._named(values)}
            record |= {"lr": rate, "ms": 1000 * (perf_counter() - start), "step": t}
            self.log.append(record | ({loss_scale.COLUMN: scaler.scale} if scaler else {}))

        if isinstance(device, CudaDevice) and self._is_handed_over and self.watch is _unwatched:
            # One graph has both halves, and the device itself leaves out an update that is unsafe.
            with uninterrupted():
                with naming(f"step {t}"), device.batched() as graph:
                    args, differentiate = self._arguments(t, batch, 0), self.gradient.executable
                    self._derivative = differentiate(
                        args + self._scale, batch.dims, self._derivative
                    )
                    stored_loss, gradient, stored_squares, *metrics = self._derivative
                    graph.gate(stored_loss, stored_squares, plan.largest_norm)
                    result = learner.move(self.watch, gradient, None, scalars)
                loss, norm = number(stored_loss), math.sqrt(number(stored_squares))
                if not skips(values := [loss, *map(number, metrics)], norm):
                    require_finite_step(t, loss, norm, plan.largest_norm, gradient)
                    commit(result, values, norm)
            return

        with naming(f"step {t}"):
            values, gradient, squares = self._differentiate(t, batch)
        if skips(values, norm := math.sqrt(squares)):
            return
        require_finite_step(t, values[0], norm, plan.largest_norm, gradient)
        if device.is_exact:
            # The reference overwrites nothing and may take long, so it stays open to an interrupt.
            result = learner.move(self.watch, gradient, norm, scalars)
            with uninterrupted():
                commit(result, values, norm)
        else:
            with uninterrupted():
                commit(learner.move(self.watch, gradient, norm, scalars), values, norm)


def _unwatched(executable: Executable) -> Executable:
    return executable


def _eval_every(settings: Settings) -> int:
    if settings.eval_every is None:
        return EVAL_EVERY
    if settings.valid is None:
        message = f"{option('eval_every')} needs validation data: give {option('valid')}"
        raise PreskError(None, message)
    return natural(settings.eval_every, "`eval_every`")
