"""Output biases that align a model's scores with the class priors of its decision rule."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

_MIN_PRIOR = 1e-4  # for a class without training samples
_SHIFT_PENALTY = 1e-4  # keeps the shift near 0 where the classes are separated, so that any shift would fit


def compute_prior_logits(priors: np.ndarray, output_count: int) -> np.ndarray:
    """Return the logits [..., output_count] whose probabilities are `priors` [..., classes]."""
    log_priors = np.log(np.maximum(priors, _MIN_PRIOR))
    return np.diff(log_priors) if output_count == 1 else log_priors - log_priors.mean(-1, keepdims=True)


def fit_logit_shift(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the constant to add to `logits` that minimizes the cross-entropy (calibration-in-the-large).

    Args:
        logits: [N] for two classes, or [N, classes].
        labels: Class indices [N].
        weights: Sample weights [N]. Each class's are rescaled to sum to its prior.
        priors: [classes]. After the shift, the weighted mean probabilities equal them.

    Returns:
        [1] or [classes]; zeros if a logit is not finite.
    """
    is_binary, labels = logits.ndim == 1, labels.astype(int)
    if not np.isfinite(logits).all():  # the caller reports divergence
        return np.zeros(1 if is_binary else len(priors))
    logits = np.stack([np.zeros_like(logits), logits], 1) if is_binary else logits
    weights = weights * (priors / np.maximum(np.bincount(labels, weights, len(priors)), 1e-12))[labels]
    targets = np.eye(len(priors))[labels]

    def compute_loss_and_gradient(shift: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(logits + shift, 1)
        loss = _SHIFT_PENALTY * shift @ shift / 2 - weights @ (targets * log_probabilities).sum(1)
        return loss, _SHIFT_PENALTY * shift + weights @ (np.exp(log_probabilities) - targets)

    shift = minimize(compute_loss_and_gradient, np.zeros(len(priors)), jac=True, method="BFGS", tol=1e-8).x
    return np.diff(shift) if is_binary else shift
