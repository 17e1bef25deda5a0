"""Measure how often the out-of-distribution detector flags invalid inputs and held-out patients."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from thermocnn import read_thermogram
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.checks.out_of_distribution import OutOfDistributionDetector
from thermocnn.cohort.cohort import Cohort
from thermocnn.cohort.entries import Entry
from thermocnn.cohort.preprocessing.preprocessor import Preprocessor
from thermocnn.cohort.samples import PreprocessedSample
from thermocnn.cohort.sources.folder import Folder

from .harness import REAL_DATA, create_temporary_directory, extract_dataset, format_header, format_row

PATIENT_COUNTS = (10, 30, 100)  # training patients
_DRAW_COUNT = 10
_WHOLE_BODY_SETTINGS = {"region": "body", "markers": "keep", "body_finder": "otsu"}  # the preprocessing of version 0.1


def create_invalid_inputs(
    in_distribution: Sequence[np.ndarray], other_body_parts: Sequence[np.ndarray], is_torso: bool
) -> dict[str, list[np.ndarray]]:
    """Create out-of-distribution inputs.

    Args:
        in_distribution: Temperature matrices [H, W] from the training distribution.
        other_body_parts: Matrices of a different body part.
        is_torso: Whether to add rotated and halved versions of `in_distribution`.

    Returns:
        The matrices of each kind of invalid input.
    """
    rng = np.random.default_rng(0)
    inputs_by_kind = {
        "other part": list(other_body_parts),
        "noise": [rng.normal(32, std, in_distribution[0].shape) for std in (0.3, 1, 2)]
        + [rng.uniform(20, 36, (60, 80))],
        "constant": [np.full(in_distribution[0].shape, temperature) for temperature in (30.0, 33.0)],
        "2×2": [rng.uniform(28, 34, (2, 2)) for _ in range(2)],
    }
    if is_torso:
        height, width = in_distribution[0].shape
        halves = np.s_[:, : width // 2], np.s_[:, width // 2 :], np.s_[: height // 2], np.s_[height // 2 :]
        inputs_by_kind["rotated"] = [np.rot90(matrix, 1 + index % 3) for index, matrix in enumerate(in_distribution)]
        inputs_by_kind["halved"] = [matrix[halves[index % 4]] for index, matrix in enumerate(in_distribution)]
    return inputs_by_kind


def preprocess_matrices(cohort: Cohort, matrices: Sequence[np.ndarray], directory: Path) -> list[PreprocessedSample]:
    """Preprocess `matrices` with the settings of `cohort`, using a temporary file in `directory`."""
    preprocessor, file = Preprocessor(Folder(root=directory), cohort.preprocessing), directory / "new.npy"
    samples = []
    for matrix in matrices:
        np.save(file, np.float32(matrix))
        samples.append(preprocessor.preprocess_entry(Entry(file.name, "new", "", (file,))))
    return samples


def _measure_flag_rates(
    name: str, cohort: Cohort, inputs_by_kind: dict[str, list[np.ndarray]], directory: Path
) -> Iterator[str]:
    invalid_samples = {
        kind: preprocess_matrices(cohort, matrices, directory) for kind, matrices in inputs_by_kind.items()
    }
    rng = np.random.default_rng(1)
    all_samples = [*cohort.samples, *(sample for sample in cohort.set_aside if sample.facts.problem)]
    for patient_count in PATIENT_COUNTS:
        flagged = defaultdict(list)
        for _ in range(_DRAW_COUNT):
            training_patients = set(
                rng.choice(np.unique([sample.patient for sample in all_samples]), patient_count, replace=False)
            )
            detector = OutOfDistributionDetector.from_cohort(
                dataclasses.replace(
                    cohort, samples=[sample for sample in cohort.samples if sample.patient in training_patients]
                )
            )
            held_out = [sample for sample in all_samples if sample.patient not in training_patients]
            for kind, samples in {"new": held_out, **invalid_samples}.items():
                flagged[kind] += [detector.describe_anomaly(sample) is not None for sample in samples]
        flag_rates = {kind: float(np.mean(flags)) for kind, flags in flagged.items()}
        false_positive_rate, worst_kind = flag_rates.pop("new"), min(flag_rates, key=flag_rates.__getitem__)
        true_positive_rate = np.mean([flag for kind in invalid_samples for flag in flagged[kind]])
        yield format_row(
            name,
            patient_count,
            f"{false_positive_rate:.1%}",
            f"{true_positive_rate:.1%}",
            f"{worst_kind}, {flag_rates[worst_kind]:.0%}",
        )


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        dmr_ir, plantar = extract_dataset("dmr_ir", directory), extract_dataset("plantar", directory)
        if not (dmr_ir and plantar):
            return
        torsos = [read_thermogram(path).pixels for path in sorted(dmr_ir.rglob("*.txt"))[::7]]
        feet = [read_thermogram(path).pixels for path in sorted(plantar.rglob("*.csv"))[5::14]]
        scene = {"FLIR scene": [read_thermogram(REAL_DATA / "flir/IR_2412.jpg").pixels]}
        yield format_header(
            "Trained on", "Patients", "New patients flagged", "Invalid inputs flagged", "Least flagged kind"
        )
        for name, source, inputs_by_kind in (
            ("`dmr_ir`", Folder(root=dmr_ir), create_invalid_inputs(torsos, feet, is_torso=True)),
            (
                "`dmr_ir`, whole body",
                Folder(root=dmr_ir, **_WHOLE_BODY_SETTINGS),
                create_invalid_inputs(torsos, feet, is_torso=True),
            ),
            (
                "`plantar`",
                Folder(root=plantar, positive="DM Group"),
                create_invalid_inputs(feet, torsos, is_torso=False),
            ),
        ):
            yield from _measure_flag_rates(name, build_cohort(source), inputs_by_kind | scene, directory)
