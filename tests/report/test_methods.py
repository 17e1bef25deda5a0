"""The methods paragraph."""

import re

from ..helpers import train_study
from .helpers import FAST_OVERRIDES, ParsedPage


def test_methods_state_exclusions_selection_and_protocol(edge_case_directory):
    text = (edge_case_directory / "run/methods.txt").read_text(encoding="utf-8")
    assert "Of 14 files found, 3 were excluded, for these reasons: " in text
    assert "selected on this cohort" in text
    assert "2 repeats of 2-fold" in text
    assert text.strip() in ParsedPage(edge_case_directory / "run/report.html").text


def test_nested_study_is_named_as_a_selection(tmp_path):
    nested = ["cv=nested", "cv.inner_folds=2", "cv.candidates=model=nbc,crsvm"]
    run = train_study(tmp_path, *FAST_OVERRIDES[1:], *nested, "data.patients=16", "data.height=48")
    text = (run / "methods.txt").read_text(encoding="utf-8")
    assert re.search(r"The model selected in \d of 2 folds was (nbc|crsvm)", text)
    assert "cnn_bder" not in text
    assert "nested selection (model=" in ParsedPage(run / "report.html").get_source_between("<h1>", "</h1>")
