"""Classification metrics, vectorized over sample weights so that a bootstrap is one call. NaN means undefined."""

from enum import StrEnum, auto

import numpy as np
from scipy.sparse import csr_array

_SATURATION_MARGIN = 1e-9  # closer to 1, a float64 probability has too few digits to rank scores


class Metric(StrEnum):
    """The metrics of a run. The values are their keys in metrics.json."""

    AUC = auto()
    SENSITIVITY = auto()
    SPECIFICITY = auto()
    PRECISION = auto()
    NPV = auto()
    POSITIVE_LIKELIHOOD_RATIO = auto()
    NEGATIVE_LIKELIHOOD_RATIO = auto()
    ACCURACY = auto()
    BALANCED_ACCURACY = auto()
    F1 = auto()
    MCC = auto()
    FMI = auto()
    AVERAGE_PRECISION = auto()
    BRIER = auto()
    CALIBRATION_ERROR = auto()
    CALIBRATION_SLOPE = auto()
    CALIBRATION_INTERCEPT = auto()


PRIMARY_METRICS = (Metric.AUC, Metric.SENSITIVITY, Metric.SPECIFICITY)
# Those that Zhang et al. (2021) report, in their order.
PAPER_METRICS = (
    Metric.SENSITIVITY,
    Metric.SPECIFICITY,
    Metric.PRECISION,
    Metric.ACCURACY,
    Metric.F1,
    Metric.MCC,
    Metric.FMI,
)


@np.errstate(divide="ignore", invalid="ignore")
def compute_metrics(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, predictions: np.ndarray
) -> dict[Metric, np.ndarray]:
    """Compute every binary metric except the AUC, average precision, likelihood ratios and those of calibration.

    Args:
        labels: Binary labels, [N].
        scores: Probabilities of the positive class, [N].
        weights: Sample weights, [..., N].
        predictions: Boolean predictions, [N].

    Returns:
        An array of shape [...] for each metric.
    """
    tp, fn, fp, tn = (
        weights @ (label_mask & prediction_mask).astype(float)
        for label_mask in (labels == 1, labels != 1)
        for prediction_mask in (predictions, ~predictions)
    )
    return {
        Metric.SENSITIVITY: tp / (tp + fn),
        Metric.SPECIFICITY: tn / (tn + fp),
        Metric.PRECISION: tp / (tp + fp),
        Metric.NPV: tn / (tn + fn),
        Metric.ACCURACY: (tp + tn) / (tp + fn + fp + tn),
        Metric.BALANCED_ACCURACY: (tp / (tp + fn) + tn / (tn + fp)) / 2,
        Metric.F1: 2 * tp / (2 * tp + fp + fn),
        Metric.MCC: (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)),
        Metric.FMI: tp / np.sqrt((tp + fp) * (tp + fn)),
        Metric.BRIER: weights @ (scores - labels) ** 2 / weights.sum(-1),
    }


