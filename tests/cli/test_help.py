"""Every command explains itself and its flags, with examples that are true."""

import importlib
import inspect
import itertools
import pkgutil
import re
import shlex

import click
import pytest

import presk.cli
from presk.cli.catalogue import SUMMARIES
from presk.cli.main import main
from tests.support.capped import capped_python

# How many of a command's first examples need only the example programs, and little time.
CHEAP = {
    "cache": 2,
    "check": 1,
    "completion": 2,
    "dump": 1,
    "examples": 2,
    "explain": 1,
    "export": 1,
    "memory": 1,
    "quantize": 1,
    "run": 1,
}


def walk(command, path=()):
    yield " ".join(path), command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from walk(command.get_command(context, name), (*path, name))


COMMANDS = dict(walk(main))
FLAGS = {
    flag
    for command in COMMANDS.values()
    for param in command.params
    for flag in (*param.opts, *param.secondary_opts)
}


def examples(command):
    """The words after `presk` and before any redirection, of each command line in the help."""
    text = inspect.cleandoc(command.help).replace("\\\n", " ")
    lines = re.findall(r"(?m)^  (?:mpiexec -n \d+ )?presk (.+)", text)
    return [list(itertools.takewhile(">".__ne__, shlex.split(line))) for line in lines]


def test_the_catalogue_lists_the_modules_that_are_commands():
    names = (module.name for module in pkgutil.iter_modules(presk.cli.__path__))
    modules = {name: importlib.import_module(f"presk.cli.{name}") for name in names}
    assert set(SUMMARIES) == {name for name in modules if hasattr(modules[name], "command")}


def test_the_first_help_is_whole_and_imports_no_command(tmp_path):
    done = capped_python("-X", "importtime", "-m", "presk", "--help", cwd=tmp_path)
    for name, summary in SUMMARIES.items():
        assert re.search(rf"(?m)^  {name} +{re.escape(summary)}$", done.stdout)
    assert set(re.findall(r"presk\.cli\.(\w+)", done.stderr)) == {"main", "catalogue"}


def test_no_help_waits_for_a_large_library(tmp_path):
    code = (
        f"import sys; [__import__(f'presk.cli.{{name}}') for name in {[*SUMMARIES]}];"
        "print(sorted({'numpy', 'rich', 'Cython', 'sympy', 'scipy'} & sys.modules.keys()))"
    )
    assert capped_python("-c", code, cwd=tmp_path).stdout == "[]\n"


@pytest.mark.parametrize("name", COMMANDS, ids=lambda name: name or "presk")
def test_a_command_explains_itself(name, cli):
    command = COMMANDS[name]
    result = cli(*name.split(), "--help")
    assert result.exit_code == 0
    assert cli("help", *name.split()).stdout == result.stdout
    assert command.help.split("\n\n")[0].endswith(".")
    assert max(map(len, result.stdout.splitlines())) <= 100
    options = [param for param in command.params if isinstance(param, click.Option)]
    assert [option.opts for option in options if not option.help and not option.hidden] == []
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*\w", result.stdout)) <= {"--help", *FLAGS}

    shown = examples(command)
    assert any(words[: len(name.split())] == name.split() for words in shown)
    for words in shown:
        named = max((x for x in COMMANDS if words[: len(x.split())] == x.split()), key=len)
        assert not isinstance(COMMANDS[named], click.Group), words
        COMMANDS[named].make_context(named, words[len(named.split()) :])


@pytest.mark.parametrize("words", ["nothing", "data nothing", "run nothing", "-- --nothing"])
def test_help_on_no_command_is_a_usage_error(words, cli):
    result = cli("help", *words.split())
    assert result.exit_code == 2
    assert "nothing" in result.stderr


@pytest.mark.parametrize("name", CHEAP)
def test_the_cheap_examples_run(name, cli, monkeypatch):
    if name == "cache":
        monkeypatch.setenv("PRESK_CACHE", "cache")
    cli("examples", ".")
    for words in examples(COMMANDS[name])[: CHEAP[name]]:
        result = cli(*words)
        assert result.exit_code == 0, result.stderr
