"""The gray-level co-occurrence matrix (GLCM) and its 22 statistics."""

import functools
import math

import torch
from torch import Tensor

from .frames import apply_mask, can_use_kernel, map_frames, needs_gradient
from .histograms import compute_histogram, compute_surrogate_term, find_nearest_bin_edge, normalize_histogram
from .kernels.histograms import Offsets, count_cooccurrences, run_histogram_kernel

_EPSILON = 1e-12


def glcm(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    window: tuple[float, float] = (20.0, 38.0),
    levels: int = 32,
    distance: int = 5,
    as_printed: bool = False,
) -> Tensor:
    """Compute the GLCM statistics D01–D22 of Abdel-Nasser et al.

    Args:
        x: Frames [..., H, W].
        mask: Pixels to use, broadcastable to `x`.
        window: (low, high) range of `x` that is quantized.
        levels: Number of equal gray levels in `window`, 2 to 255. They are numbered from 1.
        distance: Distance between the pixels of a pair. Pairs are ordered, with scikit-image's offsets.
        as_printed: Compute D13, D16 and D17 as in table 1 of the paper, instead of by their standard definitions.

    Returns:
        [..., 88]: the 22 statistics at 0°, then at 45°, 90° and 135°.
    """
    if not (window[0] < window[1] and 2 <= levels <= 255 and distance >= 1):
        raise ValueError(
            f"expected an increasing window, 2 to 255 levels and distance >= 1, got {window=}, {levels=}, {distance=}"
        )
    diagonal = round(distance * math.sqrt(0.5))
    offsets = ((0, distance), (diagonal, diagonal), (distance, 0), (diagonal, -diagonal))
    arguments = float(window[0]), levels / (window[1] - window[0]), levels, offsets
    bin_count = len(offsets) * levels * levels

    def count_chunk(frames: Tensor, masks: Tensor) -> Tensor:
        if can_use_kernel(frames):
            return run_histogram_kernel(count_cooccurrences, frames, masks, bin_count, *arguments)
        return _count_cooccurrences(frames, masks, *arguments)

    counts = map_frames(count_chunk, x, mask, bin_count)
    matrices = normalize_histogram(counts.double().unflatten(-1, (len(offsets), -1)))
    return compute_glcm_statistics(matrices, levels, as_printed).flatten(-2).to(counts.dtype)


def _count_cooccurrences(x: Tensor, mask: Tensor, low: float, scale: float, levels: int, offsets: Offsets) -> Tensor:
    """Differentiable equivalent of the `count_cooccurrences` kernel. Returns [B, offsets·levels²]."""
    x, mask = apply_mask(x, mask)
    position = (x.double() - low) * scale
    level = position.detach().floor().clamp(0, levels - 1).long()
    direction, margin = find_nearest_bin_edge(position, level)
    adjacent = (level + direction).clamp(0, levels - 1)
    matrices = []
    for dy, dx in offsets:
        height, width = max(x.shape[1] - dy, 0), max(x.shape[2] - abs(dx), 0)
        a = (slice(None), slice(0, height), slice(max(-dx, 0), max(-dx, 0) + width))
        b = (slice(None), slice(dy, dy + height), slice(max(dx, 0), max(dx, 0) + width))
        valid, codes, size = mask[a] & mask[b], level[a] * levels + level[b], levels * levels
        counts = compute_histogram(codes, valid, size)
        if needs_gradient(x):
            counts = counts + compute_surrogate_term(codes, adjacent[a] * levels + level[b], margin[a], valid, size)
            counts = counts + compute_surrogate_term(codes, level[a] * levels + adjacent[b], margin[b], valid, size)
        matrices.append(counts)
    return torch.cat(matrices, 1)


@functools.cache
def _get_projection_indices(levels: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the index into p_{x+y} and into p_{x−y} of each element of a flattened matrix."""
    with torch.inference_mode(False):  # later callers may need autograd
        i, j = torch.cartesian_prod(*[torch.arange(levels, device=device)] * 2).T
        return i + j, (i - j).abs()


def _compute_entropy(p: Tensor) -> Tensor:
    # The derivative at p = 0 is infinite, so the one at p = 1e-6 is used.
    return -(p * torch.where(p > 0, p, 1e-6).log()).sum(-1)


def _compute_moment(distribution: Tensor, values: Tensor, center: Tensor, order: int) -> Tensor:
    return (distribution * (values - center[..., None]) ** order).sum(-1)


def compute_glcm_statistics(p: Tensor, levels: int, as_printed: bool) -> Tensor:
    """Compute D01–D22 [..., 22] from flattened, normalized co-occurrence matrices `p` [..., levels²].

    Logarithms are natural, and a constant region has correlation 1. See `glcm` for `as_printed`.
    """
    sum_index, difference_index = _get_projection_indices(levels, p.device)
    p_sum = p.new_zeros(*p.shape[:-1], 2 * levels - 1).index_add(-1, sum_index, p)
    p_difference = p.new_zeros(*p.shape[:-1], levels).index_add(-1, difference_index, p)
    matrix = p.unflatten(-1, (levels, levels))
    p_x, p_y = matrix.sum(-1), matrix.sum(-2)
    differences = torch.arange(levels, dtype=p.dtype, device=p.device)
    values, sums = differences + 1, torch.arange(2, 2 * levels + 1, dtype=p.dtype, device=p.device)

    mean_x, mean_y = p_x @ values, p_y @ values
    variance_x, variance_y = _compute_moment(p_x, values, mean_x, 2), _compute_moment(p_y, values, mean_y, 2)
    autocorrelation = matrix @ values @ values
    contrast, dissimilarity = p_difference @ differences**2, p_difference @ differences
    has_variance = variance_x * variance_y > _EPSILON
    std_product = torch.where(has_variance, variance_x * variance_y, 1).sqrt()
    correlation = torch.where(has_variance, (autocorrelation - mean_x * mean_y) / std_product, 1)
    entropy, entropy_x, entropy_y, sum_entropy = map(_compute_entropy, (p, p_x, p_y, p_sum))
    information = entropy_x + entropy_y - entropy  # mutual information; HXY1 and HXY2 both equal HX + HY
    has_information = information > _EPSILON
    sum_average = mean_x + mean_y
    return torch.stack(
        [
            autocorrelation,
            contrast,
            correlation,  # D03 and D04 are algebraically equal
            correlation,
            _compute_moment(p_sum, sums, sum_average, 4),
            _compute_moment(p_sum, sums, sum_average, 3),
            dissimilarity,
            p.square().sum(-1),
            entropy,
            p_difference @ (1 / (1 + differences)),
            p_difference @ (1 / (1 + differences**2)),
            p.amax(-1),
            _compute_moment(p_x, values, p.mean(-1), 2) if as_printed else variance_x,
            sum_average,
            sum_entropy,
            _compute_moment(p_sum, sums, sum_entropy if as_printed else sum_average, 2),
            contrast if as_printed else contrast - dissimilarity**2,
            _compute_entropy(p_difference),
            -information * has_information / torch.where(has_information, torch.maximum(entropy_x, entropy_y), 1),
            (1 - torch.exp(-2 * torch.where(has_information, information, 1))).sqrt() * has_information,
            p_difference @ (1 / (1 + differences / levels)),
            p_difference @ (1 / (1 + (differences / levels) ** 2)),
        ],
        -1,
    )
