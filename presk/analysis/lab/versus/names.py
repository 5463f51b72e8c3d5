"""The names that flags choose from. Importing this loads no NumPy."""

EXACT, FAST = TIERS = ("presk", "presk_fast")
WORKLOADS = (
    *("matmul", "dense", "ewchain", "reduce", "scan", "softmax", "layernorm", "rmsnorm"),
    *("attention", "nbody", "stencil", "warp2d", "raymarch", "mandelbrot"),
)
# Each metric with its number of samples, in the order of the rows.
SAMPLES = {
    "compile_ns": 1,
    "compile_warm_ns": 4,
    "compile_incremental_ns": 4,
    "candidate_ns": 20,
    "kernel_ns": 20,
    "latency_ns": 20,
    "dispatch_ns": 50,
    "pipeline_ns": 5,
}
