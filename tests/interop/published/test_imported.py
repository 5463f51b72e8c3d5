"""Published models that no shipped program fits, by way of the importer."""

import json
import pickle
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

import presk
from presk.interop.published.converting import convert
from tests.support.architectures import gap_of, gradient_gap, other_lengths, randomized, tiny
from tests.support.published import gap, greedy

KERNEL = {"realize": "f32", "backend": "kernel"}
PROMPT = [5, 17, 40]

pytestmark = pytest.mark.filterwarnings("ignore:the model has no tokenizer")


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def refusal(folder):
    with pytest.raises(presk.PreskError) as caught:
        presk.pretrained(folder, check=False)
    return str(caught.value)


@pytest.fixture(scope="module")
def mixtral(tmp_path_factory):
    """In `bf16`, with a sliding window, and with experts that transformers stores one by one."""
    folder = tmp_path_factory.mktemp("mixtral")
    model = tiny("MixtralForCausalLM", sliding_window=4, eos_token_id=None)
    model.bfloat16().save_pretrained(folder)
    return folder, transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def test_a_pulled_language_model_serves_with_a_cache(cli, mixtral):
    folder, model = mixtral
    assert cli("pull", folder, "-o", "out", "--no-check").exit_code == 0
    flags = ["--tokens", 8, "--temperature", 0, "--backend", "kernel", "--realize", "f32", "--json"]
    served = cli("serve", "out/serve.psk", "--prompt", " ".join(map(str, PROMPT)), *flags)
    assert json.loads(served.stdout)["generated"] == greedy(model, PROMPT, 8)
    assert json.loads(served.stdout)["cached"]
    assert Path("out/model.psk").read_text().count("gather(") == 2
    assert Path("out/weights.psk.d").stat().st_size < 2.2 * model.num_parameters()


@pytest.mark.parametrize("name", ["MixtralForCausalLM", "MambaForCausalLM"])
def test_from_torch_takes_experts_and_scans_and_leaves_the_model_alone(name):
    model, ids = tiny(name).eval(), torch.tensor([PROMPT])
    before = dict(vars(model.config))
    program, params = presk.from_torch(model, ids, check=False)
    assert vars(model.config) == before
    assert gap(program.compile("forward", **KERNEL)(params, ids), model(ids).logits) < 1e-5


def test_transformers_loads_what_is_saved(mixtral, tmp_path):
    folder, model = mixtral
    program, params, _ = presk.pretrained(folder, check=False)
    params = {path: x if "inv_freq" in path else x * 1.25 for path, x in params.items()}
    presk.save_pretrained(folder, params, tmp_path)
    assert (
        load_file(tmp_path / "model.safetensors").keys()
        == load_file(folder / "model.safetensors").keys()
    )
    theirs = type(model).from_pretrained(tmp_path)(torch.tensor([PROMPT])).logits
    assert gap(program.compile("logits", **KERNEL)(params, [PROMPT]), theirs) < 1e-5


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.fixture
def trapped(tmp_path, monkeypatch):
    """A BERT classifier among files that leave a mark if they are run."""
    monkeypatch.chdir(tmp_path)
    model = tiny("BertForSequenceClassification", num_hidden_layers=1)
    model.save_pretrained(folder := tmp_path / "model")
    for name in ("pytorch_model.bin", "adapter_model.bin"):
        (folder / name).write_bytes(pickle.dumps(Payload()))
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    (folder / "custom_generate").mkdir()
    for name in ("mine.py", "custom_generate/generate.py"):
        (folder / name).write_text("open('ran', 'w')")
    classes = ("AutoConfig", "AutoModel", "AutoModelForSequenceClassification")
    configure(folder, auto_map=dict.fromkeys(classes, "mine.Mine"), _attn_implementation="a/b")
    yield folder, model
    assert not Path("ran").exists()


def test_a_head_comes_along_and_the_folders_code_does_not_run(trapped):
    folder, model = trapped
    with pytest.warns(match="`auto_map`"):
        program, params, _ = presk.pretrained(folder, check=False)
    ids = torch.arange(33).reshape(3, 11)
    inputs = ids, (ids % 11 < 9).long(), ids % 2
    assert gap(program.compile("forward", **KERNEL)(params, *inputs), model(*inputs).logits) < 1e-5


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model_type": "mine"}, "never runs code"),
        ({"architectures": ["Mine"]}, "never runs code"),
        ({"architectures": ["pipeline"]}, "never runs code"),
        ({"transformers_weights": "adapter_model.bin"}, "`transformers_weights`"),
        ({"inner": {"model_args": {"checkpoint_path": "model/adapter_model.bin"}}}, "`checkpoint_"),
        ({"inner": {"architecture": "local-dir:model"}}, "names another model"),
        ({"num_hidden_layers": 2}, "lacks the tensor `bert.encoder.layer.1."),
        ({"intermediate_size": 8}, "has another shape for `bert.encoder.layer.0.intermediate"),
        ({"num_attention_heads": 5}, "cannot build the model"),
    ],
)
def test_a_configuration_is_refused_by_name(trapped, settings, named):
    configure(trapped[0], **settings)
    assert named in refusal(trapped[0])


def test_no_pickle_stands_in_for_safetensors(trapped):
    (trapped[0] / "model.safetensors").unlink()
    assert "is a pickle" in refusal(trapped[0])


def staged(architecture, pretrained, pretrained_cfg, num_classes):
    """As `timm.create_model`: a stack of stacks that start at layer 1, and an integer buffer."""

    class Stage(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4))

        def forward(self, x):
            return self.blocks(x)

    assert not pretrained
    model = nn.Sequential(Stage(), Stage(), nn.Linear(4, num_classes))
    model.pretrained_cfg = pretrained_cfg
    return model


def test_a_timm_model_is_checked_mapped_and_saved(cli, monkeypatch):
    timm = types.SimpleNamespace(is_model="staged".__eq__, create_model=staged)
    monkeypatch.setitem(sys.modules, "timm", timm)
    config = {"architecture": "staged", "num_classes": 3, "pretrained_cfg": {"input_size": [4]}}
    state = randomized(staged(pretrained=False, **config)).state_dict()
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    save_file(state, "model/model.safetensors")
    with warnings.catch_warnings(action="error"):
        program, params, tokenizer = presk.pretrained("model")
    assert program.gap < 1e-6 and tokenizer is None

    assert cli("pull", "model", "-o", "out").exit_code == 0
    with pytest.warns(match="not used: .*num_batches_tracked"):
        mapped = presk.load("out/model.psk").read_params(
            program.module, "model", names="out/map.json"
        )
    np.testing.assert_equal(mapped, params)
    assert params["layers.blocks_from_1.weight"].shape == (2, 2, 4, 4)

    presk.save_pretrained("model", {path: 2 * x for path, x in params.items()}, "new")
    torch.testing.assert_close(
        load_file("new/model.safetensors"), {k: 2 * x for k, x in state.items()}
    )


@pytest.mark.parametrize(
    ("name", "layers"),
    [("MambaForCausalLM", ["num_hidden"]), ("T5ForConditionalGeneration", ["num", "num_decoder"])],
)
def test_values_and_gradients_agree_at_other_lengths(name, layers):
    model = tiny(name, **{f"{x}_layers": 1 for x in layers})
    converted = convert(model)
    assert not converted.remarks
    assert gap_of(model, converted, backend="kernel") < 1e-5
    tensors = other_lengths(converted)
    assert gradient_gap(model, converted.imported, tensors, backend="kernel") < 1e-12
