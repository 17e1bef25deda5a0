"""The CUDA kernel without a GPU. Triton cannot both interpret and compile in one process."""

import copy
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from thermocnn.ops.pooling_reference import pool_by_sorting
from thermocnn.ops.window import Window

from .pooling_cases import LAYOUTS, TILED_SHAPES, WINDOWS, assert_matches_reference, create_edge_case_input

triton = pytest.importorskip("triton")


def interpret_every_case():
    from thermocnn.ops import augmentation, centering
    from thermocnn.ops.kernels import pooling_triton
    from thermocnn.ops.kernels.block_triton import check_block
    from thermocnn.ops.kernels.pooling_triton import backward, forward
    from thermocnn.ops.kernels.stem_triton import check_stem
    from thermocnn.ops.pooling import check_kernels

    check_kernels(pooling_triton, "cpu")
    check_block("cpu")
    check_stem("cpu", torch.float16)  # the interpreter has no matrix product in bfloat16
    augmentation.check_cuda_kernel("cpu")
    centering.check_cuda_kernel("cpu")
    assert_input_kernels_match_references("cpu")
    assert_stem_matches_stock_layers("cpu", (3, 3, 12, 18), 20, torch.float32, tolerance=1e-4)
    for case, layout, dtype in itertools.product(WINDOWS, LAYOUTS, [torch.bfloat16, torch.float64]):
        assert_matches_reference(forward, backward, create_edge_case_input((2, 5, 9, 11), dtype, layout), case, 0.3)
    for layout, shape in itertools.product(LAYOUTS, TILED_SHAPES):
        assert_matches_reference(forward, backward, create_edge_case_input(shape, layout=layout), WINDOWS[0], 0.3)
    for shape, norm in itertools.product(TILED_SHAPES, ["none", "train", "eval"]):
        assert_block_matches_stock_layers(shape, norm)


def assert_block_matches_stock_layers(shape, norm):
    from thermocnn.ops.kernels.block_triton import apply_block

    torch.manual_seed(0)
    reference_norm = torch.nn.BatchNorm2d(shape[1]).train(norm == "train")
    for tensor in (reference_norm.weight, reference_norm.bias, reference_norm.running_mean):
        torch.nn.init.normal_(tensor)
    layers = [reference_norm, copy.deepcopy(reference_norm)] if norm != "none" else [torch.nn.Identity(), None]
    x = torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()
    expected = torch.nn.functional.max_pool2d(layers[0](x).relu(), 2)
    actual = apply_block(x, layers[1], 0.1 if norm == "train" else None, "relu", (1.0, 0.0))
    grad = torch.randn(expected.shape)
    results = []
    for pooled, layer in ((expected, layers[0]), (actual, layers[1] or layers[0])):
        statistics = [buffer for buffer in layer.buffers() if buffer.is_floating_point()]
        results.append([pooled, *statistics, *torch.autograd.grad(pooled, [x, *layer.parameters()], grad)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def assert_input_kernels_match_references(device):
    from thermocnn.datamodules import lda16

    from thermocnn.ops import centering
    from thermocnn.ops.augmentation import augment_with_torch
    from thermocnn.ops.kernels import augmentation_triton, centering_triton

    generator, rng = torch.Generator().manual_seed(0), np.random.default_rng(0)
    variants = np.arange(4, lda16.VARIANT_COUNT, 25)
    parameters = lda16.sample_parameters(rng.integers(3, size=len(variants)), variants, rng)
    has_noise = torch.from_numpy(parameters.noise_std > 0)
    for channels in (1, 3):
        images = 0.4 + 0.2 * torch.rand(3, channels, 37, 45, generator=generator)
        actual = augmentation_triton.augment_images(images.to(device), parameters.to_tensor().to(device)).cpu()
        expected = augment_with_torch(images, parameters._replace(noise_std=0 * parameters.noise_std).to_tensor())
        torch.testing.assert_close(actual[~has_noise], expected[~has_noise], atol=2e-3, rtol=0)  # gamma 0.4 near 0
        noise = (actual - expected)[has_noise].flatten(0, 1).flatten(1)
        assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 0.1), abs=0.003)
        assert noise.corrcoef().triu(1).abs().max() < 0.1  # between images and between colors
    images = torch.rand(2, 3, 70, 71, generator=generator) ** 3
    actual = centering_triton.center_images(images.to(device), centering.BODY_THRESHOLD, centering.CENTERING_GAIN)
    torch.testing.assert_close(actual.cpu(), centering.center_with_torch(images))


