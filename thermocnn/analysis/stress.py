"""Stress tests: the AUC and the changed predictions after the test images are perturbed."""

from dataclasses import replace

import numpy as np

from ..runs.folds import TEST
from .bootstrap import run_paired_test
from .confounders import retains_auc
from .estimates import ResultModel, finite_or_none
from .run_data import RunData
from .scores import OutOfFoldScores

UNCHANGED, FLATTENED, OUTLINE = "unchanged", "flattened", "outline"
PATTERN_ABLATIONS = frozenset((FLATTENED, OUTLINE))  # the tests that remove the thermal pattern
OFFSET_TESTS = frozenset(("warmer", "cooler"))

_FIRST_RAW_OFFSET_FORMAT = 3  # earlier runs did not apply OFFSET_TESTS to raw frames
_CHANGED_FRACTION_THRESHOLD = 0.15


class StressResult(ResultModel):
    """A row of stress.csv."""

    test: str
    auc: float | None
    flipped: float  # the fraction of predictions that changed
    low: float | None
    high: float | None
    suspect: bool  # an ablation retains the AUC, or another perturbation changes many predictions
    p: float | None = None  # of the paired test against the unperturbed AUC


def evaluate_stress_tests(run: RunData) -> list[StressResult]:
    """Return one result per stress test that `run` stored for its first repeat, with `UNCHANGED` first."""
    if not (records := {fold: record for fold, record in run.records.items() if record.stress}):
        return []
    tests = set.intersection(*(set(record.stress) for record in records.values())) - {UNCHANGED}
    if run.metadata.first_format < _FIRST_RAW_OFFSET_FORMAT:
        tests -= OFFSET_TESTS
    # In an external evaluation, `record.scores` is the ensemble's mean, but one model scores each perturbed sample.
    baseline = {fold: record.stress.get(UNCHANGED, record.scores) for fold, record in records.items()}
    results = []
    for test in (UNCHANGED, *sorted(tests)):
        scores = {fold: record.stress.get(test, record.scores) for fold, record in records.items()}
        unchanged = {fold: np.where(np.isnan(scores[fold]), np.nan, baseline[fold]) for fold in records}
        perturbed, reference = (run.pool_scores(run.patients.unit_level, values) for values in (scores, unchanged))
        auc = perturbed.bootstrap_aucs.estimate_auc()
        if test == UNCHANGED:
            reference_auc = auc
        flipped = float((perturbed.predictions != reference.predictions)[reference.is_tested].mean())
        if reference_auc.mean is None or (reference_auc.low or 0) <= 0.5:
            suspect = False
        elif test in PATTERN_ABLATIONS:
            # Out of distribution, each fold's scores have their own offset, which lowers the pooled AUC.
            variants = (perturbed, replace(perturbed, within_folds=True))
            suspect = any(_retains_significant_auc(variant, reference_auc.mean) for variant in variants)
        else:
            suspect = flipped >= _CHANGED_FRACTION_THRESHOLD
        p = finite_or_none(run_paired_test(reference.bootstrap_aucs, perturbed.bootstrap_aucs).p)
        results.append(
            StressResult(test=test, auc=auc.mean, flipped=flipped, low=auc.low, high=auc.high, suspect=suspect, p=p)
        )
    return results


def count_sampled_patients(run: RunData, test: str = UNCHANGED) -> tuple[int, int]:
    """Return the number of patients in the stress `test`, and of all patients that the same folds tested."""
    is_tested, is_sampled = np.zeros((2, len(run.labels)), bool)
    for fold, record in run.records.items():
        if test in record.stress:
            is_tested |= run.splits[fold] == TEST
            is_sampled |= ~np.isnan(record.stress[test][:, 0])
    patient_indices = run.patients.image_level.patient_indices
    return len(set(patient_indices[is_sampled])), len(set(patient_indices[is_tested]))


def _retains_significant_auc(scores: OutOfFoldScores, reference_auc: float) -> bool:
    auc = scores.bootstrap_aucs.estimate_auc()
    return (auc.low or 0) > 0.5 and retains_auc(auc.mean, reference_auc)
