"""Operators against PyTorch. `benchmarks.torch_operators` runs its whole database."""

import pytest
import torch
from torch.nn import functional

import presk
from presk.interop.importing.pytorch.exporting import decompositions, operator_of
from tests.support import operator_samples
from tests.support.importing import Of, agreeing, assert_close
from tests.support.operator_chains import Chain
from tests.support.operator_samples import check

aten = torch.ops.aten
DYNAMIC = torch.export.Dim.DYNAMIC


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_core_aten_is_covered():
    names = (x[6:].partition(".") for x in torch._C._dispatch_get_all_op_names() if "aten::" in x)
    every = (getattr(getattr(aten, name), overload or "default") for name, _, overload in names)
    core = [op for op in every if torch.Tag.core in op.tags]
    lacking = {op.overloadpacket for op in core if not (operator_of(op) or op in decompositions())}
    assert len({op.overloadpacket for op in core}) == 164
    # Exporting turns `resize_` into `resize`, and the last is a length, which the graph states.
    assert lacking == {
        aten._fft_c2r,
        aten._fft_r2c,
        aten.nonzero,
        aten.randperm,
        aten.resize_,
        aten.sym_storage_offset,
    }


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize(
    "names",
    [
        "as_strided as_strided_scatter resize_as_ diagonal_scatter put index_reduce.prod roll",
        "cdist linalg.vector_norm hypot var_mean std_mean fmax copysign round.decimals_3 addbmm",
        "kthvalue nanmedian mode searchsorted histc cummin cumprod logcumsumexp",
        "cholesky_solve linalg.solve_triangular linalg.det linalg.inv_ex linalg.qr",
        "interpolate.nearest-exact interpolate.bicubic interpolate.trilinear grid_sample",
        "adaptive_max_pool2d max_unpool2d unfold embedding_bag pdist bilinear rms_norm",
    ],
    ids=lambda names: names.split()[0],
)
def test_samples_of_the_database(names):
    database = operator_samples.database()
    for name in names.split():
        op = database.get(name) or database[f"nn.functional.{name}"]
        samples = operator_samples.drawn(op, 2, (torch.float32, torch.int64))
        assert samples
        for sample in samples:
            operator_samples.check_sample(sample)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_chain_of_views_and_operators(seed):
    Chain(seed).check()


def _slopes(dy, x, w, stride, transposed, extra, groups):
    settings = stride, [1, 0], [1, 2], transposed, extra, groups
    return aten.convolution_backward(dy, x, w, [dy.shape[1]], *settings, [True] * 3)


def _unpooled(dy, x):
    settings = [3, 3], [2, 2], [1, 1], [1, 1], False
    at = aten.max_pool2d_with_indices(x, *settings)[1]
    return aten.max_pool2d_with_indices_backward(dy, x, *settings, at)


def _of_layer_norm(dy, x, w):
    _, *statistics = aten.native_layer_norm(x, [4], w, w, 1e-5)
    kept = (y.detach() for y in statistics)
    return aten.native_layer_norm_backward(dy, x, [4], *kept, w, w, [True] * 3)


def _of_group_norm(dy, x, w):
    _, *statistics = aten.native_group_norm(x, w, w, 2, 4, 3, 2, 1e-5)
    kept = (y.detach() for y in statistics)
    return aten.native_group_norm_backward(dy, x, *kept, w, 2, 4, 3, 2, [True] * 3)


_IMAGE = 2, 4, 6, 7
_POOL = [3, 2], [2, 2], [1, 0], True, False, None
# Those of Core ATen that the database lacks. Each has its function and its inputs' shapes.
OTHERS = {
    "convolution": (
        lambda *xs: _slopes(*xs, [2, 3], False, [0, 0], 2),
        [(2, 6, 3, 2), _IMAGE, (6, 2, 3, 2)],
    ),
    "transposed": (
        lambda *xs: _slopes(*xs, [2, 1], True, [1, 0], 2),
        [(2, 6, 12, 9), _IMAGE, (4, 3, 3, 2)],
    ),
    "avg_pool": (lambda dy, x: aten.avg_pool2d_backward(dy, x, *_POOL), [(2, 4, 4, 4), _IMAGE]),
    "max_pool": (_unpooled, [(2, 4, 3, 4), _IMAGE]),
    "adaptive_pool": (aten._adaptive_avg_pool2d_backward, [(2, 4, 4, 3), _IMAGE]),
    "layer_norm": (lambda *xs: [y.detach() for y in _of_layer_norm(*xs)], [(3, 4), (3, 4), (4,)]),
    "group_norm": (
        lambda *xs: [y.detach() for y in _of_group_norm(*xs)],
        [(2, 4, 3), (2, 4, 3), (4,)],
    ),
    "embedding": (
        lambda dy: aten.embedding_dense_backward(dy, torch.tensor([2, 0, 2, 1]), 5, 1, False),
        [(4, 3)],
    ),
    "negation": (lambda x: ~x.relu().bool(), [(9,)]),
    "one_pixel": (
        lambda x: functional.interpolate(x, 1, mode="bilinear", align_corners=True),
        [_IMAGE],
    ),
    "fold": (lambda x: functional.fold(x, (4, 5), (2, 3), 1, (1, 0), (2, 1)), [(2, 12, 9)]),
    "cholesky": (lambda x: torch.linalg.cholesky(x + 9 * torch.eye(3)), [(2, 3, 3)]),
    "status": (lambda x: torch.linalg.cholesky_ex(x / 9 - torch.eye(3).flip(0) + 1)[1], [(3, 3)]),
}


