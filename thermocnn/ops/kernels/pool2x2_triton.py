"""CUDA kernels for 2×2 windows that tile their input, optionally after batch norm and an activation.

Tensors are [N, H, W, C]. As on the CPU, a window's weights start at `first` and shrink by `decay` for each value that
outranks them, and the arithmetic is float32.
"""

from typing import Literal, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

Pass = Literal["forward", "sums", "backward"]

OPTIONS = {"enable_fp_fusion": True}  # for every launch; Triton warns that its default will change
_OUTPUTS_PER_PROGRAM = 1024
_MAX_CHANNELS_PER_PROGRAM = 128


class Norm(NamedTuple):
    """Batch norm terms, each [C] in float32."""

    weight: Tensor
    bias: Tensor
    mean: Tensor
    inverse_std: Tensor


@triton.jit
def _compare_pair(early, late, early_weight, late_weight, decay):  # type: ignore[no-untyped-def]
    """Multiply the weight of the lower-ranked value by `decay`. `early` ranks higher if equal or NaN."""
    is_early_higher = (early >= late) | (early != early)
    return (
        tl.where(is_early_higher, early_weight, early_weight * decay),
        tl.where(is_early_higher, late_weight * decay, late_weight),
    )


@triton.jit
def _activate(z, ACTIVATION: tl.constexpr):  # type: ignore[no-untyped-def]
    """Return the activation and its derivative."""
    if ACTIVATION == "elu":
        exponential = tl.exp(tl.minimum(z, 0.0))
        value, slope = tl.where(z <= 0, exponential - 1, z), exponential
    elif ACTIVATION == "relu":
        value, slope = tl.where(z <= 0, 0.0, z), tl.where(z <= 0, 0.0, 1.0)
    else:
        value, slope = z, tl.full(z.shape, 1.0, tl.float32)
    return value, slope


@triton.jit
def pool_window(za, zb, zc, zd, first, decay, ACTIVATION: tl.constexpr):  # type: ignore[no-untyped-def]
    """Activate and pool four values in row-major order. Return the result and its derivative by each value."""
    a, slope_a = _activate(za, ACTIVATION)
    b, slope_b = _activate(zb, ACTIVATION)
    c, slope_c = _activate(zc, ACTIVATION)
    d, slope_d = _activate(zd, ACTIVATION)
    wa, wb = _compare_pair(a, b, first, first, decay)
    wc, wd = _compare_pair(c, d, first, first, decay)
    wa, wc = _compare_pair(a, c, wa, wc, decay)
    wb, wd = _compare_pair(b, d, wb, wd, decay)
    wa, wd = _compare_pair(a, d, wa, wd, decay)
    wb, wc = _compare_pair(b, c, wb, wc, decay)
    return wa * a + wb * b + wc * c + wd * d, wa * slope_a, wb * slope_b, wc * slope_c, wd * slope_d


