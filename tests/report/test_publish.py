"""The files that `publish_run` writes."""

import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from thermocnn.report.publish import publish_run
from thermocnn.runs.directory import RunDirectory

from ..helpers import read_metrics, run_command
from .helpers import SPECIAL_CLASS_NAMES, ParsedPage, load_events


def test_overall_and_subgroup_metrics_match_predictions_csv(cnn_run):
    table = pd.read_csv(cnn_run / "predictions.csv").merge(pd.read_csv(cnn_run / "cohort.csv")[["sample", "age"]])
    patients = table.groupby(["repeat", "patient"])[["label", "score", "age"]].mean()
    is_correct = (patients.score >= 0.5) == patients.label
    accuracy, expected_sd = read_metrics(cnn_run)["patient"]["accuracy"], is_correct.groupby("repeat").mean().std()
    assert (accuracy["mean"], accuracy["sd"]) == pytest.approx((is_correct.mean(), expected_sd))
    younger = next(row for row in read_metrics(cnn_run)["subgroups"] if row["covariate"] == "age")
    assert younger["sensitivity"]["mean"] == pytest.approx(
        is_correct[(patients.age <= patients.age.median()) & (patients.label == 1)].mean()
    )


def test_calibration_intercept_is_fitted_at_slope_one(cnn_run):
    def fit_intercept(rows):
        return optimize.brentq(
            lambda offset: (special.expit(special.logit(rows.score) + offset) - rows.label).sum(), -9, 9
        )

    expected = np.mean([fit_intercept(rows) for _, rows in pd.read_csv(cnn_run / "predictions.csv").groupby("repeat")])
    assert read_metrics(cnn_run)["image"]["calibration_intercept"]["mean"] == pytest.approx(expected, abs=1e-6)


def test_report_is_self_contained_and_can_be_rebuilt_without_images(cnn_run, tmp_path):
    page = ParsedPage(cnn_run / "report.html")
    assert all(link.startswith(("data:image/", "#")) for link in page.links)
    assert all(phrase in page.text for phrase in ("synthetic", "outside the body", "3 repeats of 2-fold"))
    copy = shutil.copytree(cnn_run, tmp_path / "copy")
    run_command("report", copy)
    assert "augmentations" in load_events(copy, "summary").Tags()["images"]
    run_command("report", copy, "--no-pictures")
    assert all(link.startswith(("data:image/svg", "#")) for link in ParsedPage(copy / "report.html").links)
    assert not any(re.search(rb"<image|/Subtype /Image", path.read_bytes()) for path in copy.glob("figures/*"))
    assert set(load_events(copy, "summary").Tags()["images"]) == {"roc", "precision_recall", "calibration", "confusion"}
    assert read_metrics(copy) == read_metrics(cnn_run)


def test_tables_and_charts_have_two_formats_and_pdfs_have_column_width(edge_case_directory):
    def get_stems(pattern):
        return {path.stem for path in edge_case_directory.glob(f"run/{pattern}")}

    expected_tables, expected_charts = (
        {"cohort", "flow", "measures", "controls"},
        {"roc", "flow", "decision_curve", "controls"},
    )
    assert get_stems("tables/*.tex") == get_stems("tables/*.csv") - {"patients"} >= expected_tables
    assert get_stems("figures/*.pdf") == get_stems("figures/*.svg") >= expected_charts
    for path in edge_case_directory.glob("run/figures/*.pdf"):
        width_in_points = float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", path.read_bytes())[1])
        assert width_in_points / 72 * 25.4 == pytest.approx(89, abs=0.1)
        assert b"/Type3" not in path.read_bytes()


def test_user_text_is_escaped_in_html_csv_and_svg(edge_case_directory):
    for path in edge_case_directory.rglob("*.html"):
        page = ParsedPage(path)
        assert page.tags.count("script") == 1
        assert "onerror" not in page.attributes
        assert all(name in page.text for name in (SPECIAL_CLASS_NAMES if path.name == "report.html" else ["<b>&$_"]))
    for path in (path for name in ("run", "check", "compared") for path in (edge_case_directory / name).rglob("*.csv")):
        assert not re.search(r'(?m)(^|,)"?[=@]', path.read_text(encoding="utf-8"))
    for path in edge_case_directory.rglob("*.svg"):
        assert not any(element.tag.endswith("script") for element in ElementTree.parse(path).iter())
    links = ParsedPage(edge_case_directory / "compared/comparison.html").links
    assert {link for link in links if not link.startswith("data:")} == {"../a%23b/report.html", "../run/report.html"}


def test_disabling_paper_files_deletes_stale_files_but_not_user_files(edge_case_directory, tmp_path):
    run = shutil.copytree(edge_case_directory / "run", tmp_path / "run")
    (run / "tables/user.tex").write_text("user content")
    publish_run(RunDirectory(run), write_paper_files=False)
    remaining = [*run.glob("tables/*"), *run.glob("figures/*.pdf"), *run.glob("*.txt")]
    assert [path.name for path in remaining] == ["user.tex"]
