"""Transformers whose layers all differ, so that an import has about 1,000 nodes and no stack."""

import torch
from torch import nn

import presk

WIDTH, HEADS, TOKENS = 16, 2, 8


def layer(x, mask, qkv, out, expand, contract):
    def norm(y):
        return y * torch.rsqrt((y * y).mean(-1, keepdim=True) + 1e-6)

    q, k, v = (y.unflatten(-1, (HEADS, -1)).transpose(1, 2) for y in qkv(norm(x)).chunk(3, -1))
    x = x + out(((q @ k.transpose(-1, -2) + mask).softmax(-1) @ v).transpose(1, 2).flatten(2))
    return x + contract(expand(norm(x)).relu())


def shapes(number):
    return (WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, WIDTH + number), (WIDTH + number, WIDTH)


class Block(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.qkv, self.out, self.expand, self.contract = (nn.Linear(*x) for x in shapes(number))

    def forward(self, x, mask):
        return layer(x, mask, self.qkv, self.out, self.expand, self.contract)


class Nested(nn.Module):
    """A box for each layer."""

    def __init__(self, layers):
        super().__init__()
        self.blocks = nn.ModuleList(map(Block, range(layers)))

    def forward(self, x, mask):
        for block in self.blocks:
            x = block(x, mask)
        return x


class Flat(nn.Module):
    """All nodes in one box, as from an ONNX file that has no scopes."""

    def __init__(self, layers):
        super().__init__()
        for number in range(layers):
            for k, shape in enumerate(shapes(number)):
                self.register_parameter(f"w{number}_{k}", nn.Parameter(torch.zeros(shape)))

    def forward(self, x, mask):
        products = [lambda y, w=w: y @ w for w in self.parameters()]
        for start in range(0, len(products), 4):
            x = layer(x, mask, *products[start : start + 4])
        return x


def source(model: nn.Module) -> str:
    example = torch.zeros(2, TOKENS, WIDTH), torch.zeros(TOKENS, TOKENS)
    return presk.from_torch(model.eval(), example, check=False)[0].source
