"""3×3 convolution with padding 1 by Winograd's F(4×4, 3×3), on the CPU in float32 (Lavin and Gray 2016).

Each 4×4 output tile is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A, which takes a quarter of the multiplications of the direct sum.
Tiles are transformed, multiplied and transformed back in blocks that stay in the cache. Arrays are [N, H, W, C].
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from numpy.polynomial.polynomial import polyfromroots, polyvander
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...utils.numba_utils import (
    Kernel,
    compile_inline,
    compile_specialized,
    empty_aligned,
    empty_images,
    hash_sources,
    map_chunks,
    map_ranges,
)
from . import simd_cpu
from .simd_cpu import BLOCK_ROWS, build_tile_transform, multiply_matrices

_POINTS = np.array([0, 0.75, -0.75, 1.5, -1.5])  # less rounding error than the usual 0, ±1, ±2
_BLOCK_TILES = 32
_MAX_GROUPS = 32  # partial sums of the weight's gradient


def _build_matrices() -> tuple[ndarray, ndarray, ndarray]:
    """The Toom–Cook matrices Aᵀ [4, 6], G [6, 3] and Bᵀ [6, 6] for `_POINTS` and infinity."""
    others = [np.delete(_POINTS, index) for index in range(len(_POINTS))]
    denominators = np.array([np.prod(point - roots) for point, roots in zip(_POINTS, others, strict=True)])
    a = np.vstack([polyvander(_POINTS, 3), np.eye(4)[-1]])
    g = np.vstack([polyvander(_POINTS, 2) / denominators[:, None], np.eye(3)[-1]])
    return a.T, g, np.vstack([*(np.append(polyfromroots(roots), 0) for roots in others), polyfromroots(_POINTS)])


_AT, _G, _BT = _build_matrices()
_transform_input = build_tile_transform(_BT)
_transform_output, _transform_output_grad = build_tile_transform(_AT), build_tile_transform(_AT.T)
_transform_weight, _transform_weight_grad = build_tile_transform(_G), build_tile_transform(_G.T)
_SOURCE_HASH = hash_sources(simd_cpu)


def _compile_kernel(function: Kernel) -> Kernel:
    # Without reference counting, array views have no overhead.
    return compile_specialized(function, _SOURCE_HASH, _nrt=False)


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(x, weight, padding=1)`, channels-last. Both channel counts must be multiples of `BLOCK_COLUMNS`."""
    return _Convolution.apply(x.contiguous(memory_format=torch.channels_last), weight)