@triton.jit
def _load_pair(pointers, mask, CHANNELS: tl.constexpr):  # type: ignore[no-untyped-def]
    """Load the left and right value of each window in one row. With one channel they are adjacent, and one load."""
    if CHANNELS == 1:
        both = tl.load(pointers, mask, 0.0)
        left, right = tl.split(tl.reshape(both, (both.shape[0] // 2, 1, 2)))
    else:
        left, right = tl.load(pointers, mask, 0.0), tl.load(pointers + CHANNELS, mask, 0.0)
    return left.to(tl.float32), right.to(tl.float32)


@triton.jit
def _store_pair(pointers, left, right, mask, CHANNELS: tl.constexpr):  # type: ignore[no-untyped-def]
    if CHANNELS == 1:
        tl.store(pointers, tl.reshape(tl.join(left, right), pointers.shape), mask)
    else:
        tl.store(pointers, left, mask)
        tl.store(pointers + CHANNELS, right, mask)


@triton.jit
def pool2x2_kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    x,
    pooled,
    result,
    weight,
    bias,
    mean,
    inverse_std,
    sums,
    window_count,
    width,
    first,
    decay,
    PASS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
):
    """The forward pass writes `pooled`. The other passes read its gradient there, and write to `result`.

    With dz the gradient at the activation's input, "sums" writes each program's Σdz and Σdz·x̂. "backward" writes the
    gradient of x, and takes the totals of those `sums` if `mean` and `inverse_std` came from this batch.
    """
    window = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    channel_mask = channel < CHANNELS
    if CHANNELS == 1:  # without `channel`, the compiler knows that the offsets are aligned
        output_offset, output_mask = window, window < window_count
        column = tl.program_id(0) * 2 * BLOCK_ROWS + tl.arange(0, 2 * BLOCK_ROWS)
        top, input_mask = column + column // width * width, column < 2 * window_count
    else:
        output_offset, output_mask = window * CHANNELS + channel, (window < window_count) & channel_mask
        top, input_mask = (2 * window + 2 * window // width * width) * CHANNELS + channel, output_mask
    bottom = top + width * CHANNELS
    xa, xb = _load_pair(x + top, input_mask, CHANNELS)
    xc, xd = _load_pair(x + bottom, input_mask, CHANNELS)

    gain, shift, scale = 1.0, 0.0, 1.0
    za, zb, zc, zd = xa, xb, xc, xd
    if weight is not None:
        center, scale = tl.load(mean + channel, channel_mask), tl.load(inverse_std + channel, channel_mask)
        gain, shift = tl.load(weight + channel, channel_mask), tl.load(bias + channel, channel_mask)
        xa, xb, xc, xd = (xa - center) * scale, (xb - center) * scale, (xc - center) * scale, (xd - center) * scale
        za, zb, zc, zd = xa * gain + shift, xb * gain + shift, xc * gain + shift, xd * gain + shift
    value, da, db, dc, dd = pool_window(za, zb, zc, zd, first, decay, ACTIVATION)

    if PASS == "forward":
        tl.store(pooled + output_offset, value, output_mask)
    else:
        grad = tl.load(pooled + output_offset, output_mask, 0.0).to(tl.float32)
        da, db, dc, dd = grad * da, grad * db, grad * dc, grad * dd
        if PASS == "sums":
            partial = result + tl.program_id(0) * 2 * CHANNELS + channel
            weighted = da * xa + db * xb + dc * xc + dd * xd
            tl.store(partial, tl.sum(da + db + dc + dd, 0, keep_dims=True), channel_mask)
            tl.store(partial + CHANNELS, tl.sum(weighted, 0, keep_dims=True), channel_mask)
        else:
            if sums is not None:
                grad_mean = tl.load(sums + channel, channel_mask) / (4.0 * window_count)
                grad_slope = tl.load(sums + CHANNELS + channel, channel_mask) / (4.0 * window_count)
                da, db = da - grad_mean - grad_slope * xa, db - grad_mean - grad_slope * xb
                dc, dd = dc - grad_mean - grad_slope * xc, dd - grad_mean - grad_slope * xd
            factor = gain * scale
            _store_pair(result + top, da * factor, db * factor, input_mask, CHANNELS)
            _store_pair(result + bottom, dc * factor, dd * factor, input_mask, CHANNELS)


def supports_input(x: Tensor) -> bool:
    """Return True if 2×2 windows tile `x` [N, C, H, W], and the kernel supports its dtype and size."""
    return x.dtype != torch.float64 and x.shape[2] % 2 == x.shape[3] % 2 == 0 and x.numel() < 2**30


def get_tile_shape(channels: int, element_count: int = _OUTPUTS_PER_PROGRAM) -> dict[str, int]:
    """Return the compile-time arguments that give each program `element_count` of a [rows, channels] matrix."""
    block_channels = min(triton.next_power_of_2(channels), _MAX_CHANNELS_PER_PROGRAM)
    return {"CHANNELS": channels, "BLOCK_CHANNELS": block_channels, "BLOCK_ROWS": element_count // block_channels}


def launch_pass(
    pass_name: Pass,
    x: Tensor,
    pooled: Tensor,
    channels: int,
    rank_weights: tuple[float, float],
    activation: str = "none",
    norm: Norm | None = None,
    sums: Tensor | None = None,
) -> Tensor:
    """Run `pool2x2_kernel`. Return `pooled`, the sums [2, channels] or the gradient of `x`, by `pass_name`."""
    window_count, tile = pooled.numel() // channels, get_tile_shape(channels)
    grid = (triton.cdiv(window_count, tile["BLOCK_ROWS"]), triton.cdiv(channels, tile["BLOCK_CHANNELS"]))
    result = pooled
    if pass_name == "sums":
        result = x.new_empty((grid[0], 2, channels), dtype=torch.float32)
    elif pass_name == "backward":
        result = torch.empty_like(x)
    with torch.cuda.device_of(x):
        pool2x2_kernel[grid](
            x,
            pooled,
            result,
            *(norm or [None] * 4),
            sums,
            window_count,
            x.shape[3],
            *rank_weights,
            pass_name,
            activation,
            **tile,
            **OPTIONS,
        )
    return result.sum(0) if pass_name == "sums" else result  # atomics would make the sums nondeterministic
