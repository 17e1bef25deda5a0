import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from thermocnn.ops.fused_block import can_fuse_convolution, convolve_norm_activate_pool
from thermocnn.ops.kernels import winograd_cpu
from thermocnn.utils.numba_utils import torch_threads

RANK_POOLING = ("ranks", 0.5, 0.5)


def pool_by_ranks(x):
    windows = x.unfold(2, 2, 2).unfold(3, 2, 2).flatten(-2)
    return windows.sort(dim=-1, descending=True, stable=True).values @ 0.5 ** torch.arange(1, 5, dtype=x.dtype)


REFERENCE_POOLINGS = {
    RANK_POOLING: pool_by_ranks,
    ("ranks", 1, 0): nn.MaxPool2d(2),
    ("ranks", 0.25, 1): nn.AvgPool2d(2),
    ("squares", 0.25, 0): lambda x: F.avg_pool2d(x.square(), 2),
}


def build_layers(in_channels, out_channels, has_norm=True):
    torch.manual_seed(0)
    conv, norm = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=not has_norm), nn.BatchNorm2d(out_channels)
    for tensor in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(tensor)  # negative scales reverse the ranks
    nn.init.uniform_(norm.running_var, 0.5, 2)
    return nn.Sequential(conv, norm) if has_norm else nn.Sequential(conv)


def run_block(x, layers, activation="elu", pooling=RANK_POOLING):
    assert can_fuse_convolution(x, layers[0], None, "ranks")
    return convolve_norm_activate_pool(x, layers[0], layers[1] if len(layers) == 2 else None, activation, *pooling)


