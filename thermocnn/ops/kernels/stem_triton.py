"""A network's first block in training on CUDA: 3×3 convolution of an RGB image, batch norm, activation, 2×2 pooling.

The convolution's output is the largest tensor of a training step and the cheapest to compute, so each pass computes
it again instead of storing it. A pooling window depends on 4×4 input pixels. With a fourth, zero channel that patch
is a row of 64 values, and each of the window's four convolutions is a matrix product on the tensor cores.
"""

import copy
from typing import Any, Literal

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ..pooling_reference import pool_by_sorting
from ..window import Window
from .block_triton import reduce_moments, store_moments
from .pool2x2_triton import OPTIONS, Norm, pool_window
from .self_test import create_test_input, require_close

TILE = {"BLOCK_WINDOWS": 64, "BLOCK_CHANNELS": 16, "ITERATIONS": 4}


@triton.jit
def _index_filters(channel, CORNER: tl.constexpr, CHANNELS: tl.constexpr):  # type: ignore[no-untyped-def]
    """Return [64, channels] offsets into filters [C, 3, 3, RGB], and their mask, for one corner of the window."""
    tap = tl.arange(0, 64)[:, None]
    row, column, color = tap // 16 - CORNER // 2, tap // 4 % 4 - CORNER % 2, tap % 4
    mask = (row >= 0) & (row < 3) & (column >= 0) & (column < 3) & (color < 3) & (channel < CHANNELS)
    return channel * 27 + row * 9 + column * 3 + color, mask


@triton.jit
def _load_filters(filters, channel, CORNER: tl.constexpr, CHANNELS: tl.constexpr):  # type: ignore[no-untyped-def]
    offset, mask = _index_filters(channel, CORNER, CHANNELS)
    return tl.load(filters + offset, mask, 0.0)


@triton.jit
def _store_filter_grad(result, grad, channel, CORNER: tl.constexpr, CHANNELS: tl.constexpr):  # type: ignore[no-untyped-def]
    offset, mask = _index_filters(channel, CORNER, CHANNELS)
    tl.store(result + (4 * tl.program_id(0) + CORNER) * CHANNELS * 27 + offset, grad, mask)


