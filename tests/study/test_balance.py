"""Patient weights, and scores that match the decision rule."""

import dataclasses

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from thermocnn.datamodules.stills import StillsDataModule
from thermocnn.models.layers.mlp import StackedMLP
from thermocnn.models.lightning.ltr_module import LTRModule

from thermocnn.learning import Task, create_learner
from thermocnn.runs.folds import FoldId
from thermocnn.study.balance import compute_training_weights, resample_by_weight
from thermocnn.study.recording import create_fold_record

from ..helpers import SHORT_TRAINING, TINY_LTR, TINY_PHANTOM, build_test_cohort, compose_config

FOLD = FoldId(0, 0)
CUSTOM = ["model=custom", "model.network={_target_:tests.models.own_code.Net,outputs:2}", *SHORT_TRAINING]


def create_cohort(*overrides):
    """Return 6 negative patients with one visit each, and 2 positive patients with three."""
    cohort = build_test_cohort(*overrides)
    patients = [*"abcdef", *"xxxyyy"]
    samples = [
        dataclasses.replace(sample, patient=patient, label=int(patient in "xy"))
        for sample, patient in zip(cohort.samples, patients, strict=False)
    ]
    return dataclasses.replace(cohort, samples=samples, derived={})


@pytest.mark.parametrize(
    ("data", "overrides"),
    [
        (TINY_PHANTOM, TINY_PHANTOM),
        (TINY_PHANTOM, ["model=peak", *SHORT_TRAINING]),
        (TINY_PHANTOM, CUSTOM),
        (TINY_LTR, TINY_LTR),
    ],
    ids=["cnn", "peak", "custom", "ltr"],
)
def test_mean_patient_score_equals_the_threshold_with_unequal_visits(data, overrides):
    cohort, config, roles = create_cohort(*data), compose_config(*overrides), np.full(12, "train")
    task = Task(cohort, {FOLD: roles}, {FOLD: compute_training_weights(config.balance, cohort, roles == "train")}, 0)
    (fitted,) = create_learner(config).fit(task, lambda _: None)
    assert create_fold_record(fitted, task, FOLD, config, None).metadata.priors == pytest.approx([0.75, 0.25])
    scores = fitted.predictor.predict(cohort.samples)[:, 1]
    patient_scores = [scores[cohort.patients == patient].mean() for patient in set(cohort.patients)]
    assert np.mean(patient_scores) == pytest.approx(0.25, abs=1e-3)


def test_untrained_scores_start_at_the_priors():
    module = LTRModule(classes=3, class_counts=[[10, 20, 70]])
    logits = module.network.head(torch.zeros(1, 1, 288))
    assert logits.softmax(-1).flatten().tolist() == pytest.approx([0.1, 0.2, 0.7])


def test_loss_without_weights_sees_each_patient_equally_often():
    cohort = create_cohort(*TINY_PHANTOM)
    data = StillsDataModule(cohort, {FOLD: np.full(12, "train")})
    data.resamples = True
    layouts = [data.create_epoch_layout(["train"], epoch) for epoch in range(200)]
    patients = cohort.patients[np.concatenate([layout.image_indices[layout.weights == 1] for layout in layouts])]
    assert np.unique(patients, return_counts=True)[1] == pytest.approx(np.full(8, 300), rel=0.1)


@pytest.mark.parametrize("count", [1, 2, 7, 100])
def test_resampled_counts_are_the_rounded_weights(count):
    weights = np.random.default_rng(count).lognormal(size=count)
    counts = np.bincount(resample_by_weight(weights, np.random.default_rng(0)), minlength=len(weights))
    assert (abs(counts - weights / weights.mean()) < 1 + 1e-9).all()


def test_probe_intercept_centers_new_samples_on_the_prior():
    rng, labels, weights = np.random.default_rng(0), np.repeat([0.0, 1], [30, 90]), np.repeat([2, 2 / 3], [30, 90])
    features, new_features, probe = rng.normal(size=(120, 200)), rng.normal(size=(2000, 200)), StackedMLP(200, 0, [0])
    probe.fit_linear(*(torch.from_numpy(array)[None] for array in (features, labels, weights)), penalty=30)
    uncalibrated = LogisticRegression(alpha=30).fit(features, labels, sample_weight=weights)
    assert uncalibrated.predict(new_features).mean() > 0.7
    assert (probe(torch.from_numpy(new_features)[None]) > 0).float().mean() == pytest.approx(0.5, abs=0.15)
