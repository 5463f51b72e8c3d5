"""The TextMate grammar, run by a real engine, tells tokens apart as the lexer does."""

import json

import pytest
from babi.highlight import Grammars, highlight_line

import presk
from presk.api.editor import GRAMMAR, lexicon
from presk.diag import Source
from presk.language.syntax.lexer import tokenize
from tests.support.typing_in import LIBRARY, SAMPLES

WORDS = lexicon()
ODD = 'let letter = λx.a·b·Realℝ − 1e−3 * 5ms @ \\y. in_dim2 -- fn "\nimport "a\\"--" as a\n'


@pytest.fixture(scope="module")
def scopes(tmp_path_factory):
    """Gives the outermost scope of each character."""
    folder = tmp_path_factory.mktemp("grammars")
    (folder / "source.presk.json").symlink_to(GRAMMAR / "presk.tmLanguage.json")
    compiler = Grammars(str(folder)).compiler_for_file("a.psk", "")

    def of(text):
        state, names = compiler.root_state, []
        for number, line in enumerate(text.splitlines(keepends=True)):
            state, regions = highlight_line(compiler, state, line, number == 0)
            names += [(*x.scope, "")[1] for x in regions for _ in range(x.start, x.end)]
        return names

    return of


def allowed(token):
    if token.kind in ("NAT", "FLOAT", "QUANTITY"):
        return ("constant.numeric",)
    if token.kind == "STRING":
        return ("string",)
    if token.kind == "ID":
        soft = ("keyword.other",) * (token.text in (*WORDS.soft_keywords, "by"))
        return ("variable", "entity.name", *soft, *("storage.type",) * (token.text in WORDS.types))
    if token.text in WORDS.types:
        return ("storage.type",)
    if token.text in WORDS.keywords or token.kind == "λ":
        return ("keyword.other",)
    return ("keyword.operator",) if token.text in WORDS.operators else None


def test_each_token_has_one_scope_of_its_kind(scopes):
    every = " ".join([*WORDS.keywords, *WORDS.types, *WORDS.operators]).replace("fn ", "fn\n")
    every = every.replace("module ", "module\n").replace(" type ", " type\n")
    for text in (ODD, every, *(path.read_text("utf-8") for path in (*SAMPLES, *LIBRARY))):
        names, (tokens, errors) = scopes(text), tokenize(Source("", text))
        assert len(names) == len(text) and not errors
        for token in (x for x in tokens if allowed(x)):
            (name,) = set(names[token.start : token.end])
            assert name.startswith(allowed(token)), (token, name)
            names[token.start : token.end] = [""] * (token.end - token.start)
        comments = {k for k, name in enumerate(names) if name.startswith("comment")}
        inside = {k for token in tokens for k in range(token.start, token.end)}
        assert comments >= {k for k, x in enumerate(text) if k not in inside and not x.isspace()}


def test_names_by_their_place(scopes):
    text = "module M {\n  buffer b : ℝ[seq: 2]\n  fn f(k : key) = g(key, update)\n}"
    names = scopes(text)
    wanted = {
        "M": "entity.name.type",
        "buffer": "keyword.other",
        "seq": "variable.parameter.axis",
        "f(": "entity.name.function",
        "key)": "storage.type",
        "g(": "entity.name.function.call",
        "key,": "variable.other",
        "update": "variable.other",
    }
    assert {x: names[text.index(x)].removesuffix(".presk") for x in wanted} == wanted


def test_the_command_writes_a_bundle(cli, tmp_path):
    assert cli("lsp", "--grammar", "out").exit_code == 0
    manifest = json.loads((tmp_path / "out/package.json").read_text())
    (language,), (grammar,) = manifest["contributes"].values()
    assert manifest["version"] == presk.__version__
    assert json.loads((tmp_path / "out" / language["configuration"]).read_text())["comments"]
    written = json.loads((tmp_path / "out" / grammar["path"]).read_text("utf-8"))
    assert written["scopeName"] == grammar["scopeName"]


def test_the_command_spares_another_projects_manifest(cli, tmp_path):
    (tmp_path / "package.json").write_text('{"name": "mine"}')
    result = cli("lsp", "--grammar", ".")
    assert result.exit_code == 2 and "package.json" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"name": "mine"}']
