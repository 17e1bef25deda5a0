"""Diffusion and gliding-box kernels for lacunarity."""

import numpy as np
from numpy import ndarray, uint64

from ...utils.numba_utils import compile_inline, compile_kernel

_MASKED_MASS = 1 << 10  # exceeds the vessel pixel count of any box


@compile_inline
def _compute_flux(difference: float, rate: float, inverse_squared_edge: float) -> float | np.floating:
    flux = rate * difference / (np.float32(1) + inverse_squared_edge * difference * difference)
    return flux if flux == flux else np.float32(0)


@compile_kernel
def diffuse_in_place(x: ndarray, iterations: int, rate: float, inverse_squared_edge: float) -> None:
    """Apply `iterations` Perona–Malik steps of size `rate` to `x` [H, W]. The flux to and from NaN pixels is zero."""
    height, width = x.shape
    vertical_flux, horizontal_flux = np.zeros((2, width), x.dtype), np.zeros(width + 1, x.dtype)
    for _ in range(iterations):
        vertical_flux[:] = 0
        for i in range(height):
            row, next_row = x[i], x[min(i + 1, height - 1)]
            inflow, outflow = vertical_flux[i & 1], vertical_flux[1 - (i & 1)]
            for j in range(width):
                inflow[j] = _compute_flux(next_row[j] - row[j], rate, inverse_squared_edge)
            for j in range(width - 1):
                horizontal_flux[j + 1] = _compute_flux(row[j + 1] - row[j], rate, inverse_squared_edge)
            for j in range(width):
                row[j] = row[j] + inflow[j] - outflow[j] + horizontal_flux[j + 1] - horizontal_flux[j]


@compile_kernel
def accumulate_box_moments(vessels: ndarray, mask: ndarray, min_size: int, moments: ndarray) -> None:
    """Accumulate the moments of n, the vessel pixel count, over all boxes that are entirely inside `mask`.

    Args:
        vessels, mask: [H, W] uint8.
        min_size: Box size of `moments[0]`. Each further row is for boxes one pixel larger.
        moments: [box sizes, 3] zeroed output: the box count, Σn and Σn².
    """
    height, width = mask.shape
    integral = np.zeros((height + 1, width + 1), np.uint32)  # overflow cancels in the differences
    for i in range(height):
        row_sum = 0
        for j in range(width):
            row_sum += vessels[i, j] if mask[i, j] else _MASKED_MASS
            integral[i + 1, j + 1] = integral[i, j + 1] + row_sum
    for index in range(len(moments)):
        size = min_size + index
        for i in range(height + 1 - size):
            top, bottom = integral[i], integral[i + size]
            count = first = second = np.int32(0)  # the zeroth, first and second moments
            for j in range(width + 1 - size):
                mass = np.int32(bottom[uint64(j + size)] - bottom[j] - top[uint64(j + size)] + top[j])
                valid = np.int32(mass < _MASKED_MASS)
                mass = np.int32(mass * valid)
                count, first, second = np.int32(count + valid), np.int32(first + mass), np.int32(second + mass * mass)
            moments[index, 0] += count
            moments[index, 1] += first
            moments[index, 2] += second
