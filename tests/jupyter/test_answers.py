"""What the extension's server says of cells, and its process. tests/browser has the editor."""

import asyncio
import json

import psutil
import pytest

from presk import PreskError
from presk.jupyter.answers import answer
from presk.jupyter.questions import Question
from presk.jupyter.worker import Worker

LIBRARY = "%%presk lib\nconst D = 4\nfn double(x : ℝ[D]) = x * 2"
USER = '\n%%presk user\nimport "lib.psk" as lib\nfn f(x : ℝ[lib.D]) = lib.double(x)'


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """`‸` stands for the offset. Without `above`, the text is a cell with no other above it."""
    monkeypatch.chdir(tmp_path)

    def asked(what, text, above=(), path="book.ipynb"):
        offset = max(text.find("‸"), 0)
        return answer(tmp_path, Question(what, path, text.replace("‸", ""), offset, above))

    return asked


def marked(ask, text, *more):
    return [text[each["start"] : each["end"]] for each in ask("problems", text, *more)]


@pytest.mark.parametrize(
    ("line", "shape"), [("", 2), ("D=7", 7), ("D=$width", 2), ("H=3 D={2 * width}", 2)]
)
def test_the_magic_sets_the_constants_unless_only_the_kernel_knows_one(ask, line, shape):
    cell = f"%%presk net {line}\nconst D = 2\nconst H = 1\nfn f(x : ℝ[D * H]) = ‸x"
    assert ask("hover", cell)["code"] == f"x : ℝ[{shape}]"
    assert not ask("problems", cell)


@pytest.mark.parametrize("line", ["%%presk", "%%presk 2x", "%%presk net D", "%%presk net Q=1"])
def test_a_bad_magic_is_marked_on_its_own_line(ask, line):
    assert marked(ask, f"\n{line}\nconst D = 2") == [line]


def test_a_cell_imports_the_last_of_a_name_above_it_and_otherwise_a_file(ask, tmp_path):
    older = LIBRARY.replace("double", "twice")
    assert marked(ask, USER) == ['"lib.psk"']
    assert marked(ask, USER, (LIBRARY, "%%presk 2x", older)) == ["lib.double"]
    assert marked(ask, USER, (older, LIBRARY)) == []
    pointed = USER.replace("lib.double", "lib.‸double")
    assert ask("definition", pointed, (older, LIBRARY)) == {"line": 2, "column": 3, "cell": 1}

    (tmp_path / "lib.psk").write_text(LIBRARY.partition("\n")[2], encoding="utf-8")
    assert marked(ask, USER) == []
    assert ask("definition", pointed) == {"line": 1, "column": 3, "path": "lib.psk"}
    # The magic forgets the earlier cell of its own name before it checks.
    assert marked(ask, USER.replace("user", "lib"), (LIBRARY,)) == ['"lib.psk"']


def test_a_file_that_the_server_would_not_open_comes_as_text(ask, tmp_path):
    (tmp_path / ".hidden").mkdir()
    (tmp_path / ".hidden/lib.psk").write_text("const D = 4\n")
    place = ask("definition", 'import ".hidden/lib.psk" as lib\nconst E = lib.‸D', None, "a.psk")
    assert (place["text"], "path" in place) == ("const D = 4\n", False)


def test_formatting_keeps_the_magic_and_refuses_a_broken_text(ask):
    assert ask("formatted", "\n%%presk  a N=$n\nconst  N=1") == "\n%%presk  a N=$n\nconst N = 1"
    assert ask("formatted", "const  N=1", None, "a.psk") == "const N = 1\n"
    with pytest.raises(PreskError):
        ask("formatted", "%%presk a\nconst N = (")


def test_a_process_that_ends_is_replaced_and_imports_nothing_of_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "msgspec.py").write_text("raise SystemExit")

    async def visit():
        worker = Worker(tmp_path)

        async def reply(*fields):
            return json.loads(await worker.answer(Question(*fields)))

        assert "offset" in (await reply("hover", "a.psk", "", 5))["refusal"]
        psutil.Process(worker._process.pid).suspend()
        waiting = asyncio.ensure_future(reply("problems", "a.psk"))
        await asyncio.sleep(0)
        worker._process.kill()
        assert "ended" in (await waiting)["refusal"]

        texts = ["const A = 1", "const A = B"] * 2
        replies = await asyncio.gather(*(reply("problems", "a.psk", text) for text in texts))
        assert [len(each["answer"]) for each in replies] == [0, 1, 0, 1]
        worker._process.stdin.close()
        assert await worker._process.wait() == 0

    asyncio.run(visit())
