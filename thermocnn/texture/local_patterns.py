"""Histograms of 3×3 patterns: local binary patterns (LBP) and local directional numbers (LDN)."""

import torch
from torch import Tensor

from .frames import NEIGHBOR_POSITIONS, apply_mask, can_use_kernel, erode_mask, get_neighbor, map_frames, needs_gradient
from .histograms import compute_histogram, compute_surrogate_term, normalize_histogram
from .kernels.histograms import count_lbp_codes, count_ldn_codes, run_histogram_kernel

_UNIFORM_CODES = [code for code in range(256) if (code ^ (code >> 1 | code << 7 & 255)).bit_count() <= 2]
_CODE_TO_BIN = torch.tensor([_UNIFORM_CODES.index(code) if code in _UNIFORM_CODES else 58 for code in range(256)])


def lbp(x: Tensor, mask: Tensor | None = None, *, softness: float = 0.02) -> Tensor:
    """Compute the normalized histogram of uniform local binary patterns.

    Bit k of a code is set if neighbor k, counterclockwise from the east, is strictly greater than the center.

    Args:
        x: Frames [..., H, W].
        mask: Pixels to use, broadcastable to `x`.
        softness: Width of the sigmoid in the surrogate gradient, in the unit of `x`.

    Returns:
        [..., 59]: the frequencies of the 58 uniform codes in ascending order, then of all other codes together.
    """

    def compute_chunk(frames: Tensor, masks: Tensor) -> Tensor:
        counts = (
            run_histogram_kernel(count_lbp_codes, frames, masks, 256)
            if can_use_kernel(frames)
            else _count_lbp_codes(frames, masks, softness)
        )
        return normalize_histogram(compute_histogram(_CODE_TO_BIN.to(x.device).expand_as(counts), counts, 59))

    return map_frames(compute_chunk, x, mask, 59)


def _count_lbp_codes(x: Tensor, mask: Tensor, softness: float) -> Tensor:
    """Differentiable equivalent of the `count_lbp_codes` kernel. Returns [B, 256]."""
    x, mask = apply_mask(x, mask)
    valid = erode_mask(mask)
    differences = [get_neighbor(x, *position) - get_neighbor(x, 1, 1) for position in NEIGHBOR_POSITIONS]
    codes = torch.stack([(difference > 0).to(torch.uint8) << bit for bit, difference in enumerate(differences)]).sum(0)
    counts = compute_histogram(codes, valid, 256)
    if needs_gradient(x):
        for bit, difference in enumerate(differences):
            margin = torch.where(difference > 0, difference, -difference) / softness
            counts = counts + compute_surrogate_term(codes, codes ^ (1 << bit), margin, valid, 256)
    return counts


def ldn(x: Tensor, mask: Tensor | None = None, *, softness: float = 0.02) -> Tensor:
    """Compute the normalized histogram of local directional numbers: 8·argmax + argmin of the Kirsch responses.

    The Kirsch masks are numbered counterclockwise from the east, and ties resolve to the lowest index.

    Args:
        x: Frames [..., H, W].
        mask: Pixels to use, broadcastable to `x`.
        softness: Width of the sigmoid in the surrogate gradient, in the unit of `x`.

    Returns:
        [..., 64]: the frequency of each code.
    """

    def compute_chunk(frames: Tensor, masks: Tensor) -> Tensor:
        return normalize_histogram(
            run_histogram_kernel(count_ldn_codes, frames, masks, 64)
            if can_use_kernel(frames)
            else _count_ldn_codes(frames, masks, softness)
        )

    return map_frames(compute_chunk, x, mask, 64)


def _count_ldn_codes(x: Tensor, mask: Tensor, softness: float) -> Tensor:
    """Differentiable equivalent of the `count_ldn_codes` kernel. Returns [B, 64]."""
    x, mask = apply_mask(x.double(), mask)  # float64 sums of float32 are exact, so ties are equal on all devices
    valid = erode_mask(mask)
    neighbors = [get_neighbor(x, *position) for position in NEIGHBOR_POSITIONS]
    # A Kirsch response is 8·(sum of three neighbors) − 3·(sum of all eight), so the first sum determines the order.
    responses = torch.stack([neighbors[k - 1] + neighbors[k] + neighbors[(k + 1) % 8] for k in range(8)], -1)
    (maximum, argmax), (minimum, argmin) = responses.max(-1), responses.min(-1)
    codes = 8 * argmax + argmin
    counts = compute_histogram(codes, valid, 64)
    if not needs_gradient(x):
        return counts
    next_maximum, next_argmax = responses.scatter(-1, argmax[..., None], -torch.inf).max(-1)
    next_minimum, next_argmin = responses.scatter(-1, argmin[..., None], torch.inf).min(-1)
    return (
        counts
        + compute_surrogate_term(codes, 8 * next_argmax + argmin, (maximum - next_maximum) / softness, valid, 64)
        + compute_surrogate_term(codes, 8 * argmax + next_argmin, (next_minimum - minimum) / softness, valid, 64)
    )
