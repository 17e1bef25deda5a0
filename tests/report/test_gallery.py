"""The thumbnails in the report."""

import html
import re
import shutil

import pandas as pd

from thermocnn.report import gallery
from thermocnn.report.publish import publish_run
from thermocnn.runs.directory import RunDirectory

from .helpers import ParsedPage


def test_misclassified_patients_have_label_prediction_and_attribution_maps(cnn_run):
    predictions = pd.read_csv(cnn_run / "predictions.csv")
    patients = predictions.groupby(["patient", "repeat"])[["label", "score"]].mean()
    error_counts = ((patients.score >= 0.5) != patients.label).groupby("patient").sum()
    section, listed_ids = ParsedPage(cnn_run / "report.html").get_source_between('id="misclassified"', "<h2"), []
    for article in section.split("<article")[1:]:
        listed_ids.append(patient_id := re.search("<b>(.*?)</b>", article)[1])
        rows = predictions[predictions.patient == patient_id]
        actual, predicted = ("sick", "healthy") if rows.label.iloc[0] else ("healthy", "sick")
        error_count = error_counts[patient_id]
        assert (
            f"labelled <b>{actual}</b>, predicted <b>{predicted}</b> (misclassified in {error_count} of 3 repeats)"
            in article
        )
        assert f"Score for sick: {rows.score.mean():.2f}" in article
        assert article.count("The model's map") == rows["sample"].nunique()
    assert sorted(listed_ids) == sorted(error_counts.index[error_counts > 0]) != []
    assert error_counts[listed_ids].is_monotonic_decreasing


def test_thumbnails_beyond_size_budget_are_omitted_with_notice(cnn_run, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "_SIZE_BUDGET", 20_000)
    publish_run(RunDirectory(shutil.copytree(cnn_run, tmp_path / "run")), write_paper_files=False)
    page = ParsedPage(tmp_path / "run/report.html")
    assert 20_000 <= sum(len(link) for link in page.links if link.startswith("data:image/png")) < 35_000
    assert "omitted, to limit this file" in page.text


def test_check_report_shows_every_region_least_confident_first(edge_case_directory, tmp_path, monkeypatch):
    run = shutil.copytree(edge_case_directory / "check", tmp_path / "check")
    section = ParsedPage(run / "report.html").get_source_between('id="regions"', "<h2")
    names, confidences = zip(*re.findall(r"</b> (.*?) · ([01]\.\d\d)", section), strict=True)
    assert set(map(html.unescape, names)) >= set(pd.read_csv(run / "cohort.csv")["sample"].str.removeprefix("'"))
    assert list(confidences) == sorted(confidences)
    assert section.count('<path d="M') == len(names) - section.count("excluded:")

    monkeypatch.setattr(gallery, "_SIZE_BUDGET", 5_000)
    publish_run(RunDirectory(run), write_paper_files=False)
    assert 'href="regions.html"' in (run / "report.html").read_text()
    assert (run / "regions.html").read_text().count("<figure") == len(names)


def test_check_report_has_thumbnails_for_each_finding(edge_case_directory):
    section = ParsedPage(edge_case_directory / "check/report.html").get_source_between('id="findings"', "<h2")
    counts = {
        re.search("<b>(.*?)\\.", article)[1]: article.count("<figure") for article in section.split("<article")[1:]
    }
    assert (counts["Copy"], counts["Label conflict"], counts["Flat"]) == (2, 2, 1)
