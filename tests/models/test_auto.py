import dataclasses

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from thermocnn.models.auto.resizing import choose_input_size, resize_samples
from thermocnn.models.auto.selection import select_members

import thermocnn
from thermocnn.analysis.aggregation import PatientIndex
from thermocnn.cohort.frames import resize_frames
from thermocnn.errors import UserError
from thermocnn.learning import create_learner, restore_predictor
from thermocnn.runs.folds import FoldId
from thermocnn.study.splits import KFold

from ..helpers import build_test_cohort, compose_config, create_task, fit_folds, simulate_torso, train_study

FIRST_FOLD = FoldId(0, 0)
COHORT = ["data.patients=16", "data.height=48", "data.size=48"]
NETWORK = "{variants:['model=peak augment=none','model=bcnn model.channels=[4] augment=none'],size:32}"
STATISTICS = "{variants:['model=classical']}"
HU_MOMENTS = "{variants:['model=classical model.features=[hu]']}"
MISSING_BACKBONE = "{variants:['model=timm model.name=missing model.frozen=true'],optional:true}"


def get_portfolio_overrides(**members):
    """Return the overrides of model=auto with only `members`."""
    added = [f"+model.members.{name}={member}" for name, member in members.items()]
    return ["model=auto", "~model.members", *added, "trainer.max_epochs=1", "trainer.precision=32-true"]


@pytest.fixture(scope="module")
def cohort():
    return build_test_cohort(*COHORT)


@pytest.fixture(scope="module")
def splits(cohort):
    return KFold(repeats=1, folds=4, validation=0.2).split(cohort.patients, cohort.labels, 0)


def select_from_logits(logits, labels, sample_weights=None, max_members=2):
    scores = 1 / (1 + np.exp(-np.array(logits)))
    patients = PatientIndex(np.arange(len(labels)), labels, [""] * len(labels))
    sample_weights = np.ones(len(labels)) if sample_weights is None else sample_weights
    return select_members(np.stack([1 - scores, scores], -1), patients, sample_weights, max_members, 0.25)


def test_selection_drops_noise_and_pairs_complementary_members():
    labels, noise = np.arange(200) % 2, np.random.default_rng(0).normal(size=(4, 200))
    logits = noise + np.outer([0, 1.5, 0, 1.5], labels - 0.5)
    selection = select_from_logits(logits, labels)
    np.testing.assert_allclose(selection.aucs, [roc_auc_score(labels, row) for row in logits])
    np.testing.assert_allclose(selection.weights, [0, 0.5, 0, 0.5], atol=0.05)
    np.testing.assert_array_equal(select_from_logits(logits[:3], labels).weights, [0, 1, 0])
    assert sorted(select_from_logits(logits, labels, max_members=1).weights) == [0, 0, 0, 1]


def test_selection_follows_the_training_weights():
    labels, is_first_half = np.arange(200) % 2, np.arange(200) < 100
    logits = (labels - 0.5) * np.where([is_first_half, ~is_first_half], 2, -2)
    for index, mask in enumerate([is_first_half, ~is_first_half]):
        assert select_from_logits(logits, labels, np.where(mask, 1, 0.01)).weights[index] == 1


@pytest.mark.parametrize("size", [16, 32, 96])
def test_resizing_matches_preprocessing(cohort, size):
    sample = cohort.samples[0]
    sample = dataclasses.replace(sample, pixels=sample.pixels.clip(*cohort.window))
    (resized,) = resize_samples([sample], size, cohort.window)
    np.testing.assert_allclose(resized.pixels, resize_frames(sample.pixels, size, size), atol=1e-4)


@pytest.mark.parametrize(
    ("box", "data_size", "expected"),
    [((0, 0, 65, 160), 224, (128, 224)), ((0, 0, 24, 40), 224, (32, 112)), ((0, 0, 400, 200), 64, (64, 224))],
)
def test_input_size_follows_the_resolution(cohort, box, data_size, expected):
    samples = [dataclasses.replace(sample, facts=sample.facts.replace(box=box)) for sample in cohort.samples]
    cohort = dataclasses.replace(cohort, samples=samples, preprocessing=cohort.preprocessing.replace(size=data_size))
    assert (choose_input_size(cohort, 128, 1), choose_input_size(cohort, 224, 2)) == expected


