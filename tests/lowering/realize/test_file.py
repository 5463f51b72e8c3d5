import json

import pytest

from presk.core.entry import Entry, Parameter
from presk.lowering.realize.file import as_json, read_realization
from presk.lowering.realize.parameters import leaf_formats, require_master_weights
from presk.lowering.realize.realization import Order, Quant, Realization
from presk.types import KEY, Binding, StackType, TupleType
from presk.types.formats import Format
from tests.support.refusals import refused
from tests.support.types import idx, module, real

FULL = {
    "default": "f64",
    "functions": {"Gate.apply": "f32"},
    "storage": {"Gate.apply/%10": "f32", "Gate.apply/%4": "bf16"},
    "accum": {"Gate.apply/%4": "f32"},
    "order": {"kind": "interleaved", "partials": 4},
    "params": {"table": "bf16"},
    "quant": {"layers.w": {"bits": 8, "over": -2, "scheme": "pow2", "group": 32}},
    "envelope": "seed 0",
}


def test_a_type_is_short_for_a_record():
    assert as_json(read_realization("f32")) == {"default": "f32", "order": {"kind": "tree"}}
    assert read_realization({"default": "bf16"}) == Realization(Format.BF16)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_and_written_back_sorted(tmp_path, encoding):
    path = tmp_path / "r é.json"
    shuffled = {**FULL, "storage": dict(reversed(FULL["storage"].items()))}
    path.write_text(json.dumps(shuffled, indent=1), encoding, newline="\r\n")
    realization = read_realization(f"@{path}")
    assert realization.order == Order("interleaved", 4)
    assert realization.quant == {"layers.w": Quant(8, -2, "pow2", 32)}
    assert json.dumps(as_json(realization)) == json.dumps(FULL)
    assert read_realization(path) == read_realization(FULL) == read_realization(realization)


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"default": "f15"}, None, "`f15`"),
        ({"default": None}, None, "default"),
        ({"storage": {"f/%1": "f17"}}, None, "`f/%1`"),
        ({"stroage": {}}, None, "stroage"),
        ({"order": {"kind": "pairwise"}}, None, "pairwise"),
        ({"order": {"kind": "blocked"}}, None, "needs the field `width`"),
        ({"order": {"kind": "tree", "partials": 2}}, None, "takes no `partials`"),
        ({"order": {"kind": "interleaved", "partials": 0}}, None, "partials"),
        ({"quant": {"w": {"bits": 8}}}, None, "`over`"),
        ({"quant": {"w": {"bits": 8, "over": True}}}, None, "over"),
        ({"quant": {"w": {"bits": 8, "over": 0, "zero": 1}}}, None, "zero"),
        ({"quant": {"w": {"bits": 8, "over": 0, "group": 0}}}, None, "group"),
        ({"quant": {"w": {"bits": 8, "over": 0, "scheme": "x"}}}, None, "scheme"),
        ({"quant": {"w": {"bits": 2, "over": 0}}}, "E7001", "2 bits"),
        ({"params": {"w": "f64"}}, "E7001", "f64"),
        ({"params": {"w": "f32"}, "quant": {"w": {"bits": 8, "over": 0}}}, "E7001", "both"),
    ],
)
def test_a_bad_record_is_refused(fields, code, cause):
    with refused(code, cause):
        read_realization({"default": "f32", **fields})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"default": f32}', "line 2"),
        ("{}", "`default`"),
        ("{“default”: 1}", 'U+201C should be `"`'),
        ('{"default": –1}', "U+2013 should be `-`"),
        ("", "it is empty"),
        ('"f32"', "object"),
        ('{"default": "f32", "default": "f64"}', "twice"),
        ('{"default": "f32", "\\ud800": 1}', "surrogate pair"),
        pytest.param("[" * 100_000, "nested", id="deep"),
        pytest.param("1" * 5000, "not a finite binary64", id="long"),
    ],
)
def test_an_unreadable_file_is_a_usage_error(tmp_path, text, cause):
    (tmp_path / "r.json").write_text(text, "utf-8")
    with refused(None, "r.json", cause):
        read_realization(f"@{tmp_path / 'r.json'}")


def test_typeset_spaces_and_minus_signs_are_plain_outside_strings(tmp_path):
    text = '{"default":\u00a0"f32", "quant": {"\\"−\u00a0": {"bits": 8, "over": −2}}}'
    (tmp_path / "r.json").write_text(text, "utf-8")
    assert read_realization(tmp_path / "r.json").quant == {'"−\u00a0': Quant(8, -2)}


def test_a_name_that_is_no_type_or_file(tmp_path):
    for spec, cause in [("f15", "bf16"), ("r.json", "@r.json"), (f"@{tmp_path}/r", "cannot read")]:
        with refused(None, cause):
            read_realization(spec)


LAYER = module("Layer", w=real(("from", 4), ("to", 4)), twice=real(("a", 2), ("a", 2)))
TREE = module("Net", table=real(8, 4), scale=real(), layers=StackType(3, LAYER))


def formats(first=TREE, **fields):
    types = (first, TupleType((idx(8, 2), module("Other", table=real(2)))), KEY)
    parameters = tuple(Parameter(f"x{i}", ty) for i, ty in enumerate(types))
    entry = Entry("loss", "loss", (), Binding(), parameters, real())
    return leaf_formats(read_realization({"default": "f32", **fields}), entry)


@pytest.mark.parametrize("over", ["from", 1, -2])
def test_each_leaf_gets_its_storage(over):
    found = formats(params={"table": "bf16"}, quant={"layers.w": {"bits": 4, "over": over}})
    single = Format.F32
    assert found == [[Format.BF16, single, Quant(4, 1), single], [None, single], [None]]


def test_a_tuple_of_trees_is_named_by_index():
    assert formats(TupleType((TREE, TREE)), params={"1.table": "bf16"})[0].index(Format.BF16) == 4


@pytest.mark.parametrize(
    ("path", "over"),
    [("layers.w", 3), ("layers.w", -4), ("layers.w", "in"), ("layers.twice", "a"), ("scale", 0)],
)
def test_over_names_exactly_one_axis(path, over):
    with refused("E7001", path, "exactly one axis"):
        formats(quant={path: {"bits": 8, "over": over}})


def test_paths_name_real_leaves_of_a_tree():
    with refused("E7001", "`layers`", "table, scale, layers.w, layers.twice"):
        formats(params={"layers": "bf16"})
    with refused("E7001", "not a parameter tree"):
        formats(real(2), params={"": "bf16"})


def test_training_needs_its_weights_in_the_default_type():
    require_master_weights(read_realization("bf16"))
    with refused("E7001", "`table`"):
        require_master_weights(read_realization(FULL))
