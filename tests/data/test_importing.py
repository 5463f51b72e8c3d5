import contextlib
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save, save_file

import presk
from presk.data.container import read_header
from presk.data.exporting import write_safetensors
from presk.data.importing import import_file, import_tree
from presk.data.keys import seed_key
from presk.data.reals import convert
from presk.data.synthesize import initialize
from presk.data.weights import read_weights
from presk.diag import PreskError
from presk.types import flatten
from presk.types.formats import Format
from tests.support.refusals import assert_fails, refused
from tests.support.types import NET, module, real

MAP = {
    "out": {"from": "lm_head.weight", "transpose": True},
    "layers.w": {"from": "h.{l}.proj.weight", "transpose": True},
    "layers.gate.g": "h.{l}.gate.scale",
}
ONE = module("M", w=real(2))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checkpoint(dtypes=(torch.float64, torch.bfloat16, torch.float16)):
    generator = torch.Generator().manual_seed(0)
    tensors = {"lm_head.weight": torch.randn(2, 4, generator=generator).to(dtypes[0])}
    for layer in range(3):
        tensors[f"h.{layer}.proj.weight"] = torch.randn(4, 4, generator=generator).to(dtypes[1])
        tensors[f"h.{layer}.gate.scale"] = torch.randn(4, generator=generator).to(dtypes[2])
    return tensors


def assert_is_net(value, tensors):
    expected = [
        tensors["lm_head.weight"].T,
        torch.stack([tensors[f"h.{layer}.proj.weight"].T for layer in range(3)]),
        torch.stack([tensors[f"h.{layer}.gate.scale"] for layer in range(3)]),
    ]
    for leaf, tensor in zip(flatten(NET, value), expected, strict=True):
        assert leaf.flags.c_contiguous
        assert convert(leaf, Format.F64).tolist() == tensor.double().tolist()


def as_folder(tensors):
    save_file(tensors, "model.safetensors")
    return "."


def as_shards(tensors):
    homes = {name: f"part {i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(homes.values()):
        save_file(
            {name: tensors[name] for name in tensors if homes[name] == shard}, f"blob {shard}"
        )
        Path(shard).symlink_to(f"blob {shard}")
    index = {"metadata": {"total_size": 1}, "weight_map": homes}
    Path("model.safetensors.index.json").write_text(json.dumps(index))
    return "."


def as_arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def as_npz(tensors):
    np.savez_compressed("model.npz", **as_arrays(tensors))
    return "model.npz"


def as_npy_folder(tensors):
    for name, array in as_arrays(tensors).items():
        np.save(f"{name}.npy", np.asfortranarray(array.astype(array.dtype.newbyteorder(">"))))
    return Path.cwd()


def as_state_dict(tensors):
    return {name: torch.nn.Parameter(tensor) for name, tensor in tensors.items()}


@pytest.mark.parametrize("store", [as_folder, as_shards, as_state_dict])
def test_each_leaf_keeps_its_type_and_half_widens(store):
    value, leftovers = import_tree(NET, store(checkpoint()), MAP)
    assert_is_net(value, checkpoint())
    assert [leaf.dtype for leaf in flatten(NET, value)] == [
        np.float64,
        Format.BF16.numpy,
        np.float32,
    ]
    assert leftovers.remarks == []


@pytest.mark.parametrize("store", [as_arrays, as_npz, as_npy_folder])
def test_numpy_sources(store):
    tensors = checkpoint((torch.float64, torch.float32, torch.float16))
    assert_is_net(import_tree(NET, store(tensors), MAP)[0], tensors)


def test_without_a_map_paths_name_stacked_tensors_which_are_copied():
    θ = initialize(NET, seed_key(0))
    for source in (θ, {"out": θ["out"].tolist(), "layers": θ["layers"]}):
        for leaf, given in zip(
            flatten(NET, import_tree(NET, source)[0]), flatten(NET, θ), strict=True
        ):
            assert leaf.tobytes() == given.tobytes()
            assert not np.shares_memory(leaf, given)


def test_layers_of_different_types_take_the_widest():
    tensors = checkpoint() | {"h.1.proj.weight": torch.full((4, 4), 0.1)}
    assert_is_net(import_tree(NET, tensors, MAP)[0], tensors)


def test_a_file_is_imported_exactly_or_not_at_all():
    import_file("w", NET, checkpoint(), MAP)
    assert read_header("w").encodings == (Format.F64, Format.BF16, Format.F32)
    import_file("w", NET, checkpoint(), MAP, Format.F64)
    assert read_header("w").encodings == (Format.F64,) * 3
    wide_gates = checkpoint((torch.bfloat16, torch.bfloat16, torch.float32))
    with refused("E9004", "layers.gate.g", "bf16"):
        import_file("w", NET, wide_gates, MAP, Format.BF16)
    assert_is_net(read_weights("w", NET), checkpoint())


def test_one_error_lists_every_missing_and_misshapen_leaf():
    tensors = checkpoint() | {
        "lm_head.weight": torch.ones(4, 2),
        "h.0.gate.scale": torch.ones(4).int(),
    }
    tensors["stray"] = tensors.pop("h.2.proj.weight")
    causes = (
        "`out` has the shape [4, 2]",
        "[2, 4] transposed",
        "`h.2.proj.weight`",
        "int32",
        "stray",
    )
    with refused("E9005", *causes):
        import_tree(NET, tensors, MAP)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"v": "w"}, "the paths are w"),
        ({"w": {"from": "w", "transposed": True}}, "transposed"),
        ({"w": {"transpose": True}}, "`from`"),
        ({"w": {"from": "w", "transpose": True}}, "transposes"),
        ({"w": {"from": "three", "reshape": True}}, "[3]"),
        ({"w": 3}, "`w` in the map"),
        (["w"], "the map"),
    ],
)
def test_a_bad_map(names, cause):
    with refused("E9005", cause):
        import_tree(ONE, {"w": np.ones(2), "three": np.ones(3)}, names)