def assert_small_error(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= tolerance * expected.norm()


def assert_block_matches_stock_layers(x, layers, activation="elu", pooling=RANK_POOLING):
    reference_layers, reference_x = copy.deepcopy(layers).double(), x.detach().double().requires_grad_()
    actual = run_block(x, layers, activation, pooling)
    expected = REFERENCE_POOLINGS[pooling](getattr(F, activation)(reference_layers(reference_x)))
    torch.testing.assert_close(actual, expected.float(), atol=5e-5, rtol=2e-5)
    for buffer, expected_buffer in zip(layers.buffers(), reference_layers.buffers(), strict=True):
        torch.testing.assert_close(buffer, expected_buffer.to(buffer.dtype))
    if torch.is_grad_enabled():
        grad = torch.randn(actual.shape)
        actual.backward(grad)
        expected.backward(grad.double())
        for leaf, expected_leaf in zip(
            [x, *layers.parameters()], [reference_x, *reference_layers.parameters()], strict=True
        ):
            if leaf.requires_grad:
                assert_small_error(leaf.grad, expected_leaf.grad, 1e-4)


@pytest.mark.parametrize(
    ("shape", "out_channels"),
    [((1, 16, 1, 1), 16), ((2, 16, 8, 8), 32), ((3, 32, 9, 14), 16), ((2, 48, 3, 37), 80), ((9, 16, 47, 45), 32)],
)
def test_winograd_convolution_matches_conv2d(shape, out_channels):
    torch.manual_seed(0)
    x, weight = torch.randn(shape, requires_grad=True), torch.randn(out_channels, shape[1], 3, 3, requires_grad=True)
    grad = torch.randn(shape[0], out_channels, *shape[2:])
    actual, expected = winograd_cpu.convolve(x, weight), F.conv2d(x.double(), weight.double(), padding=1)
    assert_small_error(actual, expected, 3e-6)
    for actual_grad, expected_grad in zip(
        torch.autograd.grad(actual, [x, weight], grad), torch.autograd.grad(expected, [x, weight], grad), strict=True
    ):
        assert_small_error(actual_grad, expected_grad, 3e-6)


@pytest.mark.parametrize("mode", ["training", "frozen_norm", "training_without_grad", "inference"])
@pytest.mark.parametrize("has_norm", [True, False])
@pytest.mark.parametrize(
    ("shape", "out_channels"),
    [((5, 3, 9, 13), 16), ((2, 3, 2, 2), 16), ((3, 3, 12, 16), 48), ((7, 16, 11, 10), 32), ((2, 32, 6, 7), 64)],
)
def test_block_matches_stock_layers_in_float64(shape, out_channels, has_norm, mode):
    layers = build_layers(shape[1], out_channels, has_norm).train(mode != "inference")
    if mode == "frozen_norm":
        layers[1:].eval()
    with torch.set_grad_enabled(mode in ("training", "frozen_norm")):
        assert_block_matches_stock_layers(torch.randn(shape, requires_grad=shape[1] != 3), layers)


@pytest.mark.parametrize(
    ("activation", "pooling"), [("relu", RANK_POOLING), *(("elu", pooling) for pooling in REFERENCE_POOLINGS)]
)
def test_input_block_matches_other_poolings_with_ties(activation, pooling):
    layers = build_layers(3, 16)
    x = torch.randn(3, 3, 11, 10)
    x[:, :, :5] = 0
    assert_block_matches_stock_layers(x, layers, activation, pooling)


def test_input_block_variance_is_accurate_for_filters_that_cancel_a_bright_gray_image():
    layers = build_layers(3, 16)
    layers[1].momentum = None
    with torch.no_grad():
        layers[0].weight -= layers[0].weight.mean(1, keepdim=True)
        layers[0].weight[:, 0, 1, 1] += 0.05
    x = (0.8 + 0.1 * torch.rand(4, 1, 128, 128)).expand(-1, 3, -1, -1)
    run_block(x, layers)
    expected = F.conv2d(x.double(), layers[0].weight.double(), padding=1).var((0, 2, 3))
    torch.testing.assert_close(layers[1].running_var.double(), expected, rtol=0, atol=0.01 * layers[1].eps)


@pytest.mark.parametrize(("in_channels", "out_channels"), [(3, 16), (16, 32)])
def test_results_do_not_depend_on_thread_count(in_channels, out_channels):
    results = []
    for thread_count in (1, 3):
        layers = build_layers(in_channels, out_channels)
        x = torch.randn(7, in_channels, 83, 90, requires_grad=in_channels != 3)
        with torch_threads(thread_count):
            pooled = run_block(x, layers)
            leaves = [leaf for leaf in (x, *layers.parameters()) if leaf.requires_grad]
            grads = torch.autograd.grad(pooled, leaves, torch.randn(pooled.shape))
            with torch.no_grad():
                results.append([pooled, *grads, run_block(x, layers.eval())])
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize(("in_channels", "out_channels"), [(3, 16), (16, 32)])
@torch.no_grad()
def test_inference_keeps_images_independent_and_propagates_nan(in_channels, out_channels):
    layers = build_layers(in_channels, out_channels).eval()
    x = torch.randn(5, in_channels, 10, 10)
    x[1, 0, 9, 9] = torch.nan
    pooled = run_block(x, layers)
    assert pooled[1, :, 4, 4].isnan().all()
    for index in (0, 2, 4):
        assert torch.equal(pooled[index], run_block(x[index : index + 1], layers)[0])


@pytest.mark.parametrize(
    ("x", "conv"),
    [
        (torch.zeros(1, 3, 8, 8, requires_grad=True), nn.Conv2d(3, 16, 3)),
        (torch.zeros(1, 16, 8, 8), nn.Conv2d(16, 16, 3).eval()),
        (torch.zeros(1, 3, 8, 8), nn.Conv2d(3, 8, 3)),
        (torch.zeros(1, 8, 8, 8), nn.Conv2d(8, 16, 3)),
        (torch.zeros(1, 1, 8, 8), nn.Conv2d(3, 16, 3)),
        (torch.zeros(1, 3, 8, 1), nn.Conv2d(3, 16, 3)),
        (torch.zeros(0, 3, 8, 8), nn.Conv2d(3, 16, 3)),
        (torch.zeros(3, 3, 8), nn.Conv2d(3, 16, 3)),
        (torch.zeros(1, 3, 8, 8).double(), nn.Conv2d(3, 16, 3).double()),
        (torch.zeros(1, 3, 8, 8).bfloat16(), nn.Conv2d(3, 16, 3).bfloat16()),
    ],
)
def test_unsupported_inputs_are_not_fused(x, conv):
    assert not can_fuse_convolution(x, conv, None, "ranks")


def test_autocast_is_not_fused():
    with torch.autocast("cpu"):
        assert not can_fuse_convolution(torch.zeros(1, 3, 8, 8), nn.Conv2d(3, 16, 3), None, "ranks")
