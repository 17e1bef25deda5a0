"""CPU kernels for rank-weighted pooling over any window.

Images are [N, H, W·C]. For a band of output rows, each position of the window (a tap) is copied into a row of its own,
so that the comparisons run over contiguous memory whatever the stride.
"""

import functools

import numpy as np
from numpy import ndarray, uint64

from ...utils.numba_utils import Kernel, compile_inline, compile_kernel, compile_specialized
from ..window import Window

_BAND_SIZE = 512  # values per tap; nine such rows and their weights fit the first-level cache
_GATHER, _SUM, _SCATTER = range(3)


@compile_inline
def _process_tap(
    operation: int,
    image: ndarray,
    band: ndarray,
    pooled: ndarray,
    window: Window,
    rows: tuple[int, int],
    tap: int,
    step: tuple,
) -> None:
    """Gather, sum or scatter at each position where `tap` is inside the image. `step` is (channels, stride)."""
    channels, stride = step
    dy, dx = tap // window.width - window.pad_y, tap % window.width - window.pad_x
    start = max(0, -(dx // stride))
    stop = min(window.columns, (image.shape[1] // channels - 1 - dx) // stride + 1)
    for row in range(rows[0], rows[1]):
        y = row * window.stride_y + dy
        if y < 0 or y >= image.shape[0]:
            continue
        base = (row - rows[0]) * window.columns * channels
        for j in range(start, stop):
            for c in range(channels):
                source, target = uint64((j * stride + dx) * channels + c), uint64(j * channels + c)
                k = uint64(base) + target
                if operation == _GATHER:
                    band[k] = image[uint64(y), source]
                elif operation == _SUM:
                    pooled[uint64(row), target] += band[k] * image[uint64(y), source]
                else:
                    image[uint64(y), source] += band[k] * pooled[uint64(row), target]


@compile_kernel
def _compute_tap_weights(taps: ndarray, tap: int, first: float, decay: float, weights: ndarray) -> None:
    for k in range(len(weights)):
        weights[k] = first
    tap_index = uint64(tap)
    one = first / first  # a literal 1 would be folded into masked stores, which are slow
    for earlier in range(tap_index):
        for k in range(len(weights)):
            other_value = taps[earlier, k]
            weights[k] *= decay if (other_value >= taps[tap_index, k]) | (other_value != other_value) else one
    for later in range(tap_index + uint64(1), uint64(len(taps))):
        for k in range(len(weights)):
            value = taps[tap_index, k]
            weights[k] *= one if (value >= taps[later, k]) | (value != value) else decay


@compile_inline
def _run_pass(
    operation: int, x: ndarray, image: ndarray, pooled: ndarray, window: Window, step: tuple, first: float, decay: float
) -> None:
    band_rows = min(max(_BAND_SIZE // pooled.shape[2], 1), window.rows)
    taps = np.empty((window.height * window.width, band_rows * pooled.shape[2]), x.dtype)
    weights, flat_taps = np.empty_like(taps[0]), taps.ravel()
    has_padding = window.pad_y + window.pad_x > 0 or (
        (window.rows - 1) * window.stride_y + window.height > x.shape[1]
        or ((window.columns - 1) * window.stride_x + window.width) * step[0] > x.shape[2]
    )
    for n in range(len(x)):
        accumulator = (pooled[n] if operation == _SUM else image[n]).ravel()
        for k in range(len(accumulator)):
            accumulator[k] = 0
        for top in range(0, window.rows, band_rows):
            rows = (top, min(top + band_rows, window.rows))
            for k in range(len(flat_taps) if has_padding else 0):
                flat_taps[k] = -np.inf
            for tap in range(len(taps)):
                _process_tap(_GATHER, x[n], taps[tap], pooled[n], window, rows, tap, step)
            for tap in range(len(taps)):
                _compute_tap_weights(taps, tap, first, decay, weights)
                _process_tap(operation, image[n], weights, pooled[n], window, rows, tap, step)


def get_window_kernels(channels: int, stride: int, dtype: np.dtype) -> tuple[Kernel, Kernel]:
    """Return the forward and backward kernels. With one channel, `stride` is a constant so that they vectorize."""
    return _build_kernels(stride if channels == 1 else 0, dtype.name)


@functools.cache
def _build_kernels(stride: int, dtype: str) -> tuple[Kernel, Kernel]:
    def forward(x: ndarray, out: ndarray, window: Window, channels: int, first: float, decay: float) -> None:
        step = (1 if stride else channels, stride if stride else window.stride_x)
        _run_pass(_SUM, x, x, out, window, step, first, decay)

    def backward(
        x: ndarray, grad: ndarray, out: ndarray, window: Window, channels: int, first: float, decay: float
    ) -> None:
        step = (1 if stride else channels, stride if stride else window.stride_x)
        _run_pass(_SCATTER, x, out, grad, window, step, first, decay)

    return compile_specialized(forward, stride, dtype), compile_specialized(backward, stride, dtype)
