"""The distribution of permutation p-values under no signal, on the plantar images with simulated labels.

Each draw labels a random subset of the patients, and runs the real permutation test of `model=classical`.
"""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.stats import kstest

from thermocnn.analysis.permutation import compute_p_value
from thermocnn.study.permutation import PermutationTest
from thermocnn.study.scheduler import Study

from .harness import create_temporary_directory, extract_dataset, format_header, format_row
from .permutation import create_study

DRAW_COUNT = int(os.environ.get("THERMOCNN_DRAWS", 30))

_PATIENT_COUNT, _PERMUTATION_COUNT = 40, 19
_CASES = (  # title, whether the label depends on the site, and the strata
    ("Random labels", False, ()),
    ("Labels follow a site that the images reveal; `strata=site`", True, ("site",)),
    ("The same with no strata, where the null hypothesis is false", True, ()),
)


def _draw_p_value(study: Study, is_confounded: bool, strata: tuple[str, ...], seed: int) -> float:
    rng, cohort = np.random.default_rng(seed), study.cohort
    patients = rng.choice(np.unique(cohort.patients), _PATIENT_COUNT, replace=False)
    indices = np.flatnonzero(np.isin(cohort.patients, patients))
    patient_indices = np.unique(cohort.patients[indices], return_inverse=True)[1]
    temperatures = np.bincount(patient_indices, [np.nanmedian(cohort.samples[index].pixels) for index in indices])
    sites = (temperatures > np.median(temperatures)) * 1
    labels = (rng.random(_PATIENT_COUNT) < (0.15 + 0.7 * sites if is_confounded else 0.5)) * 1
    samples = [
        replace(
            sample, label=int(labels[patient]), entry=replace(sample.entry, covariates={"site": f"{sites[patient]}"})
        )
        for sample, patient in zip((cohort.samples[index] for index in indices), patient_indices, strict=True)
    ]
    derived = {key: features[indices] for key, features in cohort.derived.items()}
    config = study.config.replace(seed=seed, permutation=study.config.permutation.replace(strata=strata))
    test = PermutationTest(Study(study.run, config, replace(cohort, samples=samples, derived=derived)))
    null_aucs = np.concatenate([refit.compute_record(lambda _: None)["auc"] for refit in test.list_refits()])
    return compute_p_value(test.compute_auc(test.permuter.labels, lambda _: None), null_aucs)


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        root = extract_dataset("plantar", directory)
        if root is None:
            yield "Skipped: THERMOCNN_DATA has no plantar.tar.bz2."
            return
        study = create_study(
            directory / "run",
            *("data=folder", f"data.root={root}", "data.positive=DM Group", "data.size=64", "model=classical"),
            *("cv.folds=2", "cv.repeats=1", f"permutation.count={_PERMUTATION_COUNT}"),
        )
        yield format_header(f"{DRAW_COUNT} draws", "p ≤ 0.05", "p ≤ 0.25", "p ≤ 0.5", "Kolmogorov–Smirnov p")
        for title, is_confounded, strata in _CASES:
            p_values = np.array([_draw_p_value(study, is_confounded, strata, seed) for seed in range(DRAW_COUNT)])
            # Uniform jitter makes the discrete p-values continuous.
            jittered = p_values - np.random.default_rng(0).random(DRAW_COUNT) / (_PERMUTATION_COUNT + 1)
            rates = (f"{(p_values <= level).mean():.1%}" for level in (0.05, 0.25, 0.5))
            yield format_row(title, *rates, float(kstest(jittered, "uniform").pvalue))
