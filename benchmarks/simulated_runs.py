"""Simulated cohorts and scores, as in-memory runs for the analysis functions. No image is made or read."""

import datetime
import functools
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

from thermocnn.analysis.aggregation import PatientIndex
from thermocnn.analysis.run_data import RunData
from thermocnn.config.instantiation import validate_settings
from thermocnn.config.schema import StudyConfig
from thermocnn.launch import compose
from thermocnn.runs.directory import get_inner_record_name
from thermocnn.runs.folds import TRAIN
from thermocnn.runs.records import FORMAT, FoldRecord

PROTOCOLS = {
    "kfold": ("cv.repeats=2", "cv.folds=5"),
    "nested": ("cv=nested", "cv.repeats=2", "cv.folds=5"),
    "holdout": ("cv=holdout", "cv.repeats=5", "cv.test=0.3"),
    "group": ("cv=group", "cv.column=site"),
    "fixed": ("cv=fixed", "cv.column=site"),  # its values are read as fold names
    "temporal": ("cv=temporal",),
}
# The covariate that each design confounds, and its number of sites or days.
DESIGNS = {
    "2 named sites": ("site", 2),
    "6 named sites": ("site", 6),
    "16 numbered sites": ("site", 16),
    "120 days": ("date", 120),
    "6 years": ("date", 2190),
    "risk peaks at one age": ("age", 0),
}
_FEATURE_COUNT = 4
_CANDIDATE_FEATURE_MASKS = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1]])  # only feature 0 has a signal

Scorer = Callable[[np.ndarray], np.ndarray]  # from a fold's roles [samples] to positive-class scores [samples]


class SimulatedCohort(NamedTuple):
    """Each array and list has one value per sample."""

    labels: np.ndarray
    patient_indices: np.ndarray
    covariates: dict[str, list]
    covariate_risk: np.ndarray  # a function of the design's covariate alone, which rises with the risk


