"""The roofline: a kernel is as slow as its arithmetic or as its bytes, whichever is slower."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Roofline:
    """`pi` is in operations a second, `beta` in bytes a second, and `launch` (λ) in seconds."""

    pi: float
    beta: float
    launch: float

    def seconds(self, work: float, traffic: float) -> float:
        return self.launch + max(work / self.pi, traffic / self.beta)