def assert_stem_matches_stock_layers(device, shape, channels, dtype, tolerance):
    from thermocnn.ops.kernels.stem_triton import apply_stem

    torch.manual_seed(0)
    reference = torch.nn.Sequential(
        torch.nn.Conv2d(3, channels, 3, padding=1, bias=False), torch.nn.BatchNorm2d(channels), torch.nn.ELU()
    )
    for tensor in reference[1].parameters():
        torch.nn.init.normal_(tensor)
    conv, norm, _ = layers = copy.deepcopy(reference.to(dtype).float()).to(device)
    images = torch.rand(shape).to(dtype).float()
    activated = reference.double()(images.double())
    expected = pool_by_sorting(activated, Window.from_input(activated, 2, None, 0, False), 0.3)
    actual = apply_stem(images.to(device), conv.weight, norm, 0.1, "elu", (0.3, 0.7), dtype)
    grad = torch.randn(expected.shape).to(dtype)
    results = [
        [
            pooled,
            module[1].running_mean,
            module[1].running_var,
            *torch.autograd.grad(pooled, [*module.parameters()], grad.to(pooled)),
        ]
        for pooled, module in ((actual, layers), (expected, reference))
    ]
    for result, expected_result in zip(*results, strict=True):
        assert (result.cpu() - expected_result).norm() < tolerance * expected_result.norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_input_and_stem_kernels_match_references():
    assert_input_kernels_match_references("cuda")
    assert_stem_matches_stock_layers("cuda", (31, 3, 128, 128), 16, torch.bfloat16, tolerance=0.01)
    assert_stem_matches_stock_layers("cuda", (3, 3, 12, 18), 20, torch.bfloat16, tolerance=0.01)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_kernels_pass_their_self_tests():
    from thermocnn.ops import augmentation, centering
    from thermocnn.ops.kernels import block_triton, stem_triton

    for self_test in (
        augmentation.check_cuda_kernel,
        centering.check_cuda_kernel,
        block_triton.check_block,
        stem_triton.check_stem,
    ):
        self_test("cuda")


def test_interpreted_kernel_matches_the_reference():
    script = f"from {__name__} import interpret_every_case; interpret_every_case()"
    result = subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, "TRITON_INTERPRET": "1", "THERMOCNN_FUSED_KERNELS": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("is_backward", [False, True])
@pytest.mark.parametrize(("dtype", "size"), [("fp16", 2), ("bf16", 2), ("fp32", 3), ("fp64", 3)])
def test_kernel_compiles_ahead_of_time(capability, is_backward, dtype, size):
    from triton.backends.compiler import GPUTarget

    from thermocnn.ops.kernels.pooling_triton import get_kernel_constants, pool_kernel

    window = Window.from_input(torch.empty(1, 1, 16, 16), size, 2, size // 3, False)
    phases = (2, 2) if is_backward and size == 3 else (1, 1)
    constants = get_kernel_constants(window, phases, is_backward, long_index=size == 3)
    if not is_backward:
        constants["x_grad"] = None
    signature = dict.fromkeys(pool_kernel.arg_names, "i32")
    signature |= dict.fromkeys(["x", "pooled", "x_grad"], f"*{dtype}")
    signature |= {"weights": "*fp64" if dtype == "fp64" else "*fp32", **dict.fromkeys(constants, "constexpr")}
    source = triton.compiler.ASTSource(pool_kernel, signature, constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options={"enable_fp_fusion": True})
    assert f"sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]


def assert_compiles(kernel, constants, **types):
    from triton.backends.compiler import GPUTarget

    signature = dict.fromkeys(kernel.arg_names, "*fp32") | types | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(kernel, signature, constants)
    assert triton.compile(source, target=GPUTarget("cuda", 80, 32), options={"enable_fp_fusion": True}).asm["cubin"]


@pytest.mark.parametrize("pass_name", ["forward", "sums", "backward"])
@pytest.mark.parametrize("channels", [1, 16])
def test_2x2_kernel_compiles_ahead_of_time(pass_name, channels):
    from thermocnn.ops.kernels.pool2x2_triton import get_tile_shape, pool2x2_kernel

    without_norm = dict.fromkeys(["weight", "bias", "mean", "inverse_std", "sums"])
    constants = {"PASS": pass_name, **get_tile_shape(channels)}
    constants |= {"ACTIVATION": "elu"} if channels > 1 else {"ACTIVATION": "none", **without_norm}
    assert_compiles(
        pool2x2_kernel,
        constants,
        x="*bf16",
        pooled="*bf16",
        window_count="i32",
        width="i32",
        first="fp32",
        decay="fp32",
    )


@pytest.mark.parametrize("pass_name", ["moments", "forward", "sums", "backward"])
def test_stem_kernel_compiles_ahead_of_time(pass_name):
    from thermocnn.ops.kernels.stem_triton import TILE, stem_kernel

    constants = {"PASS": pass_name, "ACTIVATION": "elu", "CHANNELS": 16, "ROWS": 64, "COLUMNS": 64, **TILE}
    assert_compiles(
        stem_kernel, constants, padded="*bf16", pooled="*bf16", window_count="i32", first="fp32", decay="fp32"
    )


def test_input_kernels_compile_ahead_of_time():
    from thermocnn.ops.kernels.augmentation_triton import augmentation_kernel
    from thermocnn.ops.kernels.centering_triton import centering_kernel

    assert_compiles(augmentation_kernel, {"CHANNELS": 1, "HEIGHT": 75, "WIDTH": 75, "BLOCK": 1024}, row_stride="i32")
    assert_compiles(centering_kernel, {"BLOCK": 1024}, pixel_count="i32", threshold_fraction="fp32", gain="fp32")


def test_statistics_kernels_compile_ahead_of_time():
    from thermocnn.ops.kernels import block_triton, pool2x2_triton

    assert_compiles(block_triton._moments_kernel, pool2x2_triton.get_tile_shape(16), x="*bf16", pixel_count="i32")
    scalar_types = {"program_count": "i32", "pixel_count": "i32", "momentum": "fp32", "eps": "fp32"}
    assert_compiles(block_triton._statistics_kernel, {"BLOCK": 512}, **scalar_types)
