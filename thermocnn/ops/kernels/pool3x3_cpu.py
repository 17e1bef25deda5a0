"""CPU kernels for rank-weighted pooling of float32 over 3×3 windows, with a window's nine values in registers.

Images are [N, H, W·C], and the loops vectorize along the channels. The forward pass sorts the values. The backward pass
needs the rank of each position, which it counts by pairwise comparisons.
"""

import functools

import numpy as np
from numpy import float32, int32, ndarray, uint64

from ...utils.numba_utils import Kernel, compile_inline, compile_specialized
from ..window import Window
from .pool2x2_cpu import get_unrolled_channels

MIN_CHANNELS = 8  # the lanes of one vector

_CHUNK_SIZE = 128  # channels per iteration; it makes the stride of the scratch arrays a constant
_INT32_MAX = 2**31 - 1
_PADDING_VALUE = float32(-np.inf)

IntTriple = tuple[int32, int32, int32]
WindowLayout = tuple[int, int, int]  # a window's offset, row stride and column stride in a flat array


@compile_inline
def _load_window(source: ndarray, layout: WindowLayout, c: int) -> tuple:
    top, row_stride, column_stride = uint64(layout[0] + c), uint64(layout[1]), uint64(layout[2])
    middle, bottom = top + row_stride, top + row_stride + row_stride
    return (
        (source[top], source[top + column_stride], source[top + column_stride + column_stride]),
        (source[middle], source[middle + column_stride], source[middle + column_stride + column_stride]),
        (source[bottom], source[bottom + column_stride], source[bottom + column_stride + column_stride]),
    )


@compile_inline
def _sort_pair(a: float, b: float) -> tuple[float, float]:
    return (a if a > b else b), (a if a < b else b)


@compile_inline
def _sort_triple(a: float, b: float, c: float) -> tuple[float, float, float]:
    a, b = _sort_pair(a, b)
    b, c = _sort_pair(b, c)
    a, b = _sort_pair(a, b)
    return a, b, c


@compile_inline
def _pool_window(
    source: ndarray,
    layout: WindowLayout,
    count: int,
    valid_count: int,
    weights: ndarray,
    out: ndarray,
    output_offset: int,
) -> None:
    """Pool one window in `count` channels by a 25-comparator sorting network. Padding sorts after the valid values."""
    for k in range(count):
        (a, b, c), (d, e, f), (g, h, i) = _load_window(source, layout, k)
        has_nan = (a != a) | (b != b) | (c != c) | (d != d) | (e != e) | (f != f) | (g != g) | (h != h) | (i != i)
        (a, b, c), (d, e, f), (g, h, i) = _sort_triple(a, b, c), _sort_triple(d, e, f), _sort_triple(g, h, i)
        (a, d, g), (b, e, h), (c, f, i) = _sort_triple(a, d, g), _sort_triple(b, e, h), _sort_triple(c, f, i)
        (b, d), (f, h), (c, g) = _sort_pair(b, d), _sort_pair(f, h), _sort_pair(c, g)
        e, g = _sort_pair(e, g)
        c, e = _sort_pair(c, e)
        (c, d), (f, g) = _sort_pair(c, d), _sort_pair(f, g)
        ranked, total = (a, b, c, d, e, f, g, h, i), float32(0)
        for rank in range(9):
            total += weights[rank] * (ranked[rank] if rank < valid_count else float32(0))
        out[uint64(output_offset + k)] = float32(np.nan) if has_nan else total


@compile_inline
def _compute_sort_key(value: float32) -> int32:
    """Return an integer with the ordering of `value`, in which NaN is largest and both zeros are equal."""
    bits = float32(value + float32(0)).view(int32)
    return int32(_INT32_MAX if value != value else bits ^ (bits >> 31 & _INT32_MAX))


@compile_inline
def _compute_sort_keys(row: tuple) -> IntTriple:
    return _compute_sort_key(row[0]), _compute_sort_key(row[1]), _compute_sort_key(row[2])


@compile_inline
def _compare_pair(early: int32, late: int32, early_rank: int32, late_rank: int32) -> tuple[int32, int32]:
    """Update two ranks, which start as the positions in the window, if the later value is larger."""
    is_inversion = int32(late > early)
    return int32(early_rank + is_inversion), int32(late_rank - is_inversion)


@compile_inline
def _rank_within_row(row: IntTriple, first_position: int) -> IntTriple:
    a, b = _compare_pair(row[0], row[1], int32(first_position), int32(first_position + 1))
    a, c = _compare_pair(row[0], row[2], a, int32(first_position + 2))
    b, c = _compare_pair(row[1], row[2], b, c)
    return a, b, c


@compile_inline
def _compare_with_row(key: int32, rank: int32, row: IntTriple, ranks: IntTriple) -> tuple[int32, IntTriple]:
    rank, a = _compare_pair(key, row[0], rank, ranks[0])
    rank, b = _compare_pair(key, row[1], rank, ranks[1])
    rank, c = _compare_pair(key, row[2], rank, ranks[2])
    return rank, (a, b, c)


@compile_inline
def _compare_rows(
    upper: IntTriple, lower: IntTriple, upper_ranks: IntTriple, lower_ranks: IntTriple
) -> tuple[IntTriple, IntTriple]:
    a, lower_ranks = _compare_with_row(upper[0], upper_ranks[0], lower, lower_ranks)
    b, lower_ranks = _compare_with_row(upper[1], upper_ranks[1], lower, lower_ranks)
    c, lower_ranks = _compare_with_row(upper[2], upper_ranks[2], lower, lower_ranks)
    return (a, b, c), lower_ranks


