"""Each limit is reached, and then passed by one."""

import pytest

from presk.diag import PreskError, Source
from presk.language.front import load
from presk.language.front.listing import dump_elab, summary
from presk.language.syntax.dump import dump_ast
from tests.support.programs import checked, codes
from tests.support.refusals import refused

HEAD = "fn f(x : ℝ) -> ℝ = "


def calls(n):
    return f"{HEAD}g1(x)\n" + "".join(
        f"fn g{k}(x : ℝ) -> ℝ = {f'g{k + 1}(x)' if k < n else 'x'}\n" for k in range(1, n + 1)
    )


def modules(n):
    chain = "".join(f"module M{k} {{ use m : M{k + 1} }}\n" for k in range(n))
    return f"{chain}module M{n} {{ param w : ℝ }}\nfn f(θ : params M0) = θ"


def shape(n):
    return f"ℝ[{', '.join(['1'] * n)}]"


LIMITS = {
    "brackets": (256, "E0010", lambda n: HEAD + "(x + x * " * n + "x" + ")" * n),
    "arguments": (256, "E0010", lambda n: HEAD + "exp(" * n + "x" + ")" * n),
    "signs": (256, "E0010", lambda n: HEAD + "- " * n + "x"),
    "lambdas": (256, "E0010", lambda n: "fn f(x : ℝ) = " + "λ y. " * n + "x"),
    "types": (256, "E0010", lambda n: f"fn f(x : {'(' * n}ℝ{')' * n}) = x"),
    "tuples": (256, "E1010", lambda n: "fn f(x : ℝ) = " + "let x = (x,)\n" * n + "x"),
    "calls": (256, "E2016", calls),
    "untyped calls": (256, "E2016", lambda n: calls(n).replace("ℝ) ->", "ℝ, by = 1) ->")),
    "modules": (256, "E2016", modules),
    "lets": (20_000, "E0010", lambda n: HEAD + "let x = -x\n" * n + "x"),
    "operators": (20_000, "E0010", lambda n: HEAD + "x" + " + x" * n),
    "digits": (4_000, "E0010", lambda n: HEAD + "x * " + "7" * n),
    "exponent": (100_000, "E0010", lambda n: f"const A = 1e{n} / 1e{n}\n{HEAD}x * 1e-{n}"),
    "constant": (4_000, "E1005", lambda n: f"const A : nat = 1 * 1e{n - 1} * 0\n{HEAD}x"),
    "axes": (32, "E1010", lambda n: f"fn f(x : {shape(n)}) = x"),
    "computed axes": (32, "E1010", lambda n: f"fn f(x : {shape(17)}, y : {shape(n - 15)}) = x · y"),
    "length": (2**48, "E1005", lambda n: f"fn f(x : ℝ[{n}, 0]) = x"),
    "elements": (2**47, "E1005", lambda n: f"fn f(x : ℝ[a: {n}]) = concat(axis a, x, x)"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_up_to_a_limit(name):
    limit, _, program = LIMITS[name]
    text = program(limit)
    result = checked(text)
    assert result.entry("f").function == "f"
    assert "f : [" in summary(result)
    assert "fn f(" in dump_elab(result)
    if limit == 256:
        assert "Function" in dump_ast(Source("a.psk", text))


@pytest.mark.parametrize("name", LIMITS)
def test_past_a_limit(name):
    limit, code, program = LIMITS[name]
    with refused(code, "2^48" if limit > 2**32 else f"{limit:,}"):
        checked(program(limit + 1))


def test_doubling_does_not_hang():
    assert codes("fn f(x : ℝ) = " + "let x = (x, x)\n" * 200 + "x") == "E1010"
    doubled = "".join(f"module M{k} {{ use a, b : M{k + 1} }}\n" for k in range(200))
    assert "E1010" in codes(doubled + "module M200 {}")


def test_import_depth():
    def chain(n):
        return {f"{k}": f'import "{k + 1}" as a' if k < n else "" for k in range(1, n + 1)}

    assert codes('import "1" as a', virtual=chain(100)) == ""
    with refused("E1002", "100", "101"):
        checked('import "1" as a', virtual=chain(101))


def test_the_size_of_a_source(tmp_path):
    path = tmp_path / "a.psk"
    path.write_bytes(b"-" * 2**24)
    assert not load(path).entries
    path.write_bytes(b"-" * (2**24 + 1))
    with refused("E0010", "16 MiB", "16,777,217"):
        load(path)


@pytest.mark.parametrize("line", ["$", "const", "fn f{0}() = nope"])
def test_a_flood_of_errors_is_cut(line):
    with pytest.raises(PreskError) as caught:
        checked("\n".join(line.format(k) for k in range(1000)))
    assert len(caught.value.found) == 200
