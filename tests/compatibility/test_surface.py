"""What was written against a release keeps working: additions pass, and breaks fail."""

from dataclasses import dataclass

import click
import pytest

import presk
from tests.compatibility import outputs, surface
from tests.compatibility.surface import api, breaks, extended, flags, frozen, key_facts


def test_the_api_keeps_its_names_arguments_defaults_and_fields():
    assert breaks(frozen("api"), api(frozen("api"))) == []


def test_the_commands_keep_their_flags_defaults_and_choices():
    assert breaks(frozen("flags"), flags()) == []


@pytest.mark.parametrize("name", frozen("json"))
def test_a_json_output_keeps_its_keys(name):
    assert breaks({name: frozen("json")[name]}, {name: outputs.keys(name)}) == []


def test_every_command_with_a_json_flag_has_an_output_in_the_list():
    having = {name.split()[1] for name in flags() if name.endswith(" --json")}
    assert having - {name.split()[0] for name in outputs.OUTPUTS} == set()


def test_the_options_that_no_signature_lists_are_taken():
    blocks = presk.load(surface.HERE / "programs" / "blocks.psk")
    shared = {"realize": "f32", "backend": "kernel", "threads": 1, "plan": None, "profile": None}
    shared |= {"remat": "recompute", "opt": False, "merge": False}
    blocks.compile("loss", **shared)
    blocks.compile("loss", backend="interp", bits=64)
    blocks.trainer(1, **shared)
    assert len(blocks.generate(blocks.init("Model"), [1], 1, cache=False, **shared)) == 1


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda a, b=1, *, c=2: 0, False),
        (lambda a, b=1, d=3, *, c=2, e=4: 0, False),
        (lambda a=0, b=1, c=2: 0, False),
        (lambda a, *, c=2: 0, True),
        (lambda x, b=1, *, c=2: 0, True),
        (lambda a, b=2, *, c=2: 0, True),
        (lambda a, b=1.0, *, c=2: 0, True),
        (lambda a, b, *, c=2: 0, True),
        (lambda a, d=3, b=1, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, /, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
    ],
)
def test_a_changed_signature_is_judged(changed, is_break):
    old = api(roots=[("f", lambda a, b=1, *, c=2: 0)])
    assert bool(breaks(old, api(old, [("f", changed)]))) == is_break


@dataclass
class Report:
    gap: float
    bound: float


@dataclass
class Larger(Report):
    note: str


@dataclass
class Renamed:
    gap: float
    limit: float


def test_a_report_may_gain_a_field_but_lose_none(monkeypatch):
    def returning(cls):
        def measure():
            pass

        measure.__annotations__["return"] = cls.__name__
        return [("measure", measure)]

    monkeypatch.setattr(surface, "_is_ours", lambda x: x in (Report, Larger, Renamed))
    old = api(roots=returning(Report))
    assert breaks(old, api(old, returning(Larger))) == []
    assert breaks(old, api(old, returning(Renamed))) == ["measure() no longer has bound"]


def test_a_member_that_leaves_the_real_api_is_caught(monkeypatch):
    monkeypatch.delattr(presk.Function, "bind")
    assert "presk.Function no longer has bind" in breaks(frozen("api"), api(frozen("api")))


def tool(*others, words=("--kind",), choices="ab", default="a", **settings):
    kind = click.Option(words, type=click.Choice(list(choices)), default=default, **settings)
    return click.Group(commands=[click.Command("go", params=[kind, *others])])


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (tool(click.Option(["--new"]), words=("-k", "--kind"), choices="abc"), False),
        (tool(click.Argument(["file"], required=False)), False),
        (click.Group(), True),
        (tool(words=("--sort",)), True),
        (tool(choices="ac"), True),
        (tool(default="b"), True),
        (tool(nargs=2, default=("a", "a")), True),
        (tool(click.Option(["--new"], required=True)), True),
        (tool(click.Argument(["file"])), True),
    ],
)
def test_a_changed_command_is_judged(changed, is_break):
    assert bool(breaks(flags(tool()), flags(changed))) == is_break


def test_a_default_that_only_the_help_states_is_kept_too():
    old, new = (flags(tool(default=None, help=f"A kind.  [default: {x}]")) for x in "ab")
    assert breaks(old, new) == ["presk go --kind no longer defaults to a by its help"]


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        ({"log": [{"loss": 2, "lr": 0}], "more": 1}, False),
        ({"log": [{"cost": 1}]}, True),
        ({"log": {"loss": 1}}, True),
    ],
)
def test_a_changed_output_is_judged(changed, is_break):
    old = {"train": key_facts({"log": [{"loss": 1}]})}
    assert bool(breaks(old, {"train": key_facts(changed)})) == is_break


def test_freezing_only_adds():
    old = {"f": ["takes a=", "defaults to a=1"], "gone": []}
    new = {"f": ["takes a=", "takes b=", "needs b"], "g": ["needs x"]}
    assert extended(old, new) == old | {"f": [*old["f"], "takes b="], "g": ["needs x"]}
