"""The fraction of patients that each model predicts as positive, on synthetic cohorts without any signal.

A model whose scores do not match its decision threshold predicts one class for nearly everyone.
"""

import dataclasses
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.cohort import Cohort
from thermocnn.cohort.sources.phantom import Phantom
from thermocnn.config.instantiation import validate_settings
from thermocnn.config.schema import StudyConfig
from thermocnn.launch import compose
from thermocnn.learning import Task, create_learner
from thermocnn.runs.folds import TEST, TRAIN
from thermocnn.study.balance import compute_training_weights
from thermocnn.study.recording import create_fold_record
from thermocnn.study.splits import KFold

from .harness import format_header, format_row

MODELS = (
    *("model=cnn_bder", "model=bcnn", "experiment=best", "model=timm", "model=timm model.frozen=true", "model=blend"),
    *("model=ltr", "model=classical", "model=nbc", "model=crsvm", "model=wee", "model=rewarming"),
)
# For the negative and the positive class: the number of patients, and of visits for each patient.
COHORTS = {
    "1:1": ((60, 60), (1, 1)),
    "1:2": ((40, 80), (1, 1)),
    "5:1": ((100, 20), (1, 1)),
    "1:1, 1 and 3 visits": ((60, 60), (1, 3)),
}
SAMPLE_COUNT, FOLD_COUNT, IMAGE_SIZE = 240, 3, 32


def assign_patients(cohort: Cohort, patient_counts: Sequence[int], visit_counts: Sequence[int]) -> Cohort:
    """Return `cohort` with new patients and labels, which are independent of its images."""
    samples = iter({sample.patient: sample for sample in cohort.samples}.values())
    relabeled = [
        dataclasses.replace(next(samples), patient=f"{label}-{index}", label=label)
        for label, (patient_count, visit_count) in enumerate(zip(patient_counts, visit_counts, strict=True))
        for index in range(patient_count)
        for _ in range(visit_count)
    ]
    return dataclasses.replace(cohort, samples=relabeled, derived={})


def measure_positive_fraction(config: StudyConfig, cohort: Cohort) -> float:
    """Cross-validate `config` on `cohort`, and return the fraction of patients that are predicted as positive."""
    learner, patients, predictions = create_learner(config), cohort.patients, []
    splits = KFold(repeats=1, folds=FOLD_COUNT, validation=learner.needs.validation).split(patients, cohort.labels, 0)
    weights = {fold: compute_training_weights(config.balance, cohort, roles == TRAIN) for fold, roles in splits.items()}
    task = Task(cohort, splits, weights, seed=0)
    for fold, fitted in zip(splits, learner.fit(task, lambda _: None), strict=True):
        priors = create_fold_record(fitted, task, fold, config, None).metadata.priors
        assert priors is not None
        test_patients = set(patients[splits[fold] == TEST])
        predictions += [fitted.scores[patients == patient, 1].mean() >= priors[1] for patient in test_patients]
    return float(np.mean(predictions))


def run(models: Sequence[str] = MODELS) -> Iterator[str]:
    cohorts: dict[str, Cohort] = {}
    yield format_header("Predicted positive, by negative:positive", *COHORTS)
    for model in models:
        config = validate_settings(StudyConfig, compose(model.split()))
        if (kind := config.data.kind) not in cohorts:
            source = Phantom(patients=SAMPLE_COUNT, lesion=0, height=48, size=IMAGE_SIZE, frames=4, kind=kind)
            cohorts[kind] = build_cohort(source)
        variants = (assign_patients(cohorts[kind], *counts) for counts in COHORTS.values())
        yield format_row(model, *(f"{measure_positive_fraction(config, variant):.0%}" for variant in variants))


if __name__ == "__main__":
    for line in run(sys.argv[1:] or MODELS):
        print(line, flush=True)
