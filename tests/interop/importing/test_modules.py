"""A module's structure in its program."""

import pytest
import torch
from torch import nn

import presk
from tests.support.importing import Of, agreeing, assert_close

DYNAMIC = torch.export.Dim.DYNAMIC


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(4), nn.Linear(4, 6), nn.Linear(6, 4)

    def forward(self, x):
        hidden = torch.relu(self.up(self.norm(x)))
        return x + self.down(hidden)


class Tied(nn.Module):
    def __init__(self, layers=3):
        super().__init__()
        self.tokens, self.head = nn.Embedding(9, 4, padding_idx=1), nn.Linear(4, 9, bias=False)
        self.head.weight = self.tokens.weight
        self.blocks = nn.ModuleList(Block() for _ in range(layers))
        self.register_buffer("places", torch.randn(8, 4))

    def forward(self, text):
        x = self.tokens(text) + self.places[: text.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.head(x)


TEXT = torch.tensor([[1, 5, 8], [0, 1, 2]])


def test_classes_lists_ties_and_dimensions():
    others = [(torch.tensor([[3]]),), (torch.arange(24).reshape(3, 8) % 9,)]
    program, params = agreeing(Tied(), (TEXT,), None, ({0: DYNAMIC, 1: DYNAMIC},), others=others)
    assert params["blocks.up.weight"].shape == (3, 6, 4) and "head.weight" not in params
    for line in ("stack{3}(Block)", "blocks.forward(x)", "let hidden =", "buffer places", "<= 8"):
        assert line in program.source
    assert program.source.count("fn forward") <= 7
    assert presk.loads(program.source).init("Tied").keys() == params.keys()


def test_the_weights_go_back():
    model, other = Tied().eval(), Tied().eval()
    program, params = presk.from_torch(model, TEXT)
    assert program.gap < 1e-6 and "within" in repr(program)
    other.load_state_dict(program.state_dict({path: 2 * leaf for path, leaf in params.items()}))
    for name, tensor in model.state_dict().items():
        assert torch.equal(other.state_dict()[name], 2 * tensor)


def test_a_gradient_stops_where_the_original_does():
    def cut(x):
        with torch.no_grad():
            scale = x.abs().sum()
        return x * scale + x.detach() * x.sin()

    agreeing(Of(cut), (normal(3),))


def test_one_error_lists_all_that_is_refused():
    model = nn.Sequential(nn.Dropout(0.5), Of(lambda x: torch.fft.fft(x).real), nn.Dropout(0.1))
    with pytest.raises(presk.PreskError) as caught:
        presk.from_torch(model, torch.ones(4))
    text = str(caught.value)
    assert caught.value.code.value == "E9006" and ".eval()" in text
    assert "in `0` and 1 more" in text and "fft" in text and "importing.py:" in text


def test_a_dimension_holds_only_where_the_example_s_path_does():
    def import_of(function):
        return presk.from_torch(Of(function), normal(4), None, (({0: DYNAMIC},),), check=False)[0]

    assert "dim B >= 1, <= 8" in import_of(lambda x: -x if x.shape[0] == 9 else x + 1).source
    with pytest.raises(presk.PreskError, match=r"only if Eq\(Mod\(B, 2\), 0\)"):
        import_of(lambda x: -x if x.shape[0] % 2 else x + 1)


def test_buffers_stay_wide():
    class Angles(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("speed", torch.tensor([1.001, 0.3003]))

        def forward(self, x):
            return x * torch.cos(torch.arange(900)[:, None] * self.speed)

    x = torch.ones(900, 2)
    program, params = presk.from_torch(Angles(), x, check=False)
    narrow = program.compile("forward", realize="bf16", backend="kernel")(params, x)
    assert_close(narrow, Angles()(x), 2**-8)
