"""Batched histograms with surrogate gradients."""

import torch
from torch import Tensor


def compute_histogram(codes: Tensor, weights: Tensor, bin_count: int) -> Tensor:
    """Sum `weights` [B, ...] by bin index `codes` [B, ...]. Returns [B, bin_count] float64."""
    counts = torch.zeros(len(codes), bin_count, dtype=torch.float64, device=codes.device)
    return counts.scatter_add(1, codes.flatten(1).long(), weights.flatten(1).double())


def normalize_histogram(counts: Tensor) -> Tensor:
    """Scale `counts` [..., bins] to sum to 1. An empty histogram stays zero."""
    return counts / counts.sum(-1, keepdim=True).clamp_min(1)


def compute_surrogate_term(
    codes: Tensor, alternative_codes: Tensor, margin: Tensor, weights: Tensor, bin_count: int
) -> Tensor:
    """Return zeros [B, bin_count] with the gradient of a histogram whose bin edges are sigmoids of unit width.

    Args:
        codes: [B, ...] bin index of each element.
        alternative_codes: [B, ...] bin index on the other side of the nearest decision boundary.
        margin: [B, ...] distance to that boundary. Weight moves to the alternative bin as it decreases.
        weights: [B, ...] weight of each element.
        bin_count: Number of bins.
    """
    transfer = straight_through(torch.sigmoid(-margin)) * weights.detach()
    return compute_histogram(alternative_codes, transfer, bin_count) - compute_histogram(codes, transfer, bin_count)


def straight_through(surrogate: Tensor) -> Tensor:
    """Return zeros with the shape and gradient of `surrogate`, for a straight-through estimator."""
    return surrogate - surrogate.detach()


def find_nearest_bin_edge(position: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """Locate the nearer edge of the unit-width bin `index` that contains `position`.

    Returns:
        The offset to the adjacent bin (−1 or 1), and the distance to the edge in eighths of a bin.
    """
    center_offset = position - index - 0.5
    direction = torch.where(center_offset >= 0, 1, -1)
    return direction, (0.5 - direction * center_offset) * 8
