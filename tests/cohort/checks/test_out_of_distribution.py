"""The out-of-distribution detector flags invalid inputs, and accepts held-out patients."""

import dataclasses

import numpy as np
import pytest

from benchmarks.wrong_inputs import create_invalid_inputs, preprocess_matrices
from thermocnn import read_thermogram
from thermocnn.cohort.checks.out_of_distribution import OutOfDistributionDetector

from ...helpers import build_test_cohort, simulate_torso

HELD_OUT_MATRICES = [simulate_torso(patient, height=64) for patient in range(40)]


def create_foot_matrix(patient):
    rows, columns = np.ogrid[-1:1:160j, -1:1:60j]
    temperatures = (
        31 + 2 * np.exp(-4 * (rows - 0.1 * patient) ** 2) + np.random.default_rng(patient).normal(0, 0.05, (160, 60))
    )
    return np.where(rows**2 + (columns * (1.2 + 0.3 * rows)) ** 2 < 1, temperatures, 0)


@pytest.fixture(scope="module", params=["breasts", "body"])
def cohort(request):
    return build_test_cohort("data.patients=24", "data.height=64", "data.size=32", f"data.region={request.param}")


def describe_anomalies(cohort, matrices, directory):
    # Round-trip through JSON, as in an exported model.
    serialized = OutOfDistributionDetector.from_cohort(cohort).model_dump_json()
    detector = OutOfDistributionDetector.model_validate_json(serialized)
    return [detector.describe_anomaly(sample) for sample in preprocess_matrices(cohort, matrices, directory)]


def test_held_out_patients_are_not_flagged(cohort, tmp_path):
    assert sum(map(bool, describe_anomalies(cohort, HELD_OUT_MATRICES, tmp_path))) <= 2


def test_every_kind_of_invalid_input_is_flagged(cohort, tmp_path):
    for kind, matrices in create_invalid_inputs(
        HELD_OUT_MATRICES[:12], [create_foot_matrix(patient) for patient in range(4)], is_torso=True
    ).items():
        assert all(describe_anomalies(cohort, matrices, tmp_path)), kind


def test_temperature_offset_is_flagged_only_without_relative_normalization(cohort, tmp_path):
    (reason,) = describe_anomalies(cohort, [HELD_OUT_MATRICES[0] + 5], tmp_path)
    assert reason is None if cohort.preprocessing.relative else reason.startswith("the skin is at 3")


def test_real_non_torso_images_are_flagged(cohort, real, tmp_path):
    files = [real("flir") / "IR_2412.jpg", *sorted(real("plantar").rglob("*.csv"))[::80]]
    assert all(describe_anomalies(cohort, [read_thermogram(file).pixels for file in files], tmp_path))


def test_detector_has_bounded_size_and_ignores_labels(cohort):
    relabeled = dataclasses.replace(cohort, samples=[dataclasses.replace(sample, label=0) for sample in cohort.samples])
    detector = OutOfDistributionDetector.from_cohort(cohort)
    assert detector == OutOfDistributionDetector.from_cohort(relabeled)
    assert np.shape(detector.layout.mean) == (6, 36)
    assert len(detector.model_dump_json()) < 5000


def test_small_cohort_fits_no_limits_and_flags_only_undersized_images(cohort, tmp_path):
    small_cohort = dataclasses.replace(cohort, samples=cohort.samples[:3])
    assert OutOfDistributionDetector.from_cohort(small_cohort).layout is None
    assert describe_anomalies(small_cohort, [HELD_OUT_MATRICES[0], HELD_OUT_MATRICES[0][30:32, 40:42]], tmp_path) == [
        None,
        "it has only 2×2 pixels",
    ]
