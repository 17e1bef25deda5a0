"""Histogram kernels for HOG, LBP, LDN and GLCM.

Each kernel takes one frame [H, W], its uint8 mask and a zeroed output. It computes the codes of a row in a
vectorizable loop, and counts them in a second loop.
"""

import math

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...utils.numba_utils import Kernel, compile_inline, compile_kernel

Offsets = tuple[tuple[int, int], ...]  # (row, column) from the first pixel of a pair to the second

MIN_SQUARED_GRADIENT = 1e-20  # a smaller gradient has no defined orientation
_BIN_EDGES = tuple((math.cos(math.radians(angle)), math.sin(math.radians(angle))) for angle in (40, 80, 120, 160))


def run_histogram_kernel(function: Kernel, x: Tensor, mask: Tensor, bin_count: int, *arguments: object) -> Tensor:
    """Call `function(frame, mask, counts, *arguments)` on each frame of `x` [B, H, W], masking non-finite pixels.

    Returns:
        The counts, [B, bin_count] float64.
    """
    counts = np.zeros((len(x), bin_count))
    for frame, frame_mask, out in zip(x.detach().contiguous().numpy(), mask.numpy(), counts, strict=True):
        function(frame, (frame_mask & np.isfinite(frame)).view(np.uint8), out, *arguments)
    return torch.from_numpy(counts)


@compile_inline
def _erode_mask_row(mask: ndarray, i: int, valid: ndarray) -> None:
    """Set `valid[j]` to 1 if the 3×3 window with top left corner (i, j) is entirely inside `mask`, else to 0."""
    for j in range(len(valid)):
        is_inside = 1
        for row in range(3):
            is_inside &= mask[i + row, j] & mask[i + row, j + 1] & mask[i + row, j + 2]
        valid[j] = is_inside


@compile_inline
def _get_neighbors(x: ndarray, i: int, j: int) -> tuple[float, ...]:
    """Return the eight neighbors of pixel (i + 1, j + 1), counterclockwise from the east."""
    east, north, west, south = x[i + 1, j + 2], x[i, j + 1], x[i + 1, j], x[i + 2, j + 1]
    return east, x[i, j + 2], north, x[i, j], west, x[i + 2, j], south, x[i + 2, j + 2]


@compile_kernel
def count_lbp_codes(x: ndarray, mask: ndarray, counts: ndarray) -> None:
    """Add the histogram of the 8-bit LBP codes of `x` to `counts` [256]."""
    codes, valid = np.empty(x.shape[1] - 2, np.uint8), np.empty(x.shape[1] - 2, np.uint8)
    integer_counts = np.zeros(256, np.int64)
    for i in range(x.shape[0] - 2):
        _erode_mask_row(mask, i, valid)
        for j in range(len(codes)):
            code = 0
            for bit, value in enumerate(_get_neighbors(x, i, j)):
                code |= (value > x[i + 1, j + 1]) << bit
            codes[j] = code
        for j in range(len(codes)):
            integer_counts[codes[j]] += valid[j]
    counts += integer_counts


@compile_kernel
def count_ldn_codes(x: ndarray, mask: ndarray, counts: ndarray) -> None:
    """Add the histogram of the LDN codes of `x` to `counts` [64]."""
    codes, valid = np.empty(x.shape[1] - 2, np.uint8), np.empty(x.shape[1] - 2, np.uint8)
    integer_counts = np.zeros(64, np.int64)
    for i in range(x.shape[0] - 2):
        _erode_mask_row(mask, i, valid)
        for j in range(len(codes)):
            values = _get_neighbors(x, i, j)
            maximum, minimum, argmax, argmin = -np.inf, np.inf, 0, 0
            for k in range(8):
                response = np.float64(values[(k + 7) % 8]) + np.float64(values[k]) + np.float64(values[(k + 1) % 8])
                argmax, maximum = (k, response) if response > maximum else (argmax, maximum)
                argmin, minimum = (k, response) if response < minimum else (argmin, minimum)
            codes[j] = 8 * argmax + argmin
        for j in range(len(codes)):
            integer_counts[codes[j]] += valid[j]
    counts += integer_counts


