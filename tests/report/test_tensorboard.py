"""TensorBoard curves, images and HParams."""

import shutil

import numpy as np
import pytest
from tensorboard.plugins.hparams import metadata

from thermocnn.runs.directory import RunDirectory

from ..helpers import TINY_LTR, run_command, train_study
from .helpers import load_events


@pytest.fixture(scope="module")
def ltr_run(tmp_path_factory):
    overrides = ["data.patients=24", "trainer.max_epochs=12", "model.learning_rate=0.05", "model.descriptor=hog2"]
    return train_study(tmp_path_factory.mktemp("tensorboard") / "a/run", *TINY_LTR, *overrides)


def parse_hparams_session(events):
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    return metadata.parse_session_start_info_plugin_data(content)


def test_summary_run_has_charts_mean_curves_and_hparams(cnn_run):
    events = load_events(cnn_run, "summary")
    assert set(events.Tags()["images"]) == {"roc", "precision_recall", "calibration", "confusion", "augmentations"}
    assert events.Images("augmentations")[0].width == 4 * 32
    losses = [
        load_events(cnn_run, path.name).Scalars("train/loss")[-1].value for path in cnn_run.glob("tensorboard/r*")
    ]
    assert events.Scalars("mean/train/loss")[-1].value == pytest.approx(np.mean(losses))
    hparams = parse_hparams_session(events).hparams
    assert (hparams["model.pooling"].string_value, hparams["augment"].string_value) == ("rank", "LDA16")


def test_fold_and_mean_curves_end_at_best_epoch(ltr_run):
    records = {fold: RunDirectory(ltr_run).read_fold(fold) for fold in RunDirectory(ltr_run).read_splits()}
    assert min(record.metadata.kept_epoch for record in records.values()) < 12
    for fold, record in records.items():
        last_event = load_events(ltr_run, str(fold)).Scalars("val/loss")[-1]
        assert last_event.step == record.metadata.kept_epoch
        assert last_event.value == pytest.approx(record.curves["val/loss"][:, 1].min())
    expected = np.mean([record.curves["val/loss"][:, 1].min() for record in records.values()])
    assert load_events(ltr_run, "summary").Scalars("mean/val/loss")[-1].value == pytest.approx(expected)


def test_report_rebuilds_summary_with_unique_hparams_id(ltr_run, tmp_path):
    copy = shutil.copytree(ltr_run, tmp_path / "a/run")
    shutil.rmtree(copy / "tensorboard/summary")
    run_command("report", copy)
    original, rebuilt = (load_events(run, "summary") for run in (ltr_run, copy))
    assert original.Scalars("auc/test_patient")[0].value == rebuilt.Scalars("auc/test_patient")[0].value
    assert parse_hparams_session(original).group_name != parse_hparams_session(rebuilt).group_name
