"""Small studies and data sets."""

import json

import numpy as np
import pytest

from thermocnn.analysis.run_data import RunData
from thermocnn.cli import main
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.phantom import simulate_visit
from thermocnn.config.instantiation import validate_settings
from thermocnn.config.schema import StudyConfig
from thermocnn.launch import compose
from thermocnn.learning import Task, create_learner
from thermocnn.study.runner import run_study
from thermocnn.utils.files import read_csv, write_csv

SHORT_TRAINING = ["data.size=32", "trainer.max_epochs=2", "cv.repeats=1", "cv.folds=2", "threads=1"]
SHORT_TRAINING += ["trainer.precision=32-true"]  # the same on every CPU
SMALL_COHORT = ["data.patients=12", "data.height=48"]
TINY = [*SHORT_TRAINING, "model.channels=[16,16]"]
TINY_PHANTOM = [*TINY, *SMALL_COHORT]
TINY_LTR = ["model=ltr", *SHORT_TRAINING, *SMALL_COHORT, "data.frames=4"]


def train_study(out, *overrides):
    return run_study(compose([*overrides, f"out={out}"])).path


def read_scores(run):
    return {(row["repeat"], row["fold"], row["sample"]): row["score"] for row in read_csv(run / "predictions.csv")}


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def read_patient_auc(run):
    return read_metrics(run)["patient"]["auc"]["mean"]


def build_test_cohort(*overrides):
    return build_cohort(compose_config(*overrides).data.build("data", full_length=False))


def compose_config(*overrides):
    return validate_settings(StudyConfig, compose(overrides))


def create_task(cohort, splits, folds):
    return Task(
        cohort,
        {fold: splits[fold] for fold in folds},
        {fold: (splits[fold] == "train") * 1.0 for fold in folds},
        seed=0,
    )


def fit_folds(cohort, splits, folds, *overrides, on_epoch=lambda _: None):
    return create_learner(compose_config(*overrides)).fit(create_task(cohort, splits, folds), on_epoch)


def get_weights(fitted):
    return fitted.predictor.state().own


def get_error_message(*arguments):
    """Run a command that must fail, and return its error message."""
    with pytest.raises(SystemExit) as exc_info:
        main(list(map(str, arguments)))
    assert isinstance(exc_info.value.code, str)
    return exc_info.value.code


def run_command(*arguments):
    main(list(map(str, arguments)))


def simulate_torso(patient_index, frames=1, height=48, lesion=0.0):
    """Return synthetic temperatures: [H, W], or [T, H, W] for more than one frame."""
    return simulate_visit((99, patient_index), 1, lesion, 0, 0, frames, height).frames.squeeze()


def save_matrix(path, values, delimiter=" "):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, values, fmt="%.2f", delimiter=delimiter)
    return path


def write_class_directories(root, patients=4):
    for index in range(2 * patients):
        save_matrix(root / ("healthy", "sick")[index % 2] / f"p{index}" / "front.txt", simulate_torso(index))
    return root


class ScoreReporter:
    """A fast `reporter` that writes only predictions.csv."""

    def __init__(self, config):
        pass

    def report_cohort(self, cohort):
        pass

    def report_results(self, run, is_complete=False):
        write_csv(run.path / "predictions.csv", *RunData(run).build_prediction_table())

    report_progress = report_results
