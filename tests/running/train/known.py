"""Known answers that both trainers must give."""

# The binary32 bits of α and ε̂ under the default optimizer, by step.
STEP_SCALARS = {
    "folded64": {1: "39a5cb5f 2fadd91a", 2: "3976bf5a 2ff5cbfb", 1000: "3a507358 32089c34"},
    "folded32": {1: "39a5cb17 2fadd8d1", 2: "3976beb9 2ff5cb5e", 1000: "3a507326 32089c12"},
}
# Of the run in `DROPPING`, as states that are already on users' disks have it.
RUN_DIGEST = "87aca72c3f3dd7eb1c66e3cf02802036fc882fce1432cf5cda3304b239943f5f"
