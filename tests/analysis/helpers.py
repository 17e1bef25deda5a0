"""Synthetic scores, and a small study with a clinical covariate."""

import numpy as np

import thermocnn
from thermocnn.analysis.aggregation import PatientIndex
from thermocnn.analysis.scores import OutOfFoldScores

from ..helpers import simulate_torso

LABELS = np.arange(40) % 2
AGES = np.where(np.arange(40) % 9 == 0, np.nan, np.random.default_rng(0).normal(50 + 6 * LABELS, 8))


def make_patients(labels, patient_indices=None):
    """By default each sample is a different patient."""
    patient_indices = np.arange(len(labels)) if patient_indices is None else patient_indices
    return PatientIndex([f"{index:05d}" for index in patient_indices], labels, [""] * len(labels))


def make_scores(patients, values, fold_indices=None):
    """Wrap positive-class scores, [samples] or [repeats, samples], with predictions at threshold 0.5."""
    values = np.atleast_2d(values)
    fold_indices = np.zeros(values.shape, int) if fold_indices is None else fold_indices
    class_scores = np.stack([1 - values, values], -1)
    return OutOfFoldScores(patients, patients.image_level, class_scores, fold_indices, (values >= 0.5) * 1)


def run_study_with_age(output_directory, *overrides, labels=LABELS, **covariates):
    images, overrides = [simulate_torso(index) for index in range(40)], [*overrides, f"out={output_directory}"]
    return thermocnn.cross_validate(images, labels, range(40), overrides, covariates={"age": AGES, **covariates})