def test_missing_leaves_are_initialised_only_on_request_and_named():
    tensors = {name: tensor for name, tensor in checkpoint().items() if "proj" not in name}
    value, leftovers = import_tree(NET, tensors, MAP, "init", seed=3)
    assert value["layers"]["w"].tobytes() == initialize(NET, seed_key(3))["layers"]["w"].tobytes()
    assert leftovers.initialized == ("layers.w",)
    with refused("E9005", "h.1.proj.weight"):
        import_tree(NET, tensors | {"h.0.proj.weight": torch.ones(4, 4)}, MAP, "init")
    with refused(None, "missing"):
        import_tree(NET, tensors, MAP, "zeros")


@pytest.mark.parametrize("stated", ["wte.weight", "transformer.wte.weight"])
@pytest.mark.parametrize("prefix", ["", "transformer."])
@pytest.mark.parametrize(("head", "unused"), [(None, ()), (0, ()), (1, ("lm_head.weight",))])
def test_a_published_checkpoint(stated, prefix, head, unused):
    square = torch.arange(4.0).reshape(2, 2)
    tensors = {f"{prefix}wte.weight": square, f"{prefix}h.0.attn.bias": torch.ones(2).bool()}
    tensors |= {} if head is None else {"lm_head.weight": square + head}
    tree = module("M", tokens=real(2, 2), head=real(2, 2))
    names = {"tokens": stated, "head": {"from": stated, "transpose": True}}
    value, leftovers = import_tree(tree, as_folder(tensors), names)
    assert (value["tokens"].tolist(), value["head"].tolist()) == (
        square.tolist(),
        square.T.tolist(),
    )
    assert leftovers.unused == unused


def by_hand(header, data=bytes(8)):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(begin=0, end=8, shape=(2,), dtype="F32"):
    return {"data_offsets": [begin, end], "shape": shape, "dtype": dtype}


def test_scalars_empty_tensors_padding_and_unaligned_data():
    header = {"s": entry(1, 9, (), "F64"), "e": entry(1, 1, (0, 3)), "byte": entry(0, 1, (), "U8")}
    Path("f").write_bytes(by_hand(json.dumps(header) + "   ", b"\1" + struct.pack("<d", 0.1)))
    value, leftovers = import_tree(module("M", s=real(), e=real(0, 3)), "f")
    assert (value["s"].tolist(), value["e"].shape, leftovers.unused) == (0.1, (0, 3), ("byte",))


