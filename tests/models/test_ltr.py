import dataclasses

import numpy as np
import pytest
import torch
from thermocnn.models.ltr import DESCRIPTOR_SIZES, LTR

from thermocnn.cohort.sources.phantom import Phantom
from thermocnn.errors import UserError
from thermocnn.runs.folds import FoldId
from thermocnn.study.splits import Holdout
from thermocnn.utils.files import read_csv

from ..helpers import (
    SMALL_COHORT,
    TINY_LTR,
    TINY_PHANTOM,
    build_test_cohort,
    fit_folds,
    get_weights,
    read_patient_auc,
    read_scores,
    run_command,
    simulate_torso,
    train_study,
)

REWARMING = ["model=ltr", "data.lesion=0", "data.rewarming=1", "data.patients=120", "data.height=64", "data.frames=8"]


@pytest.fixture(scope="module")
def cohort_and_splits():
    cohort = build_test_cohort("model=ltr", "data.patients=24", "data.height=48", "data.frames=4", "data.size=32")
    return cohort, Holdout(repeats=4, test=0.2, validation=0.2).split(cohort.patients, cohort.labels, 0)


def fit_ltr(cohort, splits, folds, *overrides):
    """Return each fold's result, and the first fold's curves."""
    epochs = []
    results = fit_folds(cohort, splits, folds, "model=ltr", *overrides, on_epoch=epochs.append)
    points = [epoch.metrics for epoch in epochs if epoch.metrics]
    return results, {name: np.array([point[name][0] for point in points]) for name in points[0]}


def create_sequence(patient_index):
    frames = simulate_torso(patient_index, frames=5)
    return torch.from_numpy(np.where(frames.mean(0) > 26, frames, np.nan))[..., None]


def test_rewarming_phantom_classes_have_equal_mean_frames():
    source = Phantom(kind="sequences", lesion=0, rewarming=1, patients=2)
    healthy = source.create_listing().entries[0]
    healthy_frames, sick_frames = (
        source.simulate_exam(dataclasses.replace(healthy, class_name=name)).frames for name in ("healthy", "sick")
    )
    np.testing.assert_allclose(healthy_frames.mean(0), sick_frames.mean(0), atol=0.006)
    assert abs(healthy_frames - sick_frames).max() > 0.5


@pytest.mark.parametrize(
    ("pooling", "min_auc", "max_auc"), [("both", 0.9, 1), ("mean", 0.35, 0.65), ("shuffled", 0.35, 0.65)]
)
@pytest.mark.slow
def test_only_order_aware_pooling_detects_rewarming(tmp_path, pooling, min_auc, max_auc):
    assert (
        min_auc
        <= read_patient_auc(train_study(tmp_path, *REWARMING, f"model.pooling={pooling}", "threads=1"))
        <= max_auc
    )


@pytest.mark.parametrize(
    "overrides", [["trainer.max_epochs=5"], ["trainer.max_epochs=40", "model.patience=3"]], ids=str
)
def test_stacked_folds_match_separate_folds(cohort_and_splits, overrides):
    overrides = [*overrides, "trainer.precision=64-true"]
    stacked, _ = fit_ltr(*cohort_and_splits, list(cohort_and_splits[1]), *overrides)
    for fold_index, fold in enumerate(cohort_and_splits[1]):
        (separate,), _ = fit_ltr(*cohort_and_splits, [fold], *overrides)
        np.testing.assert_allclose(stacked[fold_index].scores, separate.scores, atol=1e-8)
        for name, weight in get_weights(separate).items():
            np.testing.assert_allclose(get_weights(stacked[fold_index])[name], weight, atol=1e-8)


def test_epoch_with_lowest_validation_loss_is_kept(cohort_and_splits):
    (result,), curves = fit_ltr(*cohort_and_splits, [FoldId(0, 0)], "model.patience=5")
    losses = curves["val/loss"]
    assert len(losses) == losses.argmin() + 6
    assert result.kept_epoch == losses.argmin() + 1
    (expected,), _ = fit_ltr(*cohort_and_splits, [FoldId(0, 0)], f"trainer.max_epochs={result.kept_epoch}")
    np.testing.assert_equal(get_weights(result), get_weights(expected))


def test_test_samples_do_not_affect_the_weights(cohort_and_splits):
    cohort, splits = cohort_and_splits
    replacement = cohort.samples[np.flatnonzero(splits[0, 0] == "train")[0]]
    swapped = [
        dataclasses.replace(replacement, label=1 - sample.label) if role == "test" else sample
        for sample, role in zip(cohort.samples, splits[0, 0], strict=True)
    ]
    cohorts = (cohort, dataclasses.replace(cohort, samples=swapped, derived={}))
    np.testing.assert_equal(*(get_weights(fit_ltr(variant, splits, [FoldId(0, 0)])[0][0]) for variant in cohorts))


