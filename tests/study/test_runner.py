import weakref

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from thermocnn.datamodules.lda16 import LDA16
from thermocnn.datamodules.stills import StillsDataModule
from thermocnn.models.cnn import CNN

from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.sources.phantom import Phantom
from thermocnn.errors import UserError
from thermocnn.launch import compose
from thermocnn.report.reporter import StudyReporter
from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.folds import FoldId
from thermocnn.study import runner
from thermocnn.study.splits import KFold
from thermocnn.utils.files import read_csv

from ..helpers import TINY_PHANTOM, fit_folds, get_weights, read_patient_auc, read_scores, train_study


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_study(tmp_path_factory.mktemp("study") / "run", *TINY_PHANTOM, "cv.repeats=2")


@pytest.fixture(scope="module")
def cohort_and_splits():
    cohort = build_cohort(Phantom(patients=12, size=32, height=48))
    return cohort, KFold(repeats=2, folds=2).split(cohort.patients, cohort.labels, 0)


def fit_tiny_model(cohort, splits, folds, *overrides):
    return fit_folds(cohort, splits, folds, *TINY_PHANTOM, *overrides)


def test_run_directory_holds_splits_predictions_and_metadata(run):
    splits, predictions = read_csv(run / "splits.csv"), read_csv(run / "predictions.csv")
    assert list(splits[0]) == ["repeat", "fold", "sample", "patient", "role"]
    assert list(predictions[0]) == ["repeat", "fold", "sample", "patient", "label", "score"]
    assert set(read_scores(run)) == {
        (row["repeat"], row["fold"], row["sample"]) for row in splits if row["role"] == "test"
    }
    assert len(predictions) == 2 * len(read_csv(run / "cohort.csv"))
    metadata = RunDirectory(run).read_metadata()
    assert metadata.data.synthetic
    assert metadata.config.threads == 1


def test_patient_auc_is_the_mean_over_repeats_of_pooled_patient_means(run):
    import pandas as pd

    means = pd.read_csv(run / "predictions.csv").groupby(["repeat", "patient"])[["label", "score"]].mean()
    expected = np.mean([roc_auc_score(rows.label, rows.score) for _, rows in means.groupby("repeat")])
    assert read_patient_auc(run) == pytest.approx(expected)


def test_tensorboard_has_only_training_curves_for_each_fold(run):
    for fold in ("r00_f00", "r01_f01"):
        events = EventAccumulator(str(run / "tensorboard" / fold)).Reload()
        assert sorted(events.Tags()["scalars"]) == ["train/accuracy", "train/auroc", "train/loss"]
        assert [event.step for event in events.Scalars("train/loss")] == [1, 2]


def test_only_relative_input_is_centered_and_reported_in_methods(run, tmp_path):
    body = train_study(tmp_path, *TINY_PHANTOM, "data.region=body")
    for directory, is_centered in ((run, True), (body, False)):
        assert RunDirectory(directory).read_fold(FoldId(0, 0), weights=True).state.arguments["centre"] is is_centered
        assert ("centred on the skin's mean" in (directory / "methods.txt").read_text(encoding="utf-8")) is is_centered


def test_stored_weights_reproduce_first_repeat_scores(run, cohort_and_splits):
    record = RunDirectory(run).read_fold(FoldId(0, 1), weights=True)
    network = CNN(32, [16, 16], centre=True).eval()
    network.load_state_dict({name: torch.from_numpy(weight) for name, weight in record.state.own.items()})
    (batch,) = StillsDataModule(*cohort_and_splits, 0, 1).test_dataloader()
    np.testing.assert_allclose(network(batch.inputs).sigmoid().detach(), record.scores[batch.samples, 1], atol=1e-6)
    assert not RunDirectory(run).read_fold(FoldId(1, 0), weights=True).state


def test_fold_result_is_independent_of_earlier_folds(run, cohort_and_splits, tmp_path):
    torch.rand(17)
    torch.set_num_threads(1)
    (result,) = fit_tiny_model(*cohort_and_splits, [FoldId(1, 1)])
    np.testing.assert_array_equal(result.scores, RunDirectory(run).read_fold(FoldId(1, 1)).scores)


def test_test_images_and_labels_have_no_effect_on_training(cohort_and_splits, tmp_path):
    import dataclasses

    cohort, splits = cohort_and_splits
    perturbed = [
        dataclasses.replace(sample, pixels=sample.pixels[:, ::-1] + 3, label=1 - sample.label)
        if role == "test"
        else sample
        for sample, role in zip(cohort.samples, splits[0, 0], strict=True)
    ]
    cohorts = (cohort, dataclasses.replace(cohort, samples=perturbed, derived={}))
    np.testing.assert_equal(*(get_weights(fit_tiny_model(variant, splits, [FoldId(0, 0)])[0]) for variant in cohorts))


