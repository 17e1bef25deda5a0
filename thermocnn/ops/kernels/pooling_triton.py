"""Rank-weighted pooling on CUDA: one Triton kernel for any window and both directions."""

import functools
import itertools

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..window import Window, get_memory_format
from . import pool2x2_triton
from .self_test import are_fused_kernels_enabled

_VALUES_PER_PROGRAM = 2048


@triton.jit
def pool_kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    x,
    pooled,
    x_grad,
    weights,
    count,
    channels,
    height,
    width,
    rows,
    columns,
    phase_y,
    phase_x,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    STRIDE_Y: tl.constexpr,
    STRIDE_X: tl.constexpr,
    PAD_Y: tl.constexpr,
    PAD_X: tl.constexpr,
    PHASES_Y: tl.constexpr,
    PHASES_X: tl.constexpr,
    BACKWARD: tl.constexpr,
    LONG_INDEX: tl.constexpr,
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Tensors are [N, H, W, C]. Forward writes `pooled`; backward reads its gradient there and writes `x_grad`.

    A launch covers every PHASES-th window. Those never overlap, so the backward pass needs no atomics
    and is deterministic.
    """
    program = tl.program_id(0)
    if LONG_INDEX:
        program = program.to(tl.int64)
    index = program * BLOCK + tl.arange(0, BLOCK)
    phase_rows, phase_columns = tl.cdiv(rows, PHASES_Y), tl.cdiv(columns, PHASES_X)
    channel, position = index % channels, index // channels
    column = position % phase_columns * PHASES_X + phase_x
    row = position // phase_columns % phase_rows * PHASES_Y + phase_y
    image = position // phase_columns // phase_rows
    output_mask = (index < count) & (row < rows) & (column < columns)
    target = ((image * rows + row) * columns + column) * channels + channel
    top, left = row * STRIDE_Y - PAD_Y, column * STRIDE_X - PAD_X
    corner = ((image * height + top) * width + left) * channels + channel

    tap = tl.arange(0, TAPS)[:, None]
    ys, xs = top[None, :] + tap // WIDTH, left[None, :] + tap % WIDTH
    input_mask = output_mask[None, :] & (tap < HEIGHT * WIDTH) & (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
    sources = corner[None, :] + (tap // WIDTH * width + tap % WIDTH) * channels
    compute_dtype = weights.dtype.element_ty
    values = tl.load(x + sources, input_mask, float("-inf")).to(compute_dtype)

    rank = tl.zeros((TAPS, BLOCK), tl.int32)
    for other in range(HEIGHT * WIDTH):
        dy, dx = other // WIDTH, other % WIDTH
        other_mask = output_mask & (top + dy >= 0) & (top + dy < height) & (left + dx >= 0) & (left + dx < width)
        other_pointers = x + corner + (dy * width + dx) * channels
        other_values = tl.load(other_pointers, other_mask, float("-inf")).to(compute_dtype)[None, :]
        is_higher_if_earlier = (other_values >= values) | (other_values != other_values)
        is_lower_if_later = (values >= other_values) | (values != values)
        rank += tl.where(other < tap, is_higher_if_earlier.to(tl.int32), 1 - is_lower_if_later.to(tl.int32))
    weight = tl.load(weights + rank, input_mask, 0.0)

    if BACKWARD:
        grad = weight * tl.load(pooled + target, output_mask, 0.0).to(compute_dtype)[None, :]
        if PHASES_Y * PHASES_X > 1:
            grad += tl.load(x_grad + sources, input_mask, 0.0)
        tl.store(x_grad + sources, grad, input_mask)
    else:
        tl.store(pooled + target, tl.sum(tl.where(input_mask, weight * values, 0.0), 0), output_mask)


def forward(x: Tensor, window: Window, alpha: float) -> Tensor:
    """Pool `x` [N, C, H, W] to [N, C, window.rows, window.columns]."""
    layout = get_memory_format(x)
    shape = (*x.shape[:2], window.rows, window.columns)
    pooled = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)
    x = x.contiguous(memory_format=layout)
    if _is_2x2(x, window):
        return pool2x2_triton.launch_pass("forward", x, pooled, _get_channel_count(x), (alpha, 1 - alpha))
    _launch_kernel(x, pooled, None, window, alpha, (1, 1))
    return pooled


def backward(grad: Tensor, x: Tensor, window: Window, alpha: float) -> Tensor:
    """Return the gradient of `x` [N, C, H, W], given the output gradient `grad`."""
    layout = get_memory_format(x)
    x, grad = x.contiguous(memory_format=layout), grad.contiguous(memory_format=layout)
    if _is_2x2(x, window):
        return pool2x2_triton.launch_pass("backward", x, grad, _get_channel_count(x), (alpha, 1 - alpha))
    phases = (triton.cdiv(window.height, window.stride_y), triton.cdiv(window.width, window.stride_x))
    x_grad = torch.empty_like(x, dtype=x.dtype if phases == (1, 1) else _get_compute_dtype(x), memory_format=layout)
    if not window.is_tiling(x):
        x_grad.zero_()
    _launch_kernel(x, grad, x_grad, window, alpha, phases)
    return x_grad.to(x.dtype)


def get_kernel_constants(
    window: Window, phases: tuple[int, int], is_backward: bool, long_index: bool
) -> dict[str, int]:
    """Return the compile-time arguments of `pool_kernel`."""
    taps = triton.next_power_of_2(window.height * window.width)
    geometry = zip(("HEIGHT", "WIDTH", "STRIDE_Y", "STRIDE_X", "PAD_Y", "PAD_X"), window[:6], strict=True)
    return {
        **dict(geometry),
        "PHASES_Y": phases[0],
        "PHASES_X": phases[1],
        "BACKWARD": is_backward,
        "LONG_INDEX": long_index,
        "TAPS": taps,
        "BLOCK": max(_VALUES_PER_PROGRAM // taps, 1),
    }


def _is_2x2(x: Tensor, window: Window) -> bool:
    return (
        are_fused_kernels_enabled()
        and window[:2] == (2, 2)
        and window.is_tiling(x)
        and pool2x2_triton.supports_input(x)
    )


def _get_channel_count(x: Tensor) -> int:
    """Each plane of a channels-first tensor counts as an image of one channel."""
    return 1 if x.is_contiguous() else x.shape[1]


def _get_compute_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


@functools.cache  # never evicted, because a captured CUDA graph may point at a table
def _get_weight_table(taps: int, alpha: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the weight of each rank [taps]. As a scalar argument, Triton would round `alpha` to float32."""
    return torch.tensor([alpha * (1 - alpha) ** rank for rank in range(taps)], dtype=dtype, device=device)


def _launch_kernel(
    x: Tensor, pooled: Tensor, x_grad: Tensor | None, window: Window, alpha: float, phases: tuple[int, int]
) -> None:
    count = x.shape[0] * x.shape[1] * triton.cdiv(window.rows, phases[0]) * triton.cdiv(window.columns, phases[1])
    constants = get_kernel_constants(
        window, phases, x_grad is not None, long_index=max(x.numel(), pooled.numel()) >= 2**30
    )
    weights = _get_weight_table(window.height * window.width, alpha, _get_compute_dtype(x), x.device)
    sizes = (count, _get_channel_count(x), *x.shape[2:], window.rows, window.columns)
    with torch.cuda.device_of(x):
        for phase in itertools.product(*map(range, phases)):
            pool_kernel[(triton.cdiv(count, constants["BLOCK"]),)](
                x, pooled, x_grad, weights, *sizes, *phase, **constants, **pool2x2_triton.OPTIONS
            )
