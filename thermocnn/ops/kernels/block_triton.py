"""Batch norm, activation and 2×2 pooling on CUDA, in three launches forward and three backward."""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ..pooling_reference import pool_by_sorting
from ..window import Window
from .pool2x2_triton import OPTIONS, Norm, get_tile_shape, launch_pass
from .self_test import create_test_input, require_close

_ELEMENTS_PER_LOAD = 4096
_MAX_PROGRAMS = 512  # that share the pixels of a batch


@triton.jit(do_not_specialize=["pixel_count"])
def _moments_kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    x, moments, pixel_count, CHANNELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, BLOCK_ROWS: tl.constexpr
):
    """Write each program's Σx and Σx² to `moments`, relative to the first pixel so that the squares do not cancel."""
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    channel_mask = channel < CHANNELS
    origin = tl.load(x + channel, channel_mask, 0.0).to(tl.float32)
    total = tl.zeros((BLOCK_ROWS, BLOCK_CHANNELS), tl.float32)
    square_total = tl.zeros_like(total)
    start = tl.program_id(0) * BLOCK_ROWS
    while start < pixel_count:
        pixel = start + tl.arange(0, BLOCK_ROWS)[:, None]
        mask = (pixel < pixel_count) & channel_mask
        value = tl.where(mask, tl.load(x + pixel * CHANNELS + channel, mask, 0.0).to(tl.float32) - origin, 0.0)
        total += value
        square_total += value * value
        start += tl.num_programs(0) * BLOCK_ROWS
    store_moments(moments, channel, channel_mask, total, square_total)


@triton.jit
def store_moments(moments, channel, channel_mask, total, square_total):  # type: ignore[no-untyped-def]
    """Write this program's column of `moments` [C, 2, programs], from sums that are [rows, channels]."""
    pointers = moments + 2 * channel * tl.num_programs(0) + tl.program_id(0)
    tl.store(pointers, tl.sum(total, 0, keep_dims=True), channel_mask)
    tl.store(pointers + tl.num_programs(0), tl.sum(square_total, 0, keep_dims=True), channel_mask)


@triton.jit(do_not_specialize=["program_count", "pixel_count"])
def _statistics_kernel(  # type: ignore[no-untyped-def]
    origin,
    moments,
    mean,
    inverse_std,
    running_mean,
    running_var,
    program_count,
    pixel_count,
    momentum,
    eps,
    BLOCK: tl.constexpr,
):
    """Compute one channel's mean and inverse SD, and update its running statistics as `nn.BatchNorm2d` does."""
    channel = tl.program_id(0)
    total, square_total = tl.zeros((BLOCK,), tl.float64), tl.zeros((BLOCK,), tl.float64)
    start = 0
    while start < program_count:
        program = start + tl.arange(0, BLOCK)
        pointers = moments + 2 * channel * program_count + program
        total += tl.load(pointers, program < program_count, 0.0).to(tl.float64)
        square_total += tl.load(pointers + program_count, program < program_count, 0.0).to(tl.float64)
        start += BLOCK
    offset = tl.sum(total) / pixel_count
    variance = tl.maximum(tl.sum(square_total) / pixel_count - offset * offset, 0.0).to(tl.float32)
    batch_mean = offset.to(tl.float32)
    if origin is not None:
        batch_mean += tl.load(origin + channel).to(tl.float32)
    tl.store(mean + channel, batch_mean)
    tl.store(inverse_std + channel, 1 / tl.sqrt(variance + eps))
    old_mean, old_variance = tl.load(running_mean + channel), tl.load(running_var + channel)
    unbiased_variance = variance * pixel_count / (pixel_count - 1)
    tl.store(running_mean + channel, old_mean + momentum * (batch_mean - old_mean))
    tl.store(running_var + channel, old_variance + momentum * (unbiased_variance - old_variance))


def apply_block(
    x: Tensor, norm: nn.BatchNorm2d | None, momentum: float | None, activation: str, rank_weights: tuple[float, float]
) -> Tensor:
    """Channels-last [N, C, H, W] -> [N, C, H/2, W/2]. With a `momentum`, `norm` uses the statistics of the batch."""
    if norm is None:
        return _Block.apply(x, None, None, None, False, activation, rank_weights)
    assert norm.running_mean is not None and norm.running_var is not None
    if momentum is None:
        statistics = norm.running_mean.clone(), (norm.running_var + norm.eps).rsqrt()
    else:
        statistics = _compute_batch_statistics(x.detach(), norm, momentum)
    return _Block.apply(x, norm.weight, norm.bias, statistics, momentum is not None, activation, rank_weights)