BAD_FILES = {
    "twice": (by_hand(f'{{"w": {json.dumps(entry())}, "w": {json.dumps(entry())}}}'), "E9002"),
    "offset for tensor `v`": (by_hand({"w": entry(), "v": entry(4, 8, (1,))}), "E9002"),
    "offset for tensor `w`": (by_hand({"w": entry(4, 12)}, bytes(12)), "E9002"),
    "trailing": (by_hand({"w": entry()}, bytes(9)), "E9002"),
    "invalid shape": (by_hand({"w": entry(shape=(3,))}), "E9002"),
    "data type": (by_hand({"w": entry(), "n": entry(8, 12, (1,), "I64")}, bytes(12)), "E9002"),
    "`-2`": (by_hand({"w": entry(shape=(-2, -1))}), "E9002"),
    "2^48": (by_hand({"w": entry(), "e": entry(8, 8, (2**62, 0))}), "E9002"),
    "100000000": (struct.pack("<Q", 100_000_001) + b"{}", "E9002"),
    "cut": (by_hand({"w": entry()}, bytes(7)), "E9003"),
    "Git LFS": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "E9002"),
    "it is text": (b'{"model_type": "llama"}', "E9002"),
    "HTML": (b"\n<!DOCTYPE html>\n<html>", "E9002"),
    "pickle": (pickle.dumps({"w": [1.0, 2.0]}), "E9002"),
    "I32": (by_hand({"w": entry(dtype="I32")}), "E9005"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_safetensors_file_gets_its_cause(cause):
    data, code = BAD_FILES[cause]
    Path("f").write_bytes(data)
    with refused(code, cause):
        import_tree(ONE, "f")


@pytest.mark.parametrize("zipped", [True, False])
def test_pickles_are_never_loaded(zipped):
    torch.save({"w": torch.ones(2)}, "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    for source in ("pytorch_model.bin", "."):
        with refused("E9002", "pickle"):
            import_tree(ONE, source)


@pytest.mark.parametrize(
    ("home", "code", "cause"),
    [
        ("gone.safetensors", "E9002", "missing: gone.safetensors"),
        ("../other.safetensors", "E9002", "outside"),
        ("/other.safetensors", "E9002", "outside"),
        ("other.safetensors", "E9005", "`w` in other.safetensors"),
    ],
)
def test_a_bad_index(home, code, cause):
    save_file({"v": torch.ones(2)}, "other.safetensors")
    Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": home}}))
    with refused(code, cause):
        import_tree(ONE, ".")


@pytest.mark.parametrize("name", ["w.safetensors", "w.npy", "w.npz"])
def test_cut_and_altered_files_get_diagnostics(name):
    Path("w.safetensors").write_bytes(save({"w": torch.ones(2)}))
    np.save("w.npy", np.ones(2))
    np.savez_compressed("w.npz", w=np.ones(2))
    path = Path(name)
    data = path.read_bytes()
    for position in range(len(data)):
        path.write_bytes(data[:position])
        with pytest.raises(PreskError):
            import_tree(ONE, path)
        for byte in b"\0(9\xff":
            path.write_bytes(data[:position] + bytes([byte]) + data[position + 1 :])
            with contextlib.suppress(PreskError):
                assert import_tree(ONE, path)[0]["w"].shape == (2,)


def assert_same_tensors(path, tensors):
    written = load_file(path)
    assert written.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert written[name].dtype == tensor.dtype
        assert torch.equal(written[name], tensor)


def test_writing_undoes_importing():
    tensors = checkpoint((torch.float64, torch.bfloat16, torch.float32))
    write_safetensors("out", NET, import_tree(NET, tensors, MAP)[0], MAP)
    assert_same_tensors("out", tensors)
    with safe_open("out", "pt") as file:
        assert file.metadata() == {"format": "pt"}


def test_a_model_to_follow_restores_prefixes_and_the_types_that_are_exact():
    tensors = {f"transformer.{name}": tensor for name, tensor in checkpoint().items()}
    value = import_tree(NET, tensors, MAP)[0]
    value["layers"]["gate"]["g"][1] = 0.1
    write_safetensors("out", NET, value, MAP, like=tensors)
    assert_same_tensors("out", tensors | {"transformer.h.1.gate.scale": torch.full((4,), 0.1)})


@pytest.mark.parametrize(
    ("leaf", "source", "transpose"),
    [
        ((2, 2, 3, 12), (12, 12), False),
        ((1, 3, 12), (3, 12), False),
        ((12, 3, 2, 6), (36, 12), True),
        ((3, 4), (12,), False),
    ],
)
def test_split_heads_are_merged_again(leaf, source, transpose):
    tree = module("M", w=real(*leaf))
    names = {"w": {"from": 'θ "\n', "reshape": True, "transpose": transpose}}
    tensor = torch.arange(float(np.prod(source))).reshape(source)
    value = import_tree(tree, {'θ "\n': tensor}, names)[0]
    assert value["w"].tolist() == (tensor.T if transpose else tensor).reshape(leaf).tolist()
    notes = []
    write_safetensors("out", tree, value, names, note=notes.append)
    assert_same_tensors("out", {'θ "\n': tensor})
    assert str(list(source)) in notes[0]


def test_a_shape_that_the_leaf_leaves_open_comes_from_a_model():
    tree, names = module("M", w=real(2, 3, 2)), {"w": {"from": "w", "reshape": True}}
    value, like = {"w": np.zeros((2, 3, 2))}, {"w": torch.zeros(6, 2)}
    with refused("E9005", "[2, 6] or [6, 2]", "`like`"):
        write_safetensors("out", tree, value, names)
    write_safetensors("out", tree, value, names, like=like)
    assert_same_tensors("out", like)


def test_tied_leaves_are_written_once_if_they_are_still_equal():
    tree, names = module("M", a=real(2), b=real(2)), {"b": "a"}
    write_safetensors("out", tree, {"a": np.ones(2), "b": np.ones(2)}, names)
    assert_same_tensors("out", {"a": torch.ones(2).double()})
    with refused("E9005", "`a` and `b` differ"):
        write_safetensors("out", tree, {"a": np.ones(2), "b": np.zeros(2)}, names)


PROGRAM = """
const L = 1
dim D
module Gate { param g : ℝ[D]  init = ones }
module Layer {
  use gate : Gate
  param w : ℝ[D, D]  init = xavier_uniform
}
module Net {
  use layers : stack{L}(Layer)
  param out : ℝ[D, 2]
}
"""


def test_the_commands(cli):
    Path("net.psk").write_text(PROGRAM, "utf-8")
    Path("map.json").write_text(json.dumps(MAP))
    save_file(checkpoint() | {"extra": torch.ones(1)}, "in.safetensors")
    model = ["--program", "net.psk", "--model", "Net", "--map", "map.json", "--const", "L=3"]
    importing = ["data", "import", "in.safetensors", *model, "-o", "w.psk.d"]
    assert_fails(cli(*importing), "E7001", "--dim D=")
    assert_fails(cli(*importing, "--dim", "D=4", "--dim", "E=4"), "E7001", "`E`")
    assert_fails(cli(*importing, "--dim", "D=4", "--encoding", "bf16"), "E9004")
    assert "not used: extra" in cli(*importing, "--dim", "D=4").stderr
    assert_is_net(read_weights("w.psk.d", NET), checkpoint())

    exporting = ["data", "export", "w.psk.d", *model, "--dim", "D=4", "--like", "in.safetensors"]
    assert cli(*exporting, "-o", "out.safetensors").exit_code == 0
    assert_same_tensors("out.safetensors", checkpoint())


def test_lists_of_names_run_over_the_first_axes(tmp_path):
    program = presk.loads("module M {\n  param w : ℝ[2, 3, 4]\n}")
    tensors = {f"s{i}.{j}": np.full(4, 10.0 * i + j) for i in (0, 1) for j in (1, 2, 3)}
    names = {"w": [["s0.1", "s0.2", "s0.3"], ["s1.1", "s1.2", "s1.3"]]}
    params = program.read_params("M", tensors, names=names)
    assert params["w"][..., 0].tolist() == [[1, 2, 3], [11, 12, 13]]
    program.write_params("M", params, path := tmp_path / "back.safetensors", names=names)
    np.testing.assert_equal({k: x.numpy() for k, x in load_file(path).items()}, tensors)
    for wrong in (list(tensors), [], [names["w"][0], "s1.1"], [[1, 2, 3]] * 2):
        with pytest.raises(presk.PreskError, match="its list of names does not fit"):
            program.read_params("M", tensors, names={"w": wrong})
