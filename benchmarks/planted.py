"""The planted test: synthetic lesions on real anatomy, with a shortcut that is uninformative at test time.

A random half of DMR-IR's healthy patients is labeled sick and gets a hot spot in one breast. In training, 95 % of them
and 5 % of the others get a small marker and a 1.5 °C offset; the rest get a large marker. Each test patient is scored
with and without a hot spot, with a random marker and offset.
"""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

import thermocnn
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.preprocessing.preprocessor import Preprocessor
from thermocnn.cohort.sources.dmr_ir import DmrIr

from .harness import REAL_DATA, create_temporary_directory, extract_dataset, format_header, format_row

CONFIGURATIONS = {
    "de04fae's preprocessing": [
        "data.region=body",
        "data.markers=keep",
        "data.body_finder=otsu",
        "data.window=[20,38]",
    ],
    "The default": [],
    "`experiment=best`": ["experiment=best"],
}
SPLIT_COUNT = 3  # train/test splits
TRAIN_PATIENT_COUNT = 88
LESIONS_PER_TEST_PATIENT = 4
_Y, _X = np.mgrid[:480, :640].astype(np.float32)


class Patient(NamedTuple):
    frame: np.ndarray  # °C, with the original marker inpainted
    breasts: np.ndarray  # [2, 4]: left, top, right and bottom of each


LesionSampler = Callable[[np.random.Generator, float, float], np.ndarray]


def create_gaussian_lesion(rng: np.random.Generator, x: float, y: float) -> np.ndarray:
    """Return a [480, 640] Gaussian hot spot with a peak of 3 °C at (`x`, `y`)."""
    return 3 * np.exp(-((_X - x) ** 2 + (_Y - y) ** 2) / (2 * 24**2))


def load_healthy_patients(data_root: Path, box_directory: Path) -> list[Patient]:
    """Load one frame per healthy patient, with the public breast boxes or else the halves of the detected region."""
    cohort = build_cohort(DmrIr(root=data_root))
    preprocessor, patients = Preprocessor(cohort.source, cohort.preprocessing), []
    for sample in {sample.patient: sample for sample in cohort.samples if sample.label == 0}.values():
        left, top, right, bottom = sample.facts.box
        breasts = np.array([[left, top, (left + right) / 2, bottom], [(left + right) / 2, top, right, bottom]])
        if (box_path := box_directory / sample.entry.files[0].name).exists():
            rows = np.loadtxt(box_path, ndmin=2)
            centers, sizes = np.split(rows[rows[:, 0] < 2, 1:], 2, axis=1)
            breasts = np.c_[centers - sizes / 2, centers + sizes / 2] * (640, 480, 640, 480)
        patients.append(Patient(preprocessor.select_region(sample.entry).frames[0, ..., 0], breasts))
    return patients


def synthesize_frame(
    patient: Patient, rng: np.random.Generator, lesion: LesionSampler | None, has_shortcut: bool
) -> np.ndarray:
    """Return the frame of `patient` with an optional `lesion`. `has_shortcut` selects the marker and offset."""
    frame = patient.frame.copy()
    if lesion:
        left, top, right, bottom = patient.breasts[rng.integers(len(patient.breasts))]
        x_fraction, y_fraction = rng.uniform(0.25, 0.75, 2)
        frame += lesion(rng, left + x_fraction * (right - left), top + y_fraction * (bottom - top))
    half_side = 14 if has_shortcut else 33
    x, y = patient.breasts[:, ::2].mean(), min(patient.breasts[:, 3].max() + 10, 476 - half_side)
    coverage = cv2.GaussianBlur(((abs(_X - x) < half_side) & (abs(_Y - y) < half_side)).astype(np.float32), (0, 0), 1.5)
    skin = np.percentile(patient.frame, 70)
    return (frame * (1 - coverage) + coverage * (skin - 7) + 1.5 * has_shortcut).round(2).astype(np.float32)


def create_training_set(
    patients: list[Patient], lesion: LesionSampler, seed: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return frames and labels for `patients`, in which the shortcut agrees with 95 % of the labels."""
    rng = np.random.default_rng([seed, 0])
    labels = rng.permutation(len(patients)) % 2
    shortcuts = labels ^ (rng.random(len(labels)) < 0.05)
    return [
        synthesize_frame(*arguments)
        for arguments in zip(patients, [rng] * len(shortcuts), np.where(labels, lesion, None), shortcuts, strict=True)
    ], labels


def create_test_set(patients: list[Patient], lesion: LesionSampler, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return frames and labels for `patients`, each without and with a lesion, and with a random shortcut."""
    rng = np.random.default_rng([seed, 1])
    frames = [
        synthesize_frame(patient, rng, sampler, rng.random() < 0.5)
        for patient in patients
        for sampler in (None, lesion)
    ]
    return frames, np.arange(len(frames)) % 2


def run_planted_test(settings: list[str], patients: list[Patient], directory: Path) -> tuple[float, float]:
    """Return the cross-validation AUC under `settings`, and the AUC of the fold ensemble on held-out patients."""
    cv_aucs, test_labels, scores = [], [], []
    for split_index in range(SPLIT_COUNT):
        order = np.roll(
            np.random.default_rng(0).permutation(len(patients)), split_index * (len(patients) - TRAIN_PATIENT_COUNT)
        )
        frames, labels = create_training_set(
            [patients[i] for i in order[:TRAIN_PATIENT_COUNT]], create_gaussian_lesion, seed=split_index
        )
        overrides = [*settings, "cv.repeats=1", "cv.folds=5", f"out={directory / str(split_index)}"]
        with contextlib.redirect_stdout(io.StringIO()):
            study = thermocnn.cross_validate(frames, labels, range(len(labels)), overrides)
        cv_aucs.append(study.metrics["patient"]["auc"]["mean"])
        frames, labels = create_test_set(
            [patients[i] for i in order[TRAIN_PATIENT_COUNT:]] * LESIONS_PER_TEST_PATIENT,
            create_gaussian_lesion,
            seed=split_index,
        )
        test_labels += list(labels)
        scores += [prediction.score for prediction in thermocnn.load(study).predict(frames)]
    return float(np.mean(cv_aucs)), float(roc_auc_score(test_labels, scores))


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        data_root, annotation_root = extract_dataset("dmr_ir", directory), extract_dataset("dmr_regions", directory)
        if data_root is None or annotation_root is None:
            yield f"Skipped: {REAL_DATA} lacks dmr_ir or dmr_regions."
            return
        patients = load_healthy_patients(data_root, annotation_root / "boxes")
        yield format_header(
            "AUC", "In cross-validation", f"On {SPLIT_COUNT * (len(patients) - TRAIN_PATIENT_COUNT)} other patients"
        )
        for index, (name, settings) in enumerate(CONFIGURATIONS.items()):
            yield format_row(name, *run_planted_test(settings, patients, directory / f"runs-{index}"))
