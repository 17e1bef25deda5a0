"""`build_cohort`: preprocessing, deduplication, quality checks and caching."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from thermocnn import read_thermogram
from thermocnn.cohort.cache import load_or_compute
from thermocnn.cohort.phantom import simulate_visit
from thermocnn.cohort.regions.body import find_body
from thermocnn.utils.files import read_csv

from ..helpers import (
    TINY,
    build_test_cohort,
    get_error_message,
    run_command,
    save_matrix,
    simulate_torso,
    train_study,
    write_class_directories,
)


def load_cohort(root, *overrides):
    return build_test_cohort("data=folder", f"data.root={root}", "data.size=32", *overrides)


def get_issue_messages(cohort, kind):
    return [issue.message for issue in cohort.findings if issue.kind == kind]


def test_find_body_fills_mask_holes():
    exam = simulate_visit((0, 1), 1, 3, 0, 0, 1, 120)
    exam.frames[0, 90:96, 77:83] = 21  # a marker
    mask = find_body(exam.frames[0, ..., None]).mask
    assert mask[90:96, 77:83].all()
    assert (mask != exam.body).mean() < 0.01


def test_phantom_lesion_mask_contains_temperature_peak():
    healthy, sick = (simulate_visit((0, 1), 1, lesion, 0, 0, 1, 120) for lesion in (0, 3))
    temperature_difference = (sick.frames - healthy.frames)[0]
    assert not healthy.lesion_mask.any()
    assert sick.lesion_mask.ravel()[temperature_difference.argmax()]
    assert 0.6 * sick.lesion_strength < temperature_difference.max() <= sick.lesion_strength + 0.02


def test_temperatures_are_not_rescaled_and_background_is_masked(tmp_path):
    values = simulate_torso(0)
    save_matrix(tmp_path / "healthy/a/x.txt", values)
    save_matrix(tmp_path / "sick/b/x.txt", simulate_torso(1))
    before = load_cohort(tmp_path, "data.region=body").samples[0].pixels
    save_matrix(tmp_path / "healthy/a/x.txt", values + 2)
    np.testing.assert_allclose(load_cohort(tmp_path, "data.region=body").samples[0].pixels, before + 2, atol=1e-4)
    assert 0.1 < np.isnan(before).mean() < 0.6
    assert np.nanmin(before) > 25


def test_exact_duplicates_and_label_conflicts_are_excluded(tmp_path):
    write_class_directories(tmp_path)
    save_matrix(tmp_path / "healthy/q20/again.csv", simulate_torso(0), ";")
    save_matrix(tmp_path / "healthy/q20/other.csv", simulate_torso(20))
    save_matrix(tmp_path / "healthy/q21/front.txt", simulate_torso(1))
    cohort = load_cohort(tmp_path)
    assert [exclusion.sample for exclusion in cohort.excluded] == [
        "healthy/q20/again.csv",
        "healthy/q21/front.txt",
        "sick/p1/front.txt",
    ]
    assert {sample.name: sample.patient for sample in cohort.samples}["healthy/q20/other.csv"] == "p0"


def generate_near_duplicates(values):
    height, width = values.shape
    has_background = (values == 0).any()
    for index, scale in enumerate((0.5, 0.8, 1.5)):
        size = (round(width * scale), round(height * scale))
        resized = cv2.resize(values, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        if has_background and index:  # simulate mask-aware resizing
            resized = np.where(cv2.resize(np.float32(values > 0), size) > 0.99, resized, 0)
        yield resized
    yield values[:, ::-1]
    yield values.round(1)


@pytest.mark.parametrize(("name", "pattern"), [("dmr_ir", "*.txt"), ("plantar", "*.csv")])
@pytest.mark.slow
def test_near_duplicates_of_real_matrices_merge_patient_ids(real, tmp_path, name, pattern):
    for index, path in enumerate(sorted(real(name).rglob(pattern))[7::29]):
        values, directory = read_thermogram(path).pixels, tmp_path / ("healthy", "sick")[index % 2]
        for variant, duplicate in enumerate([values, *generate_near_duplicates(values)]):
            (directory / f"p{index}v{variant}").mkdir(parents=True)
            np.save(directory / f"p{index}v{variant}/x.npy", duplicate)
    cohort = load_cohort(tmp_path, "data.merge_ids=false")
    assert all(sample.patient == sample.entry.patient.partition("v")[0] + "v0" for sample in cohort.samples)


@pytest.mark.slow
def test_reencoded_real_images_merge_patient_ids(real, tmp_path):
    for index, path in enumerate(sorted(real("palette").rglob("*.jpg"))[::13]):
        image = Image.open(path)
        smaller = image.resize((image.width * 2 // 3, image.height * 2 // 3))
        for variant, duplicate in enumerate([image, smaller, image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]):
            directory = tmp_path / ("healthy", "sick")[index % 2] / f"p{index}v{variant}"
            directory.mkdir(parents=True)
            duplicate.save(directory / "x.jpg", quality=95 - 15 * variant)
    assert all(
        sample.patient == sample.entry.patient.partition("v")[0] + "v0"
        for sample in load_cohort(tmp_path, "data.merge_ids=false").samples
    )


def test_blurred_flat_and_unusually_sized_frames_are_reported(tmp_path):
    write_class_directories(tmp_path, 5)
    save_matrix(tmp_path / "sick/blur/x.txt", cv2.GaussianBlur(simulate_torso(30), (0, 0), 4))
    save_matrix(tmp_path / "sick/flat/x.txt", np.full((48, 64), 31))
    save_matrix(tmp_path / "sick/odd/x.txt", simulate_torso(31, height=60))
    cohort = load_cohort(tmp_path, "data.region=body")
    for kind, name in (("blurred", "blur"), ("flat", "flat"), ("odd size", "odd")):
        assert [message.split()[0] for message in get_issue_messages(cohort, kind)] == [f"sick/{name}/x.txt"]


def test_one_cause_in_many_files_is_one_error_with_a_count(tmp_path):
    for path in write_class_directories(tmp_path, 6).rglob("*.txt"):
        path.write_bytes(b"")
    message = get_error_message("check", "data=folder", f"data.root={tmp_path}", f"out={tmp_path / 'out'}")
    assert len(message.splitlines()) == 3
    assert "11 more" in message


def test_cache_is_keyed_by_content_and_recovers_from_corruption(tmp_path, monkeypatch):
    monkeypatch.setenv("THERMOCNN_CACHE", str(tmp_path / "cache"))
    root = write_class_directories(tmp_path / "data")
    expected = [sample.pixels for sample in load_cohort(root).samples]
    truncated_file, corrupted_file, *_ = sorted((tmp_path / "cache").iterdir())
    truncated_file.write_bytes(truncated_file.read_bytes()[:900])
    corrupted_file.write_bytes(corrupted_file.read_bytes()[:-3000] + b"\1" * 3000)
    np.testing.assert_equal([sample.pixels for sample in load_cohort(root).samples], expected)

    with monkeypatch.context() as patched:
        patched.setattr("thermocnn.cohort.preprocessing.preprocessor.Preprocessor._compute_cache_item", None)
        assert len(load_cohort(shutil.copytree(root, tmp_path / "moved")).samples) == 8
    file = root / "healthy/p0/front.txt"
    shutil.copystat(shutil.copy2(file, tmp_path / "old"), save_matrix(file, simulate_torso(50)))  # equal size and time
    assert not np.array_equal(load_cohort(root).samples[0].pixels, expected[0], equal_nan=True)


def test_cache_recomputes_an_item_with_any_changed_header_byte(tmp_path, monkeypatch):
    monkeypatch.setenv("THERMOCNN_CACHE", str(tmp_path))
    item = {"pixels": np.arange(6, dtype=np.float32).reshape(2, 3)}, {"unit": "celsius"}
    load_or_compute("key", lambda: item)
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    for index in range(8 + int.from_bytes(content[:8], "little")):
        path.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        np.testing.assert_equal(load_or_compute("key", lambda: item), item)


def test_cache_evicts_other_code_versions_and_old_items_but_no_other_files(tmp_path, monkeypatch):
    monkeypatch.setenv("THERMOCNN_CACHE", str(tmp_path))
    monkeypatch.setenv("THERMOCNN_CACHE_GB", "0.000035")
    for name in (f"{'0' * 64}.safetensors", "model.safetensors"):
        (tmp_path / name).touch()
    for index in range(6):
        load_or_compute(index, lambda: ({"values": np.zeros(10_000, np.uint8)}, {}))
    assert len(list(tmp_path.iterdir())) == 4
    assert (tmp_path / "model.safetensors").exists()


def test_check_writes_outputs_and_does_not_overwrite_a_study(tmp_path, capsys):
    data = ["data=folder", f"data.root={write_class_directories(tmp_path / 'data')}"]
    run_command("check", *data, f"out={tmp_path / 'out'}")
    assert "8 images of 8 patients" in capsys.readouterr().out
    assert (len(read_csv(tmp_path / "out/cohort.csv")), read_csv(tmp_path / "out/excluded.csv")) == (8, [])
    assert {row["control"] for row in read_csv(tmp_path / "out/controls.csv")} == {
        "background",
        "marker",
        "silhouette",
        "skin_temperature",
    }
    assert (tmp_path / "out/report.html").read_text().count('alt="The region"') == 8
    train_study(tmp_path / "out", *data, *TINY)
    assert str(tmp_path / "out") in get_error_message("check", *data, f"out={tmp_path / 'out'}")
