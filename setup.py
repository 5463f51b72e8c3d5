"""Builds the extension modules of `cython_kernels`. The rest is in pyproject.toml."""

from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("cython_kernels")
# The specified bits need these: no contraction, no reassociation and no call into libm for sqrt.
STRICT = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]


def extension(source: Path) -> Extension:
    """A module, with the C files of the folder that has its name."""
    return Extension(
        f"{KERNELS}.{source.stem}",
        [str(source), *sorted(map(str, (KERNELS / source.stem).glob("*.c")))],
        include_dirs=[str(KERNELS / "include"), numpy.get_include()],
        depends=sorted(map(str, KERNELS.glob("*/*.h"))),
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*STRICT, "-g0", "-pthread"],
        extra_link_args=["-pthread"],
        libraries=["m"],
    )


setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(KERNELS.glob("*.pyx"))],
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
        },
    )
)
