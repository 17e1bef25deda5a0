"""Near duplicates merge their patient ids, and different patients are never merged."""

import cv2
import numpy as np
import pytest
from matplotlib import colormaps
from scipy.ndimage import gaussian_filter, minimum_filter

from benchmarks.copies import (
    DATASET_PATTERNS,
    augment_image,
    build_per_file_cohort,
    convert_to_gray,
    parse_patient_id,
    read_image,
    save_as_figure,
    save_image,
)
from thermocnn.cohort.duplicates.deduplication import TrainingSampleIndex
from thermocnn.cohort.fingerprints import compute_fingerprint
from thermocnn.cohort.frames import crop_frames, resize_frames
from thermocnn.runs.folds import TEST
from thermocnn.study.splits import KFold

from ...helpers import build_test_cohort, save_matrix, simulate_torso, write_class_directories


def create_sample_path(root, patient, duplicate_index=0, suffix=".jpg"):
    path = root / ("healthy", "sick")[patient % 2] / f"x{100 * patient + duplicate_index}{suffix}"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def get_true_ids(samples):
    return [int(sample.entry.files[0].stem[1:]) // 100 for sample in samples]


def assert_grouped_by_patient(cohort, patient_count):
    assert len(set(zip(cohort.patients, get_true_ids(cohort.samples), strict=True))) == patient_count
    assert len(set(cohort.patients)) == patient_count


def create_training_index(cohort):
    samples = cohort.samples
    fingerprints = {key: np.stack([sample.fingerprint[key] for sample in samples]) for key in samples[0].fingerprint}
    return TrainingSampleIndex(
        [sample.name for sample in samples], [sample.facts.frame_digests for sample in samples], fingerprints
    )


def rotate_image(values, degrees, zoom=1.0):
    height, width = values.shape
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, zoom)
    return cv2.warpAffine(values, matrix, (width, height), borderValue=21)


TRANSFORMS = [
    lambda values: rotate_image(values, 5),
    lambda values: rotate_image(values, 0, 1.1),
    lambda values: rotate_image(values, 137, 0.8),
    np.rot90,
    lambda values: values[::-1, ::-1],
    lambda values: values[::-1],
    lambda values: values[20:, 30:] + 1.5,
    lambda values: cv2.resize(values, (100, 200)),
]


def test_augmented_duplicates_stay_in_one_fold(tmp_path):
    rng = np.random.default_rng(0)
    for patient in range(8):
        image = convert_to_gray(simulate_torso(patient, height=160))
        for duplicate_index in range(4):
            save_image(create_sample_path(tmp_path, patient, duplicate_index), augment_image(image, rng), 80)
    cohort = build_per_file_cohort(tmp_path)
    assert_grouped_by_patient(cohort, 8)
    true_ids = np.array(get_true_ids(cohort.samples))
    for roles in KFold(repeats=2, folds=4).split(cohort.patients, cohort.labels, 0).values():
        assert not set(true_ids[roles == TEST]) & set(true_ids[roles != TEST])
    assert [len(issue.samples) for issue in cohort.findings if issue.kind == "near copy"] == [4] * 8
    assert any("32 ids are at most 8 patients" in issue.message for issue in cohort.findings)


def test_training_index_finds_transformed_duplicates(tmp_path):
    for patient, transform in enumerate(TRANSFORMS):
        np.save(create_sample_path(tmp_path / "old", patient, 0, ".npy"), simulate_torso(patient, height=120))
        np.save(
            create_sample_path(tmp_path / "new", patient, 1, ".npy"), transform(simulate_torso(patient, height=120))
        )
        np.save(create_sample_path(tmp_path / "new", patient + 10, 0, ".npy"), simulate_torso(patient + 10, height=120))
    index, new_samples = (
        create_training_index(build_per_file_cohort(tmp_path / "old")),
        build_per_file_cohort(tmp_path / "new").samples,
    )
    expected = [
        f"{sample.entry.class_name}/x{100 * patient_id}.npy" if patient_id < 10 else None
        for sample, patient_id in zip(new_samples, get_true_ids(new_samples), strict=True)
    ]
    assert len(new_samples) == 16
    assert index.find_originals(new_samples) == expected
    assert index.find_originals(new_samples) == expected


def test_recolored_duplicates_are_detected(tmp_path):
    for patient in range(4):
        image = convert_to_gray(simulate_torso(patient, height=120))
        save_image(create_sample_path(tmp_path, patient), image)
        for duplicate_index, palette in enumerate(("inferno", "hot", "gray_r"), 1):
            save_image(
                create_sample_path(tmp_path, patient, duplicate_index, ".png"),
                colormaps[palette](np.rot90(image, duplicate_index), bytes=True)[..., :3],
            )
    assert_grouped_by_patient(build_per_file_cohort(tmp_path), 4)


def test_shared_axes_colorbar_and_text_do_not_merge_patients(tmp_path):
    for patient in range(6):
        save_as_figure(create_sample_path(tmp_path, patient, 0, ".png"), simulate_torso(patient, height=120))
    colorbar = np.linspace(255, 0, 120).astype(np.uint8)[:, None]
    for patient in range(6, 12):
        canvas = np.full((220, 300), 255, np.uint8)
        canvas[50:170, 40:200], canvas[50:170, 230:245] = convert_to_gray(simulate_torso(patient, height=120)), colorbar
        save_image(
            create_sample_path(tmp_path, patient), cv2.putText(canvas, "Clinic 7, 20-38 C", (30, 30), 0, 0.7, 0, 2)
        )
    assert_grouped_by_patient(build_per_file_cohort(tmp_path), 12)


