"""Confounder baselines."""

import re

import pytest

from thermocnn.analysis.confounders import SkipReason
from thermocnn.utils.files import read_csv

from ..helpers import TINY, TINY_PHANTOM, run_command, save_matrix, simulate_torso, train_study


def run_check(directory, samples, *overrides):
    """Check one image per (class name, patient id) in `samples`. Return the rows of controls.csv by name."""
    for index, (class_name, patient_id) in enumerate(samples):
        save_matrix(directory / "data" / class_name / patient_id / "front.txt", simulate_torso(index))
    data = ["data=folder", f"data.root={directory / 'data'}", "data.size=32", "data.patient=folder"]
    run_command("check", *data, f"out={directory / 'check'}", *overrides)
    return {row["control"]: row for row in read_csv(directory / "check/controls.csv")}


def test_baselines_run_when_every_patient_has_both_labels(tmp_path):
    baselines = run_check(tmp_path, [(name, f"p{index}") for name in ("healthy", "sick") for index in range(6)])
    assert all(baselines[name]["auc"] for name in ("background", "silhouette", "skin_temperature"))


def test_skipped_baseline_is_listed_with_reason(tmp_path, capsys):
    samples = [("healthy", "p0"), ("healthy", "p1"), ("sick", "p2")]
    assert run_check(tmp_path / "small", samples)["silhouette"]["not_run"] == SkipReason.TOO_FEW_PATIENTS
    assert "baselines that could not run" in capsys.readouterr().out
    (tmp_path / "site.csv").write_text("patient,site\n" + "".join(f"p{index},here\n" for index in range(4)))
    baselines = run_check(tmp_path, [*samples, ("sick", "p3")], f"data.covariates={tmp_path / 'site.csv'}")
    assert (baselines["site"]["auc"], baselines["site"]["not_run"]) == ("", SkipReason.CONSTANT_FEATURE)


@pytest.mark.parametrize(("shortcut", "expected"), [("none", []), ("background", ["background"]), ("date", ["date"])])
def test_only_the_injected_shortcut_is_flagged(tmp_path, capsys, shortcut, expected):
    run = train_study(tmp_path, *TINY_PHANTOM, "data.patients=100", f"data.shortcut={shortcut}")
    assert [row["control"] for row in read_csv(run / "controls.csv") if row["rivals"] == "True"] == expected
    for text in (capsys.readouterr().out, (run / "report.html").read_text().partition("<nav>")[0]):
        assert len(re.findall("(rivals|beats) the model", text)) == len(expected)


def test_check_command_evaluates_baselines(tmp_path, capsys):
    run_command("check", "data.height=48", "data.size=32", "data.shortcut=date", f"out={tmp_path}")
    assert re.findall(r"Warning: (.*) alone separates", capsys.readouterr().out) == ["The date"]


@pytest.mark.slow
def test_date_baseline_outperforms_model_on_dmr_ir(real, tmp_path, capsys):
    run = train_study(tmp_path, "data=dmr_ir", f"data.root={real('dmr_ir')}", *TINY, "cv.folds=5")
    baseline = read_csv(run / "controls.csv")[0]
    assert baseline["control"] == "date"
    assert int(baseline["pairs"]) <= 60  # the number of pairs within 90 days
    assert float(baseline["auc"]) >= 0.97
    assert "The date alone beats the model" in capsys.readouterr().out