def test_validation_and_test_patients_do_not_affect_the_model(cohort, splits):
    overrides = get_portfolio_overrides(statistics=STATISTICS, moments=HU_MOMENTS)
    altered_samples = [
        sample
        if role == "train"
        else dataclasses.replace(sample, label=1 - sample.label, pixels=sample.pixels[:, ::-1] + np.float32(1))
        for sample, role in zip(cohort.samples, splits[FIRST_FOLD], strict=True)
    ]
    altered_cohort = dataclasses.replace(cohort, samples=altered_samples, derived={})
    (original,), (altered,) = (fit_folds(data, splits, [FIRST_FOLD], *overrides) for data in (cohort, altered_cohort))
    assert original.members == altered.members
    np.testing.assert_array_equal(original.predictor.predict(cohort.samples), altered.predictor.predict(cohort.samples))
    with pytest.raises(UserError, match=r"model\.members\.(statistics|moments)"):
        original.predictor.for_export()


def test_restored_and_exported_ensembles_reproduce_the_scores(cohort, splits):
    (fitted,) = fit_folds(cohort, splits, [FIRST_FOLD], *get_portfolio_overrides(network=NETWORK))
    restored, is_scored = restore_predictor(fitted.predictor.state()), splits[FIRST_FOLD] != "train"
    probabilities = restored.predict(cohort.samples)
    np.testing.assert_allclose(probabilities[is_scored], fitted.scores[is_scored], atol=1e-5)
    frames = torch.from_numpy(np.concatenate([sample.pixels for sample in cohort.samples]))
    np.testing.assert_allclose(restored.for_export()(restored.encode_frames(frames)), probabilities, atol=1e-5)
    maps = restored.explain(cohort.samples[0]).maps
    assert {method: values.shape for method, values in maps.items()} == {
        "Evidence": (1, 48, 48),
        "Grad-CAM": (1, 48, 48),
    }

    state = fitted.predictor.state()
    state.arguments["models"][0]["architecture"] = "own_module.Network"
    with pytest.raises(UserError, match="--allow own_module"):
        restore_predictor(state)


def test_study_continues_without_an_optional_member_and_reports_its_selection(tmp_path, capsys):
    overrides = get_portfolio_overrides(backbone=MISSING_BACKBONE, statistics=STATISTICS)
    run = train_study(tmp_path / "run", *overrides, *COHORT, "cv.repeats=1", "cv.folds=2", "threads=1")
    assert "model.name=missing" in capsys.readouterr().out
    for text in ((run / name).read_text("utf-8") for name in ("report.html", "methods.txt")):
        assert "statistics in 2 of 2 folds" in text
        assert "backbone was unavailable in 2 of 2 folds" in text
    assert 0 < thermocnn.load(run).predict(simulate_torso(0))[0].score < 1


@pytest.mark.parametrize(
    ("overrides", "parameter"),
    [
        ([*get_portfolio_overrides(statistics=STATISTICS), "augment=none"], "augment"),
        ([*get_portfolio_overrides(statistics=STATISTICS), "model.inner_folds=9"], r"model\.inner_folds"),
        ([*get_portfolio_overrides(statistics=STATISTICS), "data.kind=sequences"], r"data\.kind"),
        (get_portfolio_overrides(other="{variants:['data.size=64']}"), r"model\.members\.other"),
        (get_portfolio_overrides(backbone=MISSING_BACKBONE), r"model\.members"),
    ],
)
def test_invalid_portfolio_is_refused(cohort, splits, overrides, parameter):
    with pytest.raises(UserError, match=parameter):
        create_learner(compose_config(*overrides)).check(create_task(cohort, splits, [FIRST_FOLD]))
