"""A network's first block on the CPU: 3×3 convolution of three channels, batch norm, activation and 2×2 pooling.

The convolution's output is the largest tensor of a step, so it is never stored: both passes compute it two rows at a
time. Batch norm is folded into the weights, because the output's statistics follow from those of the input patches.
The input gets no gradient.
"""

import functools
from typing import Any

import numpy as np
import torch
from numpy import ndarray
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
)
from . import pool2x2_cpu, simd_cpu
from .pool2x2_cpu import Activation, Weighting, backpropagate_row, get_flags, get_unrolled_channels, pool_row
from .pooling_cpu import as_rows
from .simd_cpu import BLOCK_ROWS, copy_values, multiply_matrices

INPUT_CHANNELS = 3
_RUN_LENGTH = 3 * INPUT_CHANNELS  # the contiguous values that one image row gives to a patch
_PATCH_SIZE = 3 * _RUN_LENGTH + 1  # the last entry is 1, for the bias
_PATCH_STRIDE = 32  # a multiple of `BLOCK_COLUMNS`
_SOURCE_HASH = hash_sources(pool2x2_cpu, simd_cpu)


def flatten_weight(weight: Tensor) -> Tensor:
    """[C, 3, 3, 3] as [27, C], in the order of a patch's entries."""
    return weight.permute(2, 3, 1, 0).flatten(0, 2)


