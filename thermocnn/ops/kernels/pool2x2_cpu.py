"""CPU kernels for 2×2 windows of stride 2, optionally fused with a per-channel affine map and an activation.

Images are [N, H, W·C]. With the weighting "ranks", rank r has the weight `first`·`decay`^(r−1), so (α, 1−α) is rank-
weighted pooling, (1, 0) is max pooling and (¼, 1) is average pooling. "squares" gives `first` times the sum of squares.
"corner" weights the top left value by `first` and the others by `decay`.

Arrays may be bfloat16, and the arithmetic is float32. The loops have no branches or negative indices, so that LLVM
vectorizes them.
"""

import functools
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy import float32, ndarray, uint64

from ...utils.numba_utils import Kernel, compile_inline, compile_specialized, load_value, store_value

Activation = Literal["none", "relu", "elu"]
Weighting = Literal["ranks", "squares", "corner"]
WindowValues = tuple[float, float, float, float]
Flags = tuple[bool, bool, bool, bool]  # fused, elu, squares, corner

MAX_UNROLLED_CHANNELS = 32  # a shorter loop vectorizes well only if its length is a constant


@compile_inline
def _exp(z: float32) -> float32:
    """e^z for z ≤ 0 to 3e-7, in arithmetic that vectorizes: 2^k from the exponent bits times a series in the rest."""
    z = z if z > float32(-40) else float32(-40)  # keeps later products clear of denormals
    rounding_constant = float32(1.5 * 2**23)
    shifted = z * float32(1.4426950408889634) + rounding_constant
    r = z - (shifted - rounding_constant) * float32(0.6931471805599453)
    tail = float32(1 / 6) + r * (float32(1 / 24) + r * (float32(1 / 120) + r * float32(1 / 720)))
    series = float32(1) + r * (float32(1) + r * (float32(0.5) + r * tail))
    return series * np.int32((float32(shifted).view(np.int32) + 127) << 23).view(float32)


@compile_inline
def _activate(z: float32, fused: bool, elu: bool) -> tuple[float32, float32]:
    """Return the activation of `z` and its derivative."""
    if not fused:
        return z, float32(1)
    slope = _exp(z) if elu else float32(0)
    floor = slope - float32(1) if elu else float32(0)
    return (floor if z <= 0 else z), (slope if z <= 0 else float32(1))


@compile_inline
def _compare_pair(
    early: float, late: float, early_weight: float, late_weight: float, decay: float
) -> tuple[float, float]:
    is_early_higher = (early >= late) | (early != early)
    return (early_weight if is_early_higher else early_weight * decay), (
        late_weight * decay if is_early_higher else late_weight
    )


@compile_inline
def _compute_rank_weights(a: float, b: float, c: float, d: float, first: float, decay: float) -> WindowValues:
    wa, wb = _compare_pair(a, b, first, first, decay)
    wc, wd = _compare_pair(c, d, first, first, decay)
    wa, wc = _compare_pair(a, c, wa, wc, decay)
    wb, wd = _compare_pair(b, d, wb, wd, decay)
    wa, wd = _compare_pair(a, d, wa, wd, decay)
    wb, wc = _compare_pair(b, c, wb, wc, decay)
    return wa, wb, wc, wd


@compile_inline
def _sort_pair(a: float, b: float) -> tuple[float, float]:
    """Return the maximum and the minimum, in one instruction each. A NaN is preserved."""
    return (b if b > a else a), (a if a < b else b)


@compile_inline
def _sort_descending(a: float, b: float, c: float, d: float) -> WindowValues:
    """Sort four values, in a quarter of the instructions of `_compute_rank_weights`."""
    (a, b), (c, d) = _sort_pair(a, b), _sort_pair(c, d)
    (a, c), (b, d) = _sort_pair(a, c), _sort_pair(b, d)
    b, c = _sort_pair(b, c)
    return a, b, c, d


@compile_inline
def _load_window(top: ndarray, bottom: ndarray, left: uint64, right: uint64) -> WindowValues:
    return load_value(top[left]), load_value(top[right]), load_value(bottom[left]), load_value(bottom[right])


@compile_inline
def _backpropagate_norm(grad: float, x: float, terms: tuple[float, float, float], fused: bool) -> float:
    return terms[0] * grad + terms[1] * x + terms[2] if fused else grad


@compile_inline
def _pool_window(x: WindowValues, scale: float, shift: float, weights: tuple, flags: Flags) -> tuple:
    """Return the pooled value and its derivative by each activation input. LLVM removes an unused result."""
    (first, decay), (fused, elu, squares, corner) = weights, flags
    z = (x[0] * scale + shift, x[1] * scale + shift, x[2] * scale + shift, x[3] * scale + shift) if fused else x
    a, slope_a = _activate(z[0], fused, elu)
    b, slope_b = _activate(z[1], fused, elu)
    c, slope_c = _activate(z[2], fused, elu)
    d, slope_d = _activate(z[3], fused, elu)
    if corner:
        wa, wb, wc, wd = first, decay, decay, decay
    elif squares:
        wa, wb, wc, wd = first * a, first * b, first * c, first * d
    else:
        wa, wb, wc, wd = _compute_rank_weights(a, b, c, d, first, decay)
    power = float32(2 if squares else 1)
    slopes = power * wa * slope_a, power * wb * slope_b, power * wc * slope_c, power * wd * slope_d
    if not (corner or squares):
        a, b, c, d = _sort_descending(a, b, c, d)
        wa, wb, wc, wd = first, first * decay, first * decay * decay, first * decay * decay * decay
    return wa * a + wb * b + wc * c + wd * d, slopes