def check_block(device: str) -> None:
    """Raise unless a small training step gives the values, statistics and gradients of separate layers on the CPU."""
    x = create_test_input(6).contiguous(memory_format=torch.channels_last).requires_grad_()
    device_x = x.detach().to(device).requires_grad_()
    reference_norm, norm = (nn.BatchNorm2d(x.shape[1], device=name, dtype=x.dtype) for name in ("cpu", device))
    expected = pool_by_sorting(nn.functional.elu(reference_norm(x)), Window.from_input(x, 2, None, 0, False), 0.5)
    actual = apply_block(device_x, norm, norm.momentum, "elu", (0.5, 0.5))
    require_near = functools.partial(require_close, rtol=1e-3, atol=1e-3)  # the order of summation differs
    require_near("values", actual, expected)
    assert norm.running_var is not None and reference_norm.running_var is not None
    require_near("statistics", norm.running_var, reference_norm.running_var)
    gradients = torch.autograd.grad(actual, [device_x, *norm.parameters()], actual)
    expected_gradients = torch.autograd.grad(expected, [x, *reference_norm.parameters()], expected)
    for pair in zip(gradients, expected_gradients, strict=True):
        require_near("gradients", *pair)


def reduce_moments(
    moments: Tensor, origin: Tensor | None, pixel_count: int, norm: nn.BatchNorm2d, momentum: float
) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and inverse SD, and update the running statistics of `norm`.

    `moments` [C, 2, programs] holds partial sums of x and x², relative to the first C elements of `origin` if given.
    """
    channels, _, program_count = moments.shape
    mean, inverse_std = moments.new_empty(channels), moments.new_empty(channels)
    statistics = mean, inverse_std, norm.running_mean, norm.running_var
    with torch.cuda.device_of(moments):
        _statistics_kernel[channels,](
            origin, moments, *statistics, program_count, pixel_count, momentum, norm.eps, _MAX_PROGRAMS, **OPTIONS
        )
    return mean, inverse_std


def _compute_batch_statistics(x: Tensor, norm: nn.BatchNorm2d, momentum: float) -> tuple[Tensor, Tensor]:
    channels = x.shape[1]
    pixel_count, tile = x.numel() // channels, get_tile_shape(channels, _ELEMENTS_PER_LOAD)
    program_count = min(triton.cdiv(pixel_count, tile["BLOCK_ROWS"]), _MAX_PROGRAMS)
    moments = x.new_empty((channels, 2, program_count), dtype=torch.float32)
    grid = program_count, triton.cdiv(channels, tile["BLOCK_CHANNELS"])
    with torch.cuda.device_of(x):
        _moments_kernel[grid](x, moments, pixel_count, **tile, **OPTIONS)
    return reduce_moments(moments, x, pixel_count, norm, momentum)


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        statistics: tuple[Tensor, Tensor] | None,
        uses_batch_statistics: bool,
        activation: str,
        rank_weights: tuple[float, float],
    ) -> Tensor:
        ctx.save_for_backward(x, *((weight, bias, *statistics) if statistics else ()))
        ctx.arguments, ctx.uses_batch_statistics = (x.shape[1], rank_weights, activation), uses_batch_statistics
        shape = (*x.shape[:2], x.shape[2] // 2, x.shape[3] // 2)
        pooled = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
        norm = None if weight is None or bias is None or statistics is None else Norm(weight, bias, *statistics)
        return launch_pass("forward", x, pooled, x.shape[1], rank_weights, activation, norm)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, *terms = ctx.saved_tensors
        grad, norm = grad.contiguous(memory_format=torch.channels_last), Norm(*terms) if terms else None
        channels, rank_weights, activation = ctx.arguments
        sums = launch_pass("sums", x, grad, channels, rank_weights, activation, norm) if norm else None
        bias_grad, weight_grad = (None, None) if sums is None else sums
        batch_sums = sums if ctx.uses_batch_statistics else None
        x_grad = launch_pass("backward", x, grad, channels, rank_weights, activation, norm, batch_sums)
        return x_grad, weight_grad, bias_grad, None, None, None, None