@compile_inline
def _compute_rank_weight(rank: int32, factors: tuple) -> float32:
    """Return the weight of `rank` from its bits and `factors`, because a table lookup would not vectorize."""
    is_odd = int32(rank << 31) < 0
    low = (factors[3] if is_odd else factors[2]) if int32(rank << 30) < 0 else (factors[1] if is_odd else factors[0])
    return factors[5] if int32(rank << 28) < 0 else low * (factors[4] if int32(rank << 29) < 0 else float32(1))


@compile_inline
def _compute_ranks(source: ndarray, layout: WindowLayout, count: int, out: ndarray) -> None:
    for c in range(count):
        rows = _load_window(source, layout, c)
        top, middle, bottom = _compute_sort_keys(rows[0]), _compute_sort_keys(rows[1]), _compute_sort_keys(rows[2])
        top_ranks, middle_ranks = _compare_rows(top, middle, _rank_within_row(top, 0), _rank_within_row(middle, 3))
        top_ranks, bottom_ranks = _compare_rows(top, bottom, top_ranks, _rank_within_row(bottom, 6))
        middle_ranks, bottom_ranks = _compare_rows(middle, bottom, middle_ranks, bottom_ranks)
        ranks = top_ranks + middle_ranks + bottom_ranks
        for tap in range(9):
            out[uint64(tap * _CHUNK_SIZE + c)] = ranks[tap]


@compile_inline
def _run_pass(x: ndarray, pooled: ndarray, x_grad: ndarray, window: Window, channels: int, options: tuple) -> None:
    """The forward pass writes `pooled`. The backward pass reads the output gradient there, and writes `x_grad`."""
    is_backward, first, decay = options
    height, row_length = x.shape[1:]
    weights, padded, ranks = np.empty(9, float32), np.empty(9 * _CHUNK_SIZE, float32), np.empty(9 * _CHUNK_SIZE, int32)
    for rank in range(9):
        weights[rank] = first * decay**rank
    factors = (weights[0], weights[1], weights[2], weights[3], float32(decay**4), weights[8])
    for n in range(len(x)):
        source, results, image_grad = x[n].ravel(), pooled[n].ravel(), x_grad[n].ravel()
        for k in range(len(image_grad) if is_backward else 0):
            image_grad[k] = 0
        for i in range(window.rows):
            for j in range(window.columns):
                top, left = i * window.stride_y - window.pad_y, (j * window.stride_x - window.pad_x) * channels
                is_inside = 0 <= top <= height - 3 and 0 <= left <= row_length - 3 * channels
                for start in range(0, channels, _CHUNK_SIZE):
                    count, offset = (min(channels - start, _CHUNK_SIZE), (i * window.columns + j) * channels + start)
                    corner, valid_count = top * row_length + left + start, 0
                    for tap in range(0 if is_inside else 9):
                        dy, x_offset = tap // 3, tap % 3 * channels
                        is_valid = 0 <= top + dy < height and 0 <= left + x_offset < row_length
                        valid_count += is_valid
                        for c in range(count):
                            value = (
                                source[uint64(corner + dy * row_length + x_offset + c)] if is_valid else _PADDING_VALUE
                            )
                            padded[uint64(tap * _CHUNK_SIZE + c)] = value
                    if not is_backward:
                        if is_inside:
                            _pool_window(source, (corner, row_length, channels), count, 9, weights, results, offset)
                        else:
                            _pool_window(
                                padded, (0, 3 * _CHUNK_SIZE, _CHUNK_SIZE), count, valid_count, weights, results, offset
                            )
                        continue
                    if is_inside:
                        _compute_ranks(source, (corner, row_length, channels), count, ranks)
                    else:
                        _compute_ranks(padded, (0, 3 * _CHUNK_SIZE, _CHUNK_SIZE), count, ranks)
                    for dy in range(max(-top, 0), min(height - top, 3)):
                        for column in range(3):
                            if 0 <= left + column * channels < row_length:
                                rank_offset, target = (
                                    (3 * dy + column) * _CHUNK_SIZE,
                                    corner + dy * row_length + column * channels,
                                )
                                for c in range(count):
                                    weight = _compute_rank_weight(ranks[uint64(rank_offset + c)], factors)
                                    image_grad[uint64(target + c)] += weight * results[uint64(offset + c)]


def get_pool3x3_kernels(channels: int) -> tuple[Kernel, Kernel]:
    """Return the forward and backward kernels, which have the signatures of those in `window_cpu`."""
    return _build_kernels(get_unrolled_channels(channels))


@functools.cache
def _build_kernels(unrolled: int) -> tuple[Kernel, Kernel]:
    def forward(x: ndarray, out: ndarray, window: Window, channels: int, first: float, decay: float) -> None:
        _run_pass(x, out, x, window, unrolled if unrolled else channels, (False, first, decay))

    def backward(
        x: ndarray, grad: ndarray, out: ndarray, window: Window, channels: int, first: float, decay: float
    ) -> None:
        _run_pass(x, grad, out, window, unrolled if unrolled else channels, (True, first, decay))

    return compile_specialized(forward, unrolled), compile_specialized(backward, unrolled)
