"""Building Presk's packages, reading their machine code, and visiting an installation."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ("presk", "workbench", "cython_kernels")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
IS_X86 = platform.machine() == "x86_64"
# What a developer's shell may hold. None of it may reach a wheel.
CARELESS = {"CFLAGS": "-Ofast -march=native -mavx2 -mfma" if IS_X86 else "-Ofast"}
# Nothing can be made below a device, not even by the superuser.
NO_HOME = os.path.join(os.devnull, "home")

# VEX and EVEX mnemonics begin with v or k. The rest is what compilers take from SSE3 to BMI2.
_LATER = re.compile(
    r"[vk]\w+|(popcnt|lzcnt|movbe|andn|bextr|bls(i|r|msk)|bzhi|mulx|pdep|pext|(rol|ror|sar|shl|shr)x)"
    r"[wlq]?|movddup|movs[hl]dup|(hadd|hsub|addsub|dp|insert|extract)p[sd]|round[sp][sd]|p?blend\w+"
    r"|pshufb|palignr|pabs.|pmul(ld|dq)|pmov[sz]x\w+|p(min|max)(s[bd]|u[wd])|p(ins|ext)r[bdq]|ptest"
    r"|pcmp(eq|gt)q|packusdw"
)


def run(*words, cwd=None, settings=None):
    """The output. `settings` change the environment, and one that is `None` is removed."""
    merged = {**os.environ, "PYTHONPATH": None, **(settings or {})}
    done = subprocess.run(
        list(map(str, words)),
        cwd=cwd,
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, f"{words}\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout


def build(source, out, *flags):
    """The sdist of a folder, the wheel built from that sdist, and the wheel's object files."""
    run(sys.executable, "-m", "build", "--sdist", "--outdir", out, *flags, cwd=source)
    [sdist] = out.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(out, filter="data")
    unpacked = out / sdist.name.removesuffix(".tar.gz")
    wheel_only = ("-m", "build", "--wheel", "--outdir", out, *flags)
    run(sys.executable, *wheel_only, cwd=unpacked, settings=CARELESS)
    [wheel] = out.glob("*.whl")
    return sdist, wheel, sorted(unpacked.rglob("*.o"))


def check_baseline(objects):
    """Only files and functions named for a wider instruction set, and so chosen, may use it."""
    if not IS_X86:
        return
    wide = set()
    for path in objects:
        listing = run("objdump", "--disassemble", "--no-show-raw-insn", path)
        for function, body in re.findall(r"(?m)^\w+ <(.+)>:\n((?:.+\n)+)", listing):
            if any(map(_LATER.fullmatch, re.findall(r":\t(\w+)", body))):
                wide.add(f"{path.stem}:{function}")
    assert {"avx2", "avx512"} <= {name.split(":")[0] for name in wide}
    assert [name for name in wide if not re.search("avx2|avx512|with_fma", name)] == []


def visit(python, parts, *, launcher=(), **settings):
    """What `visit.py` finds, in an empty folder, for a user whose home cannot be written."""
    places = ("PRESK_", "XDG_", "ZIG_", "MPL", "IPYTHON", "HF_HOME")
    unset = dict.fromkeys(name for name in os.environ if name.startswith(places))
    with tempfile.TemporaryDirectory() as folder:
        script = shutil.copy(Path(__file__).with_name("visit.py"), folder)
        words = (*launcher, python, script, *parts.split())
        return json.loads(run(*words, cwd=folder, settings=unset | {"HOME": NO_HOME} | settings))
