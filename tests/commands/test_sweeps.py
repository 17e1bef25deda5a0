"""Multiruns, tuning, nested selection and balanced training."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from thermocnn.models.lightning.session import TrainingSession

from thermocnn.analysis.metrics import compute_auc
from thermocnn.config.schema import BalanceConfig
from thermocnn.errors import UserError
from thermocnn.launch import compose
from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.folds import FoldId
from thermocnn.study.balance import compute_training_weights
from thermocnn.study.workers import choose_thread_count, choose_worker_count
from thermocnn.utils.files import read_csv

from ..helpers import (
    SHORT_TRAINING,
    SMALL_COHORT,
    TINY_PHANTOM,
    build_test_cohort,
    get_error_message,
    read_metrics,
    read_patient_auc,
    read_scores,
    run_command,
    train_study,
)


def test_multirun_compares_runs_with_equal_splits_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sweep = ["train", "-m", "model=cnn_bd,cnn_bder,ltr", "seed=0,1", *SHORT_TRAINING, *SMALL_COHORT, "data.frames=3"]
    run_command(*sweep)
    (sweep_directory,) = Path("runs").iterdir()
    assert len(list(sweep_directory.glob("*/predictions.csv"))) == 6
    assert len(list(sweep_directory.glob("cnn_bd-phantom-seed-1-*"))) == 1
    pairs = read_csv(sweep_directory / "pairs.csv")
    assert len(pairs) == 6
    assert all(row["run"].split()[1] == row["against"].split()[1] for row in pairs)
    assert "Patient AUC" in capsys.readouterr().out.rpartition("Comparison")[2]
    monkeypatch.setattr(TrainingSession, "__init__", None)
    run_command(*sweep)
    assert list(Path("runs").iterdir()) == [sweep_directory]


def test_failed_job_fails_the_sweep_after_the_other_jobs_finish(tmp_path):
    assert "model.learning_rate" in get_error_message(
        "train", "-m", "model=bcnn", "model.learning_rate=1e30,1e-3", *TINY_PHANTOM, f"out={tmp_path}"
    )
    assert len(list(tmp_path.glob("*/predictions.csv"))) == 1


@pytest.mark.slow
def test_ablation_prints_cost_first_and_tabulates_published_results(tmp_path, capsys):
    assert compose(["experiment=paper_cnn"])["trainer"]["max_epochs"] == 481
    run_command("train", "experiment=paper_cnn_quick", *TINY_PHANTOM, f"out={tmp_path}")
    assert "Cost:" in capsys.readouterr().out.splitlines()[0]
    *run_rows, published_row = read_csv(tmp_path / "paper_ablation.csv")
    models = ("bcnn", "cnn_bd", "cnn_bde", "cnn_bder", "cnn_bdr")
    assert [row["Run"] for row in run_rows] == [
        f"{model} augment={augment}" for model in models for augment in ("lda16", "none")
    ]
    assert published_row["Accuracy"] == "0.938 ± 0.010"


def test_tuning_maximizes_validation_auc_and_marks_runs_as_selected(tmp_path, capsys):
    run_command(
        "train", "experiment=tune", "hydra.sweeper.n_trials=3", *TINY_PHANTOM, "data.patients=40", f"out={tmp_path}"
    )
    runs = [path.parent for path in tmp_path.glob("*/metrics.json")]
    best_auc = max(read_metrics(run)["validation_auc"] for run in runs)
    assert len(runs) == 3
    assert f"best_value: {best_auc}" in (tmp_path / ".hydra/optimization_results.yaml").read_text()
    assert {row["selected"] for row in read_csv(tmp_path / "comparison.csv")} == {"on this cohort"}
    assert "selected on this cohort" in (runs[0] / "report.html").read_text()
    assert f"with AUC {best_auc:.3f}" in capsys.readouterr().out


@pytest.mark.slow
def test_nested_selection_has_chance_level_auc_without_a_lesion(tmp_path):
    candidates = "cv.candidates=model.descriptor=hog2,lbp model.pooling=forward,mean,shuffled"
    phantom = ["data.lesion=0", "data.patients=160", "data.height=48", "data.frames=3"]
    run = train_study(
        tmp_path, "model=ltr", "cv=nested", candidates, *phantom, *SHORT_TRAINING, "trainer.max_epochs=10", "cv.folds=3"
    )
    assert len(list(run.glob("folds/inner/*"))) == 3 * 6 * 3
    assert read_patient_auc(run) == pytest.approx(0.5, abs=0.1)


def test_nested_selection_finds_best_candidate_without_test_patients_and_resumes(tmp_path, monkeypatch):
    phantom = ["data.lesion=0", "data.rewarming=2", "data.patients=60", "data.height=48", "data.frames=4"]
    overrides = ["model=ltr", "cv=nested", "cv.candidates=model.pooling=mean,both,shuffled", *phantom, *SHORT_TRAINING]
    run = RunDirectory(train_study(tmp_path, *overrides, "trainer.max_epochs=20"))
    for fold, roles in run.read_splits().items():
        assert run.read_fold(fold, weights=True).state.arguments["pooling"] == "both"
        for record_path in run.path.glob(f"folds/inner/{fold}_*"):
            assert np.isnan(run.read_fold(f"inner/{record_path.stem}").scores[roles == "test"]).all()
    expected_scores, trained_folds, original_run = read_scores(run.path), [], TrainingSession.run
    (run.path / "folds/r00_f01.safetensors").unlink()
    monkeypatch.setattr(
        TrainingSession,
        "run",
        lambda self, *arguments: trained_folds.append(self.folds) or original_run(self, *arguments),
    )
    assert read_scores(train_study(tmp_path, *overrides, "trainer.max_epochs=20")) == expected_scores
    assert trained_folds == [[FoldId(0, 1)]]


def test_candidates_cannot_change_the_data():
    with pytest.raises(UserError, match="cv.candidates.*data.size=64"):
        compose(["cv=nested", "cv.candidates=data.size=64,128"])
    names = [
        candidate["name"]
        for candidate in compose(["cv=nested", "cv.candidates=[model\\=bcnn,'model=cnn_bd,cnn_bde']"])["candidates"]
    ]
    assert names == ["bcnn", "cnn_bd", "cnn_bde"]


@pytest.mark.parametrize(("cores", "folds", "threads"), [(1, 10, 1), (2, 10, 1), (2, 5, 2), (20, 10, 2), (128, 1, 8)])
def test_default_thread_count_uses_all_cores(monkeypatch, cores, folds, threads):
    monkeypatch.setattr("thermocnn.study.workers.get_cpu_count", lambda: cores)
    assert choose_thread_count(folds) == threads
    assert 1 <= choose_worker_count(threads) <= cores // threads


@pytest.mark.parametrize("method", ["reweight", "match"])
def test_balancing_reduces_covariate_auc_and_ignores_test_labels(method):
    cohort = build_test_cohort("data.patients=400", "data.height=32", "data.size=16", "data.shortcut=date")
    days, is_training = cohort.covariate("date", "").values, np.arange(len(cohort.samples)) % 5 > 0
    balance = BalanceConfig(covariate="date", method=method, window=20)
    weights = compute_training_weights(balance, cohort, is_training)
    assert compute_auc(cohort.labels, days) > 0.95
    assert compute_auc(cohort.labels, days, weights) < 0.8
    assert not weights[~is_training].any()
    flipped = [
        sample if is_included else dataclasses.replace(sample, label=1 - sample.label)
        for sample, is_included in zip(cohort.samples, is_training, strict=True)
    ]
    np.testing.assert_array_equal(
        compute_training_weights(balance, dataclasses.replace(cohort, samples=flipped), is_training), weights
    )


def test_balancing_changes_scores_and_is_reported(tmp_path):
    unbalanced, balanced = (
        train_study(tmp_path / "a", *TINY_PHANTOM),
        train_study(tmp_path / "b", *TINY_PHANTOM, "balance.covariate=age"),
    )
    assert read_scores(unbalanced).keys() == read_scores(balanced).keys()
    assert read_scores(unbalanced) != read_scores(balanced)
    assert json.loads((balanced / "run.json").read_text())["config"]["balance"]["covariate"] == "age"
    assert "overlap weights on age" in (balanced / "report.html").read_text()


@pytest.mark.parametrize(
    ("out", "pattern"), [("${hydra:runtime.cwd}/a", "a/comparison.csv"), ("s${seed}", "runs/sweep-*/comparison.csv")]
)
def test_multirun_with_an_interpolated_out_is_compared(tmp_path, monkeypatch, out, pattern):
    monkeypatch.chdir(tmp_path)
    run_command("train", "-m", "seed=0,1", "model=classical", *SHORT_TRAINING, *SMALL_COHORT, f"out={out}")
    (comparison,) = tmp_path.glob(pattern)
    assert len(read_csv(comparison)) == 2


def test_tuning_continues_after_a_diverged_trial(tmp_path, capsys):
    search = ["experiment=tune", "hydra.sweeper.n_trials=2", "model.learning_rate=choice(1e30)", "model=bcnn"]
    assert "diverged" in get_error_message("train", *search, *TINY_PHANTOM, "cv.validation=0.4", f"out={tmp_path}")
    assert re.search("Job 2 .*learning_rate.* failed", capsys.readouterr().err)
