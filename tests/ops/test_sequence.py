"""Temporal pooling of descriptor sequences."""

import numpy as np
import torch

from thermocnn.ops.sequence import pool_sequence

from .rank_pooling_reference import generate_random_walk, solve_quadratic_program


def test_pool_sequence_matches_reference_pipeline():
    x = 3 + generate_random_walk(6, 9, 4, 0.3)

    def pool_forward(frames):
        means = np.array([frames[: t + 1].mean(0) for t in range(len(frames))])
        w = solve_quadratic_program(means / np.linalg.norm(means, axis=1, keepdims=True), 1)
        return w / abs(w).sum()

    expected = {"forward": pool_forward(x), "backward": pool_forward(x[::-1]), "concat": x.ravel(), "mean": x.mean(0)}
    expected["both"] = np.r_[expected["forward"], expected["backward"]]
    for pooling, vector in expected.items():
        np.testing.assert_allclose(pool_sequence(torch.from_numpy(x), pooling), vector, atol=1e-6)


def test_constant_sequence_pools_to_zero_with_finite_gradient():
    x = torch.rand(5, generator=torch.Generator().manual_seed(0)).expand(20, 5).clone().requires_grad_()
    pooled = pool_sequence(x)
    assert not pooled.any()
    assert torch.autograd.grad(pooled.sum(), x)[0].isfinite().all()