def compute_patch_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean [27] and covariance [27, 27] of the zero-padded 3×3 patches of `x`, in float64."""
    sums = np.zeros((len(x), _PATCH_SIZE, _PATCH_STRIDE))
    map_chunks(_sum_outer_products, (as_rows(x), sums))
    lower = np.tril(sums.sum(0))[:, :_PATCH_SIZE]
    moments = torch.from_numpy((lower + np.tril(lower, -1).T) / lower[-1, -1])
    mean = moments[-1, :-1]
    return mean, moments[:-1, :-1] - mean.outer(mean)


class InputBlock(torch.autograd.Function):
    """`apply(x, matrix, activation, weighing, first, decay)`. `matrix` is [28, C]: `flatten_weight`, then the bias."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, matrix: Tensor, activation: Activation, weighting: Weighting, first: float, decay: float
    ) -> Tensor:
        ctx.save_for_backward(x, matrix)
        forward, ctx.kernel = _build_kernels(get_unrolled_channels(matrix.shape[1]), activation, weighting)
        ctx.weights = np.float32(first), np.float32(decay)
        out = empty_images((len(x), matrix.shape[1], x.shape[2] // 2, x.shape[3] // 2), x, channels_last=True)
        map_chunks(forward, (as_rows(x), as_rows(out)), *_get_arguments(matrix), ctx.weights)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix = ctx.saved_tensors
        image_grads = np.zeros((len(x), *matrix.shape), np.float32)  # so the thread count cannot change the sum
        map_chunks(ctx.kernel, (as_rows(x), as_rows(grad), image_grads), *_get_arguments(matrix), ctx.weights)
        return None, torch.from_numpy(image_grads.sum(0, np.float64)).float(), None, None, None, None


def _get_arguments(matrix: Tensor) -> tuple[ndarray, ndarray]:
    """An aligned copy of `matrix`, and a `per_channel` for the pooling helpers that is the identity."""
    aligned_matrix, identity = empty_aligned(*matrix.shape), np.zeros((4, matrix.shape[1]), np.float32)
    aligned_matrix[:], identity[0] = matrix.detach().numpy(), 1
    return aligned_matrix, identity


@compile_inline
def _allocate_patches(images: ndarray) -> ndarray:
    """[2, W, `_PATCH_STRIDE`] for two rows of `images`, with W rounded up to `BLOCK_ROWS`."""
    width = images.shape[2] // INPUT_CHANNELS
    patches = np.zeros((2, width + -width % BLOCK_ROWS, _PATCH_STRIDE), np.float32)
    for j in range(width):
        patches[0, j, _PATCH_SIZE - 1] = patches[1, j, _PATCH_SIZE - 1] = 1
    return patches


@compile_inline
def _extract_patches(image: ndarray, row: int, patches: ndarray) -> None:
    """Write the 3×3 patch around each pixel of `image[row]` to `patches`."""
    width = image.shape[1] // INPUT_CHANNELS
    for offset in range(3):
        y = row + offset - 1
        if not 0 <= y < len(image):
            patches[:, offset * _RUN_LENGTH : (offset + 1) * _RUN_LENGTH] = 0
            continue
        source = image[y]
        for j in range(1, width - 1):
            copy_values(source, (j - 1) * INPUT_CHANNELS, patches[j], offset * _RUN_LENGTH, _RUN_LENGTH)
        for j in (0, width - 1):
            for k in range(_RUN_LENGTH):
                index = (j - 1) * INPUT_CHANNELS + k
                patches[j, offset * _RUN_LENGTH + k] = source[index] if 0 <= index < len(source) else 0


@compile_inline
def _convolve_rows(image: ndarray, top: int, matrix: ndarray, patches: ndarray, rows: ndarray) -> None:
    for i in range(2):
        _extract_patches(image, top + i, patches[i])
        multiply_matrices(patches[i], matrix, rows[i], False)


def _compile_kernel(function: Kernel, *constants: object) -> Kernel:
    return compile_specialized(function, *constants, _SOURCE_HASH)


@_compile_kernel
def _sum_outer_products(images: ndarray, sums: ndarray) -> None:
    """Add the lower triangle of Σ patch·patchᵀ to `sums`, for each image. Only one row is summed in float32."""
    row, half = _allocate_patches(images)[0], _PATCH_STRIDE // 2
    row_sums = np.zeros((_PATCH_SIZE, _PATCH_STRIDE), np.float32)
    for n in range(len(images)):
        for i in range(images.shape[1]):
            _extract_patches(images[n], i, row)
            multiply_matrices(row.T, row, row_sums[:, :half], False)
            multiply_matrices(row[:, half:].T, row[:, half:], row_sums[half:, half:], False)
            for j in range(_PATCH_SIZE):
                for k in range(_PATCH_STRIDE):
                    sums[n, j, k] += row_sums[j, k]


@functools.cache
def _build_kernels(unrolled: int, activation: Activation, weighting: Weighting) -> tuple[Kernel, Kernel]:
    flags = get_flags(activation, weighting)

    def forward(images: ndarray, out: ndarray, matrix: ndarray, identity: ndarray, weights: tuple) -> None:
        channels, patches = unrolled if unrolled else matrix.shape[1], _allocate_patches(images)
        rows = np.empty((2, patches.shape[1], channels), np.float32)
        top, bottom = rows[0].ravel(), rows[1].ravel()
        for n in range(len(images)):
            for i in range(out.shape[1]):
                _convolve_rows(images[n], 2 * i, matrix, patches, rows)
                pool_row(top, bottom, (out[n, i],), identity, weights, channels, flags)

    def backward(
        images: ndarray, grad: ndarray, image_grads: ndarray, matrix: ndarray, identity: ndarray, weights: tuple
    ) -> None:
        channels, patches = unrolled if unrolled else matrix.shape[1], _allocate_patches(images)
        rows = np.empty((2, patches.shape[1], channels), np.float32)
        top_grad, bottom_grad = np.empty(rows.shape[1:], np.float32), np.empty(rows.shape[1:], np.float32)
        flat_rows, flat_grads = (rows[0].ravel(), rows[1].ravel()), (top_grad.ravel(), bottom_grad.ravel())
        for n in range(len(images)):
            for i in range(grad.shape[1]):
                _convolve_rows(images[n], 2 * i, matrix, patches, rows)
                backpropagate_row(flat_rows, grad[n, i], flat_grads, identity, weights, channels, flags)
                multiply_matrices(patches[0].T, top_grad, image_grads[n], True)
                multiply_matrices(patches[1].T, bottom_grad, image_grads[n], True)

    constants = unrolled, activation, weighting
    return _compile_kernel(forward, *constants), _compile_kernel(backward, *constants)
