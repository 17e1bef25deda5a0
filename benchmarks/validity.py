"""Type I error, coverage and power of the paired test and the confidence intervals, on real features.

Each trial samples patients from the plantar set with replacement, and assigns random labels. A logistic regression is
cross-validated on the mean temperatures of six random patches of the foot. A signal is simulated by shifting those of
the positive patients. A second model gets the same patches from other feet, so an equal shift gives it an equal AUC.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from thermocnn.analysis.aggregation import PatientIndex
from thermocnn.analysis.bootstrap import BootstrapAucs, run_paired_test
from thermocnn.analysis.logistic import fit_predict_proba
from thermocnn.analysis.metrics import compute_auc
from thermocnn.analysis.scores import pool_folds
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.frames import resize_frames
from thermocnn.cohort.sources.folder import Folder
from thermocnn.runs.folds import TEST, TRAIN, FoldId

from .harness import REAL_DATA, create_temporary_directory, extract_dataset, format_header, format_row

TRIAL_COUNT = 1000
CLASS_SIZES = ((20, 20), (60, 20), (50, 50), (110, 15))  # negative and positive patients
SHIFT = 0.45  # in SDs, per patch
_PATCH_COUNT, _FOLD_COUNT, _REPEAT_COUNT = 6, 5, 2


def extract_patch_features(root: Path) -> np.ndarray:
    """Return standardized patch temperatures of the set at `root`, relative to each foot: [patients, patches]."""
    cohort = build_cohort(Folder(root=root, positive=("DM Group",)))
    samples = {sample.patient: sample for sample in cohort.samples}.values()
    patches = np.stack([resize_frames(sample.pixels - np.nanmean(sample.pixels), 12, 8).ravel() for sample in samples])
    patches = np.nan_to_num(patches[:, np.isnan(patches).mean(0) < 0.05])
    return (patches - patches.mean(0)) / patches.std(0)


def _run_trial(
    features: np.ndarray, patients: PatientIndex, shifts: tuple[float, float], rng: np.random.Generator
) -> tuple[list[BootstrapAucs], float]:
    """Return both models' cross-validated AUCs, and the mean population AUC of the first model's fits."""
    labels, population = patients.image_level.labels, np.arange(len(features))
    patches = features[:, rng.choice(features.shape[1], _PATCH_COUNT, replace=False)]
    splits = {}
    for repeat in range(_REPEAT_COUNT):
        folds = np.concatenate([rng.permutation((labels == label).sum()) % _FOLD_COUNT for label in (0, 1)])
        splits |= {FoldId(repeat, fold): np.where(folds == fold, TEST, TRAIN) for fold in range(_FOLD_COUNT)}
    population_labels = np.repeat([0, 1], len(population))
    train_mask = np.pad(np.stack(list(splits.values())) == TRAIN, ((0, 0), (0, len(population_labels))))
    all_labels, bootstrap_aucs, true_aucs = np.r_[labels, population_labels], [], []
    for shift in shifts:
        x = patches[np.r_[rng.choice(population, len(labels)), population, population]] + shift * all_labels[:, None]
        probabilities = fit_predict_proba(x, all_labels, train_mask, 2)
        fold_scores = dict(zip(splits, probabilities[:, : len(labels)], strict=True))
        bootstrap_aucs.append(pool_folds(patients, patients.unit_level, splits, fold_scores).bootstrap_aucs)
        true_aucs.append(np.mean([compute_auc(population_labels, fold[len(labels) :, 1]) for fold in probabilities]))
    return bootstrap_aucs, float(true_aucs[0])


def simulate_rates(
    features: np.ndarray, class_sizes: tuple[int, int], shifts: tuple[float, float], trial_count: int
) -> tuple[float, float]:
    """Return the rejection rate of the paired test and the coverage of the first model's confidence interval.

    Args:
        features: The population, [patients, patches].
        class_sizes: The numbers of negative and positive patients in a trial.
        shifts: The signal of each model, in SDs per patch.
        trial_count: The number of simulated cohorts.
    """
    labels, rng = np.repeat([0, 1], class_sizes), np.random.default_rng(class_sizes)
    patients = PatientIndex([f"{index:03d}" for index in range(len(labels))], labels, [""] * len(labels))
    rejected, covered = [], []
    for _ in range(trial_count):
        bootstrap_aucs, true_auc = _run_trial(features, patients, shifts, rng)
        estimate = bootstrap_aucs[0].estimate_auc()
        rejected.append(run_paired_test(*bootstrap_aucs).p < 0.05)
        covered.append(estimate.low <= true_auc <= estimate.high)
    return float(np.mean(rejected)), float(np.mean(covered))


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        if (root := extract_dataset("plantar", directory)) is None:
            yield f"Skipped: {REAL_DATA} lacks plantar."
            return
        features = extract_patch_features(root)
    yield format_header(
        "Patients", "No signal: type I error", "covered", "Equal signal: type I error", "covered", "Power"
    )
    for sizes in CLASS_SIZES:
        null, equal = (simulate_rates(features, sizes, shifts, TRIAL_COUNT) for shifts in ((0, 0), (SHIFT, SHIFT)))
        power, _ = simulate_rates(features, sizes, (SHIFT, 0), TRIAL_COUNT // 5)
        yield format_row("{} + {}".format(*sizes), *(f"{rate:.1%}" for rate in (*null, *equal, power)))
