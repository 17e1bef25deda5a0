"""manifest.csv lists every file, and gives the same cohort when it is passed back, also after Excel has saved it."""

import csv
import datetime
import random
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from thermocnn.cohort.exclusions import ClassExclusions, check_exclusion_bias
from thermocnn.errors import UserError
from thermocnn.utils.files import read_csv

from ..helpers import build_test_cohort, get_error_message, read_scores, save_matrix, simulate_torso, train_study
from .sources.test_sources import create_segmented_dataset

ID_FORMATS = ["{n:03d}", "0{k}-{n:02d}", "MAR{n}", "{n}e5", "12345678901234{n:02d}", "José {n}", "={n}", "p{n}"]
EXTRA_FILES = [".DS_Store", "notes.docx", "README.md", "x/Thumbs.db", "outside.npy", "unknown/u1/f.npy"]


def load_cohort(source, root, *overrides):
    return build_test_cohort(f"data={source}", f"data.root={root}", "data.size=16", *overrides)


def write_random_tree(root, rng):
    """Write 8 patients with both sides, duplicates, masks and unrelated files. Return the settings for the tree."""
    id_format, class_names = rng.choice(ID_FORMATS), rng.choice([("healthy", "sick"), ("no_mask", "1-2")])
    for n in range(8):
        directory = root / class_names[n % 2] / id_format.format(n=n + 1, k=n % 3)
        for index, name in enumerate(("left_thumb", f"R_2020-0{n + 1}-03")):
            is_duplicate = (n, index) == (2, 1)
            save_matrix(directory / f"{name}.txt", simulate_torso(0 if is_duplicate else n + 8 * index, height=32))
    Image.new("L", (8, 8)).save(directory / "outline_mask.png")
    for name in rng.sample(EXTRA_FILES, 4):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"\0")
    excluded_id = id_format.format(n=4, k=0)
    return [f"data.positive='{class_names[1]}'", r"data.patient='([^/]+)/[^/]+$'", f"data.exclude=['{excluded_id}']"]


def save_like_excel(path):
    """Rewrite a CSV file as Excel does in a European locale, converting all text that resembles a number or date."""

    def convert(text):
        if re.fullmatch(r"-?\d+(\.\d+)?(e\d+)?", text):
            return f"{float(text):.11G}".replace(".", ",")
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return datetime.date.fromisoformat(text).strftime("%d/%m/%Y")
        if re.fullmatch(r"\d+-\d+|MAR\d+", text):
            return "01-Mar"
        return "#NAME?" if text.startswith("=") else text

    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *([*map(convert, row)] for row in reversed(rows))])


def assert_equal_cohorts(actual, expected):
    assert (actual.fingerprint, actual.class_names) == (expected.fingerprint, expected.class_names)
    assert actual.preprocessing == expected.preprocessing
    assert actual.exclusion_counts == expected.exclusion_counts
    for first, second in zip(actual.samples, expected.samples, strict=True):
        assert (first.entry.side, first.entry.covariates) == (second.entry.side, second.entry.covariates)
        np.testing.assert_array_equal(first.pixels, second.pixels)


@pytest.mark.parametrize("seed", range(8))
def test_manifest_lists_each_file_once_and_reproduces_the_cohort(tmp_path, seed):
    root, path = tmp_path / "data", tmp_path / "out/manifest.csv"
    cohort = load_cohort("folder", root, *write_random_tree(root, random.Random(seed)))
    cohort.manifest.write(path)
    rows = read_csv(path)
    assert sorted(Path(row["path"]) for row in rows) == sorted(filter(Path.is_file, root.rglob("*")))
    assert all(bool(row["reason"]) == (row["include"] == "no") for row in rows)
    assert {row["side"] for row in rows if row["include"] == "yes"} == {"left", "right"}
    assert (len(cohort.samples), len(set(cohort.patients))) == (13, 6)
    assert_equal_cohorts(load_cohort("table", path), cohort)
    save_like_excel(path)
    assert_equal_cohorts(load_cohort("table", path), cohort)


