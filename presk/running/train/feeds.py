"""Where each step's batch comes from: samples that Presk orders, or the caller's own batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from presk.data.listeners import Note
from presk.diag import Code, PreskError, counted
from presk.running.train.batches import Batch, BatchReader, naming
from presk.running.train.processes import Processes
from presk.running.train.samples import Batching, Samples
from presk.running.train.streams import has_epochs, users_code

DATA = "`data`"


@dataclass(frozen=True)
class Drawn:
    """The batch of one step. `shard` gives a value of the batch's type, which has these `dims`."""

    epoch: int
    dims: Mapping[str, int]
    shard: Callable[[int], Any]
    # Of a batch that another process might have made differently.
    digest: Callable[[], bytes] | None = None


class Feed(ABC):
    """`dims` are those of a shard of the first batch, and `size` counts that batch's samples."""

    description: str
    dims: dict[str, int]
    size: int
    # The batches of an epoch, if that is known.
    per_epoch: int | None = None
    # Whether it has any step's batch, and not only the next one.
    is_seekable = True

    @abstractmethod
    def draw(self, step: int) -> Drawn | None:
        """`None` if the data has ended. A step that is tried again gets the same batch."""

    def resume(self, done: int, note: Note) -> None:  # noqa: B027
        """The next step is the one after so many."""

    def shared(self, step: int, team: Processes) -> Drawn | None:
        """The same, once all the processes are known to have drawn alike."""
        drawn = self.draw(step)
        if team.size > 1 and (drawn is None or drawn.digest):
            digests = team.gather(drawn and drawn.digest and drawn.digest())
            if other := next((rank for rank, x in enumerate(digests) if x != digests[0]), 0):
                raise PreskError(
                    Code.E7001,
                    f"step {step}: the processes 0 and {other} have drawn different batches",
                    help="each takes its shards of the whole batch, so seed all loaders alike",
                )
        return drawn


class SampleFeed(Feed):
    """A process reads only the samples of its own shards."""

    def __init__(
        self, samples: Samples, batching: Batching, dims: dict[str, int], shards: int
    ) -> None:
        if batching.take == 0:
            raise PreskError(Code.E9003, "`take(n = 0)` leaves no batch to train on")
        held = counted(samples.count, "sample")
        if samples.count < batching.size:
            message = f"{samples.name} has {held}, which is less than one batch of {batching.size}"
            raise PreskError(Code.E9003, message)
        self.samples, self.batching, self._shards = samples, batching, shards
        self.description, self.dims = f"{held} from {samples.name}", dims
        self.size, self.per_epoch = batching.size, batching.per_epoch(samples.count)

    def draw(self, step: int) -> Drawn:
        samples, batching = self.samples, self.batching
        numbers = batching.numbers(samples.count, step).reshape(self._shards, -1)
        epoch = batching.epoch(samples.count, step)
        return Drawn(epoch, self.dims, lambda shard: samples.batch(numbers[shard]))


class _MadeFeed(Feed):
    """It draws the first batch at once, for its dimensions, and later ones as their steps start."""

    def __init__(self, read: BatchReader) -> None:
        self._read, self._step = read, 0
        self._held: Drawn | None = None
        if self.draw(1) is None:
            raise PreskError(Code.E9003, f"{DATA} has no batch to train on")

    @abstractmethod
    def _make(self, step: int) -> tuple[int, Any] | None:
        """The epoch, and what the caller's code gives."""

    def draw(self, step: int) -> Drawn | None:
        if step != self._step:
            with naming(f"step {step}"):
                made = self._make(step)
                self._held = made and self._drawn(made[0], self._read(made[1]))
            self._step = step
        return self._held

    def _drawn(self, epoch: int, batch: Batch) -> Drawn:
        if not self._step:
            self.dims, self.size = batch.dims, batch.size
        return Drawn(epoch, batch.dims, batch.shard, batch.digest)


class FunctionFeed(_MadeFeed):
    description = "batches from a function of the step"

    def __init__(self, function: Callable[[int], Any], read: BatchReader) -> None:
        self._function = function
        super().__init__(read)

    def _make(self, step: int) -> tuple[int, Any]:
        with users_code(DATA):
            return 1, self._function(step)


class IterableFeed(_MadeFeed):
    """It ends after `epochs` passes, or with a pass that gives nothing."""

    is_seekable = False

    def __init__(self, batches: Iterable[Any], epochs: int | None, read: BatchReader) -> None:
        self._batches, self._epochs = batches, epochs
        self.description = f"batches from a `{type(batches).__name__}`"
        # A loader of a dataset without a length has the method, which fails.
        with suppress(TypeError):
            self.per_epoch = len(batches) if isinstance(batches, Sized) else None
        self._epoch = 0
        self._pass: Iterator[Any] = iter(())
        super().__init__(read)

    def _make(self, step: int) -> tuple[int, Any] | None:
        """Not a generator, which one interrupt would end for good."""
        with users_code(DATA):
            for is_fresh in (False, True):
                for batch in self._pass:
                    return self._epoch, batch
                if is_fresh or self._epoch >= (self._epochs or float("inf")):
                    break
                self._pass = iter(self._batches)
                self._epoch += 1
        return None

    def resume(self, done: int, note: Note) -> None:
        exact = "only a function of the step is sure to give the same batches again"
        if not has_epochs(self._batches):
            skipped, place = 0, "takes the iterator's next batch"
        else:
            earlier, skipped = divmod(done, self.per_epoch) if self.per_epoch else (0, done)
            self._epoch += earlier
            place = f"follows the first {counted(skipped, 'batch', 'batches')} of {DATA}"
        note(f"step {done + 1} {place}; {exact}")
        if skipped:
            for step in range(2, skipped + 1):
                self._make(step)
        elif self._held:
            self._step, self._held = done + 1, replace(self._held, epoch=self._epoch)
