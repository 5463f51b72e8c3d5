"""The types of file, as llama.cpp names them. A command's help lists them without NumPy."""

FLOATS = ("F32", "F16", "BF16")
# Each with the type of most of its matrices.
MIXES = {
    **{name: name for name in (*FLOATS, "Q8_0", "Q6_K", "Q5_1", "Q5_0")},
    **{f"Q5_K_{size}": "Q5_K" for size in "MS"},
    **{f"Q4_K_{size}": "Q4_K" for size in "MS"},
    **{name: name for name in ("Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS")},
    **{f"Q3_K_{size}": "Q3_K" for size in "LMS"},
    "Q2_K": "Q2_K",
}
ALIASES = {f"Q{bits}_K": f"Q{bits}_K_M" for bits in (3, 4, 5)}
