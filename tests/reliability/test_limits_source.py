"""One past each limit on a source or a flag, the command refuses within its caps."""

import pytest

from tests.language.front.test_limits import HEAD, LIMITS
from tests.support.capped import capped

# The others differ from these only in the rule of the checker that counts.
TRIED = (
    "brackets", "calls", "modules", "lets", "operators", "digits", "exponent", "constant", "axes",
    "length",
)  # fmt: skip


def assert_refused(done, status, *words):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert all(word in done.stderr for word in words), done.stderr


@pytest.mark.parametrize("name", TRIED)
def test_a_source_past_a_limit(name, tmp_path):
    limit, code, program = LIMITS[name]
    (tmp_path / "a.psk").write_text(program(limit + 1), "utf-8")
    done = capped("check", "a.psk", cwd=tmp_path, megabytes=256)
    assert_refused(done, 1, code, "2^48" if limit == 2**48 else f"{limit:,}", f"{limit + 1:,}")


@pytest.mark.parametrize(("main", "code"), [("large.psk", "E0010"), ("main.psk", "E1002")])
@pytest.mark.parametrize("size", [2**24 + 1, 2**32])
def test_a_file_is_not_read_past_16_mib(main, code, size, tmp_path):
    with open(tmp_path / "large.psk", "wb") as file:
        file.truncate(size)
    (tmp_path / "main.psk").write_text('import "large.psk" as large')
    done = capped("check", main, cwd=tmp_path, megabytes=256)
    assert_refused(done, 1, code, "16 MiB", f"{size:,}")


def test_imports_101_deep(tmp_path):
    for k in range(102):
        (tmp_path / f"{k}.psk").write_text(f'import "{k + 1}.psk" as a' * (k < 101))
    assert capped("check", "1.psk", cwd=tmp_path).returncode == 0
    assert_refused(capped("check", "0.psk", cwd=tmp_path), 1, "E1002", "100 deep", "101")


@pytest.mark.parametrize(
    ("flag", "limit"),
    [("--bits=", 65_536), ("--digits=", 20_000), ("--threads=", 1024), ("--dim=N=", 2**48)],
)
def test_a_flag_past_its_limit(flag, limit, tmp_path):
    (tmp_path / "a.psk").write_text("fn f{N : dim}(x : ℝ[N]) = x", "utf-8")
    done = capped("run", "a.psk", "--entry=f", f"{flag}{limit + 1}", cwd=tmp_path)
    assert_refused(done, 2, flag.partition("=")[0], str(limit), str(limit + 1))


@pytest.mark.parametrize(
    ("rows", "words"), [(2**24 + 1, ["2^48", f"{2**48 + 2**24:,}"]), (2**24, ["memory"])]
)
def test_dimensions_whose_product_is_too_large(rows, words, tmp_path):
    (tmp_path / "a.psk").write_text("fn f{M N : dim}(x : ℝ[M, N]) = sum(x)", "utf-8")
    dims = f"--dim=M={rows}", f"--dim=N={2**24}"
    done = capped("run", "a.psk", "--entry=f", "--backend=kernel", *dims, cwd=tmp_path)
    assert_refused(done, 1, "E7001", *words)


def test_the_most_bits_and_digits_give_a_third(cli, tmp_path):
    (tmp_path / "a.psk").write_text(HEAD + "x^0 / 3", "utf-8")
    result = cli("run", "a.psk", "--entry=f", "--bits=65536", "--digits=20000")
    figures = result.stdout.removeprefix("ℝ[] = 0.").strip()
    # 65,536 bits are 19,728 decimal digits.
    assert len(figures) > 19_990 and figures.startswith("3" * 19_728)
