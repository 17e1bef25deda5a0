"""The histogram of oriented gradients (HOG)."""

import math

import torch
from torch import Tensor

from .frames import apply_mask, can_use_kernel, erode_mask, get_neighbor, map_frames, needs_gradient
from .histograms import compute_histogram, compute_surrogate_term, find_nearest_bin_edge
from .kernels.histograms import MIN_SQUARED_GRADIENT, accumulate_hog_votes, run_histogram_kernel

_BIN_COUNT = 9


def hog(x: Tensor, mask: Tensor | None = None, *, windows: int = 4) -> Tensor:
    """Compute the histogram of oriented gradients in half-overlapping windows over the bounding box of `mask`.

    Central differences vote with their magnitude into signed bins of 40°, from the +x axis toward +y (down).

    Args:
        x: Frames [..., H, W].
        mask: Pixels to use, broadcastable to `x`.
        windows: Number of windows along each axis.

    Returns:
        [..., windows²·9], by window in row-major order and then by bin. Each window has unit L2 norm, or is zero.
    """
    if windows < 1:
        raise ValueError(f"windows must be at least 1, got {windows}")
    cell_count = windows + 1

    def compute_chunk(frames: Tensor, masks: Tensor) -> Tensor:
        cells = (
            run_histogram_kernel(accumulate_hog_votes, frames, masks, cell_count**2 * _BIN_COUNT, cell_count)
            if can_use_kernel(frames)
            else _accumulate_votes(frames, masks, cell_count)
        ).view(-1, cell_count, cell_count, _BIN_COUNT)
        blocks = cells[:, :-1, :-1] + cells[:, 1:, :-1] + cells[:, :-1, 1:] + cells[:, 1:, 1:]
        squared_norms = blocks.square().sum(-1, keepdim=True)
        return (blocks * torch.where(squared_norms > 0, squared_norms, 1).rsqrt()).flatten(1)

    return map_frames(compute_chunk, x, mask, windows * windows * _BIN_COUNT)


def _accumulate_votes(x: Tensor, mask: Tensor, cell_count: int) -> Tensor:
    """Differentiable equivalent of the `accumulate_hog_votes` kernel. Returns [B, cell_count²·9]."""
    x, mask = apply_mask(x, mask)
    dx, dy = get_neighbor(x, 1, 2) - get_neighbor(x, 1, 0), get_neighbor(x, 2, 1) - get_neighbor(x, 0, 1)
    valid = erode_mask(mask) & (dx * dx + dy * dy > MIN_SQUARED_GRADIENT)
    dx = torch.where(valid, dx, 1)  # atan2 and hypot are not differentiable at (0, 0)
    magnitude = torch.hypot(dx, dy) * valid
    position = torch.atan2(dy.double(), dx.double()) * (_BIN_COUNT / (2 * math.pi))
    index = position.detach().floor().long()
    row_cells, column_cells = _assign_cells(mask.any(2), cell_count), _assign_cells(mask.any(1), cell_count)
    first_bin = (row_cells[:, :, None] * cell_count + column_cells[:, None]) * _BIN_COUNT
    codes, size = first_bin + index % _BIN_COUNT, cell_count**2 * _BIN_COUNT
    votes = compute_histogram(codes, magnitude, size)
    if not needs_gradient(x):
        return votes
    direction, margin = find_nearest_bin_edge(position, index)
    return votes + compute_surrogate_term(codes, first_bin + (index + direction) % _BIN_COUNT, margin, magnitude, size)


def _assign_cells(occupied: Tensor, cell_count: int) -> Tensor:
    """Split the True span of `occupied` [B, L] into equal cells, and return the cell indices [B, L−2] of 1…L−2."""
    length = occupied.shape[1]
    leading, trailing = occupied.byte().argmax(1, keepdim=True), occupied.flip(1).byte().argmax(1, keepdim=True)
    indices = torch.arange(1, length - 1, device=occupied.device)
    return ((indices - leading) * cell_count // (length - trailing - leading)).clamp(0, cell_count - 1)
