"""Separable convolution kernels for the Gabor filter bank."""

import numpy as np
from numpy import ndarray, uint64

from ...utils.numba_utils import compile_kernel

TAP_BLOCK_SIZE = 4  # taps per pass; with fewer, loading and storing the accumulators dominates


@compile_kernel
def _filter_even_odd(
    x: ndarray, start: int, stride: int, even_taps: ndarray, odd_taps: ndarray, even_out: ndarray, odd_out: ndarray
) -> None:
    """Correlate the 1-D `x[start:]` with an even and an odd filter, whose taps are ordered from the center outward."""
    for j in range(len(even_out)):
        even_out[j], odd_out[j] = even_taps[0] * x[uint64(start + j)], 0
    for block_start in range(1, len(even_taps), TAP_BLOCK_SIZE):
        for j in range(len(even_out)):
            even_sum, odd_sum = even_out[j], odd_out[j]
            for tap in range(TAP_BLOCK_SIZE):
                k = block_start + tap
                after, before = x[uint64(start + k * stride + j)], x[uint64(start - k * stride + j)]
                even_sum += even_taps[uint64(k)] * (after + before)
                odd_sum += odd_taps[uint64(k)] * (after - before)
            even_out[j], odd_out[j] = even_sum, odd_sum


@compile_kernel
def sum_gabor_responses(x: ndarray, weights: ndarray, taps: ndarray, sums: ndarray) -> None:
    """Compute weighted response sums of one filter and of its mirror image, which uses the same products.

    Args:
        x: [H + 2·padding, W + 2·padding] padded frame.
        weights: [H, W] weight of each output pixel.
        taps: [4, K] even and odd parts of the vertical filter, then of the horizontal filter.
        sums: [4] output: power and amplitude of the filter, then of its mirror image.
    """
    (height, width), padded_width = weights.shape, x.shape[1]
    padding, flat = (padded_width - width) // 2, x.ravel()
    vertical, products = np.empty((2, padded_width), x.dtype), np.empty((4, width), x.dtype)
    totals = np.zeros((4, width), x.dtype)
    for i in range(height):
        _filter_even_odd(flat, (i + padding) * padded_width, padded_width, taps[0], taps[1], vertical[0], vertical[1])
        _filter_even_odd(vertical[0], padding, 1, taps[2], taps[3], products[0], products[1])
        _filter_even_odd(vertical[1], padding, 1, taps[2], taps[3], products[2], products[3])
        for mirrored in range(2):
            sign, powers, amplitudes = np.float32(1 - 2 * mirrored), totals[2 * mirrored], totals[2 * mirrored + 1]
            for j in range(width):
                real, imaginary = products[0, j] - sign * products[3, j], products[2, j] + sign * products[1, j]
                power = real * real + imaginary * imaginary
                powers[j] += weights[i, j] * power
                amplitudes[j] += weights[i, j] * np.sqrt(power)
    for k in range(4):
        sums[k] = totals[k].astype(np.float64).sum()
