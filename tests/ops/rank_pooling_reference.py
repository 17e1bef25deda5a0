"""Inputs and a reference solver for rank pooling."""

import itertools

import clarabel
import numpy as np
from scipy import sparse


def generate_random_walk(seed, frame_count, feature_count, scale):
    rng, shape = np.random.default_rng(seed), (frame_count, feature_count)
    return scale * (rng.normal(size=shape).cumsum(0) + rng.normal(size=shape))


def solve_quadratic_program(x, kappa):
    """Solve the RankSVM of `x` [T, D] with Clarabel, over w and one slack variable per pair. Return w [D]."""
    differences = np.array([x[j] - x[i] for i, j in itertools.combinations(range(len(x)), 2)])
    pair_count, feature_count = differences.shape
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel, settings.tol_feas = False, 1e-12, 1e-12, 1e-12
    solver = clarabel.DefaultSolver(
        sparse.diags(np.r_[np.ones(feature_count), np.zeros(pair_count)]).tocsc(),
        np.r_[np.zeros(feature_count), np.full(pair_count, kappa)],
        sparse.csc_matrix(np.block([[-differences, -np.eye(pair_count)], [0 * differences, -np.eye(pair_count)]])),
        np.r_[-np.ones(pair_count), np.zeros(pair_count)],
        [clarabel.NonnegativeConeT(2 * pair_count)],
        settings,
    )
    return np.array(solver.solve().x[:feature_count])
