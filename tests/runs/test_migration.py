"""Runs that earlier releases wrote, from make_format_1.py and make_format_2.py."""

import json
import tarfile
from pathlib import Path

import pytest

import thermocnn
from thermocnn.utils.files import read_csv

from ..helpers import get_error_message, read_metrics, run_command

FORMATS = [1, 2]


@pytest.fixture
def extract_fixture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def extract(version):
        with tarfile.open(Path(__file__).with_name(f"format_{version}.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
        return json.loads(Path("expected.json").read_text())

    return extract


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}


@pytest.mark.parametrize("version", FORMATS)
def test_stored_models_predict_the_released_scores_and_stay_unchanged(extract_fixture, version):
    expected, contents = extract_fixture(version), read_files()
    for name, score in expected["scores"].items():
        (prediction,) = thermocnn.load(name, allow=["tests"]).predict(expected["inputs"][name])
        assert prediction.score == pytest.approx(score, abs=1e-5), name
    assert read_files() == contents


@pytest.mark.parametrize("name", ["cnn", "ltr", "nested", "evaluation"])
def test_format_1_reports_the_released_metrics(extract_fixture, name):
    extract_fixture(1)
    run = Path(name)
    expected, table = read_metrics(run), (run / "predictions.csv").read_bytes()
    run_command("report", run)
    assert (run / "predictions.csv").read_bytes() == table
    for metric in ("auc", "sensitivity", "specificity", "mcc"):
        assert read_metrics(run)["patient"][metric]["mean"] == pytest.approx(expected["patient"][metric]["mean"])
    assert "It trained with AdamW" in (run / "report.html").read_text()


@pytest.mark.parametrize("name", ["cnn", "ltr", "crsvm", "nested", "evaluation"])
def test_format_2_reports_the_released_metrics(extract_fixture, name):
    extract_fixture(2)
    run = Path(name)
    expected, contents = read_metrics(run), {"predictions.csv": (run / "predictions.csv").read_bytes()}
    run_command("report", run)
    assert {file: (run / file).read_bytes() for file in contents} == contents
    for metric in ("auc", "sensitivity", "specificity", "mcc"):
        assert read_metrics(run)["patient"][metric]["mean"] == pytest.approx(expected["patient"][metric]["mean"])


@pytest.mark.parametrize("version", FORMATS)
def test_stored_checks_report_and_stored_runs_compare(extract_fixture, version):
    extract_fixture(version)
    expected = {row["control"] for row in read_csv(Path("check/controls.csv")) if row["auc"]}
    Path("check/controls.csv").unlink()
    run_command("report", "check")
    assert expected and expected <= {row["control"] for row in read_csv(Path("check/controls.csv")) if row["auc"]}
    run_command("compare", "cnn", "ltr", "nested", "--out", "compared")
    assert len(read_csv(Path("compared/pairs.csv"))) == 3


def test_format_1_run_is_not_continued_or_modified(extract_fixture):
    expected, contents = extract_fixture(1), read_files()
    message = get_error_message(*expected["commands"]["cnn"], "out=unfinished")
    assert "format 1" in message and "out=" in message
    assert read_files() == contents


def test_format_2_run_is_not_continued(extract_fixture):
    expected, contents = extract_fixture(2), read_files()
    assert "format 2" in get_error_message(*expected["commands"]["cnn"], "out=cnn", "cv.repeats=2")
    assert read_files().items() >= contents.items()
