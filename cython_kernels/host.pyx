"""The loop that runs a host program, its thread pool, and the prebuilt products."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uint64_t

cnp.import_array()

cdef extern from "host.h" nogil:
    enum: PRESK_WORKSPACE
    ctypedef struct presk_team:
        int64_t threads
        char *memory
        int64_t bytes
        int (*interrupted)() noexcept nogil
        int64_t next_poll
        int stopped
    ctypedef struct presk_routines:
        void *product_f64
        void *product_f32
        void *pack_f64
        void *pack_f32
        void *grouped_f64
        void *grouped_f32
        void *emulated_f32
        void *dots_f32
        void *windowed_f64
        void *windowed_f32
        void *collected_f32
        double (*peak)(int64_t) noexcept nogil
    ctypedef struct presk_clock:
        int64_t *launches
        int64_t *steps
        int64_t per_worker
        int64_t per_launch
    void presk_run(const int64_t *, int64_t, char **, presk_team *, presk_clock)
    const presk_routines *presk_routines_for(const char *)
    uint64_t presk_enter_float_mode()
    void presk_leave_float_mode(uint64_t)

cdef extern from "host/watch.h" nogil:
    void presk_run_watched(const int64_t *, int64_t, char **, presk_team *, presk_clock)

cdef extern from *:
    """
    /* Runs Python's signal handlers. An exception that one raises stays set for the caller. */
    static int interrupted(void) {
        PyGILState_STATE state = PyGILState_Ensure();
        int raised = PyErr_CheckSignals() != 0;
        PyGILState_Release(state);
        return raised;
    }
    static int raise_if(int stopped) { return stopped ? -1 : 0; }
    """
    int interrupted() noexcept nogil
    int raise_if(int stopped) except -1

WORKSPACE = PRESK_WORKSPACE
VARIANTS = tuple(
    name for name in ("avx512", "avx2", "baseline") if presk_routines_for(name.encode()) != NULL
)


def routines(str variant):
    cdef const presk_routines *found = presk_routines_for(variant.encode())
    return {
        "product_f64": <size_t>found.product_f64,
        "product_f32": <size_t>found.product_f32,
        "pack_f64": <size_t>found.pack_f64,
        "pack_f32": <size_t>found.pack_f32,
        "grouped_f64": <size_t>found.grouped_f64,
        "grouped_f32": <size_t>found.grouped_f32,
        "emulated_f32": <size_t>found.emulated_f32,
        "dots_f32": <size_t>found.dots_f32,
        "windowed_f64": <size_t>found.windowed_f64,
        "windowed_f32": <size_t>found.windowed_f32,
        "collected_f32": <size_t>found.collected_f32,
    }


def multiply_add(str variant, int64_t rounds):
    cdef const presk_routines *found = presk_routines_for(variant.encode())
    cdef double count
    with nogil:
        count = found.peak(rounds)
    return count


def run(cnp.ndarray table, list bases, cnp.ndarray workers, int64_t each, bint interruptible,
        cnp.ndarray nanoseconds, cnp.ndarray step_nanoseconds=None, bint watched=False):
    cdef Py_ssize_t k, count = len(bases)
    cdef presk_team team = presk_team(1, <char *>cnp.PyArray_DATA(workers), each, NULL, 0, 0)
    cdef const int64_t *words = <const int64_t *>cnp.PyArray_DATA(table)
    cdef int64_t length = cnp.PyArray_SIZE(table)
    cdef presk_clock clock = presk_clock(NULL, NULL, 0, 0)
    cdef char **pointers = <char **>PyMem_Calloc(count, sizeof(char *))
    if pointers == NULL:
        raise MemoryError
    for k in range(count):
        if cnp.PyArray_Check(bases[k]):
            pointers[k] = <char *>cnp.PyArray_DATA(<cnp.ndarray>bases[k])
    if nanoseconds is not None:
        clock.launches = <int64_t *>cnp.PyArray_DATA(nanoseconds)
    if step_nanoseconds is not None:
        clock.steps = <int64_t *>cnp.PyArray_DATA(step_nanoseconds)
        clock.per_launch = cnp.PyArray_DIM(step_nanoseconds, 2)
        clock.per_worker = cnp.PyArray_DIM(step_nanoseconds, 1) * clock.per_launch
    if interruptible:
        team.interrupted = interrupted
    with nogil:
        if interruptible and watched:
            presk_run_watched(words, length, pointers, &team, clock)
        else:
            presk_run(words, length, pointers, &team, clock)
    PyMem_Free(pointers)
    raise_if(team.stopped)


cdef inline bint is_dense(x, dtype):
    return (
        cnp.PyArray_CheckExact(x)
        and <void *>cnp.PyArray_DESCR(<cnp.ndarray>x) == <void *>dtype
        and cnp.PyArray_ISCARRAY(<cnp.ndarray>x)
    )


def unready(list leaves, list dtypes):
    cdef Py_ssize_t k, known = len(dtypes)
    return [k for k in range(len(leaves)) if k >= known or not is_dense(leaves[k], dtypes[k])]


def unfit(list leaves, list wanted):
    cdef tuple entry, shape
    cdef Py_ssize_t axis
    cdef bint fits
    found = []
    for entry in wanted:
        x, shape = leaves[<Py_ssize_t>entry[0]], entry[2]
        fits = is_dense(x, entry[3]) and cnp.PyArray_NDIM(<cnp.ndarray>x) == len(shape)
        for axis in range(len(shape) if fits else 0):
            fits &= cnp.PyArray_DIM(<cnp.ndarray>x, axis) == <Py_ssize_t>shape[axis]
        if not fits:
            found.append(entry)
    return found


cdef class FloatMode:
    cdef uint64_t before

    def __enter__(self):
        self.before = presk_enter_float_mode()

    def __exit__(self, *raised):
        presk_leave_float_mode(self.before)
