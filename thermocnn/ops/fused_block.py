"""Fused batch norm, activation and 2×2 pooling, with a hand-derived backward pass.

As separate layers they read and write the convolution's output about twenty times per step, which costs more than the
convolution. Fused, the forward pass reads it twice and the backward pass once. This module holds the CPU version and
the dispatch to CUDA. The convolution can be fused too: on the CPU in float32, and on CUDA in the first block.
"""

import functools
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ..utils.numba_utils import compile_kernel, empty_images, load_value, map_chunks
from .kernels import winograd_cpu
from .kernels.pool2x2_cpu import Activation, Weighting, get_pool2x2_kernels
from .kernels.pooling_cpu import as_rows
from .kernels.self_test import are_fused_kernels_enabled, run_self_test
from .kernels.simd_cpu import BLOCK_COLUMNS
from .kernels.stem_cpu import INPUT_CHANNELS, InputBlock, compute_patch_statistics, flatten_weight
from .pooling import has_kernel


def can_fuse(x: Tensor, weighting: Weighting) -> bool:
    """Return True if `norm_activate_pool` supports `x` [N, C, H, W] with this `weighting`."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or x.numel() == 0:
        return False
    if x.is_cuda and weighting == "ranks" and are_fused_kernels_enabled() and _has_cuda_block():
        from .kernels.pool2x2_triton import supports_input

        return supports_input(x)
    return x.is_cpu and x.dtype in (torch.float32, torch.bfloat16)


@functools.cache
def _has_cuda_block() -> bool:
    def self_test() -> None:
        from .kernels.block_triton import check_block

        check_block("cuda")

    return has_kernel("cuda") and run_self_test(self_test, "kernel for a whole block", "separate layers")


@functools.cache
def _has_cuda_stem() -> bool:
    def self_test() -> None:
        from .kernels.stem_triton import check_stem

        check_stem("cuda")

    return run_self_test(self_test, "kernel for the first block", "separate layers")


def can_fuse_convolution(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d | None, weighting: Weighting) -> bool:
    """Return True if `convolve_norm_activate_pool` supports these arguments. `conv` is 3×3 with padding 1."""
    if x.is_cuda:
        return (
            x.shape[1] == conv.in_channels == INPUT_CHANNELS
            and x.numel() * max(conv.out_channels, 16) < 2**31  # offsets are 32-bit
            and norm is not None
            and norm.training
            and not x.requires_grad
            and torch.is_autocast_enabled("cuda")
            and torch.get_autocast_dtype("cuda") == torch.bfloat16
            and can_fuse(x, weighting)
            and _has_cuda_stem()
        )
    if not (x.is_cpu and can_fuse(x, "ranks")) or torch.is_autocast_enabled("cpu"):
        return False
    if not (x.dtype == conv.weight.dtype == torch.float32 and conv.weight.is_cpu):
        return False
    if x.ndim != 4 or x.shape[1] != conv.in_channels or min(x.shape[2:]) < 2 or conv.out_channels % BLOCK_COLUMNS:
        return False
    if torch.is_grad_enabled() and not conv.training:
        return False  # Winograd's rounding breaks the ties of a flat background, which would show in a saliency map
    if conv.in_channels == INPUT_CHANNELS:
        return not (x.requires_grad and torch.is_grad_enabled())
    return conv.in_channels % BLOCK_COLUMNS == 0


def convolve_norm_activate_pool(
    x: Tensor,
    conv: nn.Conv2d,
    norm: nn.BatchNorm2d | None,
    activation: Activation,
    weighting: Weighting,
    first: float,
    decay: float,
) -> Tensor:
    """Return `norm_activate_pool(conv(x), norm, ...)`. `can_fuse_convolution` must be True for the arguments."""
    if (conv.bias is None) == (norm is None):
        raise ValueError("conv must have a bias if and only if norm is None.")
    if x.is_cuda:
        from .kernels.stem_triton import apply_stem

        assert norm is not None
        return apply_stem(x, conv.weight, norm, _increment_batch_count(norm), activation, (float(first), float(decay)))
    x, pooling = x.contiguous(memory_format=torch.channels_last), (activation, weighting, first, decay)
    uses_batch_statistics = norm is not None and norm.training
    if conv.in_channels == INPUT_CHANNELS:
        weight = flatten_weight(conv.weight)
        statistics = _infer_batch_statistics(x, weight, norm) if uses_batch_statistics else None
        scale, shift = _fold_norm(norm, conv.bias, statistics)
        return InputBlock.apply(x, torch.cat([weight * scale, shift[None]]).float(), *pooling)
    if uses_batch_statistics or torch.is_grad_enabled():
        return _apply_block(winograd_cpu.convolve(x, conv.weight), norm, conv.bias, pooling)

    scale, shift = _fold_norm(norm, conv.bias)
    forward = get_pool2x2_kernels(conv.out_channels, activation, x.dtype, weighting).forward
    arguments = torch.stack([scale, shift, shift]).numpy(), np.float32(first), np.float32(decay)
    out = empty_images((len(x), conv.out_channels, x.shape[2] // 2, x.shape[3] // 2), x, channels_last=True)
    winograd_cpu.convolve_and_reduce(
        x, conv.weight, as_rows(out), lambda rows, pooled: forward(rows, pooled, pooled, pooled, *arguments)
    )
    return out


def norm_activate_pool(
    x: Tensor, norm: nn.BatchNorm2d | None, activation: Activation, weighting: Weighting, first: float, decay: float
) -> Tensor:
    """Apply batch norm, an activation and 2×2 pooling with stride 2.

    Args:
        x: [N, C, H, W], for which `can_fuse` is True.
        norm: The batch norm, if any. In training mode its running statistics are updated.
        activation: "none", "relu" or "elu".
        weighting: "ranks" gives rank r the weight `first`·`decay`^(r−1). See `pool2x2_cpu` for the others.
        first: The weight of the largest value.
        decay: The ratio of consecutive weights.

    Returns:
        [N, C, H/2, W/2], channels-last.
    """
    x = x.contiguous(memory_format=torch.channels_last)
    if x.is_cuda:
        from .kernels.block_triton import apply_block

        momentum = _increment_batch_count(norm) if norm is not None and norm.training else None
        return apply_block(x, norm, momentum, activation, (float(first), float(decay)))
    return _apply_block(x, norm, None, (activation, weighting, first, decay))


def _apply_block(x: Tensor, norm: Any, bias: Tensor | None, pooling: tuple) -> Tensor:
    """Apply `norm`, or else add `bias`, then activate and pool."""
    pooling = (*pooling, torch.is_grad_enabled() and (norm is not None or bias is not None))
    if norm is None:
        ones, zeros = torch.ones(x.shape[1]), torch.zeros(x.shape[1])
        return _Block.apply(x, ones, zeros if bias is None else bias, zeros, ones, False, pooling)
    mean, variance = _compute_batch_statistics(x, norm) if norm.training else (norm.running_mean, norm.running_var)
    return _Block.apply(x, norm.weight, norm.bias, mean, (variance + norm.eps).rsqrt(), norm.training, pooling)


def _fold_norm(norm: Any, bias: Any, statistics: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
    """Return the scale and shift equivalent to `norm` with `statistics` (default: running), or to adding `bias`."""
    if norm is None:
        return torch.ones_like(bias), bias
    mean, variance = statistics or (norm.running_mean, norm.running_var)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias - mean * scale


def _increment_batch_count(norm: Any) -> float:
    """Increment `num_batches_tracked` and return the batch-norm momentum."""
    norm.num_batches_tracked.add_(1)
    return 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum


def _compute_batch_statistics(x: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and variance, and update the running statistics as `nn.BatchNorm2d` does."""
    count = x.numel() // x.shape[1]
    # Near the mean, so that the squares do not cancel.
    center = x.detach()[0, :, :: max(x.shape[2] // 4, 1)].float().mean((1, 2))
    offset, mean_square = _sum_channels([as_rows(x)] * 3, center, compute_moments=True) / count
    mean, variance = (center + offset).float(), (mean_square - offset**2).clamp_min(0).float()
    _update_running_statistics(norm, mean, variance, count)
    return mean, variance


def _infer_batch_statistics(x: Tensor, weight: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
    """`_compute_batch_statistics` of the convolution of `x`, from its patches. Differentiable in `weight` [27, C]."""
    (patch_mean, patch_covariance), weight = compute_patch_statistics(x), weight.double()
    mean, variance = patch_mean @ weight, (weight * (patch_covariance @ weight)).sum(0).clamp_min(0)
    _update_running_statistics(norm, mean, variance, x.numel() // x.shape[1])
    return mean, variance


def _update_running_statistics(norm: Any, mean: Tensor, variance: Tensor, count: int) -> None:
    momentum = _increment_batch_count(norm)
    norm.running_mean.lerp_(mean.detach().float(), momentum)
    norm.running_var.lerp_(variance.detach().float() * (count / (count - 1)), momentum)


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        inverse_std: Tensor,
        uses_batch_statistics: bool,
        pooling: tuple,
    ) -> Tensor:
        activation, weighting, first, decay, with_sums = pooling
        scale = weight * inverse_std
        shift = bias - mean * scale
        ctx.kernels = get_pool2x2_kernels(x.shape[1], activation, x.dtype, weighting)
        ctx.weights, ctx.uses_batch_statistics = (np.float32(first), np.float32(decay)), uses_batch_statistics
        shape = (*x.shape[:2], x.shape[2] // 2, x.shape[3] // 2)
        out, *sums = (empty_images(shape, x, channels_last=True) for _ in range(3 if with_sums else 1))
        ctx.save_for_backward(x, mean.clone(), inverse_std, scale, shift, *sums)
        forward = ctx.kernels.forward_with_sums if with_sums else ctx.kernels.forward
        arrays = [as_rows(tensor) for tensor in (x, out, *(sums or (out, out)))]
        map_chunks(forward, arrays, torch.stack([scale, shift, mean]).numpy(), *ctx.weights)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, inverse_std, scale, shift, *sums = ctx.saved_tensors
        output_grad, weight_grad, bias_grad = as_rows(grad), None, None
        grad_slope = offset = torch.zeros_like(scale)
        if sums:
            bias_grad, centered_grad = _sum_channels(
                [output_grad, *map(as_rows, sums)], grad_slope, compute_moments=False
            ).float()
            weight_grad = centered_grad * inverse_std
            if ctx.uses_batch_statistics:
                # The batch's mean and variance depend on x too: dx = scale·(dz − mean(dz) − x̂·mean(dz·x̂)).
                count = x.numel() // x.shape[1]
                grad_slope = -scale * inverse_std * weight_grad / count
                offset = -scale * bias_grad / count - grad_slope * mean
        x_grad = empty_images(x.shape, x, channels_last=True)
        arrays = (as_rows(x), output_grad, as_rows(x_grad), as_rows(x_grad))
        map_chunks(ctx.kernels.backward, arrays, torch.stack([scale, shift, grad_slope, offset]).numpy(), *ctx.weights)
        for axis in (2, 3):
            if x.shape[axis] % 2:  # the last row or column is in no window, but affects the statistics
                x_grad.select(axis, -1).copy_(grad_slope[:, None] * x.select(axis, -1) + offset[:, None])
        return x_grad, weight_grad, bias_grad, None, None, None, None


def _sum_channels(rows: list[ndarray], center: Tensor, compute_moments: bool) -> Tensor:
    """Return [2, C] for `rows` x, y, z: Σx·y and Σx·z; or with `compute_moments`, Σ(x − center) and Σ(x − center)²."""
    sums = np.empty((len(rows[0]), 2, len(center)))
    map_chunks(_sum_products, (*rows, sums), np.tile(center.numpy(), rows[0].shape[2] // len(center)), compute_moments)
    return torch.from_numpy(sums.sum(0))


@compile_kernel
def _sum_products(x: ndarray, y: ndarray, z: ndarray, sums: ndarray, center: ndarray, compute_moments: bool) -> None:
    """Write the sums of `_sum_channels` per image, so that they do not depend on the thread count."""
    channels = sums.shape[2]
    first_sums, second_sums = np.empty_like(center), np.empty_like(center)
    for n in range(len(x)):
        first_sums[:] = 0
        second_sums[:] = 0
        for i in range(x.shape[1]):
            for k in range(len(center)):
                value = load_value(x[n, i, k]) - center[k]
                first_sums[k] += value if compute_moments else value * load_value(y[n, i, k])
                second_sums[k] += value * (value if compute_moments else load_value(z[n, i, k]))
        sums[n] = 0
        for j in range(len(center) // channels):
            for c in range(channels):
                sums[n, 0, c] += first_sums[np.uint64(j * channels + c)]
                sums[n, 1, c] += second_sums[np.uint64(j * channels + c)]
