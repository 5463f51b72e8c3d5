"""The elementary functions of `include/elementary.h`, and `fma`, as NumPy ufuncs.

Each has a float32 and a float64 loop, and gives the bits that generated code computes.
"""

cimport numpy as cnp

cnp.import_array()
cnp.import_umath()

cdef extern cnp.PyUFuncGenericFunction *presk_elementary_loops()
cdef extern void presk_widen(int dtype, float *to, const void *bits, cnp.int64_t n) nogil

# NumPy keeps pointers into these.
cdef char[4] UNARY_TYPES = [cnp.NPY_FLOAT, cnp.NPY_FLOAT, cnp.NPY_DOUBLE, cnp.NPY_DOUBLE]
cdef char[8] TERNARY_TYPES = [
    cnp.NPY_FLOAT, cnp.NPY_FLOAT, cnp.NPY_FLOAT, cnp.NPY_FLOAT,
    cnp.NPY_DOUBLE, cnp.NPY_DOUBLE, cnp.NPY_DOUBLE, cnp.NPY_DOUBLE,
]
cdef void *NO_DATA[2]


cdef object ufunc(int position, int operands, char *name, char *doc):
    """The function at this position of the table in `elementary/loops.c`."""
    cdef char *types = &UNARY_TYPES[0] if operands == 1 else &TERNARY_TYPES[0]
    return cnp.PyUFunc_FromFuncAndData(
        presk_elementary_loops() + 2 * position, NO_DATA, types, 2, operands, 1,
        cnp.PyUFunc_None, name, doc, 0,
    )


exp = ufunc(0, 1, "exp", "The exponential, within 2 ULP.")
log = ufunc(1, 1, "log", "The natural logarithm, within 2 ULP.")
tanh = ufunc(2, 1, "tanh", "The hyperbolic tangent, within 2 ULP.")
sin = ufunc(3, 1, "sin", "The sine, within 2 ULP.")
cos = ufunc(4, 1, "cos", "The cosine, within 2 ULP.")
erf = ufunc(5, 1, "erf", "The error function, within 2 ULP.")
fma = ufunc(6, 3, "fma", "x1 * x2 + x3, rounded once.")


def widen(int code, const unsigned char[::1] bits, float[::1] out):
    """Fills `out` from the bytes of as many elements of the narrow type that has this code."""
    if out.shape[0]:
        with nogil:
            presk_widen(code, &out[0], &bits[0], out.shape[0])
