"""What some tests need beyond Python, a C compiler and pip's packages. Without it they skip."""

import os
import shutil
import subprocess
from functools import cache

import pytest

CHROMIUM = next(filter(shutil.which, ("chromium", "chromium-browser", "google-chrome")), None)
FIREFOX = next(filter(shutil.which, ("firefox-esr", "firefox")), None)
EMPTY_PROGRAM = b"int main(void) { return 0; }"


def _succeeds(*command, text=b""):
    is_there = shutil.which(command[0])
    return is_there and subprocess.run(command, input=text, capture_output=True).returncode == 0


def _clang_is_whole():
    flags = ["-fopenmp", "-fsanitize=address,undefined", "-xc", "-o", os.devnull, "-"]
    return _succeeds("clang", *flags, text=EMPTY_PROGRAM)


# Each tool's check, and the packages of Debian that bring it.
TOOLS = {
    "chromium": (lambda: CHROMIUM, "chromium"),
    "firefox": (lambda: FIREFOX, "firefox-esr"),
    "clang": (_clang_is_whole, "clang libomp-dev libclang-rt-dev"),
    "aarch64": (
        lambda: (
            shutil.which("qemu-aarch64")
            and _succeeds("aarch64-linux-gnu-gcc", "-xc", "-o", os.devnull, "-", text=EMPTY_PROGRAM)
        ),
        "gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user",
    ),
    "latex": (
        lambda: shutil.which("pdflatex") and _succeeds("kpsewhich", "tikz.sty"),
        "texlive-latex-base texlive-pictures",
    ),
    **{
        name: (lambda name=name: shutil.which(name), name)
        for name in ("fish", "g++", "gcc", "git", "zsh")
    },
}


@cache
def has(tool):
    return tool not in TOOLS or bool(TOOLS[tool][0]())


def need(tool):
    if not has(tool):
        pytest.skip(f"needs {tool}: apt-get install {TOOLS[tool][1]}")


if __name__ == "__main__":
    print(*(packages for tool, (_, packages) in TOOLS.items() if not has(tool)))
