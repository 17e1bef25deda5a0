"""Splits by group, by date and by a predefined column."""

import numpy as np
import pytest

import thermocnn
from thermocnn.errors import UserError
from thermocnn.utils.files import read_csv

from ..helpers import TINY, read_metrics, save_matrix, simulate_torso, train_study

IMAGES = [simulate_torso(index) for index in range(24)]
LABELS = np.arange(24) % 2


def compute_roles(tmp_path, *overrides, images=IMAGES, patients=range(24), labels=LABELS, **covariates):
    settings = [*(override for override in TINY if not override.startswith("cv.")), *overrides, f"out={tmp_path}"]
    run = thermocnn.cross_validate(images, labels, patients, settings, covariates=covariates)
    return np.array([row["role"] for row in read_csv(run.path / "splits.csv")]).reshape(-1, len(images))


def test_group_split_tests_each_site_once(tmp_path):
    sites = np.repeat(["a", "b", "c"], 8)
    assert (
        (compute_roles(tmp_path, "cv=group", "cv.column=Site", site=sites) == "test")
        == (sites == [["a"], ["b"], ["c"]])
    ).all()
    assert "each Site were tested in turn" in (tmp_path / "report.html").read_text()


def test_temporal_split_orders_patients_by_first_exam(tmp_path):
    days = np.datetime64("2020-01-01") + np.arange(24) * 30
    patients = [*range(23), 0]  # the last exam is the first patient's return
    labels = [*LABELS[:23], 0]
    (roles,) = compute_roles(tmp_path, "cv=temporal", "cv.test=0.25", patients=patients, labels=labels, date=days)
    assert np.flatnonzero(roles == "test").tolist() == list(range(17, 23))


def test_single_class_test_set_reports_only_defined_metrics(tmp_path, capsys):
    partitions = ["Test" if index in (1, 3, 5) else "val" if index in (6, 7) else "training" for index in range(24)]
    (roles,) = compute_roles(tmp_path, "cv=fixed", split=partitions)
    assert (np.flatnonzero(roles == "test").tolist(), np.flatnonzero(roles == "val").tolist()) == ([1, 3, 5], [6, 7])
    patient_metrics = read_metrics(tmp_path)["patient"]
    assert patient_metrics["sensitivity"]["mean"] is not None
    assert patient_metrics["auc"]["mean"] is patient_metrics["specificity"]["mean"] is None
    assert "No test patient is 0" in capsys.readouterr().out


def test_patient_or_duplicate_in_two_partitions_raises(tmp_path):
    partitions = ["train"] * 16 + ["test"] * 8
    with pytest.raises(UserError, match=r"sample_01 \(train\).*sample_23 \(test\)"):
        compute_roles(tmp_path, "cv=fixed", patients=[*range(23), 1], split=partitions)
    with pytest.raises(UserError, match=r"sample_03 \(train\).*sample_23 \(test\)"):
        compute_roles(tmp_path, "cv=fixed", images=[*IMAGES[:23], IMAGES[3]], split=partitions)
    with pytest.raises(UserError, match="cv.column=site.*sample_00"):
        compute_roles(tmp_path, "cv=group", "cv.column=site", site=[None, *partitions[1:]])


def test_fixed_split_uses_train_and_test_directories(tmp_path):
    for index, image in enumerate(IMAGES[:12]):
        partition = "test" if index < 4 else "train"
        save_matrix(tmp_path / "data" / partition / ("healthy", "sick")[index % 2] / f"p{index}/front.txt", image)
    settings = [override for override in TINY if not override.startswith("cv.")]
    run = train_study(tmp_path / "run", "data=folder", f"data.root={tmp_path / 'data'}", "cv=fixed", *settings)
    assert sorted(row["patient"] for row in read_csv(run / "predictions.csv")) == ["p0", "p1", "p2", "p3"]


def test_site_confounder_inflates_kfold_auc_but_not_group_auc(tmp_path):
    """Each of 16 sites has a camera with an offset of its own, and sees only one class."""
    rng, sites = np.random.default_rng(0), np.arange(96) % 16
    labels, offsets = rng.permutation(16)[sites] % 2, np.linspace(-8, 8, 16)
    images = [
        simulate_torso(index) - simulate_torso(index).mean() + 28 + offsets[site] for index, site in enumerate(sites)
    ]
    tree = ["model=nbc", "model.estimator._target_=sklearn.tree.DecisionTreeClassifier"]
    settings = [*tree, "data.size=16", "data.region=whole", "data.window=[0,50]", "cv.repeats=1"]
    by_patient, by_site = (
        thermocnn.cross_validate(
            images, labels, range(96), [*settings, *cv, f"out={tmp_path / cv[0]}"], covariates={"site": sites // 2}
        )
        for cv in (["cv.folds=6"], ["cv=group", "cv.column=site"])
    )
    assert by_patient.metrics["patient"]["auc"]["mean"] > 0.75
    assert by_site.metrics["patient"]["auc"]["low"] < 0.5
    # Few groups have both classes, and a tree ranks each such pair of sites as a whole, so the AUC is coarse.
    assert by_site.metrics["patient"]["auc"]["mean"] < by_patient.metrics["patient"]["auc"]["mean"] - 0.15
