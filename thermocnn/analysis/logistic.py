"""Logistic regression, batched over folds. Separate scikit-learn fits would take longer than the whole report."""

import numpy as np

from ..cohort.covariates import Column

_MAX_ITERATIONS = 50
_BASIS_FUNCTION_COUNT = 6
_MAX_CATEGORIES = 50


def fit_logistic_regression(x: np.ndarray, labels: np.ndarray, weights: np.ndarray, penalty: float = 1.0) -> np.ndarray:
    """Fit one L2-regularized logistic regression per row of `weights`, by Newton's method.

    Args:
        x: Features, [N, D].
        labels: Binary labels, [N].
        weights: Sample weights, [folds, N].
        penalty: The regularization strength, which is scikit-learn's 1/C.

    Returns:
        Coefficients, [folds, D + 1], with the intercept last.
    """
    x = np.column_stack([x, np.ones(len(x))])
    ridge = np.append(np.full(x.shape[1] - 1, penalty), 1e-9)
    coefficients = np.zeros((len(weights), x.shape[1]))
    for _ in range(_MAX_ITERATIONS):
        probabilities = _sigmoid(coefficients @ x.T)
        gradient = (weights * (probabilities - labels)) @ x + ridge * coefficients
        hessian = np.stack([x.T * row @ x for row in weights * probabilities * (1 - probabilities)]) + np.diag(ridge)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        coefficients -= step
        if abs(step).max() < 1e-6:
            break
    return coefficients


def fit_predict_binary(x: np.ndarray, labels: np.ndarray, train_weights: np.ndarray) -> np.ndarray:
    """Fit a class-balanced logistic regression per fold, and predict every sample.

    Without balancing, each fold's scores would shift with its prevalence, which biases a pooled AUC downwards.

    Args:
        x: Features, [N, D].
        labels: Binary labels, [N].
        train_weights: A mask or weights of the training samples, [folds, N].

    Returns:
        Probabilities of the positive class, [folds, N].
    """
    fractions = np.stack([(train_weights * (labels == label)).sum(1) / train_weights.sum(1) for label in (0, 1)], 1)
    coefficients = fit_logistic_regression(x, labels, train_weights / np.maximum(2 * fractions[:, labels], 1e-12))
    return _sigmoid(coefficients[:, :-1] @ x.T + coefficients[:, -1:])


def fit_predict_proba(x: np.ndarray, labels: np.ndarray, train_weights: np.ndarray, class_count: int) -> np.ndarray:
    """Like `fit_predict_binary`, but one-vs-rest for `class_count` > 2. Returns [folds, N, class_count]."""
    if class_count == 2:
        positive = fit_predict_binary(x, labels, train_weights)
        return np.stack([1 - positive, positive], -1)
    return np.stack(
        [fit_predict_binary(x, (labels == label).astype(int), train_weights) for label in range(class_count)], -1
    )


def standardize_features(x: np.ndarray) -> np.ndarray:
    """Scale each column of `x` [N, D] to mean 0 and SD 1. A constant column becomes 0."""
    std = x.std(0, dtype=float)
    return (x - x.mean(0, dtype=float)) / np.where(std > 1e-6, std, np.inf)


def build_design_matrix(column: Column) -> np.ndarray:
    """Encode `column` as [N, D], with a missing-value indicator last.

    A category is one-hot encoded. A date or number becomes its rank and Gaussian basis functions of that rank, so that
    a class confined to one period is detected too.
    """
    is_missing = np.isnan(column.values)
    if column.kind == "category":
        categories, counts = np.unique(column.values[~is_missing], return_counts=True)
        most_frequent = categories[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]
        return np.column_stack([column.values[:, None] == most_frequent, is_missing]).astype(float)
    ranks = compute_fractional_ranks(column.values)
    basis = build_rank_basis(ranks, _BASIS_FUNCTION_COUNT)
    return np.column_stack([np.column_stack([12**0.5 * (ranks - 0.5), basis]) * ~is_missing[:, None], is_missing])


def may_hold_codes(column: Column, patient_count: int) -> bool:
    """Return True if patients share the numbers or dates in `column`, as they would site numbers or clinic days."""
    return column.kind != "category" and 2 < len(np.unique(column.values)) <= patient_count / 2


def build_rank_basis(ranks: np.ndarray, function_count: int) -> np.ndarray:
    """Return evenly spaced Gaussian basis functions of `ranks` [N] in [0, 1], as [N, function_count]."""
    return np.exp(-0.5 * ((ranks[:, None] - np.linspace(0, 1, function_count)) * function_count) ** 2)


def compute_fractional_ranks(values: np.ndarray) -> np.ndarray:
    """Return the mid-ranks of `values` [N] among its non-NaN entries, scaled to [0, 1].

    `scipy.stats` is slow to import, so `rankdata` is not used.
    """
    ordered = np.sort(values[~np.isnan(values)])
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / max(2 * len(ordered), 1)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)
