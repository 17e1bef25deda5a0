"""`rank_pool` and `svr_pool` compared with Clarabel and liblinear."""

import tracemalloc

import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVR

from thermocnn.ops import rank_pool, svr_pool

from .rank_pooling_reference import generate_random_walk, solve_quadratic_program


@pytest.mark.parametrize("scale", [1e-3, 0.02, 1, 30])
@pytest.mark.parametrize(
    ("frame_count", "feature_count", "kappa"), [(20, 2, 1.0), (20, 36, 1.0), (7, 5, 0.1), (2, 3, 10.0)]
)
def test_batch_matches_reference_solver(scale, frame_count, feature_count, kappa):
    batch = np.stack([generate_random_walk(seed, frame_count, feature_count, scale) for seed in range(3)])
    for x, w in zip(batch, rank_pool(torch.from_numpy(batch), kappa).numpy(), strict=True):
        expected = solve_quadratic_program(x, kappa)
        np.testing.assert_allclose(w, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("seed", range(12))
def test_random_sequence_matches_reference_solver(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rng.integers(2, 45), rng.choice([1, 3, 20, 60])))
    x = [x, x.cumsum(0), x.cumsum(0).cumsum(0), x.round()][seed % 4] * 10 ** rng.uniform(-2, 2)
    expected = solve_quadratic_program(x, 1)
    np.testing.assert_allclose(rank_pool(torch.from_numpy(x)), expected, atol=1e-7 + 1e-4 * abs(expected).max())


def test_long_sequence_is_solved_within_memory_bound():
    x = torch.from_numpy(generate_random_walk(0, 2000, 8, 0.05))
    rank_pool(x[:50])  # excludes compilation from the measurement
    tracemalloc.start()
    w = rank_pool(x)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6

    def compute_objective(w):
        scores = x @ w
        return w @ w / 2 + (1 - scores + scores[:, None]).relu().triu(1).sum()

    assert all(compute_objective(w) < compute_objective(w + 1e-4 * step) for step in (*torch.eye(8), *-torch.eye(8)))


def test_closed_form_applies_only_if_all_margins_are_below_one():
    x, weights = generate_random_walk(0, 20, 5, 1), 2 * np.arange(1, 21) - 21
    pooled = rank_pool(torch.from_numpy(np.stack([1e-3 * x, x]))).numpy()
    np.testing.assert_allclose(pooled[0], 1e-3 * weights @ x)
    assert np.linalg.norm(pooled[1]) < 0.1 * np.linalg.norm(weights @ x)


@pytest.mark.parametrize("pool", [rank_pool, svr_pool])
@pytest.mark.parametrize("scale", [1e-2, 0.3, 2])
@pytest.mark.parametrize("shape", [(6, 3), (5, 8)])
def test_gradcheck(pool, scale, shape):
    x = torch.tensor(np.stack([generate_random_walk(seed, *shape, scale) for seed in (1, 2)]), requires_grad=True)
    assert torch.autograd.gradcheck(pool, x, eps=1e-5, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("scale", [0.1, 2])
def test_svr_pool_matches_liblinear(scale):
    x = generate_random_walk(3, 12, 6, scale)
    svr = LinearSVR(epsilon=0.1, loss="squared_epsilon_insensitive", fit_intercept=False, dual=False, tol=1e-12)
    np.testing.assert_allclose(svr_pool(torch.from_numpy(x)), svr.fit(x, np.arange(1, 13)).coef_, atol=1e-5)


def test_float32_input_with_large_offset_matches_float64():
    x = torch.from_numpy(100 + generate_random_walk(4, 20, 4, 1e-3)).float()
    torch.testing.assert_close(rank_pool(x), rank_pool(x.double()).float())


def test_duplicate_frames_match_reference_solver():
    x = np.repeat(generate_random_walk(5, 4, 3, 2), 3, axis=0)
    np.testing.assert_allclose(rank_pool(torch.from_numpy(x)), solve_quadratic_program(x, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("x", "error_type"),
    [(torch.ones(4), ValueError), (torch.ones(1, 4), ValueError), (torch.ones(3, 4, dtype=torch.int64), TypeError)],
)
def test_invalid_input_raises(x, error_type):
    with pytest.raises(error_type, match=r"\bx\b"):
        rank_pool(x)