def convolve_and_reduce(x: Tensor, weight: Tensor, out: ndarray, reduce: Callable[[ndarray, ndarray], None]) -> None:
    """Convolve a few images at a time, without a gradient, and call `reduce(result, out[those images])`.

    `result` is [n, H, W·C] and is still in the cache.
    """
    source, weight_tiles = _as_array(x), _compute_weight_tiles(weight)
    step = -(-_BLOCK_TILES // _count_tiles(source[:1]))

    def convolve_chunk(images: ndarray, out: ndarray) -> None:
        result = empty_aligned(step, *source.shape[1:3], len(weight))
        buffers = _allocate_buffers(x.shape[1], len(weight))
        for start in range(0, len(images), step):
            part = images[start : start + step]
            _convolve_tiles(part, weight_tiles, result, *buffers, 0, _count_tiles(part))
            reduce(result[: len(part)].reshape(*part.shape[:2], -1), out[start : start + step])

    map_chunks(convolve_chunk, (source, out))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _compute_output(x, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        weight_grad = _compute_weight_grad(x, grad) if ctx.needs_input_grad[1] else None
        x_grad = _compute_output(grad, weight.flip(2, 3).transpose(0, 1)) if ctx.needs_input_grad[0] else None
        return x_grad, weight_grad


def _as_array(x: Tensor) -> ndarray:
    return x.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _allocate_tiles(count: int, channels: int) -> ndarray:
    """[count, 6, 6, channels], stored as 36 matrices. Their spare row spreads a tile over the cache sets."""
    return empty_aligned(6, 6, count + 1, channels)[:, :, :count].transpose(2, 0, 1, 3)


def _count_tiles(x: ndarray) -> int:
    return len(x) * -(-x.shape[1] // 4) * -(-x.shape[2] // 4)


def _allocate_buffers(in_channels: int, out_channels: int) -> tuple[ndarray, ndarray]:
    return _allocate_tiles(_BLOCK_TILES, in_channels), _allocate_tiles(_BLOCK_TILES, out_channels)


def _compute_weight_tiles(weight: Tensor) -> ndarray:
    weight_tiles = _allocate_tiles(weight.shape[1], len(weight))
    _transform_weights(_as_array(weight.transpose(0, 1)), weight_tiles)
    return weight_tiles


def _compute_output(x: Tensor, weight: Tensor) -> Tensor:
    out = empty_images((len(x), len(weight), *x.shape[2:]), x, channels_last=True)
    source, target, weight_tiles = _as_array(x), _as_array(out), _compute_weight_tiles(weight)

    def convolve_range(start: int, stop: int) -> None:
        _convolve_tiles(source, weight_tiles, target, *_allocate_buffers(x.shape[1], len(weight)), start, stop)

    map_ranges(convolve_range, _count_tiles(source), source.size + target.size)
    return out


def _compute_weight_grad(x: Tensor, grad: Tensor) -> Tensor:
    """Sums over groups of tiles that depend on the shape alone, so that the thread count cannot change the result."""
    source, target, in_channels, out_channels = _as_array(x), _as_array(grad), x.shape[1], grad.shape[1]
    tile_count = _count_tiles(source)
    group_size = max(in_channels, _BLOCK_TILES, -(-tile_count // _MAX_GROUPS))
    partial_grads = empty_aligned(-(-tile_count // group_size), in_channels, 3, 3, out_channels)

    def correlate_groups(start: int, stop: int) -> None:
        buffers, weight_tiles = _allocate_buffers(in_channels, out_channels), _allocate_tiles(in_channels, out_channels)
        for group in range(start, stop):
            tile_range = group * group_size, min((group + 1) * group_size, tile_count)
            _correlate_tiles(source, target, partial_grads[group], weight_tiles, *buffers, *tile_range)

    map_ranges(correlate_groups, len(partial_grads), source.size + target.size)
    return torch.from_numpy(partial_grads.sum(0)).permute(3, 0, 1, 2)


@compile_inline
def _locate_tile(x: ndarray, index: int, margin: int) -> tuple[int, int, int]:
    """The image, top and left of output tile `index`, extended by `margin` pixels."""
    row, column = divmod(index, (x.shape[2] + 3) // 4)
    n, row = divmod(row, (x.shape[1] + 3) // 4)
    return n, 4 * row - margin, 4 * column - margin


@_compile_kernel
def _transform_weights(weight: ndarray, weight_tiles: ndarray) -> None:
    for channel in range(len(weight)):
        _transform_weight(weight, channel, weight_tiles, channel)


@_compile_kernel
def _convolve_tiles(
    x: ndarray, weight_tiles: ndarray, out: ndarray, x_tiles: ndarray, out_tiles: ndarray, start: int, stop: int
) -> None:
    for first in range(start, stop, _BLOCK_TILES):
        count = min(_BLOCK_TILES, stop - first)
        padded_count = count + -count % BLOCK_ROWS
        for tile in range(padded_count):
            _transform_input(x, _locate_tile(x, min(first + tile, stop - 1), 1), x_tiles, tile)
        for i in range(6):
            for j in range(6):
                multiply_matrices(x_tiles[:, i, j], weight_tiles[:, i, j], out_tiles[:padded_count, i, j], False)
        for tile in range(count):
            _transform_output(out_tiles, tile, out, _locate_tile(x, first + tile, 0))


@_compile_kernel
def _correlate_tiles(
    x: ndarray,
    grad: ndarray,
    weight_grad: ndarray,
    weight_tiles: ndarray,
    x_tiles: ndarray,
    grad_tiles: ndarray,
    start: int,
    stop: int,
) -> None:
    for first in range(start, stop, _BLOCK_TILES):
        count = min(_BLOCK_TILES, stop - first)
        for tile in range(count):
            _transform_input(x, _locate_tile(x, first + tile, 1), x_tiles, tile)
            _transform_output_grad(grad, _locate_tile(x, first + tile, 0), grad_tiles, tile)
        for i in range(6):
            for j in range(6):
                multiply_matrices(x_tiles[:, i, j].T, grad_tiles[:count, i, j], weight_tiles[:, i, j], first > start)
    for channel in range(len(weight_grad)):
        _transform_weight_grad(weight_tiles, channel, weight_grad, channel)
