"""`thermocnn compare`."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from thermocnn.errors import UserError
from thermocnn.launch import compose
from thermocnn.report.comparison import compare_runs
from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.records import FoldRecord
from thermocnn.utils.files import read_csv

from ..helpers import TINY_PHANTOM, run_command, train_study
from .helpers import FAST_PHANTOM_OVERRIDES, ParsedPage


def test_compare_tests_paired_runs_and_explains_unpaired_ones(cnn_run, tmp_path, capsys):
    perfect = RunDirectory(shutil.copytree(cnn_run, tmp_path / "runs/per_fect"))
    predictions = pd.read_csv(cnn_run / "predictions.csv")
    one_hot_labels = np.eye(2)[pd.read_csv(cnn_run / "cohort.csv").label]
    for fold in perfect.read_splits():
        perfect.write_fold(fold, FoldRecord(0.4 * perfect.read_fold(fold).scores + 0.6 * one_hot_labels))
    train_study(tmp_path / "runs/reseeded", *TINY_PHANTOM, "data.patients=40", "seed=1")
    train_study(tmp_path / "runs/smaller", *TINY_PHANTOM)
    capsys.readouterr()
    run_command("compare", cnn_run, tmp_path / "runs", "--out", tmp_path / "out")
    output = capsys.readouterr().out
    assert re.search(r"\(per_fect\) is significantly better than .*\(run\)", output)
    assert all(text in output for text in ("splits differ", "patients differ", "selected on this cohort", "synthetic"))
    assert [row["different"] for row in read_csv(tmp_path / "out/pairs.csv")] == ["True"]
    assert float(read_csv(tmp_path / "out/comparison.csv")[0]["auc"]) == 1
    assert r"per\_fect" in (tmp_path / "out/comparison.tex").read_text()
    assert (tmp_path / "out/comparison.md").read_text().count("\n|") == 5

    accuracies = ((predictions.score >= 0.5) == predictions.label).groupby(predictions.repeat).mean()
    (row,) = read_csv(tmp_path / "out/paper_tests.csv")
    assert float(row["Kruskal–Wallis Accuracy"]) == pytest.approx(stats.kruskal([1] * 3, accuracies).pvalue, rel=0.01)


def test_compare_pairs_external_scores_for_subset_of_repeats(cnn_run, tmp_path):
    pd.read_csv(cnn_run / "predictions.csv").query("repeat == 1").to_csv(tmp_path / "subset.csv", index=False)
    run_command("compare", cnn_run, tmp_path / "subset.csv", "--out", tmp_path / "out")
    (pair,) = read_csv(tmp_path / "out/pairs.csv")
    assert float(pair["auc_gap"]) == 0


def test_compare_rejects_directory_without_runs(cnn_run, tmp_path):
    with pytest.raises(UserError, match=re.escape(str(tmp_path))):
        compare_runs([cnn_run, tmp_path], None, compose)


def test_compare_rejects_single_run(cnn_run):
    with pytest.raises(UserError, match=re.escape(str(cnn_run))):
        compare_runs([cnn_run, cnn_run], None, compose)


def test_compare_does_not_overwrite_user_files(cnn_run, tmp_path):
    (tmp_path / "comparison.tex").write_text("user content")
    with pytest.raises(UserError, match=r"comparison\.tex.*--out"):
        compare_runs([cnn_run, shutil.copytree(cnn_run, tmp_path / "copy")], tmp_path, compose)
    assert (tmp_path / "comparison.tex").read_text() == "user content"


def test_compare_merges_warnings_and_labels_runs_by_differing_overrides(confounded_run, tmp_path, capsys):
    overrides = ["data.lesion=4", "model.standardise=true", "model.features=[hu]"]
    clean_run = train_study(tmp_path / "clean", *FAST_PHANTOM_OVERRIDES, *overrides)
    copy = shutil.copytree(confounded_run, tmp_path / "copy")
    capsys.readouterr()
    run_command("compare", clean_run, confounded_run, copy, "--out", tmp_path / "out")
    for text in (capsys.readouterr().out, ParsedPage(tmp_path / "out/comparison.html").text):
        (warning,) = (line for line in text.splitlines() if "The date alone" in line)
        assert all(f"({run.name})" in warning for run in (confounded_run, copy))
        assert "features" not in warning
    labels = {row["folder"]: row["run"] for row in read_csv(tmp_path / "out/comparison.csv")}
    assert labels["clean"] == "classical data.lesion=4 features=[hu]"
