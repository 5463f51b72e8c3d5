"""What one run on this machine measures."""

from __future__ import annotations

import os
from dataclasses import dataclass

from presk.analysis.explain.accuracy import Accuracy, case_of
from presk.analysis.explain.request import ExplainRequest
from presk.analysis.lab.bench.calls import HostReport, Workload, host_report
from presk.analysis.lab.bench.profile import Profile, profile
from presk.analysis.precision.case import gap, magnitude, real_leaves
from presk.diag import PreskError
from presk.running.pipeline import Pipeline

WARMUP, REPEAT = 3, 21


@dataclass(frozen=True)
class Measurement:
    """`gap` is the native result's from the reference, or why it has none."""

    gap: float | str
    magnitude: float
    host: HostReport
    profile: Profile
    load: float


def measure(request: ExplainRequest, pipeline: Pipeline, accuracy: Accuracy | str) -> Measurement:
    with request.stages("Timing the call") as progress:
        workload = Workload.of(pipeline, request.call.args, request.call.dims)
        host = host_report(workload, WARMUP, REPEAT, progress)
        steps = profile(workload.executable, workload.args, request.call.dims, REPEAT)
    load = os.getloadavg()[0]
    try:
        case = case_of(request) if isinstance(accuracy, str) else accuracy.case
        expected = case.expected(request.truth, request.stages)
    except PreskError as error:
        return Measurement(error.found[0].message, 0.0, host, steps, load)
    distance = gap(real_leaves(pipeline.entry.result, workload()), expected)
    return Measurement(distance, magnitude(expected), host, steps, load)