@pytest.mark.parametrize("overrides", [[], ["augment=none", "trainer.precision=bf16-mixed"]], ids=str)
def test_jointly_and_separately_trained_folds_have_equal_weights(cohort_and_splits, overrides):
    cohort, _ = cohort_and_splits
    splits = KFold(repeats=1, folds=5, validation=0.2).split(cohort.patients, cohort.labels, 0)
    sizes = {(roles == "train").sum() for roles in splits.values()}
    overrides = [*overrides, f"datamodule.batch_size={min(sizes)}"]  # so that the epochs differ in length
    assert len(sizes) > 1
    grouped_results = fit_tiny_model(cohort, splits, list(splits), *overrides)
    for index, fold in enumerate(splits):
        np.testing.assert_equal(
            get_weights(grouped_results[index]), get_weights(fit_tiny_model(cohort, splits, [fold], *overrides)[0])
        )


def test_only_training_batches_are_augmented(cohort_and_splits):
    plain, augmented = (StillsDataModule(*cohort_and_splits, augment=augment) for augment in (None, LDA16()))
    assert torch.equal(*(next(iter(datamodule.predict_dataloader())).inputs for datamodule in (plain, augmented)))
    assert not torch.equal(*(next(iter(datamodule.train_dataloader())).inputs for datamodule in (plain, augmented)))


@pytest.mark.parametrize(
    "overrides",
    [
        *([f"model={name}"] for name in ("bcnn", "cnn_bd", "cnn_bde", "cnn_bdr")),
        *([f"model.pooling={name}"] for name in ("average", "l2", "strided")),
        ["augment=none"],
        ["augment=albumentations"],
        ["trainer.precision=bf16-mixed"],
        ["data.kind=sequences", "data.frames=3"],
    ],
    ids=str,
)
def test_every_variant_trains_on_the_same_folds(run, tmp_path, overrides):
    variant, standard = read_scores(train_study(tmp_path, *TINY_PHANTOM, *overrides)), read_scores(run)
    assert set(variant) == {key for key in standard if key[0] == "0"}
    assert all(0 <= float(score) <= 1 and score != standard[key] for key, score in variant.items())


@pytest.mark.parametrize(("lesion", "min_auc", "max_auc"), [(0, 0.38, 0.62), (6, 0.85, 1)])
def test_phantom_auc_exceeds_chance_only_with_a_lesion(tmp_path, lesion, min_auc, max_auc):
    overrides = ["data.patients=200", f"data.lesion={lesion}", "trainer.max_epochs=40", "cv.folds=3", "augment=none"]
    assert min_auc <= read_patient_auc(train_study(tmp_path, *TINY_PHANTOM, *overrides)) <= max_auc


def test_divergence_raises_and_stores_no_fold(tmp_path):
    with pytest.raises(UserError, match="diverged"):
        train_study(tmp_path, *TINY_PHANTOM, "model=bcnn", "model.learning_rate=1e30")
    assert not list(tmp_path.glob("folds/*"))


def test_different_study_or_nonempty_directory_is_not_overwritten(run, tmp_path):
    before = read_scores(run)
    with pytest.raises(UserError, match="seed.*0.*1"):
        train_study(run, *TINY_PHANTOM, "seed=1")
    assert read_scores(run) == before
    (tmp_path / "cohort.csv").write_text("mine")
    with pytest.raises(UserError, match="out=.*empty"):
        train_study(tmp_path, *TINY_PHANTOM)
    assert (tmp_path / "cohort.csv").read_text() == "mine"


def test_real_data_defaults_to_10x10_cross_validation():
    protocol = compose(["data=dmr_ir", "data.root=x"])["cv"]
    assert (protocol["repeats"], protocol["folds"]) == (10, 10)


def test_cohort_is_released_before_the_report(tmp_path, monkeypatch):
    references, original_build_cohort = [], runner.build_cohort

    def build_tracked_cohort(source, **options):
        cohort = original_build_cohort(source)
        references.append(weakref.ref(cohort.samples[-1]))
        return cohort

    live_samples = []
    monkeypatch.setattr(runner, "build_cohort", build_tracked_cohort)
    monkeypatch.setattr(StudyReporter, "report_results", lambda *_: live_samples.append(references[0]()))
    train_study(tmp_path, *TINY_PHANTOM)
    assert live_samples == [None]
