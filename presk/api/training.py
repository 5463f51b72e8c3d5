"""A whole run as `presk train` does it, in this process or in several."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from presk import __version__
from presk.api.options import (
    KEYWORDS,
    MAX_PROCESSES,
    TIMEOUT_SECONDS,
    compiler_options,
    require_file,
)
from presk.api.program import Program, load
from presk.backends.devices import CudaDevice
from presk.backends.interrupts import Stopped as Stopped
from presk.backends.interrupts import stoppable, uninterrupted
from presk.data.files import StrPath
from presk.diag import Code, PreskError
from presk.diag.spelling import option, spelled
from presk.diag.warning import warn
from presk.language.front import Checked
from presk.language.front.blocks import Checkpoint
from presk.running.call.arrays import Array
from presk.running.call.compiler import Compiler
from presk.running.call.numbers import natural
from presk.running.call.settings import check_keywords, path_of
from presk.running.pipeline import Options
from presk.running.train.agreement import agree_on_request, agree_on_run
from presk.running.train.folder import SUFFIXES
from presk.running.train.launch import call_in_job, run_job
from presk.running.train.logs import LogError
from presk.running.train.metrics import COLUMNS as COLUMNS
from presk.running.train.metrics import HELD_OUT as HELD_OUT
from presk.running.train.plan import Settings
from presk.running.train.processes import Processes, has_joined, is_launched
from presk.running.train.processes import processes as this_job
from presk.running.train.streams import from_script, has_epochs
from presk.running.train.trainer import Record, Trainer

if TYPE_CHECKING:
    from presk.analysis.lab.bench.phases import Tally as Tally

_SETTINGS = [setting.name for setting in fields(Settings) if setting.name != "checkpoint"]
# What may differ between the processes. Of most paths, what they hold is compared instead.
_PATHS = {"data", "params", "resume", "realize", "plan", "profile", "valid", "ckpt", "log"}
_LOCAL = {"threads", "eval_every"}


@dataclass(frozen=True)
class Trained:
    """What a run leaves."""

    params: dict[str, Array] = field(repr=False)
    # One record for each step that was taken.
    log: list[Record] = field(repr=False)
    # The updates done, those before a `resume` included.
    step: int
    # The file of the last weights, if the run has a folder.
    final: Path | None
    # The averaged weights, if the run keeps them. Under `mpiexec`, ask the first process.
    ema: dict[str, Array] | None = field(default=None, repr=False)


class Watcher:
    """Hears what the first process of a run does. This one ignores it all."""

    def prepare(self, trainer: Trainer) -> None:
        """Unlike the rest, this is called in every process. It may refuse the run."""

    def start(self, trainer: Trainer, steps: int) -> None:
        """The run is set up, and is about to take so many steps."""

    def within_step(self, fraction: float) -> None:
        """Of a call of the reference, whose steps are slow."""

    def step(self, record: Record) -> None: ...

    def cut_short(self, record: Record) -> None:
        """The data has ended, so that step was the last, and has its held-out figures now."""

    def stop(self) -> None:
        """No step follows, whether the run is over or has failed."""


def train(
    program: Program,
    *,
    processes: int | None = None,
    updates: int | None = None,
    timeout: int = TIMEOUT_SECONDS,
    **keywords: Any,
) -> Trained:
    """Do a run to its end, or for `updates` steps. The keywords are those of `Program.trainer`.

    `processes` spreads the replicas over so many processes of this machine. Under `mpiexec` they
    are those that it started. As at the shell, the block's checkpoints are written, `steps` adds
    no epochs, and an interrupted run saves its state. A process that has waited `timeout` seconds
    for the others ends the job.
    """
    if not isinstance(program, Program):
        raise PreskError(None, "`train` takes the result of `presk.load(…)`")
    check_keywords(
        "train", keywords, [*_SETTINGS, "ckpt", *KEYWORDS, "processes", "updates", "timeout"]
    )
    job: dict[str, Any] = {"processes": processes, "updates": updates, "timeout": timeout}
    if processes is not None and needs_launching(processes):
        trained: Trained = call_in_job(processes, train, program, **job, **keywords)
        return trained
    trainer = take_part(program, keywords, **job)
    return Trained(trainer.params, trainer.log, trainer.step, trainer.final, trainer.ema)


def needs_launching(processes: int) -> bool:
    """Whether this process is to start the others, and not to be one of them."""
    return natural(processes, option("processes"), 1, MAX_PROCESSES) > 1 and not is_launched()


def relaunch(processes: int, words: list[str]) -> int:
    """Run the command `presk WORDS` as a job of several processes, and give its exit code."""
    return run_job(processes, ["presk", *words])


@contextmanager
def telling_the_others() -> Iterator[None]:
    """They would wait for ever for a process that failed before it had started MPI."""
    try:
        yield
    except Exception:
        with nullcontext() if has_joined() else this_job().job():
            raise


def take_part(
    source: Program | StrPath,
    keywords: Mapping[str, Any],
    *,
    loading: Mapping[str, Any] | None = None,
    processes: int | None = None,
    updates: int | None = None,
    timeout: int = TIMEOUT_SECONDS,
    watcher: Watcher | None = None,
) -> Trainer:
    """This process's share of `train`. Gives its trainer, after the last step.

    A file is loaded with the keywords `loading`, once a refusal of it would end the whole job.
    """
    team, trainer = this_job(), None
    watcher = watcher or Watcher()
    listener = watcher if team.is_first else Watcher()
    with stoppable(), ExitStack() as limit:
        try:
            with team.job():
                if processes not in (None, team.size):
                    asked = option("processes")
                    message = f"{asked} is {processes}, and `mpiexec` started {team.size}"
                    raise PreskError(None, message, help=f"drop {asked}")
                limit.enter_context(team.limited(natural(timeout, option("timeout"), 1)))
                updates = None if updates is None else natural(updates, option("updates"))
                with _remarks_of_first(team):
                    checked = _checked(source, loading or {})
                    _agree(team, checked, {**(loading or {}), **keywords, "updates": updates})
                    trainer = _trainer(team, checked, keywords, processes is not None, listener)
                watcher.prepare(trainer)
                _take_steps(trainer, updates, listener)
        except BaseException as error:
            is_whole = _collect(team, trainer)
            if trainer and is_whole and _is_worth_keeping(trainer, error):
                _keep(trainer)
            raise
    if trainer.steps < trainer.plan.steps and _collect(team, trainer) and not trainer.folder:
        _keep(trainer)
    return trainer


def set_up(checked: Checked, keywords: Mapping[str, Any]) -> tuple[Settings, Options]:
    """What the keywords mean for a whole run. Its block has the default folder, log and epochs."""
    block = checked.training
    settings = Settings(**{name: keywords[name] for name in _SETTINGS if name in keywords})
    others = {name: keywords[name] for name in KEYWORDS if name in keywords}
    options = compiler_options(others, settings.dims, training=True)
    checkpoint = block.checkpoint if block else None
    if (folder := keywords.get("ckpt")) is not None:
        every = checkpoint.every if checkpoint else 0
        checkpoint = Checkpoint(every, Path(path_of(folder, option("ckpt"))))
    settings = replace(settings, data=from_script(settings.data), valid=from_script(settings.valid))
    data = block.data.path if settings.data is None and block and block.data else settings.data
    for samples in (data, settings.valid):
        if isinstance(samples, str | os.PathLike):
            require_file(samples, "no data")
    if settings.epochs is None and has_epochs(data):
        settings = replace(settings, epochs=block.epochs if block else 1)
    log = block.log if settings.log is None and block else settings.log
    return replace(settings, checkpoint=checkpoint, log=log), options


def watch_phases(trainer: Trainer) -> Tally:
    """Times the phases of each step but the first, which touches its memory for the first time."""
    from presk.analysis.lab.bench.phases import Tally

    if not trainer.plan.options.device.builds_kernels:
        needed = f"{option('backend', 'native')} or {option('backend', 'llvm')}"
        what = spelled(shell="--host-profile", python="timing the phases")
        raise PreskError(None, f"{what} needs {needed}")
    tally, dims = Tally(), trainer.plan.dims
    trainer.watch = lambda call: tally.watched(call, dims) if trainer.log else call
    return tally


def _remarks_of_first(team: Processes) -> AbstractContextManager[object]:
    """Every process has the same remarks."""
    return nullcontext() if team.is_first else warnings.catch_warnings(action="ignore")


def _checked(source: Program | StrPath, loading: Mapping[str, Any]) -> Checked:
    if isinstance(source, Program):
        return source.checked
    # A run matches the data that it reads, which need not be the block's.
    checked = load(source, **loading, match_data=False).checked
    warn(*checked.warnings)
    return checked


def _agree(team: Processes, checked: Checked, keywords: Mapping[str, Any]) -> None:
    compared = {name: value for name, value in keywords.items() if name not in _PATHS | _LOCAL}
    facts = {option("merge", False): not compared.pop("merge", True)}
    facts |= {option(name): value for name, value in compared.items()}
    agree_on_request(team, __version__, checked, facts | {option("consts"): checked.consts})


def _trainer(
    team: Processes, checked: Checked, keywords: Mapping[str, Any], is_job: bool, watcher: Watcher
) -> Trainer:
    settings, options = set_up(checked, keywords)
    if settings.replicas is None:
        settings = replace(settings, replicas=_replicas(team, checked, is_job or is_launched()))
    if team.size > 1:
        share = team.share_of_cores()
        options = replace(options, threads=options.threads or share)
        if keywords.get("device") == "cuda":
            options = replace(options, gpu=team.local_rank() % CudaDevice.count())
    if not team.is_first:
        settings = replace(settings, checkpoint=None, valid=None, eval_every=None, log=None)
    trainer = Trainer(Compiler(checked, watcher.within_step), settings, options, warn, team)
    agree_on_run(team, trainer)
    if settings.steps and trainer.steps < trainer.total:
        warn(f"the epochs end after step {trainer.steps}; {option('epochs')} gives more")
    warn(*trainer.gradient.pipeline.warnings)
    return trainer


def _replicas(team: Processes, checked: Checked, is_job: bool) -> int:
    stated = checked.training.replicas if checked.training else None
    if is_job:
        return stated or team.size
    if stated and stated > 1:
        asked = option("replicas", stated)
        warn(f"the run's {stated} replicas apply under mpiexec, or with {asked}")
    return 1


def _take_steps(trainer: Trainer, updates: int | None, watcher: Watcher) -> None:
    remaining = max(trainer.steps - trainer.step, 0)
    count = remaining if updates is None else min(updates, remaining)
    try:
        watcher.start(trainer, count)
        trainer.team.stop_together()
        for record in itertools.islice(trainer, count):
            watcher.step(record)
        if trainer.steps < trainer.plan.steps and trainer.log:
            watcher.cut_short(trainer.log[-1])
        if updates != 0:
            trainer.finish()
    finally:
        watcher.stop()


def _is_worth_keeping(trainer: Trainer, error: BaseException) -> bool:
    """A run that is stopped or cannot log is. With a folder, so is one that a step has refused."""
    if isinstance(error, KeyboardInterrupt | OSError | LogError):
        return True
    return isinstance(error, PreskError) and bool(trainer.folder) and error.code == Code.E7001


def _collect(team: Processes, trainer: Trainer | None) -> bool:
    """At an early end, in every process. Gives whether this is the first, with all the state."""
    if team.is_together:
        with team.unstoppable():
            steps = set(team.gather(trainer.step if trainer and trainer.log else None))
        if trainer and steps == {trainer.step}:
            trainer.learner.collect()
    return team.is_first and trainer is not None and trainer.learner.whole_state() is not None


def _keep(trainer: Trainer) -> None:
    """Save the steps of a run that has ended early."""
    folder, step = trainer.folder, f"step-{trainer.step}"
    if trainer.log:
        name = Path(trainer.source.name).stem.strip("<>")
        stem = folder / step if folder else _unused(f"{name}-{step}")
        with uninterrupted():
            weights = trainer.save(stem)
            warn(f"the weights after step {trainer.step} are in {weights}")
            state = f"{stem}.psk.s"
            resume = spelled(shell=f"--resume {state}", python=option("resume", state))
            warn(f"to go on, add {resume}")


def _unused(stem: str) -> Path:
    stems = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return Path(next(x for x in stems if not any(os.path.lexists(x + end) for end in SUFFIXES)))