def test_manifest_reproduces_sequences_with_masks(tmp_path):
    root = create_segmented_dataset(tmp_path / "data", [("dir", "esq")] * 2)
    settings = ["data.kind=sequences", "data.frames=3"]
    cohort = load_cohort("dmr_ir", root, *settings)
    cohort.manifest.write(tmp_path / "manifest.csv")
    assert_equal_cohorts(load_cohort("table", tmp_path / "manifest.csv", *settings), cohort)


def test_round_trip_gives_identical_predictions(tmp_path):
    study = ["model=classical", "cv.repeats=1", "cv.folds=2", "data.size=16", "reporter=tests.helpers.ScoreReporter"]
    settings = write_random_tree(tmp_path / "data", random.Random(1))
    run = train_study(tmp_path / "first", "data=folder", f"data.root={tmp_path / 'data'}", *settings, *study)
    save_like_excel(run / "manifest.csv")
    second_run = train_study(tmp_path / "second", "data=table", f"data.root={run / 'manifest.csv'}", *study)
    assert read_scores(second_run) == read_scores(run)


def test_edits_overrule_inference_and_are_never_overwritten(tmp_path):
    root, path = tmp_path / "data", tmp_path / "manifest.csv"
    manifest = load_cohort("folder", root, *write_random_tree(root, random.Random(0))).manifest
    manifest.write(path)
    edited = re.sub(r"txt,[^,]*(.*),no,copy of [^,]*,", r"txt,other\1,yes,,", path.read_text("utf-8-sig"))
    path.write_text(edited, "utf-8")
    cohort = load_cohort("table", path)
    assert (len(cohort.samples), len(set(cohort.patients))) == (14, 7)
    assert "patient rule" in {issue.kind for issue in cohort.findings}
    cohort.manifest.write(path, source_path=path)
    manifest.write(path)
    assert [file.read_text("utf-8") for file in tmp_path.glob("manifest-edited-*.csv")] == [edited]
    path.write_text(edited.replace(",yes,", ",maybe,", 1), "utf-8")
    with pytest.raises(UserError, match="include"):
        load_cohort("table", path)


def test_check_stops_with_a_manifest_for_each_reading(tmp_path):
    for site, subject in np.ndindex(4, 3):
        directory = tmp_path / "data" / ("healthy", "sick")[site % 2] / f"0{site}-0{subject}"
        save_matrix(directory / "foot.txt", simulate_torso(3 * site + subject, height=32))
    message = get_error_message("check", "data=folder", f"data.root={tmp_path / 'data'}", f"out={tmp_path / 'out'}")
    paths = re.findall(r"data.root=(\S+)", message)
    assert [len(set(load_cohort("table", path).patients)) for path in paths] == [12, 4, 3]


def test_exclusion_that_depends_on_the_class_is_reported():
    excluded_patients = "data.exclude=[S00?1,S00?3,S00?5]"
    cohort = build_test_cohort("data.patients=40", "data.height=32", "data.size=16", excluded_patients)
    assert [count[2:] for count in cohort.exclusion_counts] == [(0, 0, 20), (12, 12, 20)]
    assert "exclusion_bias" in {issue.kind for issue in cohort.findings}
    assert not list(check_exclusion_bias([ClassExclusions("a", 6, 6, 6, 20), ClassExclusions("b", 5, 5, 5, 20)]))


def test_exclude_matches_patient_ids_and_unmatched_patterns_precede_other_errors(tmp_path):
    root = create_segmented_dataset(tmp_path, [()] * 2)
    next(root.rglob("PAC_62_DN3.txt")).unlink()
    assert (
        len(load_cohort("dmr_ir", root, "data.kind=sequences", "data.frames=2", "data.exclude=[PAC_62]").samples) == 9
    )
    with pytest.raises(UserError, match=r"(?s)^data.exclude.*PAC_6'.*PAC_62"):
        load_cohort("dmr_ir", root, "data.kind=sequences", "data.exclude=[PAC_6]")