@np.errstate(divide="ignore", invalid="ignore")
def compute_average_precision(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the average precision [...] of `scores` [N] for binary `labels` [N], under `weights` [..., N]."""
    positives, negatives = _sum_weights_by_score(labels, scores, weights)
    precisions = np.nan_to_num(positives.cumsum(-1) / (positives + negatives).cumsum(-1))
    return (positives * precisions).sum(-1) / positives.sum(-1)


def compute_ranking_scores(probabilities: np.ndarray, label: int) -> np.ndarray:
    """Return scores [...] that order `probabilities` [..., classes] by class `label`, even where it rounds to 1.

    There the probabilities of the other classes still differ, so a constant added to all logits changes no ranking.
    """
    scores, remainder = probabilities[..., label], np.delete(probabilities, label, -1).sum(-1)
    return np.where(scores > 1 - _SATURATION_MARGIN, 1 - np.log(remainder.clip(1e-300)), scores)


def compute_confusion_matrix(
    labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray, class_count: int
) -> np.ndarray:
    """Return [..., label, prediction] from integer `labels` and `predictions` [N] and `weights` [..., N]."""
    size = len(labels)
    one_hot = csr_array((np.ones(size), (np.arange(size), labels * class_count + predictions)), (size, class_count**2))
    return (weights @ one_hot).reshape(*weights.shape[:-1], class_count, class_count)


@np.errstate(divide="ignore", invalid="ignore")
def compute_multiclass_metrics(matrix: np.ndarray) -> dict[Metric, np.ndarray]:
    """Return accuracy and MCC, each [...], from a confusion `matrix` [..., label, prediction]."""
    actual, predicted, correct = matrix.sum(-1), matrix.sum(-2), np.trace(matrix, axis1=-2, axis2=-1)
    total = actual.sum(-1)
    variance_product = (total**2 - (predicted**2).sum(-1)) * (total**2 - (actual**2).sum(-1))
    covariance = correct * total - (predicted * actual).sum(-1)
    return {Metric.ACCURACY: correct / total, Metric.MCC: covariance / np.sqrt(variance_product)}


@np.errstate(divide="ignore", invalid="ignore")
def compute_auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Compute the ROC AUC as a weighted Mann–Whitney statistic, in which a tie counts half.

    Args:
        labels: Binary labels, [N].
        scores: Scores of the positive class, [N].
        weights: Sample weights, [..., N]. The default is 1 for every sample.

    Returns:
        The AUC, [...].
    """
    weights = np.ones(len(labels)) if weights is None else np.moveaxis(weights, -1, 0)  # rows are faster to index
    order = np.argsort(scores)
    positives, negatives = order[labels[order] == 1], order[labels[order] != 1]
    weight_below = np.zeros((len(negatives) + 1, *weights.shape[1:]))
    np.cumsum(weights[negatives], 0, out=weight_below[1:])
    positive_weights = weights[positives]
    ranks = (np.searchsorted(scores[negatives], scores[positives], side) for side in ("left", "right"))
    concordant_weight = sum(np.einsum("n...,n...->...", positive_weights, weight_below[rank]) for rank in ranks) / 2
    return concordant_weight / (positive_weights.sum(0) * weight_below[-1])


def compute_macro_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the mean one-vs-rest AUC of `scores` [N, classes] for `labels` [N]; with two classes, that of class 1."""
    positive_labels = [1] if scores.shape[1] == 2 else np.unique(labels)
    aucs = [compute_auc((labels == label) * 1, compute_ranking_scores(scores, label)) for label in positive_labels]
    return float(np.mean(aucs))


def compute_roc_counts(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return true and false positive counts, [2, thresholds], at each distinct value of `scores` [N], descending."""
    return np.cumsum(_sum_weights_by_score(labels, scores, np.ones(len(labels))), 1)


@np.errstate(divide="ignore", invalid="ignore")
def interpolate_true_positives(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, false_positives: np.ndarray
) -> np.ndarray:
    """Return the weight of true positives [B] where the ROC curve has the weight of `false_positives` [B].

    `labels` and `scores` are [N], and `weights` [B, N]. The curve is linear across tied scores.
    """
    tp, fp = (np.pad(totals.cumsum(1), ((0, 0), (1, 0))) for totals in _sum_weights_by_score(labels, scores, weights))
    rows, lower = np.arange(len(weights)), (fp <= false_positives[:, None]).sum(1) - 1
    upper = np.minimum(lower + 1, fp.shape[1] - 1)
    fraction = np.nan_to_num((false_positives - fp[rows, lower]) / (fp[rows, upper] - fp[rows, lower]))
    return tp[rows, lower] + fraction * (tp[rows, upper] - tp[rows, lower])


def _sum_weights_by_score(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the total weight of positives and of negatives at each distinct score, descending."""
    order = np.argsort(-scores)
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    sorted_weights = weights[..., order]
    positives = np.add.reduceat(sorted_weights * labels[order], starts, -1)
    return positives, np.add.reduceat(sorted_weights, starts, -1) - positives
