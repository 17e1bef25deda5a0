"""Decision thresholds, per-unit predictions and decision curves."""

import math
from typing import NamedTuple

import numpy as np

from .binary_scores import BinaryScores
from .bootstrap import compute_nanmean
from .scores import OutOfFoldScores

DECISION_THRESHOLDS = np.arange(1, 100) / 100


class UnitPredictions(NamedTuple):
    """The predictions for each unit, summarized over repeats."""

    mean_scores: np.ndarray  # [units, classes]; NaN if the unit was never tested
    modal_predictions: np.ndarray  # [units]: the most frequent prediction
    modal_errors: np.ndarray  # [units]: the most frequent incorrect prediction
    test_counts: np.ndarray  # [units]
    error_counts: np.ndarray  # [units]
    misclassified: np.ndarray  # indices of the units with at least one error, by descending error rate


def summarize_predictions(scores: OutOfFoldScores) -> UnitPredictions:
    """Count the predictions in `scores` for each unit."""
    labels, classes = scores.level.labels, np.arange(scores.class_count)
    counts = ((scores.predictions[..., None] == classes) & scores.is_tested[..., None]).sum(0)
    errors = np.where(labels[:, None] == classes, 0, counts)
    means, test_counts, error_counts = compute_nanmean(scores.values), counts.sum(1), errors.sum(1)
    order = np.lexsort((means[np.arange(len(labels)), labels], -error_counts / np.maximum(test_counts, 1)))
    return UnitPredictions(
        means, counts.argmax(1), errors.argmax(1), test_counts, error_counts, order[error_counts[order] > 0]
    )


def compute_net_benefit(scores: BinaryScores) -> np.ndarray:
    """Return the net benefit of `scores` and of treating all, [2, thresholds], averaged over repeats.

    At each of `DECISION_THRESHOLDS`, it is (TP − FP × the threshold's odds) / N (Vickers and Elkin 2006).
    """
    thresholds, curves = DECISION_THRESHOLDS[:, None], []
    for repeat in scores.repeats:
        benefit = np.where(repeat.labels == 1, 1, -thresholds / (1 - thresholds))
        curves.append([(benefit * (repeat.scores >= thresholds)).mean(1), benefit.mean(1)])
    return np.mean(curves, 0)


def count_required_patients(target: float) -> int:
    """Return the validation patients of one class that `select_threshold` needs to meet `target` on average."""
    return math.ceil(target / (1 - target) - 1e-9)


def select_threshold(
    labels: np.ndarray, scores: np.ndarray, sensitivity: float | None, specificity: float | None
) -> float:
    """Return the threshold whose expected sensitivity or specificity on new patients meets the target.

    The k-th lowest of n positive scores misses k/(n+1) of new positives on average. k is the largest that is allowed.

    Args:
        labels: Binary validation labels, [N].
        scores: Validation scores of the positive class, [N].
        sensitivity: The target sensitivity, or None.
        specificity: The target specificity. Required if `sensitivity` is None.
    """
    sign, target = (1, sensitivity) if sensitivity else (-1, specificity)
    assert target is not None
    ordered = np.sort(sign * scores[labels == (sign > 0)])
    threshold = sign * ordered[max(int((1 - target) * (len(ordered) + 1) + 1e-9), 1) - 1]
    return float(threshold if sensitivity else np.nextafter(threshold, np.inf))