@compile_inline
def pool_row(
    top: ndarray, bottom: ndarray, outputs: tuple, per_channel: ndarray, weights: tuple, channels: int, flags: Flags
) -> None:
    """Pool rows `top` and `bottom` into `outputs[0]`. `per_channel` is scale, shift and mean.

    With three `outputs`, the other two get each window's Σ slope and Σ slope·(x − mean).
    """
    scale, shift, mean = per_channel[0], per_channel[1], per_channel[2]
    for j in range(len(outputs[0]) // channels):
        for c in range(channels):
            left, right = uint64(2 * j * channels + c), uint64((2 * j + 1) * channels + c)
            k, v, m = uint64(j * channels + c), _load_window(top, bottom, left, right), mean[c]
            value, s = _pool_window(v, scale[c], shift[c], weights, flags)
            store_value(outputs[0], k, value)
            if len(outputs) == 3:
                store_value(outputs[-2], k, s[0] + s[1] + s[2] + s[3])
                store_value(
                    outputs[-1], k, s[0] * (v[0] - m) + s[1] * (v[1] - m) + s[2] * (v[2] - m) + s[3] * (v[3] - m)
                )


@compile_inline
def backpropagate_row(
    rows: tuple, grad: ndarray, row_grads: tuple, per_channel: ndarray, weights: tuple, channels: int, flags: Flags
) -> None:
    """Write the gradients of two `rows` to `row_grads`. An odd last column gets 0.

    `per_channel` is scale, shift, grad_slope and grad_offset; each x adds grad_slope·x + grad_offset.
    """
    scale, shift, grad_slope, grad_offset = per_channel[0], per_channel[1], per_channel[2], per_channel[3]
    (top, bottom), (top_grad, bottom_grad), fused = rows, row_grads, flags[0]
    for j in range(len(grad) // channels):
        for c in range(channels):
            left, right = uint64(2 * j * channels + c), uint64((2 * j + 1) * channels + c)
            v = _load_window(top, bottom, left, right)
            _, s = _pool_window(v, scale[c], shift[c], weights, flags)
            g, terms = load_value(grad[uint64(j * channels + c)]), (scale[c], grad_slope[c], grad_offset[c])
            store_value(top_grad, left, _backpropagate_norm(g * s[0], v[0], terms, fused))
            store_value(top_grad, right, _backpropagate_norm(g * s[1], v[1], terms, fused))
            store_value(bottom_grad, left, _backpropagate_norm(g * s[2], v[2], terms, fused))
            store_value(bottom_grad, right, _backpropagate_norm(g * s[3], v[3], terms, fused))
    for index in range(2 * len(grad), len(top_grad)):
        top_grad[index] = bottom_grad[index] = 0


def get_flags(activation: Activation, weighting: Weighting) -> Flags:
    """Return `activation` and `weighting` as the compile-time flags of `pool_row` and `backpropagate_row`."""
    return activation != "none", activation == "elu", weighting == "squares", weighting == "corner"


def get_unrolled_channels(channels: int) -> int:
    """The channel count to compile as a constant, or 0 if one kernel serves all large counts."""
    return channels if channels <= MAX_UNROLLED_CHANNELS else 0


class Pool2x2Kernels(NamedTuple):
    """Each takes its arrays, then `per_channel` [rows, C], `first` and `decay`."""

    forward: Kernel
    forward_with_sums: Kernel
    backward: Kernel


def get_pool2x2_kernels(
    channels: int, activation: Activation, dtype: torch.dtype, weighting: Weighting = "ranks"
) -> Pool2x2Kernels:
    """Return the cached kernels. With `activation` "none", they use only the shape of `per_channel`."""
    return _build_kernels(get_unrolled_channels(channels), activation, str(dtype).removeprefix("torch."), weighting)


@functools.cache
def _build_kernels(unrolled: int, activation: Activation, dtype: str, weighting: Weighting) -> Pool2x2Kernels:
    flags = get_flags(activation, weighting)

    def build_forward(with_sums: bool) -> Kernel:
        def forward(
            x: ndarray, out: ndarray, sums: ndarray, moments: ndarray, per_channel: ndarray, first: float, decay: float
        ) -> None:
            channels = unrolled if unrolled else per_channel.shape[1]
            for n in range(len(x)):
                for i in range(out.shape[1]):
                    outputs = (out[n, i], sums[n, i], moments[n, i]) if with_sums else (out[n, i],)
                    pool_row(x[n, 2 * i], x[n, 2 * i + 1], outputs, per_channel, (first, decay), channels, flags)

        return compile_specialized(forward, unrolled, activation, dtype, weighting, with_sums)

    def backward(
        x: ndarray, grad: ndarray, out: ndarray, out_alias: ndarray, per_channel: ndarray, first: float, decay: float
    ) -> None:
        """Odd rows of `out` are written through `out_alias`, which tells LLVM that they are not the even rows."""
        channels = unrolled if unrolled else per_channel.shape[1]
        for n in range(len(x)):
            for i in range(grad.shape[1]):
                rows, row_grads = (x[n, 2 * i], x[n, 2 * i + 1]), (out[n, 2 * i], out_alias[n, 2 * i + 1])
                backpropagate_row(rows, grad[n, i], row_grads, per_channel, (first, decay), channels, flags)
            out[n, 2 * grad.shape[1] :] = 0

    return Pool2x2Kernels(
        build_forward(False), build_forward(True), compile_specialized(backward, unrolled, activation, dtype, weighting)
    )
