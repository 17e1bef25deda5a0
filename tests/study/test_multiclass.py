"""Multiclass studies, from training to export."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics as sk

import thermocnn
from thermocnn.runs.directory import RunDirectory
from thermocnn.utils.files import read_csv

from ..helpers import (
    SHORT_TRAINING,
    SMALL_COHORT,
    TINY_LTR,
    TINY_PHANTOM,
    get_error_message,
    read_metrics,
    run_command,
    simulate_torso,
    train_study,
)

CLASS_NAMES = ["normal", "benign", "malignant"]
THREE_CLASSES = ["data.classes=[normal,benign,malignant]", "data.patients=24"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    imbalance = "data.exclude=[S000[0-3],S0006,S0009]"
    return train_study(
        tmp_path_factory.mktemp("three") / "run",
        *TINY_PHANTOM,
        *THREE_CLASSES,
        "data.patients=45",
        "cv.repeats=2",
        imbalance,
    )


def test_multiclass_metrics_match_scikit_learn(run):
    columns, directory = [f"score_{name}" for name in CLASS_NAMES], RunDirectory(run)
    table = pd.read_csv(run / "predictions.csv")
    assert list(table)[-4:] == ["label", *columns]
    repeat_metrics = []
    for _, rows in table.groupby("repeat"):
        patients = rows.groupby("patient")[["repeat", "fold", "label", *columns]].mean()
        labels, scores = patients.label.astype(int), patients[columns].to_numpy()
        priors = [
            directory.read_fold(f"r{int(r):02d}_f{int(f):02d}").metadata.priors
            for r, f in patients[["repeat", "fold"]].to_numpy()
        ]
        predictions = (scores / priors).argmax(1)
        repeat_metrics.append(
            {
                "auc": sk.roc_auc_score(labels, scores, multi_class="ovr"),
                "average_precision": sk.average_precision_score(np.eye(3)[labels], scores),
                "brier": sk.brier_score_loss(labels, scores),
                "accuracy": sk.accuracy_score(labels, predictions),
                "balanced_accuracy": sk.balanced_accuracy_score(labels, predictions),
                "sensitivity": sk.recall_score(labels, predictions, average="macro"),
                "precision": sk.precision_score(labels, predictions, average="macro", zero_division=0),
                "f1": sk.f1_score(labels, predictions, average="macro"),
                "benign": sk.roc_auc_score(labels == 1, scores[:, 1]),
                "table": sk.confusion_matrix(labels, predictions),
            }
        )
    actual, expected = (
        read_metrics(run),
        {name: np.mean([values[name] for values in repeat_metrics], 0) for name in repeat_metrics[0]},
    )
    np.testing.assert_allclose([[cell["count"] for cell in row] for row in actual["confusion"]], expected.pop("table"))
    assert actual["by_class"]["benign"]["auc"]["mean"] == pytest.approx(expected.pop("benign"))
    for name, value in expected.items():
        estimate = actual["patient"][name]
        assert estimate["mean"] == pytest.approx(value), name
        assert estimate["low"] <= value <= estimate["high"]


def test_multiclass_mcc_matches_scikit_learn():
    from thermocnn.analysis.metrics import compute_confusion_matrix, compute_multiclass_metrics

    labels, predictions, weights = np.random.default_rng(0).integers(4, size=(3, 200))
    actual = compute_multiclass_metrics(compute_confusion_matrix(labels, predictions, weights.astype(float), 4))["mcc"]
    assert actual == pytest.approx(sk.matthews_corrcoef(labels, predictions, sample_weight=weights))


def test_every_command_supports_three_classes(run, tmp_path):
    run_command("report", run)
    assert all(name in (run / "report.html").read_text() for name in CLASS_NAMES)
    run_command("compare", run, run / "predictions.csv", "--out", tmp_path / "compared")
    assert float(read_csv(tmp_path / "compared/pairs.csv")[0]["auc_gap"]) == 0
    np.save(tmp_path / "new.npy", simulate_torso(1))
    run_command("predict", run, tmp_path / "new.npy", "--out", tmp_path / "scores.csv", "--explain", tmp_path / "why")
    (row,) = read_csv(tmp_path / "scores.csv")
    assert sum(float(row[f"score_{name}"]) for name in CLASS_NAMES) == pytest.approx(1)
    assert row["call"] in CLASS_NAMES
    overrides = [
        "data=phantom",
        *SMALL_COHORT,
        *THREE_CLASSES,
        "data.seed=1",
        "different_people=true",
        f"out={tmp_path / 'tested'}",
    ]
    run_command("evaluate", run, *overrides)
    assert read_metrics(tmp_path / "tested")["by_class"].keys() == set(CLASS_NAMES)
    run_command("export", run, "--out", tmp_path / "model.onnx")
    images = np.zeros((2, 3, 32, 32), np.float32)
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"image": images})[0].shape == (2, 3)
    assert "target" in get_error_message(
        "train", *TINY_PHANTOM, *THREE_CLASSES, "target.sensitivity=0.9", f"out={tmp_path}/x"
    )


@pytest.mark.parametrize(
    "model",
    [
        TINY_LTR,
        [
            *SHORT_TRAINING,
            *SMALL_COHORT,
            "model=timm",
            "model.name=test_resnet",
            "model.pretrained=false",
            "model.frozen=true",
        ],
        [*SHORT_TRAINING, *SMALL_COHORT, "model=blend", "model.probe.name=test_resnet", "model.pretrained=false"],
        [*TINY_PHANTOM, "model.head=peak", "clinical=[age]"],
    ],
    ids=["ltr", "probe", "blend", "peak"],
)
def test_every_model_supports_three_classes(tmp_path, model):
    trained = train_study(tmp_path, *model, *THREE_CLASSES)
    scores = pd.read_csv(trained / "predictions.csv").filter(like="score_")
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-6)
    (prediction,) = thermocnn.load(trained).predict(simulate_torso(1, frames=4 if model is TINY_LTR else 1))
    assert list(prediction.scores) == CLASS_NAMES
