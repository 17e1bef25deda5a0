"""The loop of CUDA graphs on the CPU, where each step runs eagerly, and the choice of loop."""

import contextlib
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from thermocnn.models.lightning import learner
from thermocnn.models.lightning.cuda_graph import GraphCaptureError, forbid_host_state_changes
from thermocnn.models.lightning.graph_training import FoldStepper, train_folds, verify_graphs
from thermocnn.models.lightning.session import TrainingSession

from thermocnn.errors import UserError
from thermocnn.study.splits import KFold

from ...helpers import TINY_LTR, TINY_PHANTOM, build_test_cohort, compose_config, create_task, fit_folds, get_weights
from .. import own_code

CUSTOM = ["model=custom", "trainer.precision=32-true"]


class EagerGraph:
    """Replaces `StepGraph`."""

    device = torch.device("cpu")
    use_stream = contextlib.nullcontext

    def capture_step(self, step, module):
        self.replay = step
        step()
        step()

    def reset_generator(self):
        pass

    def record_event(self):
        return types.SimpleNamespace(synchronize=lambda: None)


@pytest.fixture(scope="module")
def cohort():
    return build_test_cohort(*TINY_PHANTOM)


def create_steppers(cohort, splits, overrides):
    lightning_learner = learner.LightningLearner(compose_config(*overrides, "trainer.accelerator=cpu"))
    tasks = [create_task(cohort, splits, [fold]) for fold in splits]
    sessions = [TrainingSession(lightning_learner.recipe, lightning_learner.spec, task, Path()) for task in tasks]
    return [FoldStepper(session, EagerGraph()) for session in sessions]


@pytest.mark.parametrize("augment", ["lda16", "none"])
def test_graph_loop_matches_the_lightning_loop(cohort, augment):
    splits = KFold(repeats=1, folds=5, validation=0.2).split(cohort.patients, cohort.labels, 0)
    sizes = {(roles == "train").sum() for roles in splits.values()}
    assert len(sizes) > 1
    overrides = [*TINY_PHANTOM, f"augment={augment}", "model.dropout=0", "trainer.max_epochs=4"]
    overrides += [f"datamodule.batch_size={min(sizes)}"]  # so that the epochs differ in length
    epochs = []
    steppers = create_steppers(cohort, splits, overrides)
    verify_graphs(steppers)
    results = train_folds(steppers, epochs.append)
    for index, (fold, actual) in enumerate(zip(splits, results, strict=True)):
        expected_epochs = []
        (expected,) = fit_folds(
            cohort, splits, [fold], *overrides, "trainer.accelerator=cpu", on_epoch=expected_epochs.append
        )
        np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-4)
        for name, weights in get_weights(expected).items():
            np.testing.assert_allclose(get_weights(actual)[name], weights, atol=1e-4)
        for epoch, expected_epoch in zip(epochs, expected_epochs, strict=True):
            metrics = {name: [values[index]] for name, values in epoch.metrics.items()}
            assert metrics.keys() == expected_epoch.metrics.keys() >= {"train/auroc", "val/loss"}
            for name, values in metrics.items():
                assert values == pytest.approx(expected_epoch.metrics[name], abs=1e-4)


def test_self_test_rejects_a_graph_that_skips_the_optimizer(cohort):
    splits = KFold(repeats=1, folds=2).split(cohort.patients, cohort.labels, 0)
    steppers = create_steppers(cohort, splits, [*TINY_PHANTOM, "model.dropout=0"])
    steppers[-1].optimizer.step = lambda: None
    with pytest.raises(GraphCaptureError):
        verify_graphs(steppers)


def test_graph_loop_stops_on_divergence(cohort):
    splits = KFold(repeats=1, folds=2).split(cohort.patients, cohort.labels, 0)
    epochs = []
    with pytest.raises(UserError, match="model.learning_rate"):
        train_folds(
            create_steppers(cohort, splits, [*TINY_PHANTOM, "model.learning_rate=1e30", "trainer.max_epochs=20"]),
            epochs.append,
        )
    assert len(epochs) < 10


@pytest.mark.parametrize(
    ("overrides", "blocker"),
    [
        ([], None),
        (["experiment=best"], None),
        (["model=timm"], None),
        ([*CUSTOM, "model.network._target_=tests.models.own_code.Net"], None),
        (["model.loss._target_=torch.nn.BCEWithLogitsLoss", "cv.validation=0.2"], None),
        (["model.cuda_graphs=false"], "model.cuda_graphs=false"),
        (["model.fuse=true"], "model.fuse"),
        (["model.optimizer._target_=torch.optim.SGD"], "model.optimizer"),
        (["model.scheduler=null"], "model.scheduler"),
        (["trainer.callbacks=[EarlyStopping]"], "trainer.callbacks"),
        (["+trainer.gradient_clip_val=1"], "trainer.gradient_clip_val"),
        (["+trainer.limit_train_batches=0"], "trainer.limit_train_batches"),
        (["trainer.precision=16-mixed"], "trainer.precision"),
        (["augment=albumentations"], "augment"),
        ([*CUSTOM, "model.network._target_=tests.models.own_code.Lit"], "a LightningModule of your own"),
        (TINY_LTR, "this model"),
    ],
    ids=str,
)
def test_gpu_uses_graphs_unless_a_setting_needs_lightning(monkeypatch, overrides, blocker):
    monkeypatch.setattr(learner, "resolve_device_type", lambda _: "cuda")
    monkeypatch.setattr(learner, "supports_bfloat16", lambda _: True)
    lightning_learner = learner.LightningLearner(compose_config(*overrides))
    assert (lightning_learner.graph_blocker, lightning_learner.uses_graphs) == (blocker, blocker is None)


@pytest.mark.parametrize(
    ("network_class", "cause"), [(own_code.HostRandomness, "random"), (own_code.HostCounter, "step_count")]
)
def test_host_state_changes_are_detected(network_class, cause):
    network, images = network_class(), torch.zeros(2, 3, 32, 32)
    network(images)  # initializes the lazy layer
    with pytest.raises(GraphCaptureError, match=cause), forbid_host_state_changes(network):
        network(images)


def test_failed_capture_falls_back_to_the_lightning_loop(monkeypatch, cohort, capsys):
    def fail_capture(sessions):
        raise GraphCaptureError("a mocked cause")

    splits = KFold(repeats=1, folds=2).split(cohort.patients, cohort.labels, 0)
    overrides = [*TINY_PHANTOM, "trainer.accelerator=cpu"]
    expected = fit_folds(cohort, splits, list(splits), *overrides)
    monkeypatch.setattr(learner, "resolve_device_type", lambda _: "cuda")
    monkeypatch.setattr(learner, "start_folds", fail_capture)
    epochs = []
    actual = fit_folds(cohort, splits, list(splits), *overrides, on_epoch=epochs.append)
    np.testing.assert_equal([fitted.scores for fitted in actual], [fitted.scores for fitted in expected])
    assert [(epoch.first_fold_index, epoch.progress) for epoch in epochs] == [(0, 0.25), (0, 0.5), (1, 0.75), (1, 1)]
    assert "a mocked cause" in capsys.readouterr().out
