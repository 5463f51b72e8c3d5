"""Builds the extension modules of `cython_kernels`. The rest is in pyproject.toml."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy
from Cython.Build import cythonize
from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("cython_kernels")
# The specified bits need these: no contraction, no reassociation and no call into libm for sqrt.
STRICT = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
# What CFLAGS, or Python's own build, may hold that would tie a wheel to one processor or change
# its results. No later flag undoes `-mavx2`, nor the start-up code that `-Ofast` links in.
UNWANTED = re.compile(
    r"-m(arch|cpu|tune|fpmath)=.*|-m(?!no-|llvm|\d)[\w.-]+|-Ofast|-ffast-math|-fno-signed-zeros"
    r"|-f(unsafe-math-optimizations|finite-math-only|associative-math|reciprocal-math)"
    r"|-f(fp-model=.*|no-honor-.*|approx-func|single-precision-constant)"
)


def chosen_compiler() -> str | None:
    """`CC`, or Python's own compiler if it is here, or else any other."""
    names = [sysconfig.get_config_var("CC") or "cc", "cc", "gcc", "clang"]
    found = (name for name in names if shutil.which(shlex.split(name)[0]))
    return os.environ.get("CC") or next(found, None)


COMPILER = chosen_compiler()
# Some compilers default to more, and Zig to the machine at hand. Code for wider vectors asks for
# them itself, behind a check.
PROCESSOR = "x86_64" if not COMPILER or re.search(r"\bzig", COMPILER) else "x86-64"
BASELINE = [f"-march={PROCESSOR}"] if sysconfig.get_platform() == "linux-x86_64" else []


class PortableBuild(build_ext):
    def run(self) -> None:
        os.environ["CC"] = COMPILER or shlex.join([sys.executable, "-m", "ziglang", "cc"])
        super().run()

    def build_extensions(self) -> None:
        for tool in ("compiler_so", "linker_so"):
            words = [word for word in getattr(self.compiler, tool) if not UNWANTED.fullmatch(word)]
            self.compiler.set_executable(tool, words)
        compile_all = self.compiler.compile

        def compile_apart(sources: list[str], **options: Any) -> list[str]:
            """Setuptools would compile a module's files one after another."""
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                objects = pool.map(lambda source: compile_all([source], **options), sources)
                return [name for names in objects for name in names]

        self.compiler.compile = compile_apart
        super().build_extensions()


class WithDataFiles(Distribution):
    def has_data(self) -> bool:
        """By this name, which setuptools lacks, an editable install asks for the data files."""
        return self.has_data_files()


def extension(source: Path) -> Extension:
    """A module, with the C files of the folder that has its name."""
    return Extension(
        f"{KERNELS}.{source.stem}",
        [str(source), *sorted(map(str, (KERNELS / source.stem).glob("*.c")))],
        include_dirs=[str(KERNELS / "include"), numpy.get_include()],
        depends=sorted(map(str, KERNELS.glob("*/*.h"))),
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*BASELINE, *STRICT, "-g0", "-pthread"],
        extra_link_args=[*BASELINE, "-pthread"],
        libraries=["m"],
    )


setup(
    distclass=WithDataFiles,
    cmdclass={"build_ext": PortableBuild},
    # pip fetches these for the build alone.
    setup_requires=[] if COMPILER else ["ziglang"],
    ext_modules=cythonize(
        [extension(source) for source in sorted(KERNELS.glob("*.pyx"))],
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
        },
    ),
)
