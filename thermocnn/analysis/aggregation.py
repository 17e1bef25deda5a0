"""The mapping from samples to scoring units and patients, and the bootstrap weights of those patients."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

_RESAMPLE_COUNT = 1000
# A multiclass cohort is bootstrapped once per class, so a large one gets fewer resamples.
_REDUCED_RESAMPLE_COUNT, _LARGE_COHORT_SIZE = 200, 2000


@dataclass(frozen=True)
class AggregationLevel:
    """A grouping of samples into scoring units. A patient with several labels is one unit per label."""

    name: Literal["image", "breast", "patient"]
    labels: np.ndarray  # [units]
    patient_indices: np.ndarray  # [units]
    unit_indices: np.ndarray  # [samples]

    def aggregate_scores(self, scores: np.ndarray) -> np.ndarray:
        """Average `scores` [samples, classes] within each unit, giving [units, classes]. NaN propagates.

        A maximum would favor patients with more visits.
        """
        totals = np.stack([np.bincount(self.unit_indices, class_scores) for class_scores in scores.T])
        return (totals / np.bincount(self.unit_indices)).T


class PatientIndex:
    """The patients of a cohort, and its two aggregation levels.

    Args:
        patient_ids: The patient id of each sample, [samples].
        labels: Integer labels, [samples].
        sides: The side of each sample or "", [samples].

    Attributes:
        ids: The sorted unique patient ids.
        image_level: One unit per sample.
        unit_level: One unit per patient, or per breast if a patient's sides have different labels.
    """

    def __init__(self, patient_ids: Sequence[str] | np.ndarray, labels: np.ndarray, sides: Sequence[str]) -> None:
        self.ids, patient_indices = np.unique(patient_ids, return_inverse=True)
        self.labels = np.zeros(len(self.ids), int)  # the highest label of each patient
        np.maximum.at(self.labels, patient_indices, labels)
        is_large = labels.max() > 1 and len(self.ids) > _LARGE_COHORT_SIZE
        self.resample_count = _REDUCED_RESAMPLE_COUNT if is_large else _RESAMPLE_COUNT
        self.image_level = AggregationLevel("image", labels, patient_indices, np.arange(len(labels)))
        by_side = all(sides) and len(set(zip(patient_indices, labels, strict=True))) > len(self.ids)
        side_indices = np.unique(sides, return_inverse=True)[1] * by_side
        keys, unit_indices = np.unique(
            np.stack([patient_indices, side_indices, labels], 1), axis=0, return_inverse=True
        )
        self.unit_level = AggregationLevel(
            "breast" if by_side else "patient", keys[:, 2], keys[:, 0], unit_indices.ravel()
        )

    @functools.cached_property
    def bootstrap_weights(self) -> np.ndarray:
        """Patient counts of a stratified bootstrap, [1 + resamples, patients]. Row 0 is the original cohort.

        The seed is fixed, so two runs on the same patients get the same resamples and can be paired.
        """
        rng = np.random.default_rng(0)
        weights = np.ones((1 + self.resample_count, len(self.ids)), order="F")  # callers index by column
        for class_mask in np.unique(self.labels)[::-1, None] == self.labels:
            size = class_mask.sum()
            weights[1:, class_mask] = rng.multinomial(size, np.full(size, 1 / size), self.resample_count)
        return weights
