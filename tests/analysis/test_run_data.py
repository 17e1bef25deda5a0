"""The per-fold decision rules of a loaded run."""

import numpy as np
import pandas as pd
import pytest

from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.folds import FoldId

from ..helpers import TINY_PHANTOM, read_metrics, train_study


def test_target_threshold_uses_only_validation_patients(tmp_path):
    run = RunDirectory(train_study(tmp_path, *TINY_PHANTOM, "data.patients=100", "target.sensitivity=0.9"))
    splits, predictions = pd.read_csv(run.path / "splits.csv"), pd.read_csv(run.path / "predictions.csv")
    is_detected = []
    for fold, rows in splits.groupby("fold"):
        rows = rows.assign(score=run.read_fold(FoldId(0, fold)).scores[:, 1])
        validation_positives = rows[(rows.role == "val") & rows["sample"].str.startswith("sick")]
        threshold = validation_positives.groupby("patient").score.mean().min()
        test_positives = predictions.query("fold == @fold and label == 1")
        is_detected += list(test_positives.groupby("patient").score.mean() >= threshold)
    assert read_metrics(run.path)["patient"]["sensitivity"]["mean"] == pytest.approx(np.mean(is_detected))
    # Five positive validation patients per fold are fewer than the nine that a sensitivity of 0.9 needs.
    assert "unreachable_target" in [concern["kind"] for concern in read_metrics(run.path)["verdict"]["concerns"]]