@pytest.mark.parametrize(("descriptor", "parameter_name"), [("hog4", "filter.mixture"), ("gabor", "bank.frequencies")])
def test_end_to_end_training_updates_the_front_end_and_lowers_the_loss(cohort_and_splits, descriptor, parameter_name):
    overrides = ["model.end_to_end=true", f"model.descriptor={descriptor}", "trainer.max_epochs=4"]
    (result,), curves = fit_ltr(*cohort_and_splits, [FoldId(0, 0)], *overrides)
    assert abs(get_weights(result)[parameter_name]).max() > 1e-3
    assert curves["train/loss"][-1] < 0.9 * curves["train/loss"][0]


@pytest.mark.parametrize("descriptor", DESCRIPTOR_SIZES)
@pytest.mark.parametrize("end_to_end", [False, True])
def test_gradients_reach_every_frame(descriptor, end_to_end):
    network, frames = LTR(descriptor, end_to_end=end_to_end), create_sequence(1).requires_grad_()
    (gradient,) = torch.autograd.grad(network(network.encode_frames(frames)).sum(), frames)
    assert gradient.isfinite().all()
    assert gradient.flatten(1).any(1).all()
    assert not gradient[frames.isnan()].any()
    torch.testing.assert_close(
        network.extract_descriptors(frames), LTR(descriptor).extract_descriptors(frames.detach()), rtol=1e-4, atol=1e-5
    )


def test_descriptor_ignores_digits_beyond_two_decimals():
    frames = create_sequence(2)
    perturbed = frames + 0.008 * (torch.rand(frames.shape, generator=torch.Generator().manual_seed(0)) - 0.5)
    assert torch.equal(LTR("lbp").extract_descriptors(frames), LTR("lbp").extract_descriptors(perturbed))


def test_descriptors_are_cached_by_content_and_settings(tmp_path, monkeypatch):
    first = read_scores(train_study(tmp_path / "a", *TINY_LTR, "model.descriptor=ldn"))
    monkeypatch.setattr("thermocnn.texture.compute_descriptor", None)
    assert read_scores(train_study(tmp_path / "b", *TINY_LTR, "model.descriptor=ldn", "model.pooling=mean")) != first
    for change in ("model.descriptor=lbp", "data.seed=1"):
        with pytest.raises(TypeError):
            train_study(tmp_path / change, *TINY_LTR, "model.descriptor=ldn", change)


def test_ltr_and_cnn_use_the_same_splits(tmp_path):
    assert (
        read_scores(train_study(tmp_path / "a", *TINY_LTR, "model.solver=svr")).keys()
        == read_scores(train_study(tmp_path / "b", *TINY_PHANTOM)).keys()
    )


def test_sequences_may_differ_in_length_except_for_concat(tmp_path):
    for index in range(13):
        directory = tmp_path / "data" / ("healthy", "sick")[index % 2] / f"p{index}"
        directory.mkdir(parents=True)
        np.save(directory / "exam.npy", simulate_torso(index, frames=5 if index else 3))
    common = ["model=ltr", "data=folder", f"data.root={tmp_path / 'data'}", "cv.repeats=1", "cv.folds=2"]
    assert len(read_scores(train_study(tmp_path / "both", *common))) == 13
    run = train_study(tmp_path / "concat", *common, "model.pooling=concat")
    assert [(row["sample"], row["stage"]) for row in read_csv(run / "excluded.csv")] == [
        ("healthy/p0/exam.npy", "length")
    ]


@pytest.mark.parametrize(
    ("override", "pattern"), [("data.kind=stills", "data.kind=sequences"), ("augment=lda16", "augment=none")]
)
def test_incompatible_settings_raise(tmp_path, override, pattern):
    with pytest.raises(UserError, match=pattern):
        train_study(tmp_path, *TINY_LTR, override)


@pytest.mark.slow
def test_paper_ltr_experiment_writes_tables_3_to_6(tmp_path, capsys):
    descriptors = "model.descriptor=hog2,glcm"
    run_command(
        "train",
        "-m",
        "experiment=paper_ltr",
        descriptors,
        *SMALL_COHORT,
        "data.frames=4",
        "cv.repeats=3",
        f"out={tmp_path}",
    )
    for table_number, size, published in ((3, 144, 0.946), (4, 36, 0.972), (5, 36, 0.964), (6, 72, 0.983)):
        hog, glcm = read_csv(tmp_path / f"paper_table_{table_number}.csv")
        assert (hog["Method"], glcm["Method"], hog["Size"]) == ("hog2", "glcm", str(size))
        assert hog["AUC"].endswith(f"({published})")
    assert "Ours are from synthetic data" in capsys.readouterr().out
