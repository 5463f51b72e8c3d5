"""Installs the last commit in every way, each into a new environment, and tries it there.

    python -m tests.installing [wheel] [sdist] [git] [conda] [oldest] [newest]

It fetches packages, and needs micromamba, and on x86-64 `qemu-x86_64`. Every way must give the bits
of the checkout.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.installing import packages
from tests.installing.packages import IS_X86, PROJECT, ROOT, run, visit

TOUR = "doctor demo api view export editor"
# What git, make and an export's check call. There is no compiler, assembler or linker among them.
TOOLS = ["git", "make", "sh", "cmp", "rm", "dirname", "mktemp", "uname"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
# Each is tried alone. Those with PyTorch, which is large, come last and stay installed.
EXTRAS = ["models", "gguf", "mpi", "tensorboard", "onnx", "cuda", "lab", "ziglang"]
WITH_TORCH = ["torch", "transformers", "timm"]


def wheel(source, folder):
    """Alone, and then with the views."""
    _, built, objects = packages.build(source, folder / "dist")
    packages.check_baseline(objects)
    python = install(folder, built)
    visit(python, "commands without_extras")
    run(python, "-m", "pip", "install", f"{built}[lab]")
    found = visit(python, TOUR)
    # The newest NumPy itself needs SSE4.2.
    check_emulated(python, "Nehalem", found["api"])
    return found


def sdist(source, folder):
    """With the oldest libraries that pyproject.toml allows."""
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, cwd=source)
    [built] = folder.glob("*.tar.gz")
    wanted = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["lab"]]
    oldest = [oldest_series(requirement) for requirement in wanted]
    python = install(folder, f"{built}[lab]", *oldest, settings=packages.CARELESS)
    found = visit(python, f"{TOUR} commands")
    check_emulated(python, "qemu64", found["api"])
    return found


def git(source, folder):
    """On a machine with no compiler."""
    (tools := folder / "tools").mkdir()
    for name in TOOLS:
        (tools / name).symlink_to(shutil.which(name))
    bare = {"PATH": tools, "CC": None}
    # An older pip refuses a URL that has no host.
    python = install(folder, f"presk[lab,ziglang] @ git+file://localhost{source}", settings=bare)
    # Without a place to keep it, each process would build Zig's own library again.
    found = visit(python, TOUR, **bare, PRESK_CACHE=folder / "cache")
    assert "ziglang" in found["doctor"]["compilers"][0]["command"]
    check_emulated(python, "Nehalem", found["api"])
    return found


def conda(source, folder):
    """With the environment's own compiler."""
    place = folder / "environment"
    run("micromamba", "create", "--yes", "--prefix", place, "--file", "environment.yml", cwd=source)
    launcher = ("micromamba", "run", "--prefix", place, "env", f"HOME={packages.NO_HOME}")
    home = os.environ["HOME"]
    found = visit(place / "bin" / "python", f"{TOUR} commands", launcher=launcher, HOME=home)
    assert Path(found["doctor"]["compilers"][0]["command"]).is_relative_to(place)
    return found


def oldest(source, folder):
    """Each extra on the oldest Python, with the oldest libraries."""
    return with_each_extra(source, folder, PYTHONS[0], lambda wanted: map(oldest_series, wanted))


def newest(source, folder):
    return with_each_extra(source, folder, PYTHONS[-1], lambda wanted: [])


def with_each_extra(source, folder, version, pins):
    place = folder / "environment"
    conda = ("--yes", "--prefix", place, "--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", *conda, f"python={version}", "pip")
    python = place / "bin" / "python"
    pip, base = (python, "-m", "pip"), list(pins(PROJECT["dependencies"]))
    run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, source)
    [built] = folder.glob("*.whl")
    run(*pip, "install", built, *base)
    found, alone = visit(python, "doctor demo api export commands"), installed(pip)
    for extra in EXTRAS + WITH_TORCH:
        run(*pip, "install", f"{built}[{extra}]", *base, *pins(requirements_of(extra)))
        visit(python, f"with_{extra}", PULLED=source / "tests/compatibility/files/pulled")
        print(f"  presk[{extra}] works", flush=True)
        if extra not in WITH_TORCH:
            run(*pip, "uninstall", "--yes", *installed(pip) - alone)
    return found


def installed(pip):
    return {each["name"] for each in json.loads(run(*pip, "list", "--format", "json"))}


def requirements_of(extra):
    for each in PROJECT["optional-dependencies"][extra]:
        if others := re.fullmatch(r"presk\[(.+)\]", each):
            yield from (x for other in others[1].split(",") for x in requirements_of(other))
        else:
            yield each


def install(folder, *requirements, settings=None):
    run(sys.executable, "-m", "venv", folder / "environment")
    python = folder / "environment" / "bin" / "python"
    run(python, "-m", "pip", "install", *requirements, cwd=folder, settings=settings)
    return python


def oldest_series(requirement):
    """`a>=2` is any 2.0.x, since the very first may have been withdrawn."""
    name, version = re.match(r"(.+)>=([\d.]+)", requirement).groups()
    return f"{name}=={version if '.' in version else f'{version}.0'}.*"


def check_emulated(python, processor, bits):
    if IS_X86:
        launcher = ("qemu-x86_64", "-cpu", processor)
        found = visit(python, "instruction_sets api", launcher=launcher, OPENBLAS_CORETYPE=None)
        assert found == {"instruction_sets": ["baseline"], "api": bits}, found


WAYS = {way.__name__: way for way in (wheel, sdist, git, conda, oldest, newest)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", help=f"any of {', '.join(WAYS)}; all by default")
    parser.add_argument("--keep", action="store_true", help="leave the environments in place")
    given = parser.parse_args()
    if unknown := set(given.ways) - set(WAYS):
        parser.error(f"no way is named {', '.join(sorted(unknown))}")
    bits = visit(sys.executable, "api")["api"]
    for name in given.ways or WAYS:
        folder = Path(tempfile.mkdtemp(prefix=f"presk-{name}-"))
        print(f"{name}: in {folder}", flush=True)
        run("git", "clone", ROOT, folder / "source")
        found = WAYS[name](folder / "source", folder)
        report = found["doctor"]
        assert Path(report["folder"]).is_relative_to(folder)
        assert found["api"] == bits
        compiler, numpy = report["compilers"][0]["version"], report["packages"]["numpy"]
        print(f"{name}: the same bits with Python {report['python']}, NumPy {numpy}, {compiler}")
        if not given.keep:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