def simulate_cohort(
    rng: np.random.Generator, class_sizes: tuple[int, int], design: str, confounder_auc: float, visit_count: int = 1
) -> SimulatedCohort:
    """Return a cohort with a site, a date and an age. That of `design` has the true AUC `confounder_auc`."""
    labels = np.repeat([0, 1], class_sizes)
    (name, extent), size, separation = DESIGNS[design], len(labels), 2**0.5 * ndtri(confounder_auc)
    quantiles = ndtr(rng.normal(separation * (labels - 0.5)) / np.hypot(1, separation / 2))
    sites, days, ages = rng.integers(3, size=size), rng.integers(700, size=size), rng.integers(30, 81, size)
    if name == "site":  # odd sites see mostly positive patients
        sites = 2 * rng.integers(extent // 2, size=size) + (labels ^ (rng.random(size) > confounder_auc))
        risk = sites % 2 + 0.1 * np.sin(sites)
    elif name == "date":
        days = (extent * quantiles).astype(int)
        risk = days / extent
    else:
        ages = (55 + 25 * (1 - quantiles) * rng.choice([-1, 1], size)).round()
        risk = np.exp(-(((ages - 55) / 10) ** 2))
    indices = np.repeat(np.arange(size), visit_count)
    covariates = {
        "site": [site + 1 if "numbered" in design else "ABCDEF"[site] for site in sites[indices]],
        "date": [datetime.date(2020, 1, 1) + datetime.timedelta(int(day)) for day in days[indices]],
        "age": ages[indices].tolist(),
    }
    return SimulatedCohort(labels[indices], indices, covariates, risk[indices])


class LinearScorer:
    """A nearest-centroid classifier on Gaussian features, refitted in each fold. Its true AUC has a closed form.

    Args:
        rng: Draws the features.
        cohort: Every patient must have the same number of visits.
        optimal_auc: The true AUC with unlimited training patients.
        nested: Each fold selects a subset of the features, by the AUC over 3 inner folds of its training patients.
    """

    def __init__(
        self, rng: np.random.Generator, cohort: SimulatedCohort, optimal_auc: float, nested: bool = False
    ) -> None:
        self.patient_indices, self.nested = cohort.patient_indices, nested
        self.labels, self.separation, self.true_aucs = cohort.labels, 2**0.5 * ndtri(optimal_auc), []
        visit_counts = np.bincount(cohort.patient_indices)
        # The mean over a patient's visits has unit variance.
        self.x = 0.7**0.5 * rng.normal(size=(len(visit_counts), _FEATURE_COUNT))[cohort.patient_indices]
        self.x += (0.3 * visit_counts[0]) ** 0.5 * rng.normal(size=self.x.shape)
        self.x[:, 0] += self.separation * (cohort.labels - 0.5)

    def __call__(self, roles: np.ndarray) -> np.ndarray:
        is_training, feature_mask = roles == TRAIN, np.ones(_FEATURE_COUNT)
        if self.nested:
            feature_mask = max(_CANDIDATE_FEATURE_MASKS, key=functools.partial(self._compute_inner_auc, is_training))
        weights, scores = self._fit_predict(is_training, feature_mask)
        self.true_aucs.append(ndtr(weights[0] * self.separation / np.linalg.norm(weights) / 2**0.5))
        return scores

    def _fit_predict(self, is_training: np.ndarray, feature_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        negatives, positives = (self.x[is_training & (self.labels == label)] for label in (0, 1))
        weights = (positives.mean(0) - negatives.mean(0)) * feature_mask
        center = (positives.mean(0) + negatives.mean(0)) / 2
        # Nearly linear, so that a patient's mean score is the score of their mean features.
        return weights, expit(((self.x - center) @ weights + np.log(len(positives) / len(negatives))) / 10)

    def _compute_inner_auc(self, is_training: np.ndarray, feature_mask: np.ndarray) -> float:
        # Patients are sorted by label, so these folds are stratified.
        folds = np.unique(self.patient_indices[is_training], return_inverse=True)[1] % 3
        indices, scores = np.flatnonzero(is_training), np.empty(len(folds))
        for fold in range(3):
            is_inner_training = np.isin(np.arange(len(self.x)), indices[folds != fold])
            scores[folds == fold] = self._fit_predict(is_inner_training, feature_mask)[1][indices[folds == fold]]
        labels = self.labels[indices]
        return (scores[labels == 1, None] > scores[labels == 0]).mean()


@functools.cache
def _compose_config(*overrides: str) -> StudyConfig:
    return validate_settings(StudyConfig, compose([*overrides, "cv.validation=0"]))


def create_run(cohort: SimulatedCohort, scorer: Scorer, *overrides: str, seed: int = 0) -> RunData:
    """Split `cohort` as `overrides` specify, and return the run whose folds have the scores of `scorer`.

    With `clinical`, those are also the inner scores. The image features of the confounder baselines are noise.

    Raises:
        UserError: If the split is impossible, as when a fold would train on one class.
    """
    config, patient_ids = _compose_config(*overrides), np.char.mod("p%05d", cohort.patient_indices)
    constants = {"side": "", "width": "1", "height": "1", "masks": "0"}
    rows = [
        {"sample": str(index), "patient": str(patient_id), "label": str(label), **constants}
        | {name: str(values[index]) for name, values in cohort.covariates.items()}
        for index, (patient_id, label) in enumerate(zip(patient_ids, cohort.labels, strict=True))
    ]
    samples = [
        SimpleNamespace(name=row["sample"], patient=row["patient"], entry=SimpleNamespace(covariates=row))
        for row in rows
    ]
    splits = config.cv.build("cv").split_cohort(
        SimpleNamespace(patients=patient_ids, labels=cohort.labels, samples=samples, set_aside=[]), seed
    )
    scores = {fold: scorer(roles) for fold, roles in splits.items()}
    records = {fold: FoldRecord(np.stack([1 - values, values], 1)) for fold, values in scores.items()}
    records |= {get_inner_record_name(fold): record for fold, record in records.items()}
    rng = np.random.default_rng([seed, 1])
    features = {name: rng.normal(size=(len(rows), 5)) for name in ("skin_temperature", "background", "silhouette")}
    data = SimpleNamespace(
        classes=["healthy", "sick"], covariates=list(cohort.covariates), traits=[], findings=[], unit="celsius"
    )
    metadata = SimpleNamespace(
        kind="study", config=config, training=config, data=data, evaluation=None, first_format=FORMAT
    )
    directory = SimpleNamespace(
        path=Path("simulated"),
        read_metadata=lambda: metadata,
        read_table=lambda name, *_: rows if name == "cohort" else [],
        read_splits=lambda: splits,
        has_fold=records.__contains__,
        read_fold=records.__getitem__,
        read_samples=lambda **_: SimpleNamespace(features=features),
    )
    run = RunData(directory)
    run.patients = _create_patient_index(tuple(patient_ids), tuple(cohort.labels))
    return run


@functools.lru_cache(maxsize=4)  # the draws of a cell share their bootstrap weights
def _create_patient_index(patient_ids: tuple[str, ...], labels: tuple[int, ...]) -> PatientIndex:
    return PatientIndex(patient_ids, np.array(labels), [""] * len(labels))
