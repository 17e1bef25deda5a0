"""The false-positive rate of the added-value test on synthetic images that encode only a covariate.

The phantoms have no lesion, and their skin temperature increases with age. Each trial samples new labels, whose odds
depend only on age, and runs a study with `clinical=[age]`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from thermocnn.analysis.added_value import compute_added_value
from thermocnn.analysis.run_data import RunData
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.sources.arrays import Arrays
from thermocnn.config.instantiation import validate_settings
from thermocnn.config.schema import StudyConfig
from thermocnn.launch import compose
from thermocnn.runs.directory import RunDirectory
from thermocnn.study import provenance
from thermocnn.study.defaults import apply_model_defaults
from thermocnn.study.scheduler import Study

from .harness import create_temporary_directory, format_header, format_row
from .synthetic import simulate_frames

TRIAL_COUNT, PATIENT_COUNT = 100, 100


def run() -> Iterator[str]:
    rng = np.random.default_rng(0)
    ages = rng.uniform(30, 80, PATIENT_COUNT).round()
    source = Arrays(
        images=[simulate_frames(2 * index, 1, 48)[0] + (age - 55) / 10 for index, age in enumerate(ages)],
        labels=[str(index % 2) for index in range(PATIENT_COUNT)],
        patients=[f"p{index}" for index in range(PATIENT_COUNT)],
        columns={"age": [str(age) for age in ages]},
        region="body",
        size=16,
    )
    cohort = build_cohort(source)
    overrides = [
        "data=arrays",
        "model=nbc",
        "clinical=[age]",
        "cv.repeats=1",
        "cv.folds=5",
        "weights=none",
        "threads=1",
    ]
    config, results = apply_model_defaults(validate_settings(StudyConfig, compose(overrides))), []
    for _ in range(TRIAL_COUNT):
        labels = rng.random(PATIENT_COUNT) < 1 / (1 + np.exp(-(ages - 55) / 10))
        relabeled = replace(
            cohort,
            samples=[replace(sample, label=int(label)) for sample, label in zip(cohort.samples, labels, strict=True)],
        )
        with create_temporary_directory() as directory:
            study = Study(RunDirectory(directory), config, relabeled)
            provenance.write_cohort_files(
                study.run, provenance.create_run_metadata("study", config, relabeled), relabeled
            )
            study.run.write_splits(
                [sample.name for sample in relabeled.samples], relabeled.patients.tolist(), study.splits
            )
            list(study.fit_pending_groups(lambda _: None))
            clinical, image, both = compute_added_value(RunData(study.run)).rows
        results.append((clinical.auc, image.auc, both.auc, both.gain_low > 0))
    *aucs, false_positive_rate = np.mean(results, 0).tolist()
    yield format_header("Draws", "AUC of age", "Of the image", "Of both", "Said to add value")
    yield format_row(TRIAL_COUNT, *aucs, f"{false_positive_rate:.0%}")
