"""Conversion of typed results to and from metrics.json."""

import json
import shutil

import pytest

from thermocnn.analysis import summary
from thermocnn.analysis.run_data import RunData
from thermocnn.runs.directory import RunDirectory


def test_load_summary_round_trips_metrics_json(clinical_run, monkeypatch):
    expected = summary.summarize_run(run := RunData(clinical_run))
    monkeypatch.delattr(summary, "summarize_run")  # loading must not fall back to recomputation
    loaded = summary.load_summary(run)
    assert loaded == expected
    assert json.dumps(loaded.to_dict(), indent=2) == (run.path / "metrics.json").read_text()


@pytest.mark.parametrize("changes", [{"patient": None}, {"controls": [{}]}, {"folds": {}, "threshold": 0.1}])
def test_load_summary_recomputes_invalid_or_stale_metrics_json(clinical_run, tmp_path, changes):
    path = shutil.copytree(clinical_run.path, tmp_path / "run")
    (path / "metrics.json").write_text(json.dumps(clinical_run.metrics | changes))
    assert summary.load_summary(RunData(RunDirectory(path))).to_dict() == clinical_run.metrics


def test_public_metrics_contain_only_json_types(clinical_run):
    assert repr(clinical_run.metrics) == repr(json.loads((clinical_run.path / "metrics.json").read_text()))
