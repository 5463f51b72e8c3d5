"""Beam search, with the scores and the ending that transformers has by default."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cython_kernels import elementary
from presk.diag import PreskError
from presk.lowering.graph.elements import Array
from presk.running.serve.choosing import Choosing, exponentials
from presk.running.serve.decoder import Ask, Decoder


class _Beam(NamedTuple):
    # The sum of its tokens' log-probabilities.
    score: float
    text: Array
    # The place that has the cache of all but its last token.
    place: int


@dataclass(frozen=True)
class Search:
    beams: int
    length_penalty: float
    choosing: Choosing
    stop: Collection[int]
    # What a step takes for a text, and the error of a step whose logits are unusable.
    ask: Callable[[Array, int], Ask]
    unusable: Callable[[int], PreskError]

    def best(self, decoder: Decoder, prompt: Array, tokens: int) -> list[int]:
        """Of the texts that end, that with the best score ÷ (new tokens ^ `length_penalty`)."""
        running = [_Beam(0.0, prompt, 0)]
        ended: list[_Beam] = []
        for step in range(1, tokens + 1):
            logits = decoder.step([self.ask(beam.text, step) for beam in running])
            candidates, running = self._candidates(running, logits, step), []
            with np.errstate(all="ignore"):
                weight = np.float64(step) ** -self.length_penalty
            for rank, beam in enumerate(candidates):
                if step < tokens and beam.text[-1] not in self.stop:
                    running.append(beam)
                elif rank < self.beams:
                    ended.append(beam._replace(score=beam.score * weight))
            ended = sorted(ended, key=lambda beam: -beam.score)[: self.beams]
            if not running or (
                len(ended) == self.beams and running[0].score * weight <= ended[-1].score
            ):
                break
            running = _placed(decoder, running[: self.beams])
        return list(ended[0].text[len(prompt) :].tolist()) if ended else []

    def _candidates(
        self, running: Sequence[_Beam], logits: Sequence[Array], step: int
    ) -> list[_Beam]:
        """The best continuations in order: so many that `beams` of them have no stop token."""
        count, candidates = max(2, 1 + len(self.stop)) * self.beams, []
        for place, (beam, row) in enumerate(zip(running, logits, strict=True)):
            if not np.isfinite(top := row.max()):
                raise self.unusable(step)
            total = elementary.log(exponentials(row, top).sum(keepdims=True))
            logs = row.astype(np.float64) - top - total
            logs = self.choosing.lowered(logs, beam.text, is_first=step == 1)
            least = np.partition(logs, -min(count, len(logs)))[-min(count, len(logs))]
            better = np.flatnonzero(logs > least)
            tokens = [*better, *np.flatnonzero(logs == least)[: count - len(better)]]
            candidates += [(beam.score + logs[x], place, x) for x in tokens if logs[x] > -np.inf]
        if not candidates:
            raise self.unusable(step)
        candidates.sort(key=lambda x: (-x[0], x[1], x[2]))
        return [
            _Beam(float(score), np.append(running[place].text, token), place)
            for score, place, token in candidates[:count]
        ]


def _placed(decoder: Decoder, beams: Sequence[_Beam]) -> list[_Beam]:
    """The beams by their places. Only the further children of a beam need a copy of its cache."""
    placed: dict[int, _Beam] = {}
    moving = [x for x in beams if x.place >= len(beams) or placed.setdefault(x.place, x) is not x]
    free = [place for place in range(len(beams)) if place not in placed]
    for place, beam in zip(free, moving, strict=True):
        decoder.take(place, decoder, beam.place)
        placed[place] = beam
    return [placed[place] for place in range(len(beams))]
