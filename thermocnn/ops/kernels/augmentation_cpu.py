"""Batch assembly and the 16-way augmentation as one CPU kernel."""

import functools

import numpy as np
import torch
from numpy import float32, ndarray, uint64
from torch import Tensor

from ...utils.numba_utils import Kernel, compile_inline, compile_specialized, empty_images, map_chunks
from .pooling_cpu import as_rows

_PARAMETER_COUNT = 11
_QUANTILE_BITS = 16


def augment_images(images: Tensor, indices: Tensor, parameters: Tensor, seeds: Tensor) -> Tensor:
    """Gather `images[indices]`, then warp, apply gamma, shift the colors, add Gaussian noise and clip to [0, 1].

    Args:
        images: [M, 1 or 3, H, W] float32 in [0, 1].
        indices: [B] int64.
        parameters: [B, 11] float32. A row is the 2×3 matrix from an output pixel to an input pixel, both relative to
            the center; gamma; three color shifts; and the noise's standard deviation. Outside the image, input is 0.
        seeds: [B] int64. The noise of an output depends on its seed alone.

    Returns:
        [B, 3, H, W], channels-last.
    """
    (image_count, channels, height, width), batch_size = images.shape, len(indices)
    if channels not in (1, 3) or parameters.shape != (batch_size, _PARAMETER_COUNT) or len(seeds) != batch_size:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in (images, indices, parameters, seeds))
        raise ValueError(f"Expected shapes [M, 1 or 3, H, W], [B], [B, {_PARAMETER_COUNT}] and [B], but got {shapes}.")
    rows = [tensor.contiguous().numpy() for tensor in (indices, parameters, seeds)]
    if ((rows[0] < 0) | (rows[0] >= image_count)).any():
        raise IndexError(f"indices must be in [0, {image_count}), but range from {rows[0].min()} to {rows[0].max()}.")
    out = empty_images((batch_size, 3, height, width), images, channels_last=True)
    map_chunks(_build_kernel(channels), (as_rows(out), *rows), images.contiguous().numpy(), _get_normal_quantiles())
    return out


@functools.cache
def _get_normal_quantiles() -> ndarray:
    """A uniform index into these gives a standard normal sample, within ±4.3."""
    count = 1 << _QUANTILE_BITS
    return torch.special.ndtri((torch.arange(count, dtype=torch.float64, device="cpu") + 0.5) / count).float().numpy()


@compile_inline
def _hash_counter(counter: uint64) -> uint64:
    """Output number `counter` of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = (counter + uint64(1)) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)
    return bits ^ bits >> uint64(31)


@compile_inline
def _clip(value: float32, upper: float32) -> float32:
    """Clip to [0, `upper`]. NaN becomes 0, so that the result is a safe index."""
    value = value if value > 0 else float32(0)
    return value if value < upper else upper


@functools.cache
def _build_kernel(channels: int) -> Kernel:
    def augment(
        out: ndarray, indices: ndarray, parameters: ndarray, seeds: ndarray, images: ndarray, quantiles: ndarray
    ) -> None:
        height, width = images.shape[2:]
        # A border of zeros, one pixel wide before the image and two after, avoids bounds checks.
        stride = width + 3
        padded = np.zeros((channels, (height + 3) * stride), float32)
        corners, fractions = np.empty(width, np.uint32), np.empty((2, width), float32)
        warped = np.empty((channels, width), float32)
        for n in range(len(out)):
            for c in range(channels):
                for i in range(height):
                    source = images[indices[n], c, i]
                    for j in range(width):
                        padded[c, uint64((i + 1) * stride + j + 1)] = source[j]
            warp, gamma, shifts, noise_std = parameters[n, :6], parameters[n, 6], parameters[n, 7:10], parameters[n, 10]
            center_x, center_y = (width - 1) / 2, (height - 1) / 2
            for i in range(height):
                first_x = float32(warp[1] * (i - center_y) - warp[0] * center_x + warp[2] + center_x + 1)
                first_y = float32(warp[4] * (i - center_y) - warp[3] * center_x + warp[5] + center_y + 1)
                for j in range(width):
                    x = _clip(first_x + warp[0] * float32(np.int32(j)), float32(width + 1))
                    y = _clip(first_y + warp[3] * float32(np.int32(j)), float32(height + 1))
                    left, top = np.int32(x), np.int32(y)
                    corners[j] = top * stride + left
                    fractions[0, j], fractions[1, j] = x - float32(left), y - float32(top)
                for c in range(channels):
                    for j in range(width):
                        k, dx, dy = np.int64(corners[j]), fractions[0, j], fractions[1, j]
                        upper = padded[c, uint64(k)] * (float32(1) - dx) + padded[c, uint64(k + 1)] * dx
                        lower = (
                            padded[c, uint64(k + stride)] * (float32(1) - dx) + padded[c, uint64(k + stride + 1)] * dx
                        )
                        warped[c, j] = upper * (float32(1) - dy) + lower * dy
                    if gamma != 1:
                        for j in range(width):
                            warped[c, j] **= gamma
                row = out[n, i]
                for j in range(width):
                    for c in range(3):
                        row[3 * j + c] = warped[c % channels, j] + shifts[c]
                if noise_std != 0:
                    for j in range(width):
                        bits = _hash_counter(uint64((seeds[n] << 32) + i * width + j))
                        for c in range(3):
                            row[3 * j + c] += noise_std * quantiles[np.uint16(bits >> uint64(_QUANTILE_BITS * c))]
                for j in range(len(row)):
                    row[j] = _clip(row[j], float32(1))

    return compile_specialized(augment, channels)
