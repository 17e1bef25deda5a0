"""Numba RankSVM solver for one sequence: an augmented Lagrangian method with semismooth Newton steps.

Each pair of frames i < j has a dual variable `duals[i, j]` in [0, 1]: 0 if its margin exceeds 1, and 1 if its margin is
below 1. A margin is the difference of two frame scores, so the difference vectors of the pairs are never stored.
`slack` is 1 minus the margin, and `penalty` is the augmented Lagrangian's penalty parameter.
"""

import numpy as np
from numpy import ndarray, uint64

from ...utils.numba_utils import compile_reduction_kernel

_MAX_OUTER_ITERATIONS, _MAX_NEWTON_STEPS, _MAX_LINE_SEARCH_STEPS = 60, 60, 40
_MARGIN_TOLERANCE = 1e-9
_DECREMENT_TOLERANCE = 1e-18  # for the squared Newton decrement, relative to ‖w‖²
_PENALTY_GROWTH = 6  # per outer iteration; a larger factor needs more Newton steps in total
_WARM_START_MAX_LAG, _WARM_START_SWEEPS = 20, 15
_RANK_TOLERANCE = 1e-13  # a frame with a smaller relative residual adds no basis vector


@compile_reduction_kernel
def solve_hinge(frames: ndarray, w: ndarray, duals: ndarray) -> None:
    """Minimize ½‖w‖² + Σ max(0, 1 − w·(z_j − z_i)) over the pairs i < j of each sequence z.

    Args:
        frames: [B, T, D] float64 sequences.
        w: [B, D] zeroed output for the solutions.
        duals: [B, T, T] zeroed output for the dual variables, of which the upper triangle is written.
    """
    for n in range(len(frames)):
        z = frames[n]
        if z.shape[1] <= len(z):
            _minimize_objective(z, w[n], duals[n])
        else:  # w is in the span of the frames, so solve in T dimensions
            basis, coordinates, reduced_w = np.zeros(z.shape), np.zeros((len(z), len(z))), np.zeros(len(z))
            _orthonormalize_rows(z, basis, coordinates)
            _minimize_objective(coordinates, reduced_w, duals[n])
            for k in range(len(z)):
                _add_scaled(w[n], reduced_w[k], basis[k])


@compile_reduction_kernel
def _orthonormalize_rows(z: ndarray, basis: ndarray, coordinates: ndarray) -> None:
    """Factor `z` = `coordinates` @ `basis` by Gram–Schmidt with one reorthogonalization pass."""
    for i in range(len(z)):
        _add_scaled(basis[i], 1.0, z[i])
        for _ in range(2):
            for k in range(i):
                projection = _dot(basis[k], basis[i])
                coordinates[i, k] += projection
                _add_scaled(basis[i], -projection, basis[k])
        coordinates[i, i] = norm = np.sqrt(_dot(basis[i], basis[i]))
        scale = 1 / norm if norm > _RANK_TOLERANCE * np.sqrt(_dot(z[i], z[i])) else 0.0
        for k in range(z.shape[1]):
            basis[i, k] *= scale


@compile_reduction_kernel
def _minimize_objective(z: ndarray, w: ndarray, duals: ndarray) -> None:
    """Alternate between minimizing the augmented Lagrangian over `w` and updating `duals`."""
    _warm_start(z, w, duals)
    mean_squared_distance = 2 * _dot(z.ravel(), z.ravel()) / len(z)  # between the frames of a pair
    penalty, max_penalty = min(0.5, 30 / mean_squared_distance), min(1e8, 1e11 / mean_squared_distance / len(z))
    scores, slopes = np.empty(len(z)), np.empty(len(z))
    for _ in range(_MAX_OUTER_ITERATIONS):
        has_converged = False
        for _ in range(_MAX_NEWTON_STEPS):
            _compute_scores(z, w, scores)
            direction, decrement, dual_residual = _compute_newton_direction(z, w, scores, duals, penalty)
            has_converged = not decrement > _DECREMENT_TOLERANCE * _dot(w, w)
            if has_converged:
                break
            _compute_scores(z, direction, slopes)
            _add_scaled(w, _find_step_size(w, direction, decrement, scores, slopes, duals, penalty), direction)
            if decrement < 0.01 * dual_residual / penalty:  # the dual update outweighs further Newton steps
                break
        _compute_scores(z, w, scores)
        if _update_duals(scores, duals, penalty) < _MARGIN_TOLERANCE * penalty and has_converged:
            return
        penalty = min(penalty * _PENALTY_GROWTH, max_penalty)


@compile_reduction_kernel
def _warm_start(z: ndarray, w: ndarray, duals: ndarray) -> None:
    """Run dual coordinate descent on the pairs with j − i < `_WARM_START_MAX_LAG`."""
    for _ in range(_WARM_START_SWEEPS):
        for lag in range(1, min(_WARM_START_MAX_LAG, len(z))):
            for i in range(len(z) - lag):
                j, slack, squared_norm = uint64(i + lag), 1.0, 1e-300
                for k in range(len(w)):
                    slack -= (z[j, k] - z[i, k]) * w[k]
                    squared_norm += (z[j, k] - z[i, k]) ** 2
                previous = duals[i, j]
                if (slack > 0 and previous < 1) or (slack < 0 and previous > 0):
                    duals[i, j] = _project_dual(previous, slack, 1 / squared_norm)
                    delta = duals[i, j] - previous
                    for k in range(len(w)):
                        w[k] += delta * (z[j, k] - z[i, k])


@compile_reduction_kernel
def _project_dual(dual: float, slack: float, penalty: float) -> float:
    return min(max(dual + penalty * slack, 0.0), 1.0)