@compile_inline
def _assign_cells(occupied: ndarray, cell_count: int) -> ndarray:
    """Split the nonzero span of `occupied` [L] into equal cells, and return the cell indices [L−2] of 1…L−2."""
    leading, trailing = occupied.argmax(), occupied[::-1].argmax()
    cells = (np.arange(1, len(occupied) - 1) - leading) * cell_count // (len(occupied) - trailing - leading)
    return np.minimum(np.maximum(cells, 0), cell_count - 1).astype(np.uint32)


@compile_kernel
def accumulate_hog_votes(x: ndarray, mask: ndarray, votes: ndarray, cell_count: int) -> None:
    """Add the gradient magnitudes of `x` to `votes` [cell_count²·9], by cell and then by orientation bin."""
    occupied_rows, occupied_columns = np.zeros(x.shape[0], np.uint8), np.zeros(x.shape[1], np.uint8)
    for i in range(x.shape[0]):
        occupied = np.uint8(0)
        for j in range(x.shape[1]):
            occupied |= mask[i, j]
            occupied_columns[j] |= mask[i, j]
        occupied_rows[i] = occupied
    row_cells, column_cells = _assign_cells(occupied_rows, cell_count), _assign_cells(occupied_columns, cell_count)
    width = x.shape[1] - 2
    bins, valid, magnitudes = np.empty(width, np.uint8), np.empty(width, np.uint8), np.empty(width, x.dtype)
    for i in range(x.shape[0] - 2):
        _erode_mask_row(mask, i, valid)
        for j in range(width):
            dx, dy = x[i + 1, j + 2] - x[i + 1, j], x[i + 2, j + 1] - x[i, j + 1]
            edges_passed = 0
            for cos, sin in _BIN_EDGES:  # half-plane tests replace an arctangent
                edges_passed += abs(dy) * cos >= dx * sin
            bins[j] = edges_passed if dy >= 0 else 8 - edges_passed
            squared_norm = dx * dx + dy * dy
            magnitude = np.sqrt(squared_norm)
            magnitudes[j] = magnitude if (squared_norm > MIN_SQUARED_GRADIENT) & (valid[j] != 0) else np.float32(0)
        row_votes = votes[row_cells[i] * cell_count * 9 :]
        for j in range(width):
            row_votes[np.uint64(column_cells[j] * 9 + bins[j])] += magnitudes[j]


@compile_kernel
def count_cooccurrences(
    x: ndarray, mask: ndarray, counts: ndarray, low: float, scale: float, levels: int, offsets: Offsets
) -> None:
    """Write a co-occurrence matrix of ⌊(x − low)·scale⌋ for each of `offsets` to `counts` [offsets·levels²]."""
    height, width = x.shape
    quantized = np.empty((height, width), np.uint8)  # the value `levels` marks a masked pixel
    for i in range(height):
        for j in range(width):
            position = (x[i, j] - low) * scale
            level = np.int32(min(position if position > 0 else 0.0, levels - 1.0))
            quantized[i, j] = level if mask[i, j] else levels
    stride = levels + 1
    codes = np.empty(width, np.uint16)
    for offset_index, (dy, dx) in enumerate(offsets):
        # Adjacent pixels often have the same code. Four interleaved counters avoid the store-to-load dependency.
        partial_counts = np.zeros((stride * stride, 4), np.int32)
        for i in range(height - dy):
            first, second = quantized[i, max(-dx, 0) :], quantized[i + dy, max(dx, 0) :]
            for j in range(width - abs(dx)):
                codes[j] = first[j] * stride + second[j]
            for j in range(width - abs(dx)):
                partial_counts[codes[j], j & 3] += 1
        for a in range(levels):
            for b in range(levels):
                partial = partial_counts[a * stride + b]
                counts[(offset_index * levels + a) * levels + b] = partial[0] + partial[1] + partial[2] + partial[3]
