"""Temporal pooling of per-frame descriptors, following Abdel-Nasser et al."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from .rank_pooling import rank_pool, svr_pool

Pooling = Literal["both", "forward", "backward", "concat", "mean"]
Solver = Literal["rank", "svr"]

_NORM_TOLERANCE = 1e-12  # a pooled vector with a smaller relative norm is rounding error from constant frames


def pool_sequence(x: Tensor, pooling: Pooling = "both", solver: Solver = "rank", kappa: float = 1.0) -> Tensor:
    """Pool a sequence of descriptors into one vector.

    For each time direction, the steps are a running mean, L2 normalization, rank pooling and L1 normalization.

    Args:
        x: Descriptors [..., T, D].
        pooling: The time direction of rank pooling, or "concat" or "mean" for no rank pooling.
        solver: "rank" for `rank_pool`, or "svr" for `svr_pool`.
        kappa: Weight of the solver's loss.

    Returns:
        [..., D], or [..., 2·D] for "both" and [..., T·D] for "concat". The dtype is float64, because differences of
        running means suffer catastrophic cancellation in float32.
    """
    x = x.double()
    if pooling == "concat":
        return x.flatten(-2)
    if pooling == "mean":
        return x.mean(-2)
    sequences = {"forward": [x], "backward": [x.flip(-2)], "both": [x, x.flip(-2)]}[pooling]
    smoothed = F.normalize(torch.stack(sequences, -3).cumsum(-2), dim=-1)  # equal to the normalized running mean
    pooled = (rank_pool if solver == "rank" else svr_pool)(smoothed, kappa)
    norm = pooled.abs().sum(-1, keepdim=True)
    is_nonzero = norm > _NORM_TOLERANCE * kappa * x.shape[-2] ** 2
    return (pooled * is_nonzero / torch.where(is_nonzero, norm, 1)).flatten(-2)