@compile_reduction_kernel
def _compute_newton_direction(
    z: ndarray, w: ndarray, scores: ndarray, duals: ndarray, penalty: float
) -> tuple[ndarray, float, float]:
    """Return the Newton direction [D], the squared Newton decrement and the squared norm of the pending dual update."""
    frame_count, feature_count = z.shape
    coefficients, row_duals, laplacian_z = np.zeros(frame_count), np.empty(frame_count), np.zeros(z.shape)
    negative_gradient, dual_residual = np.zeros(feature_count), 0.0
    for i in range(frame_count):
        coefficient, interior_sum = coefficients[i], 0.0
        for j in range(uint64(i + 1), uint64(frame_count)):
            row_duals[j] = dual = _project_dual(duals[i, j], 1 - scores[j] + scores[i], penalty)
            coefficients[j] += dual
            coefficient -= dual
            interior_sum += dual * (1 - dual)
            dual_residual += (dual - duals[i, j]) ** 2
        _add_scaled(negative_gradient, coefficient, z[i])
        # Only pairs with 0 < dual < 1 contribute to the Hessian.
        for j in range(uint64(i + 1), uint64(frame_count if interior_sum > 0 else 0)):
            if 0 < row_duals[j] < 1:
                for k in range(feature_count):
                    difference = penalty * (z[j, k] - z[i, k])
                    laplacian_z[j, k] += difference
                    laplacian_z[i, k] -= difference
    _add_scaled(negative_gradient, -1.0, w)
    direction = _solve_shifted_system(z.T @ laplacian_z, negative_gradient)
    return direction, _dot(direction, negative_gradient), dual_residual


@compile_reduction_kernel
def _find_step_size(
    w: ndarray, direction: ndarray, decrement: float, scores: ndarray, slopes: ndarray, duals: ndarray, penalty: float
) -> float:
    """Run an inexact line search along `direction`, by Newton's method safeguarded with bisection."""
    step, lower, upper = 1.0, 0.0, 1e300
    new_scores, stop_indices = np.empty(len(scores)), np.empty(len(scores), uint64)
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        curvature = _dot(direction, direction)
        descent = -_dot(w, direction) - step * curvature
        for i in range(len(scores)):
            new_scores[i] = scores[i] + step * slopes[i]
        _find_stop_indices(new_scores, penalty, stop_indices)
        for i in range(len(scores)):
            for j in range(uint64(i + 1), stop_indices[i]):
                slope = slopes[j] - slopes[i]
                dual = _project_dual(duals[i, j], 1 - new_scores[j] + new_scores[i], penalty)
                descent += dual * slope
                curvature += penalty * slope * slope * (dual * (1 - dual) > 0)
        if abs(descent) <= 0.1 * decrement:
            break
        lower, upper = (step, upper) if descent > 0 else (lower, step)
        step += descent / curvature
        if not lower < step < upper:
            step = (lower + min(upper, 3 * lower + 1)) / 2
    return step


@compile_reduction_kernel
def _find_stop_indices(scores: ndarray, penalty: float, stop_indices: ndarray) -> None:
    """Fill `stop_indices` so that every pair (i, j) with j ≥ `stop_indices[i]` has a projected dual of 0."""
    running_max = np.empty(len(scores))
    for i in range(len(scores)):
        running_max[i] = max(running_max[i - 1], scores[i]) if i else scores[i]
    stop = len(scores)
    for i in range(len(scores) - 1, -1, -1):
        while stop > i + 1 and scores[stop - 1] > running_max[i] + 1 + 1 / penalty:
            stop -= 1
        stop_indices[i] = stop


@compile_reduction_kernel
def _update_duals(scores: ndarray, duals: ndarray, penalty: float) -> float:
    """Update `duals` in place, and return the maximum absolute change."""
    max_change = 0.0
    for i in range(len(scores)):
        for j in range(uint64(i + 1), uint64(len(scores))):
            dual = _project_dual(duals[i, j], 1 - scores[j] + scores[i], penalty)
            max_change, duals[i, j] = max(max_change, abs(dual - duals[i, j])), dual
    return max_change


@compile_reduction_kernel
def _solve_shifted_system(matrix: ndarray, target: ndarray) -> ndarray:
    """Solve (I + `matrix`) @ x = `target` by Cholesky factorization, overwriting `matrix`.

    At 20 frames, the overhead of a LAPACK call exceeds the cost of this loop.
    """
    x = target.copy()
    for j in range(len(x)):
        pivot, residual = matrix[j, j] + 1, x[j]
        for k in range(j):
            pivot -= matrix[j, k] ** 2
            residual -= matrix[j, k] * x[k]
        matrix[j, j] = 1 / np.sqrt(max(pivot, 1.0))  # a pivot below 1 is a rounding error
        x[j] = residual * matrix[j, j]
        for i in range(uint64(j + 1), uint64(len(x))):
            residual = matrix[i, j]
            for k in range(j):
                residual -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = residual * matrix[j, j]
    for j in range(len(x) - 1, -1, -1):
        x[j] *= matrix[j, j]
        for k in range(j):
            x[k] -= matrix[j, k] * x[j]
    return x


@compile_reduction_kernel
def _compute_scores(z: ndarray, w: ndarray, out: ndarray) -> None:
    for i in range(len(z)):
        out[i] = _dot(z[i], w)


@compile_reduction_kernel
def _dot(a: ndarray, b: ndarray) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@compile_reduction_kernel
def _add_scaled(out: ndarray, factor: float, vector: ndarray) -> None:
    for k in range(len(out)):
        out[k] += factor * vector[k]
