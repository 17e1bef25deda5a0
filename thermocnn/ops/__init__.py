"""Pooling, augmentation and centering as tensor functions. Their Numba and Triton kernels are in `kernels`."""

from .pooling import RankWeightedPool2d, rank_weighted_pool2d
from .rank_pooling import rank_pool, svr_pool

__all__ = ["RankWeightedPool2d", "rank_pool", "rank_weighted_pool2d", "svr_pool"]
