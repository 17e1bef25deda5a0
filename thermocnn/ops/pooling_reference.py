"""Rank-weighted pooling in plain tensor operations. `pool_by_sorting` is the reference for all other versions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .window import Window


def pool_by_sorting(x: Tensor, window: Window, alpha: float) -> Tensor:
    """[N, C, H, W] -> [N, C, rows, columns]. Rank r has the weight α(1−α)^(r−1), and padding contributes 0."""
    promoted = x.to(torch.promote_types(x.dtype, torch.float32))
    order = _unfold_windows(promoted.detach(), window, -torch.inf).argsort(dim=-1, descending=True, stable=True)
    ranks = torch.arange(order.shape[-1], dtype=promoted.dtype, device=x.device)
    weights = alpha * (1 - alpha) ** ranks
    return (_unfold_windows(promoted, window, 0.0).gather(-1, order) * weights).sum(-1).to(x.dtype)


def pool_by_comparisons(x: Tensor, window: Window, alpha: float) -> Tensor:
    """`pool_by_sorting` with ranks counted by pairwise comparisons, for devices without a kernel."""
    promoted = x.to(torch.promote_types(x.dtype, torch.float32))
    values = _unfold_windows(promoted.detach(), window, -torch.inf)
    indices, is_nan = torch.arange(values.shape[-1], device=x.device), values.isnan()
    weights = torch.full_like(values, alpha)
    for index in range(len(indices)):
        other, is_other_nan = values[..., index, None], is_nan[..., index, None]
        is_outranked = torch.where(index < indices, (other >= values) | is_other_nan, ~((values >= other) | is_nan))
        weights = torch.where(is_outranked, weights * (1 - alpha), weights)
    return (_unfold_windows(promoted, window, 0.0) * weights).sum(-1).to(x.dtype)


def _unfold_windows(x: Tensor, window: Window, fill_value: float) -> Tensor:
    bottom = (window.rows - 1) * window.stride_y + window.height - window.pad_y - x.shape[-2]
    right = (window.columns - 1) * window.stride_x + window.width - window.pad_x - x.shape[-1]
    padded = F.pad(x, (window.pad_x, right, window.pad_y, bottom), value=fill_value)
    return padded.unfold(2, window.height, window.stride_y).unfold(3, window.width, window.stride_x).flatten(-2)


def pool_by_sorting_network(x: Tensor, alpha: float) -> Tensor:
    """2×2 pooling of `x` [..., H, W] to [..., H/2, W/2] by maxima and minima, which ONNX can export."""
    rows, columns = x.shape[-2] // 2 * 2, x.shape[-1] // 2 * 2
    ranked = [x[..., i:rows:2, j:columns:2] for i in (0, 1) for j in (0, 1)]
    for a, b in ((0, 1), (2, 3), (0, 2), (1, 3), (1, 2)):
        ranked[a], ranked[b] = torch.maximum(ranked[a], ranked[b]), torch.minimum(ranked[a], ranked[b])
    total = ranked.pop()
    while ranked:
        total = torch.add(ranked.pop(), total, alpha=1 - alpha)
    return alpha * total
