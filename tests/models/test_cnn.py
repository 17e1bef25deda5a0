import copy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from thermocnn.models import cnn
from thermocnn.models.cnn import CNN, ConvBlock
from torch import nn

from thermocnn.ops.fused_block import norm_activate_pool
from thermocnn.ops.pooling_reference import pool_by_sorting
from thermocnn.ops.window import Window
from thermocnn.utils.devices import disable_tf32

from ..ops.pooling_cases import DEVICES, create_edge_case_input

REFERENCE_POOLINGS = {
    "rank": lambda x: pool_by_sorting(x, Window.from_input(x, 2, None, 0, False), 0.5),
    "max": nn.MaxPool2d(2),
    "average": nn.AvgPool2d(2),
    "l2": lambda x: nn.LPPool2d(2, 2)(x) / 2,
    "strided": lambda x: nn.MaxPool2d(1, 2)(x)[..., : x.shape[2] // 2, : x.shape[3] // 2],
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("batch_norm", [True, False])
@pytest.mark.parametrize("activation", ["elu", "relu"])
@pytest.mark.parametrize("pooling", REFERENCE_POOLINGS)
@pytest.mark.parametrize("shape", [(5, 16, 9, 13), (3, 64, 24, 24)])
@pytest.mark.parametrize("device", DEVICES)
@disable_tf32()
def test_block_matches_reference_layers_in_float64(training, batch_norm, activation, pooling, shape, device):
    torch.manual_seed(0)
    block = ConvBlock(3, shape[1], batch_norm, activation, pooling, 0.5).train(training)
    if batch_norm:
        for tensor in (block.norm.weight, block.norm.bias, block.norm.running_mean):
            nn.init.normal_(tensor)  # negative scales reverse the ranks
    reference_block = copy.deepcopy(block).double()
    x = torch.randn(shape[0], 3, *shape[2:])
    x[:, :, :4] = 0  # a blank background makes ties
    inputs, reference_inputs = x.clone().requires_grad_(), x.double().requires_grad_()

    result = block.to(device)(inputs.to(device)).cpu()
    reference_layers = nn.Sequential(
        reference_block.conv, reference_block.norm or nn.Identity(), nn.ELU() if activation == "elu" else nn.ReLU()
    )
    expected_output = REFERENCE_POOLINGS[pooling](reference_layers(reference_inputs))
    grad = torch.randn(result.shape)
    result.backward(grad)
    expected_output.backward(grad.double())

    torch.testing.assert_close(result, expected_output.float(), atol=2e-5, rtol=1e-5)
    for actual, expected in zip(
        [inputs, *block.parameters()], [reference_inputs, *reference_block.parameters()], strict=True
    ):
        assert (actual.grad.cpu() - expected.grad).norm() < 2e-4 * expected.grad.norm()
    for actual, expected in zip(block.buffers(), reference_block.buffers(), strict=True):
        torch.testing.assert_close(actual.cpu(), expected.to(actual.dtype))


@pytest.mark.parametrize("activation", ["elu", "relu"])
@pytest.mark.parametrize("device", DEVICES)
def test_fused_block_matches_reference_on_ties_and_nan(activation, device):
    x = create_edge_case_input((2, 16, 10, 12)).nan_to_num(torch.nan, 9, -9).requires_grad_()
    result = norm_activate_pool(x.to(device), None, activation, "ranks", 0.5, 0.5).cpu()
    expected = REFERENCE_POOLINGS["rank"](getattr(nn.functional, activation)(x))
    torch.testing.assert_close(result, expected, equal_nan=True)
    actual, expected = (torch.autograd.grad(output.sum(), x)[0][~x.isnan()] for output in (result, expected))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("shape", [(5, 16, 9, 13), (3, 64, 24, 24)])
def test_fused_block_rounds_only_its_outputs_to_bfloat16(shape):
    torch.manual_seed(0)
    x, results = torch.randn(shape).bfloat16(), []
    grad = torch.randn(*shape[:2], shape[2] // 2, shape[3] // 2).bfloat16()
    for dtype in (torch.bfloat16, torch.float32):
        norm, leaf = nn.BatchNorm2d(shape[1]), x.to(dtype).clone().requires_grad_()
        pooled = norm_activate_pool(leaf, norm, "elu", "ranks", 0.5, 0.5)
        results.append([pooled, *torch.autograd.grad(pooled, [leaf, *norm.parameters()], grad.to(dtype))])
    bfloat16_results, float32_results = results
    assert torch.equal(bfloat16_results[0], float32_results[0].bfloat16())
    assert [tensor.dtype for tensor in bfloat16_results] == [
        torch.bfloat16,
        torch.bfloat16,
        torch.float32,
        torch.float32,
    ]
    for actual, expected in zip(bfloat16_results[1:], float32_results[1:], strict=True):
        assert (actual - expected).norm() < 2**-7 * expected.norm()


@pytest.mark.parametrize("device", DEVICES)
def test_batch_variance_is_accurate_with_a_large_mean(device):
    x = torch.randn(4, 16, 32, 32, generator=torch.Generator().manual_seed(0)) * 0.1 + 300
    norm = nn.BatchNorm2d(16, momentum=None, device=device)
    norm_activate_pool(x.to(device), norm, "elu", "ranks", 0.5, 0.5)
    torch.testing.assert_close(norm.running_var.cpu(), x.double().var((0, 2, 3)).float(), rtol=1e-4, atol=0)


def test_fused_and_unfused_outputs_match(monkeypatch):
    torch.manual_seed(0)
    network, x = CNN(size=50, dropout=0), torch.rand(3, 3, 50, 50)
    fused = network(x)
    monkeypatch.setattr(cnn, "can_fuse", lambda *_: False)
    monkeypatch.setattr(cnn, "can_fuse_convolution", lambda *_: False)
    torch.testing.assert_close(fused, network(x), atol=1e-5, rtol=1e-4)


def test_batch_of_one_has_finite_gradients():
    network = CNN(size=32)
    network(torch.rand(1, 3, 32, 32)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_cnn_does_not_import_lightning():
    script = "import sys, thermocnn.models.cnn; sys.exit('pytorch_lightning' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("mirror", [False, True])
def test_peak_map_maximum_equals_the_prediction(mirror):
    torch.manual_seed(0)
    network = CNN(32, [4, 4], head="peak", inputs=("temperature", "spot", "asymmetry"), mirror=mirror)
    pixels = np.random.default_rng(0).uniform(28, 34, (3, 1, 32, 32, 1)).astype(np.float32)
    samples = [SimpleNamespace(pixels=frames) for frames in pixels]
    maps = network.coarse_maps(samples)
    assert maps.shape == (3, 8, 8)
    np.testing.assert_allclose(maps.max((1, 2)), network.predict(samples)[:, 1], atol=1e-6)


def test_centering_removes_the_mean_and_the_silhouette():
    images = torch.zeros(2, 3, 16, 16)
    images[0, :, 2:12, 3:9], images[1, :, 5:, :] = 0.5, 0.625
    assert not CNN(16, [4], centre=True).compute_channels(images).any()
