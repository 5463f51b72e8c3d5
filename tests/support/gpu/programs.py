"""Random programs on the CUDA device, against the kernel interpreter's bytes."""

from presk.backends.cuda.driver import gpu_at
from presk.backends.cuda.launches import Grids
from presk.types import flatten
from tests.support.bits import same_bits
from tests.support.random_programs.case import case_of


def texts_of(pipeline, dims):
    return Grids(pipeline.options.machine.packed(pipeline.host(dims)), dims).texts()


def differing(seeds, case_of=case_of):
    """The seeds whose results have other bits. All their kernels are built as one module."""
    cases = [case_of(seed) for seed in seeds]
    pipelines = [case.pipeline("native", gpu=0) for case in cases]
    pairs = list(zip(cases, pipelines, strict=True))
    with gpu_at(0).turn():
        gpu_at(0).load(text for case, pipeline in pairs for text in texts_of(pipeline, case.dims))

    def agrees(case, pipeline):
        results = case.run("kernel"), pipeline.executable()(case.args, case.dims)
        return all(map(same_bits, *(flatten(case.entry.result, result) for result in results)))

    return [case.program.seed for case, pipeline in pairs if not agrees(case, pipeline)]
