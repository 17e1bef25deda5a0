"""Callbacks, loggers and other arguments of the Trainer."""

import signal

import numpy as np
import pytest
import torch
from thermocnn.models.lightning.trainer import isolate_process_state

from thermocnn.errors import UserError
from thermocnn.runs.directory import RunDirectory
from thermocnn.study.splits import KFold

from ...helpers import TINY_PHANTOM, build_test_cohort, fit_folds, get_weights, run_command, train_study
from .. import own_code
from ..utils import CUSTOM, USER_MODULE, read_curves, read_methods


def test_callbacks_and_loggers_are_per_fold_and_see_no_test_samples(tmp_path):
    stopping = "{_target_:pytorch_lightning.callbacks.EarlyStopping,patience:1,min_delta:9}"
    callbacks = f"+trainer.callbacks=[{stopping},{{_target_:{USER_MODULE}.Spy}}]"
    logger = "trainer.logger._target_=pytorch_lightning.loggers.CSVLogger"
    run = train_study(tmp_path, *TINY_PHANTOM, "data.patients=40", "trainer.max_epochs=9", callbacks, logger)
    splits = RunDirectory(run).read_splits()
    assert [spy.validation_samples for spy in own_code.Spy.instances] == [
        set(np.flatnonzero(fold_roles == "val")) for fold_roles in splits.values()
    ]
    assert len(set(own_code.Spy.instances)) == len(list(run.glob("lightning/*/*/*/metrics.csv"))) == 2
    assert len(RunDirectory(run).read_fold(next(iter(splits))).curves["val/auroc"]) == 2
    assert "stopping early on val/loss" in read_methods(run)


def test_early_stopping_monitors_a_custom_metric(tmp_path):
    stopping = "trainer.callbacks={_target_:pytorch_lightning.callbacks.EarlyStopping,mode:min,monitor:%s}"
    overrides = [*CUSTOM, "data.patients=40", f"model.network._target_={USER_MODULE}.Lit"]
    assert {"val_loss", "val/auroc"} <= read_curves(
        train_study(tmp_path / "a", *overrides, stopping % "val_loss")
    ).keys()
    with pytest.raises(UserError, match="trainer.callbacks.*val_lost"):
        train_study(tmp_path / "b", *overrides, stopping % "val_lost")


@pytest.mark.parametrize("limit", ["fast_dev_run=true", "limit_train_batches=1", "limit_predict_batches=0.5"])
def test_batch_limit_gives_a_smoke_run_without_metrics(tmp_path, capsys, limit):
    run_command("train", *TINY_PHANTOM, "datamodule.batch_size=2", f"+trainer.{limit}", f"out={tmp_path / 'run'}")
    printed = capsys.readouterr().out
    assert "Smoke run" in printed
    assert "AUC" not in printed
    assert not (tmp_path / "run").exists()


def fit_first_fold(*overrides):
    cohort = build_test_cohort(*TINY_PHANTOM)
    splits = KFold(repeats=1, folds=2, validation=0.4).split(cohort.patients, cohort.labels, 0)
    return fit_folds(cohort, splits, list(splits)[:1], *TINY_PHANTOM, *overrides)[0]


@pytest.mark.parametrize(
    "setting",
    [
        "trainer.callbacks=[{_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:val/auroc,patience:9},%s]",
        "model.scheduler={_target_:torch.optim.lr_scheduler.ReduceLROnPlateau,monitor:val/auroc} trainer.callbacks=%s",
    ],
    ids=["EarlyStopping", "ReduceLROnPlateau"],
)
def test_monitored_auroc_is_maximized_and_its_weights_are_kept(setting):
    fitted = fit_first_fold(*(setting % f"{{_target_:{USER_MODULE}.ScriptedAuroc}}").split(), "trainer.max_epochs=4")
    assert fitted.kept_epoch == 2
    np.testing.assert_array_equal(get_weights(fitted)["blocks.0.conv.weight"], own_code.ScriptedAuroc.weights[1])
    assert not np.array_equal(own_code.ScriptedAuroc.weights[1], own_code.ScriptedAuroc.weights[3])
    assert "highest val/auroc" in fitted.methods


def test_metric_of_unknown_direction_needs_a_mode():
    with pytest.raises(UserError, match="mode.*val_f1"):
        fit_first_fold("trainer.callbacks={_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:val_f1}")


def test_training_continues_if_the_process_handles_sigterm():
    received = []
    previous_handler = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))  # as in submitit
    try:
        fitted = fit_first_fold(f"trainer.callbacks=[{USER_MODULE}.RaiseSigterm]")
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert received == [signal.SIGTERM] * 2
    assert fitted.kept_epoch == 2


def test_caller_tf32_setting_is_disabled_for_scores_and_restored(monkeypatch):
    backends = torch.backends
    monkeypatch.setattr(backends, "fp32_precision", "tf32")
    with fit_first_fold().predictor.use_inference_device():
        assert {backend.fp32_precision for backend in (backends.cuda.matmul, backends.mkldnn.conv)} == {"ieee"}
    with isolate_process_state(seed=0):
        assert torch.get_float32_matmul_precision() == "highest"  # Lightning calls this on a GPU
    assert backends.cuda.matmul.fp32_precision == "tf32"
    monkeypatch.undo()
    assert backends.cuda.matmul.fp32_precision == "none"
