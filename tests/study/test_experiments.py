"""The permutation test and the learning curve."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare, kstest
from sklearn.metrics import roc_auc_score

import thermocnn
from thermocnn.analysis.aggregation import PatientIndex
from thermocnn.analysis.permutation import compute_p_value
from thermocnn.cohort.covariates import Column
from thermocnn.errors import UserError
from thermocnn.learning import Fitted, Needs
from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.folds import TEST, TRAIN, UNUSED, VAL, FoldId
from thermocnn.study.defaults import apply_model_defaults
from thermocnn.study.experiments import RefitScheduler
from thermocnn.study.learning_curve import LearningCurve, subsample_roles
from thermocnn.study.permutation import LabelPermuter, PermutationTest
from thermocnn.study.scheduler import Study
from thermocnn.utils.files import read_csv

from ..helpers import TINY, build_test_cohort, compose_config, simulate_torso

CLASSICAL = ["model=classical", "data.size=32", "cv.repeats=1", "cv.folds=2", "threads=1", "workers=1"]


class RecordingLearner:
    """Records its tasks, and scores each sample by a number that depends on neither the labels nor the fold."""

    needs = Needs(torch=False)

    def __init__(self, recipe):
        self.recipe, self.tasks = recipe, []

    def fit(self, task, on_epoch):
        self.tasks.append(task)
        scores = np.random.default_rng(0).random(len(task.cohort.samples))
        return [Fitted(None, np.stack([1 - scores, scores], 1), "") for _ in task.splits]


@pytest.fixture(scope="module")
def cohort():
    """24 patients. `diagnosis` repeats the label, and `site` does so for all but four."""
    cohort = build_test_cohort("data.patients=24", "data.height=48", "data.size=32")
    samples = [
        replace(
            sample,
            entry=replace(
                sample.entry, covariates={"diagnosis": str(sample.label), "site": "AB"[sample.label ^ (index % 6 == 0)]}
            ),
        )
        for index, sample in enumerate(cohort.samples)
    ]
    return replace(cohort, samples=samples)


def create_study(directory, cohort, *overrides, records_tasks=False):
    study = Study(
        RunDirectory(directory), apply_model_defaults(compose_config(*overrides)), replace(cohort, derived={})
    )
    if records_tasks:
        study.learners = [RecordingLearner(learner.recipe) for learner in study.learners]
    return study


def create_permuter(patients, labels, sides=None, strata=(), bin_count=10):
    level = PatientIndex(patients, np.array(labels), sides or [""] * len(labels)).unit_level
    return level, LabelPermuter(level, strata, bin_count)


def test_permutations_are_uniform_over_patients_whatever_their_sample_count():
    _, permuter = create_permuter(list("aaaabcd"), [1, 1, 1, 1, 1, 0, 0])
    _, counts = np.unique([permuter.permute_labels(seed) for seed in range(600)], axis=0, return_counts=True)
    assert len(counts) == 6
    assert chisquare(counts).pvalue > 0.01


def test_patients_with_two_labels_exchange_both():
    labels, sides = [0, 1, 0, 0, 1, 1, 0, 1], ["left", "right"] * 3 + ["left", "left"]
    _, permuter = create_permuter(list("aabbccde"), labels, sides)
    permuted = np.array([permuter.permute_labels(seed) for seed in range(200)])
    assert (np.sort(permuted[:, :6].reshape(-1, 3, 2).sum(2)) == [0, 1, 2]).all()
    assert len(np.unique(permuted, axis=0)) == 6 * 2 * 2


def test_labels_stay_within_quantile_bins_and_missing_values():
    ages, labels = np.r_[np.arange(40.0), [np.nan] * 10], (np.arange(50) % 3 == 0) * 1
    _, permuter = create_permuter([f"{index:02d}" for index in range(50)], labels, None, [Column("number", ages)], 4)
    permuted = np.array([permuter.permute_labels(seed) for seed in range(30)])
    assert (permuted.reshape(30, 5, 10).sum(2) == labels.reshape(5, 10).sum(1)).all()
    assert np.ptp(permuted, axis=0).all()


def test_p_values_are_uniform_without_signal():
    rng, labels, p_values = np.random.default_rng(0), np.arange(30) % 2, []
    _, permuter = create_permuter([f"{index:02d}" for index in range(30)], labels)
    for draw in range(150):
        scores = rng.normal(size=30)
        null_values = np.array([scores @ permuter.permute_labels(100 * draw + index) for index in range(39)])
        p_values.append(compute_p_value(scores @ labels, null_values))
    assert kstest(np.array(p_values) - rng.random(150) / 40, "uniform").pvalue > 0.05
    assert compute_p_value(0.5, np.full(9, 0.5)) == 1


@pytest.mark.parametrize("model", [CLASSICAL, TINY], ids=["classical", "cnn"])
def test_permutation_equals_a_new_study_on_the_permuted_labels(tmp_path, cohort, model):
    test = PermutationTest(create_study(tmp_path, cohort, *model, "permutation.count=1"))
    test.study.validate()  # caches tensors of the true labels
    unit_labels = test.permuter.permute_labels(0)
    labels = unit_labels[test.patients.unit_level.unit_indices]
    samples = [replace(sample, label=int(label)) for sample, label in zip(cohort.samples, labels, strict=True)]
    reference = create_study(tmp_path, replace(cohort, samples=samples), *model)
    with reference._limit_threads():
        task = reference._create_task(reference.learners[0], reference.splits, list(reference.splits))
        results = reference.learners[0].fit(task, lambda _: None)
    scores = sum(
        np.where(roles == TEST, fitted.scores[:, 1], 0)
        for roles, fitted in zip(reference.splits.values(), results, strict=True)
    )
    by_patient = pd.DataFrame({"label": labels, "score": scores}).groupby(cohort.patients).mean()
    assert test.compute_auc(unit_labels, lambda _: None) == pytest.approx(roc_auc_score(*by_patient.T.to_numpy()))


def test_permutation_hides_the_true_labels_from_the_learner(tmp_path, cohort):
    study = create_study(tmp_path, cohort, *CLASSICAL, "permutation.count=1", records_tasks=True)
    study.cohort.derived |= {("features", "hu"): 1, ("labels", "cpu"): 2, "custom": 3}
    PermutationTest(study).list_refits()[0].compute_record(lambda _: None)
    permuted = study.learners[0].tasks[0].cohort
    assert permuted.derived == {("features", "hu"): 1}
    assert (permuted.labels != cohort.labels).any()
    assert all(sample.entry.class_name == cohort.class_names[sample.label] for sample in permuted.samples)


@pytest.mark.parametrize(
    ("override", "parameter"),
    [
        ("permutation.strata=diagnosis", "permutation.strata"),
        ("permutation.strata=absent", "permutation.strata"),
        ("permutation.repeats=2", "permutation.repeats"),
        ("permutation.count=-1", "permutation.count"),
        ("learning_curve.fractions=[1]", "learning_curve.fractions"),
        ("learning_curve.fractions=[50]", "learning_curve.fractions"),
    ],
)
def test_invalid_experiment_is_rejected(tmp_path, cohort, override, parameter):
    with pytest.raises(UserError, match=parameter):
        RefitScheduler(create_study(tmp_path, cohort, *CLASSICAL, "experiment=permutation", override))


def test_records_are_reused_only_for_equal_strata(tmp_path, cohort):
    def list_pending(*overrides):
        scheduler = RefitScheduler(create_study(tmp_path, cohort, *CLASSICAL, *overrides, records_tasks=True))
        pending = scheduler.list_pending_refits()
        scheduler.run_experiments()
        return pending

    assert len(list_pending("permutation.count=2")) == 2
    assert [refit.name[-4:] for refit in list_pending("permutation.count=3")] == ["0003"]
    assert len(list_pending("permutation.count=3", "permutation.strata=site")) == 3


def test_subsets_are_nested_and_stratified():
    roles, strata = np.repeat([TRAIN, VAL, TEST], [80, 16, 20]), np.tile([0, 0, 0, 1], 29)
    half, quarter, tiny = (subsample_roles(roles, strata, fraction, seed=1) for fraction in (0.5, 0.25, 0.001))
    assert np.bincount(strata[half == TRAIN]).tolist() == [30, 10]
    assert np.bincount(strata[quarter == VAL]).tolist() == [3, 1]
    assert np.bincount(strata[tiny == TRAIN]).tolist() == [4, 4]
    assert ((quarter == half) | (quarter == UNUSED)).all()
    assert ((quarter == TEST) == (roles == TEST)).all()


def test_nested_selection_sees_only_the_subset(tmp_path, cohort):
    overrides = ["cv=nested", "cv.inner_folds=2", "cv.candidates=['model.standardise=true,false']"]
    study = create_study(tmp_path, cohort, *CLASSICAL, *overrides, "learning_curve.fractions=[0.5]", records_tasks=True)
    record = LearningCurve(study).list_refits()[0].compute_record(lambda _: None)
    splits = {
        fold: roles for learner in study.learners for task in learner.tasks for fold, roles in task.splits.items()
    }
    outer_roles = splits[FoldId(0, 0)]
    assert ((outer_roles == TEST) == (study.splits[0, 0] == TEST)).all()
    assert ((splits[FoldId(0, 2)] != UNUSED) == (outer_roles == TRAIN)).all()
    assert record["patient_counts"].tolist() == [8, 8]
    assert not (tmp_path / "folds").exists()


def test_both_experiments_extend_one_run_through_the_api(tmp_path, capsys):
    labels = np.arange(20) % 2
    images = [simulate_torso(index) + 3 * label for index, label in enumerate(labels)]
    run = tmp_path / "run"
    for experiment in (["experiment=permutation", "permutation.count=9"], ["learning_curve.fractions=[0.8]"]):
        overrides = [*CLASSICAL, *experiment, "data.region=body", f"out={run}"]
        metrics = thermocnn.cross_validate(images, labels, range(20), overrides).metrics
    output = capsys.readouterr().out
    assert output.index("9 permutations") < output.index("Training")
    assert output.count("Training") == 1

    assert metrics == json.loads((run / "metrics.json").read_bytes())
    observed, *null_aucs = (float(row["auc"]) for row in read_csv(run / "permutation.csv"))
    assert observed == pytest.approx(metrics["patient"]["auc"]["mean"])
    assert len(set(null_aucs)) > 5
    assert metrics["permutation"]["p"] == (1 + sum(auc >= observed for auc in null_aucs)) / 10 == 0.1
    assert [point["patients"] for point in metrics["learning_curve"]["points"]] == [8, 10]
    assert metrics["learning_curve"]["points"][-1]["low"] == pytest.approx(metrics["patient"]["auc"]["low"])
    for name in ("permutation", "learning_curve"):
        assert all((run / path).exists() for path in (f"tables/{name}.tex", f"figures/{name}.pdf", f"{name}.csv"))
        assert f'id="{name.replace("_", "-")}"' in (run / "report.html").read_text("utf-8")
        for path in ("methods.txt", "checklists/claim.md"):
            assert name.replace("_", " ") in (run / path).read_text("utf-8")
