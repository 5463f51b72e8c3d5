import json
import os
import shutil
import sys
from importlib import metadata

import numpy as np
import pytest


@pytest.fixture
def without_clang(monkeypatch):
    """It halves the work."""
    monkeypatch.setenv("PRESK_CLANG", "no-such-clang")


def test_a_sound_installation(cli, tmp_path, monkeypatch, without_clang):
    monkeypatch.setenv("PRESK_CACHE", str(tmp_path))
    result = cli("doctor", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0 and report["healthy"]
    assert [each["works"] for each in report["compilers"]] == [True, False]
    assert [each["severity"] for each in report["problems"]] == ["warning"]
    assert report["cores"] == len(os.sched_getaffinity(0))
    assert report["packages"]["numpy"] == np.__version__
    assert report["cache"]["folder"] == str(tmp_path / "kernels")
    assert (report["cache"]["kernels"], report["cache"]["limit"]) == (0, 10**9)


def test_a_compiler_that_gives_other_bits_is_an_error(cli, monkeypatch, without_clang):
    monkeypatch.setenv("PRESK_CFLAGS", "-D__builtin_fmaf(a,b,c)=((a)*(b)+(c))")
    result = cli("doctor")
    assert result.exit_code == 1
    assert "gave other bits" in result.stdout


def test_each_lack_has_its_cure(cli, monkeypatch):
    def version(name, real=metadata.version):
        return real({"papermill": "absent", "workbench": "numpy"}.get(name, name))

    monkeypatch.setattr(metadata, "version", version)
    monkeypatch.setattr(shutil, "which", lambda name, path=None: None)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PRESK_CACHE", os.devnull)
    result = cli("doctor")
    assert result.exit_code == 1
    for cure in (
        "presk[ziglang]",
        "lacks papermill: pip install 'presk[lab]'",
        "apt install make",
        "set `PRESK_CACHE`",
        "an environment of its own",
    ):
        assert cure in result.stdout


def test_a_bad_setting_is_named_once(cli, monkeypatch):
    monkeypatch.setenv("PRESK_ISA", "z80")
    monkeypatch.setenv("PRESK_CACHE_MB", "lots")
    result = cli("doctor")
    assert result.exit_code == 1
    assert result.stdout.count("`z80`") == result.stdout.count("`lots`") == 1