@pytest.mark.parametrize("height", [32, 48])
def test_low_resolution_phantoms_are_not_merged(height):
    cohort = build_test_cohort("data.patients=120", f"data.height={height}", "data.size=16", "data.region=body")
    assert (len(set(cohort.patients)), cohort.excluded) == (120, [])


def test_fixed_pattern_noise_does_not_merge_patients(tmp_path):
    rng = np.random.default_rng(0)
    pattern = gaussian_filter(rng.normal(0, 0.45, (120, 160)), 1.2)
    for patient in range(10):
        skin = 32 + gaussian_filter(rng.normal(0, 15, pattern.shape), 9)
        np.save(create_sample_path(tmp_path, patient, 0, ".npy"), skin + pattern + rng.normal(0, 0.04, pattern.shape))
    np.save(create_sample_path(tmp_path, 9, 1, ".npy"), (skin + pattern)[:, ::-1])
    assert_grouped_by_patient(build_per_file_cohort(tmp_path), 10)


def test_similar_visits_with_different_labels_are_kept_as_one_patient(tmp_path):
    write_class_directories(tmp_path)
    first_visit = simulate_torso(9, height=120)
    save_matrix(tmp_path / "healthy/p9/visit1.txt", first_visit)
    save_matrix(tmp_path / "sick/p9/visit2.txt", first_visit + np.random.default_rng(0).normal(0, 0.02, (120, 160)))
    cohort = build_test_cohort("data=folder", f"data.root={tmp_path}", "data.size=32")
    assert cohort.labels[cohort.patients == "p9"].tolist() == [0, 1]


def test_only_identical_images_are_excluded_as_label_conflicts(tmp_path):
    for patient in range(4):
        np.save(create_sample_path(tmp_path, patient, 0, ".npy"), simulate_torso(patient, height=120))
    np.save(tmp_path / "sick/x1.npy", rotate_image(simulate_torso(0, height=120), 30))
    noise = gaussian_filter(
        np.random.default_rng(0).normal(0, 0.5, (120, 160)), 1.5
    )  # simulates a later image of the same patient
    np.save(tmp_path / "sick/x201.npy", simulate_torso(2, height=120) + noise)
    cohort = build_per_file_cohort(tmp_path)
    assert [exclusion.sample for exclusion in cohort.excluded] == ["healthy/x0.npy", "sick/x1.npy"]
    assert [sample.name for sample in cohort.set_aside] == ["healthy/x0.npy", "sick/x1.npy"]  # for the report to show
    assert_grouped_by_patient(cohort, 3)
    samples_by_kind = {issue.kind: issue.samples for issue in cohort.findings}
    assert samples_by_kind["label conflict"] == ("healthy/x0.npy", "sick/x1.npy")
    assert samples_by_kind["near copy"] == ("healthy/x200.npy", "sick/x201.npy")


def compute_legacy_pattern(values):
    """Compute the `pattern` fingerprint of version 0.1 with SciPy's filters."""
    small = resize_frames(crop_frames(values[None, ..., None], values[None] > 27), 64, 64)[0, ..., 0]
    mask = np.float32(~np.isnan(small))
    fine, coarse = (
        gaussian_filter(np.nan_to_num(small), sample) / gaussian_filter(mask, sample).clip(1e-3) for sample in (1, 1.3)
    )
    interior = minimum_filter(mask, 11, mode="constant") > 0
    median_amplitude = np.median(abs(fine - coarse)[interior])
    band = ((fine - coarse) * interior).clip(-median_amplitude, median_amplitude)
    return np.float16(band / np.linalg.norm(band))


def test_version_0_1_patterns_match_mirrored_and_resized_duplicates(tmp_path):
    frames = [simulate_torso(patient, height=120) for patient in range(4)]
    index = TrainingSampleIndex(
        list("abcd"), [[]] * 4, {"pattern": np.stack([compute_legacy_pattern(matrix) for matrix in frames])}
    )
    for patient, values in enumerate(
        [frames[0][:, ::-1], cv2.resize(frames[1], (240, 180)), simulate_torso(9, height=120)]
    ):
        np.save(create_sample_path(tmp_path, patient, 0, ".npy"), values)
    assert index.find_originals(build_per_file_cohort(tmp_path).samples) == ["a", None, "b"]


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 50_000), (3, 9_000), (200, 1), (300, 300)])
@pytest.mark.parametrize("std", [0, 1])
def test_fingerprint_has_fixed_shape_and_bounded_size(shape, std):
    frame = np.float32(np.random.default_rng(0).normal(30, std, (*shape, 1)))
    fingerprints, expected = (
        compute_fingerprint(matrix, matrix[..., 0] > 0) for matrix in (frame, simulate_torso(0)[..., None])
    )
    assert {key: (a.shape, a.dtype) for key, a in fingerprints.items()} == {
        k: (a.shape, a.dtype) for k, a in expected.items()
    }
    assert sum(array.nbytes for array in fingerprints.values()) < 18_000


@pytest.mark.parametrize("name", DATASET_PATTERNS)
@pytest.mark.slow
def test_augmented_duplicates_of_real_frames_are_detected(real, tmp_path, name):
    files = list(
        {parse_patient_id(file.name): file for file in sorted(real(name).rglob(DATASET_PATTERNS[name]))}.values()
    )[5::3][:12]
    rng = np.random.default_rng(0)
    for patient, file in enumerate(files):
        image = read_image(file)
        save_image(create_sample_path(tmp_path, patient), image)
        save_image(create_sample_path(tmp_path, patient, 1), augment_image(image, rng), 80)
    cohort = build_per_file_cohort(tmp_path)
    patients = set(zip(cohort.patients, get_true_ids(cohort.samples), strict=True))
    assert len(patients) == len(set(cohort.patients)) <= 13  # no false merges, and at most one missed duplicate
