"""Bagged ensemble selection: the members' weights, from out-of-fold scores of one fold's training patients."""

import itertools
from typing import NamedTuple

import numpy as np

from thermocnn.analysis.aggregation import PatientIndex
from thermocnn.analysis.metrics import compute_auc

_RESAMPLE_COUNT = 200
_AUC_TIE_TOLERANCE = 1e-9


class Selection(NamedTuple):
    """Both arrays are [members]."""

    aucs: np.ndarray  # each member's patient-level macro AUC
    weights: np.ndarray  # they sum to 1, and are 0 for a dropped member


def select_members(
    scores: np.ndarray, patients: PatientIndex, sample_weights: np.ndarray, max_members: int, min_weight: float
) -> Selection:
    """Weight each member by how often it has the highest AUC, alone or in a pair, in bootstrap resamples of patients.

    A pair averages its probabilities, and each of its members is credited half. Unlike a stacked regression, this
    fits no slope or intercept, so weights from a short training on half of the patients apply to the full models.

    Args:
        scores: Out-of-fold probabilities [members, samples, classes].
        patients: The index of those samples.
        sample_weights: Their training weights [samples]. A patient's weight is their sum, as in the training loss.
        max_members: The maximum number of members to keep. Ties favor the higher AUC, and then the lower index.
        min_weight: A member with less weight is dropped, unless it has the highest.
    """
    units, member_count, class_count = patients.unit_level, len(scores), scores.shape[2]
    unit_scores = np.stack([units.aggregate_scores(member_scores) for member_scores in scores])
    resample_weights = patients.bootstrap_weights[: 1 + _RESAMPLE_COUNT, units.patient_indices]
    resample_weights = resample_weights * np.bincount(units.unit_indices, sample_weights)

    singles = np.eye(member_count)
    mixtures = np.array([*singles, *((first + second) / 2 for first, second in itertools.combinations(singles, 2))])
    labels = [1] if class_count == 2 else range(class_count)
    aucs = np.stack(  # [mixtures, resamples]
        [
            np.mean([compute_auc(units.labels == label, mixed[:, label], resample_weights) for label in labels], 0)
            for mixed in np.tensordot(mixtures, unit_scores, 1)
        ]
    )
    aucs = aucs[:, np.isfinite(aucs).all(0)]  # a resample can lack a class if patients have several labels
    is_best = aucs >= aucs.max(0) - _AUC_TIE_TOLERANCE
    weights, member_aucs = (is_best / is_best.sum(0)).mean(1) @ mixtures, aucs[:member_count, 0]

    ranks = np.argsort(np.lexsort((-member_aucs, -weights.round(9))))
    weights = np.where((ranks == 0) | ((ranks < max_members) & (weights >= min_weight)), weights, 0)
    return Selection(member_aucs, weights / weights.sum())