@pytest.mark.parametrize("name", OTHERS)
def test_the_backward_operators_and_others(name):
    function, shapes = OTHERS[name]
    check(function, [*map(torch.randn, shapes)])


def test_lengths_vary_through_resizing_and_recurrences():
    def function(x):
        y = functional.interpolate(x, scale_factor=2, mode="linear").roll(3, 2)
        return functional.interpolate(y, size=5, mode="linear"), y.cumprod(2), y.cummax(2)

    x, other = torch.randn(2, 3, 4).double(), torch.randn(2, 3, 7).double()
    agreeing(Of(function), (x,), None, (({2: DYNAMIC},),), others=[(other,)])


def test_rms_norm_takes_the_epsilon_of_the_original_s_type():
    agreeing(torch.nn.RMSNorm(4), (torch.randn(2, 4).double() * 1e-8,))


class Rotary(torch.nn.Module):
    """With a table of complex numbers, and with some that it computes."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Buffer(torch.randn(9, 2, dtype=torch.complex128))

    def forward(self, x):
        pairs = torch.view_as_complex(x.unflatten(-1, (2, 2)))
        turns = torch.polar(x[..., :2], x[..., 2:]).detach().conj() * 2
        y = pairs * self.table[None, : x.shape[1]] * turns - 1j * x[..., :1]
        return torch.view_as_real(y).flatten(2), torch.cat([y, pairs], -1).sum(0).abs(), y.imag


def test_rotary_positions_by_complex_numbers():
    model, x, other = Rotary(), torch.randn(2, 3, 4).double(), torch.randn(2, 5, 4).double()
    program, params = agreeing(model, (x,), None, ({1: DYNAMIC},), others=[(other,)])
    assert torch.equal(program.state_dict(params)["table"], model.table)
    with pytest.raises(presk.PreskError, match="a result cannot be complex"):
        presk.from_torch(Of(torch.polar), (x, x))


def test_what_is_beyond_the_limits_is_refused_by_name():
    def function(x):
        return torch.linalg.inv(x), torch.polar(x, x).tanh().real, torch.lgamma(x)

    with pytest.raises(presk.PreskError, match=r"linalg_inv.*tanh.*lgamma"):
        presk.from_torch(Of(function), torch.randn(17, 17))


def test_one_tensor_may_be_the_example_of_several_inputs():
    x, *others = torch.randn(4, 3, 4).double()
    model = torch.nn.MultiheadAttention(4, 2).double().eval()
    program, params = presk.from_torch(model, (x, x, x), check=False)
    ours = program.compile("forward", backend="kernel")(params, *others)
    assert_close(ours[0], model(*others)[0], 1e-10)


def test_a_triangle_of_reals_is_added_to_the_scores():
    def function(q):
        at = torch.arange(3)
        return functional.scaled_dot_product_attention(q, q, q, (at[:, None] >= at).double())

    agreeing(Of(function), (torch.randn(1, 2, 3, 4).double(),))


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_bytes_are_a_mask_in_a_subscript_and_never_wrap_around():
    def masked(x):
        y = x.clone()
        y[1 - (x > 0).byte()] = 7
        return y

    x = torch.tensor([1.0, 2.0, -3.0])
    program, params = presk.from_torch(Of(masked), x, check=False)
    assert program.compile("forward", backend="kernel")(params, x).tolist() == [1, 2, 7]
    for function in (lambda x: x - x.flip(0), lambda x: -(x > 0).byte()):
        with pytest.raises(presk.PreskError, match="wrap around"):
            presk.from_torch(Of(function), torch.tensor([1, 200], dtype=torch.uint8))


@pytest.mark.parametrize("rest", [torch.remainder, torch.fmod])
def test_a_divisor_may_be_infinite(rest):
    x = torch.tensor([-7.5, -1, 0, 2, 7.5])
    divisors = torch.tensor([[-torch.inf], [-2], [3], [torch.inf]])
    check(lambda x, y: (rest(x, y), rest(x, torch.inf)), [x, divisors])
