"""The workloads as Presk programs: their texts in each tier, and an edit of each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from presk.analysis.lab.versus.workloads import Workload
from presk.language.front import loads
from presk.running.pipeline import Options, Pipeline

PROGRAMS = Path(__file__).with_name("programs")
APPROXIMATIONS = Path(__file__).with_name("approximations.psk")
ENTRY = "main"

# A small change to each program, as the text before and after, for timing a second compilation.
EDITS = {
    "matmul": ("a · b", "-(a · b)"),
    "dense": ("+ bias", "- bias"),
    "ewchain": ("  twice(twice(", "  -twice(twice("),
    "reduce": ("sum(x)", "mean(x)"),
    "scan": ("cumsum(", "-cumsum("),
    "softmax": ("softmax(", "-softmax("),
    "layernorm": ("+ β", "- β"),
    "rmsnorm": ("γ * x", "-γ * x"),
    "attention": ("softmax(", "-softmax("),
    "nbody": ("mass / (", "mass * ("),
    "stencil": ("left + right", "left - right"),
    "warp2d": ("y - top)", "y + top)"),
    "raymarch": ("max(d, 0)", "abs(d)"),
    "mandelbrot": ("+ im,", "- im,"),
}


@dataclass(frozen=True)
class Source:
    workload: Workload
    text: str
    options: Options

    @staticmethod
    def of(workload: Workload, options: Options, *, fast: bool = False) -> Source:
        text = (PROGRAMS / f"{workload.name}.psk").read_text("utf-8")
        if not fast:
            return Source(workload, text, options)
        approximated = f"{text}\n{APPROXIMATIONS.read_text('utf-8')}"
        return Source(workload, approximated, replace(options, opt=True))

    def edited(self) -> Source:
        return replace(self, text=self.text.replace(*EDITS[self.workload.name]))

    def pipeline(self) -> Pipeline:
        """A new one, which shares no stage with an earlier one."""
        checked = loads(self.text, self.workload.sizes, name=f"{self.workload.name}.psk")
        return Pipeline(checked.core, checked.entry(ENTRY), self.options)
