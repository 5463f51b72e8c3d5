"""An sdist, the wheel built from it, and that wheel at work outside the checkout.

The libraries are those that the tests run with. `python -m tests.installing` fetches new ones.
"""

import shutil
import site
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from tests.installing.packages import PACKAGES, ROOT, build, check_baseline, run, visit
from tests.support.tools import need


def test_the_wheel_is_whole_portable_and_works(tmp_path):
    need("git")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    files = [name for name in listed.split("\0") if (ROOT / name).is_file()]
    for name in files:
        (copy := tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy)
    _, wheel, objects = build(tmp_path / "source", tmp_path / "dist", "--no-isolation")

    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    placed = {name for name in shipped if ".data/data/" in name}
    shipped -= placed
    assert {name.partition(".data/data/")[2] for name in placed} == {
        "etc/jupyter/jupyter_server_config.d/presk.json",
        "share/jupyter/labextensions/presk/package.json",
        "share/jupyter/labextensions/presk/remoteEntry.js",
    }
    modules = {name for name in shipped if name.endswith(".so")}
    assert shipped - modules == {name for name in files if name.split("/")[0] in PACKAGES}
    assert len(modules) == sum(name.endswith(".pyx") for name in shipped)
    check_baseline(objects)

    venv.create(place := tmp_path / "environment", symlinks=True)
    python = place / "bin" / "python"
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    # The .pth files of a folder that a .pth file names are not read, so the checkout stays out.
    libraries = Path(sysconfig.get_path("purelib", vars={"base": place}))
    (libraries / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    found = visit(python, "doctor demo api view export editor")
    assert Path(found["editor"]).is_relative_to(place)
    assert Path(found["doctor"]["folder"]) == libraries / "presk"
    assert found["doctor"]["cache"]["temporary"]
    extras = "cuda gguf lab models mpi onnx tensorboard timm torch transformers ziglang"
    assert sorted(found["doctor"]["extras"]) == extras.split()
