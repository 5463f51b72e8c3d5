"""What PyTorch's two exporters write."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.support.onnx_models import agreeing, normal


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x, mask):
        heads = self.qkv(self.norm(x)).view(x.shape[0], x.shape[1], 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2], mask)
        hidden = functional.gelu(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.out(hidden)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(11, 8), nn.Embedding(20, 8)
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        for leaf in self.parameters():
            nn.init.normal_(leaf, std=0.5)

    def forward(self, ids, present):
        rows, columns = torch.arange(ids.shape[0]), torch.arange(ids.shape[1])
        mask = present.bool()[rows[:, None, None, None], columns[None, None, None, :]]
        x = self.tokens(ids) + self.places(columns)
        for block in self.blocks:
            x = block(x, mask)
        return x


def exported(folder, module, args, varying, **options):
    path, names = folder / "model.onnx", [f"x{k}" for k in range(len(args))]
    if options.setdefault("dynamo", False):
        options |= {"dynamic_shapes": [varying] * len(args), "verbose": False}
    else:
        options |= {"input_names": names, "dynamic_axes": dict.fromkeys(names, varying)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), tuple(map(torch.tensor, args)), path, **options)
    return path


def tokens(batch, length):
    present = np.ones((batch, length), np.int64)
    present[1:, -2:] = 0
    return np.arange(batch * length).reshape(batch, length) % 11, present


@pytest.mark.parametrize(
    "options", [{"dynamo": True}, {"opset_version": 20}, {"opset_version": 14}], ids=str
)
def test_a_transformer_keeps_its_names_its_stack_and_its_lengths(tmp_path, options):
    torch.manual_seed(0)
    model = Encoder()
    path = exported(tmp_path, model, tokens(2, 5), {0: "batch", 1: "length"}, **options)
    program, params = agreeing(path, tokens(1, 1), tokens(3, 9))
    assert "use blocks : stack{3}(Block)" in program.source
    assert "blocks.forward(" in program.source
    assert "nn.layer_norm(" in program.source and "gelu(" in program.source
    assert "not(shares == shares)" not in program.source and "dim T >= 1, <= 20" in program.source
    assert ("let hidden = " in program.source) == ("dynamo" in options)
    layers = ("norm", "qkv", "out")
    paths = {f"blocks.{name}.{leaf}" for name in layers for leaf in ("weight", "bias")}
    assert params.keys() == {"tokens.weight", "places.weight", *paths}
    assert np.array_equal(params["blocks.out.bias"][2], model.blocks[2].out.bias.detach())


def test_equal_weights_that_the_exporter_stored_once_are_apart_again(tmp_path):
    model = nn.Sequential(nn.LayerNorm(4), nn.LayerNorm(4), nn.BatchNorm1d(4))
    program, params = agreeing(exported(tmp_path, model, [normal(2, 4)], {}), [normal(2, 4)])
    assert params["layers.weight"].shape == (2, 4)
    assert "buffer running_var" in program.source and "param weight" in program.source


def test_an_image_that_is_halved_and_doubled_has_even_sides(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(2, 3, 3, stride=2, padding=1), nn.MaxPool2d(2), nn.Upsample(scale_factor=2)
    )
    path = exported(tmp_path, model, [normal(1, 2, 8, 8)], {2: "height", 3: "width"})
    program, _ = agreeing(path, [normal(1, 2, 4, 12)])
    assert "row: 4*H, col: 4*W" in program.source
    program, _ = agreeing(path, [normal(1, 2, 13, 6)], example=normal(1, 2, 9, 6))
    assert "row: 4*H + 1" in program.source
    program, _ = agreeing(path, [normal(1, 2, 7, 8)], dims={"height": 7})
    assert "row: 7, col: 4*W" in program.source


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_stays_a_scan(tmp_path, layer):
    model = layer(3, 4, num_layers=2, bidirectional=True)
    path = exported(tmp_path, model, [normal(5, 1, 3)], {0: "time"})
    program, _ = agreeing(path, [normal(7, 1, 3)])
    assert "scan(" in program.source
