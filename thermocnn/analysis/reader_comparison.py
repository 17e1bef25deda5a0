"""The comparison of a model with a reader who gives predictions but no scores."""

import math

import numpy as np

from .binary_scores import BinaryScores
from .bootstrap import PairedTest, compute_bootstrap_variance, compute_nanmean, run_t_test
from .metrics import interpolate_true_positives
from .scores import OutOfFoldScores


def compare_at_reader_specificity(model: OutOfFoldScores, reader: OutOfFoldScores) -> PairedTest:
    """Test the sensitivity of `model` at the specificity of `reader`, minus the sensitivity of `reader`.

    The AUC of a single operating point is below that of any concave ROC curve through it, so a comparison of AUCs
    would favor the model. Both arguments must have the same patients, repeats and folds. The specificity is matched
    again in each resample. Multiclass results are macro-averaged.
    """
    by_class = [_bootstrap_difference(scores, reader.one_vs_rest[label]) for label, scores in model.one_vs_rest.items()]
    differences, aucs = compute_nanmean(np.array(by_class)), model.bootstrap_aucs
    if math.isnan(differences[0]) or aucs.patient_count < 2:
        return PairedTest(differences[0], math.nan, math.nan, math.nan)
    variance = compute_bootstrap_variance(differences) * aucs.variance_inflation
    return run_t_test(differences[0], variance, 2 * aucs.patient_count - 2)


def _bootstrap_difference(model: BinaryScores, reader: BinaryScores) -> np.ndarray:
    """Return the mean difference in sensitivity over the repeats, [1 + resamples]."""
    differences = []
    for model_repeat, reader_repeat in zip(model.repeats, reader.repeats, strict=True):
        gain, positives = np.zeros((2, len(model.patients.bootstrap_weights)))
        for stratum, reading in zip(*map(model.split_into_strata, (model_repeat, reader_repeat)), strict=True):
            weights, labels = model.patients.bootstrap_weights[:, stratum.patient_indices], stratum.labels
            false_positives = weights @ (reading.predictions & (labels == 0))
            gain += interpolate_true_positives(labels, stratum.ranking_scores, weights, false_positives)
            gain -= weights @ (reading.predictions & (labels == 1))
            positives += weights @ labels
        differences.append(gain / np.where(positives > 0, positives, np.nan))
    return compute_nanmean(np.array(differences))