@triton.jit(do_not_specialize=["window_count"])
def stem_kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    padded,
    filters,
    pooled,
    result,
    weight,
    bias,
    mean,
    inverse_std,
    sums,
    window_count,
    first,
    decay,
    PASS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK_WINDOWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    ITERATIONS: tl.constexpr,
):
    """`padded` is [N, 2·ROWS + 2, 2·COLUMNS + 2, 4] and `pooled` is [N, ROWS, COLUMNS, CHANNELS].

    "moments" writes partial sums of the convolution and its square. "forward" and "sums" are those of `pool2x2_kernel`.
    "backward" writes the gradient of the filters for each program and corner of the window.
    """
    dtype = padded.dtype.element_ty
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    channel_mask = channel < CHANNELS
    filters_a = _load_filters(filters, channel, 0, CHANNELS).to(dtype)
    filters_b = _load_filters(filters, channel, 1, CHANNELS).to(dtype)
    filters_c = _load_filters(filters, channel, 2, CHANNELS).to(dtype)
    filters_d = _load_filters(filters, channel, 3, CHANNELS).to(dtype)
    if PASS != "moments":
        center, scale = tl.load(mean + channel, channel_mask, 0.0), tl.load(inverse_std + channel, channel_mask, 0.0)
        gain, shift = tl.load(weight + channel, channel_mask, 0.0), tl.load(bias + channel, channel_mask, 0.0)
        origin = -center * scale
    if PASS == "backward":
        grad_mean = tl.load(sums + channel, channel_mask, 0.0) / (4.0 * window_count)
        grad_slope = tl.load(sums + CHANNELS + channel, channel_mask, 0.0) / (4.0 * window_count)
    total = tl.zeros((BLOCK_WINDOWS, BLOCK_CHANNELS), tl.float32)
    weighted_total = tl.zeros_like(total)
    grad_a = tl.zeros((64, BLOCK_CHANNELS), tl.float32)
    grad_b, grad_c, grad_d = grad_a, grad_a, grad_a

    tap = tl.arange(0, 64)[None, :]
    tap_offset = tap // 16 * (8 * COLUMNS + 8) + tap % 16
    for iteration in range(ITERATIONS):
        window = (tl.program_id(0) * ITERATIONS + iteration) * BLOCK_WINDOWS + tl.arange(0, BLOCK_WINDOWS)[:, None]
        row = window // COLUMNS
        corner = 8 * (2 * (row + row // ROWS) * (COLUMNS + 1) + window % COLUMNS)
        # A masked patch is zero, so it adds nothing to the moments or to the gradient of the filters.
        patches = tl.load(padded + corner + tap_offset, window < window_count, 0.0)
        xa, xb = tl.dot(patches, filters_a), tl.dot(patches, filters_b)
        xc, xd = tl.dot(patches, filters_c), tl.dot(patches, filters_d)
        if PASS == "moments":
            total += xa + xb + xc + xd
            weighted_total += xa * xa + xb * xb + xc * xc + xd * xd
        else:
            xa, xb, xc, xd = xa * scale + origin, xb * scale + origin, xc * scale + origin, xd * scale + origin
            za, zb, zc, zd = xa * gain + shift, xb * gain + shift, xc * gain + shift, xd * gain + shift
            value, da, db, dc, dd = pool_window(za, zb, zc, zd, first, decay, ACTIVATION)
            output, output_mask = pooled + window * CHANNELS + channel, (window < window_count) & channel_mask
            if PASS == "forward":
                tl.store(output, value, output_mask)
            elif PASS == "sums":
                grad = tl.load(output, output_mask, 0.0).to(tl.float32)
                total += grad * (da + db + dc + dd)
                weighted_total += grad * (da * xa + db * xb + dc * xc + dd * xd)
            else:
                grad, transposed = tl.load(output, output_mask, 0.0).to(tl.float32), tl.trans(patches)
                grad_a = tl.dot(transposed, (grad * da - grad_mean - grad_slope * xa).to(dtype), grad_a)
                grad_b = tl.dot(transposed, (grad * db - grad_mean - grad_slope * xb).to(dtype), grad_b)
                grad_c = tl.dot(transposed, (grad * dc - grad_mean - grad_slope * xc).to(dtype), grad_c)
                grad_d = tl.dot(transposed, (grad * dd - grad_mean - grad_slope * xd).to(dtype), grad_d)

    if PASS == "moments":
        store_moments(result, channel, channel_mask, total, weighted_total)
    elif PASS == "sums":
        partial = result + tl.program_id(0) * 2 * CHANNELS + channel
        tl.store(partial, tl.sum(total, 0, keep_dims=True), channel_mask)
        tl.store(partial + CHANNELS, tl.sum(weighted_total, 0, keep_dims=True), channel_mask)
    elif PASS == "backward":
        _store_filter_grad(result, grad_a * (gain * scale), channel, 0, CHANNELS)
        _store_filter_grad(result, grad_b * (gain * scale), channel, 1, CHANNELS)
        _store_filter_grad(result, grad_c * (gain * scale), channel, 2, CHANNELS)
        _store_filter_grad(result, grad_d * (gain * scale), channel, 3, CHANNELS)


def apply_stem(
    images: Tensor,
    filters: Tensor,
    norm: nn.BatchNorm2d,
    momentum: float,
    activation: str,
    rank_weights: tuple[float, float],
    dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    """[N, 3, H, W] -> channels-last [N, C, H/2, W/2] in `dtype`, with the statistics of the batch.

    H and W are even, `filters` is [C, 3, 3, 3], and `images` gets no gradient.
    """
    count, _, height, width = images.shape
    padded = images.new_zeros((count, height + 2, width + 2, 4), dtype=dtype)
    padded[:, 1:-1, 1:-1, :3] = images.permute(0, 2, 3, 1)
    filters = filters.contiguous(memory_format=torch.channels_last)
    moments = _launch_pass("moments", padded, filters)
    statistics = reduce_moments(moments, None, count * height * width, norm, momentum)
    return _Stem.apply(padded, filters, norm.weight, norm.bias, statistics, activation, rank_weights)


def check_stem(device: str, dtype: torch.dtype = torch.bfloat16) -> None:
    """Raise unless a small training step gives the values and gradients of separate layers on the CPU."""
    # Small integers, so that the convolution is exact in bfloat16 and both versions rank alike.
    images = create_test_input(10)[:, :3] - 2
    filters = (torch.arange(16 * 27.0).square() % 11 - 4).view(16, 3, 3, 3).requires_grad_()
    device_filters, reference_norm = filters.detach().to(device).requires_grad_(), nn.BatchNorm2d(16)
    norm = copy.deepcopy(reference_norm).to(device)
    activated = nn.functional.elu(reference_norm(nn.functional.conv2d(images, filters, padding=1)))
    expected = pool_by_sorting(activated, Window.from_input(activated, 2, None, 0, False), 0.5)
    actual = apply_stem(images.to(device), device_filters, norm, 0.1, "elu", (0.5, 0.5), dtype)
    require_close("values", actual, expected, rtol=0.01, atol=0.01)
    gradients = torch.autograd.grad(actual, [device_filters, *norm.parameters()], actual)
    expected_gradients = torch.autograd.grad(expected, [filters, *reference_norm.parameters()], expected)
    for gradient, reference in zip(gradients, expected_gradients, strict=True):
        require_close("gradients", gradient, reference, atol=0.03 * float(reference.abs().max()))


def _launch_pass(
    pass_name: Literal["moments", "forward", "sums", "backward"],
    padded: Tensor,
    filters: Tensor,
    pooled: Tensor | None = None,
    norm: Norm | None = None,
    activation: str = "none",
    rank_weights: tuple[float, float] = (0.0, 0.0),
    sums: Tensor | None = None,
) -> Tensor:
    """Run `stem_kernel`, and return the partial results of its programs."""
    rows, columns, channels = padded.shape[1] // 2 - 1, padded.shape[2] // 2 - 1, len(filters)
    window_count = len(padded) * rows * columns
    program_count = triton.cdiv(window_count, TILE["BLOCK_WINDOWS"] * TILE["ITERATIONS"])
    shapes = {
        "moments": (channels, 2, program_count),
        "forward": (1,),
        "sums": (program_count, 2, channels),
        "backward": (4 * program_count, channels, 3, 3, 3),
    }
    result = padded.new_empty(shapes[pass_name], dtype=torch.float32)
    with torch.cuda.device_of(padded):
        stem_kernel[program_count, triton.cdiv(channels, TILE["BLOCK_CHANNELS"])](
            padded,
            filters,
            pooled,
            result,
            *(norm or [None] * 4),
            sums,
            window_count,
            *rank_weights,
            pass_name,
            activation,
            channels,
            rows,
            columns,
            **TILE,
            **OPTIONS,
        )
    return result


class _Stem(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        padded: Tensor,
        filters: Tensor,
        weight: Tensor,
        bias: Tensor,
        statistics: tuple[Tensor, Tensor],
        activation: str,
        rank_weights: tuple[float, float],
    ) -> Tensor:
        ctx.save_for_backward(padded, filters, weight, bias, *statistics)
        ctx.activation, ctx.rank_weights = activation, rank_weights
        shape = (len(padded), len(filters), padded.shape[1] // 2 - 1, padded.shape[2] // 2 - 1)
        pooled = torch.empty(shape, dtype=padded.dtype, device=padded.device, memory_format=torch.channels_last)
        _launch_pass("forward", padded, filters, pooled, Norm(weight, bias, *statistics), activation, rank_weights)
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        padded, filters, *terms = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        arguments = padded, filters, grad, Norm(*terms), ctx.activation, ctx.rank_weights
        sums = _launch_pass("sums", *arguments).sum(0)
        filter_grad = _launch_pass("backward", *arguments, sums).sum(0).permute(0, 3, 1, 2)
        return None, filter_grad, sums[1], sums[0], None, None, None
