"""Stress tests, and the decision rule for imbalanced classes."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import thermocnn
from thermocnn.analysis.dependence import compute_rank_correlation
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.covariates import Column
from thermocnn.cohort.sources.arrays import Arrays
from thermocnn.errors import UserError
from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.folds import FoldId
from thermocnn.runs.label_space import LabelSpace
from thermocnn.study.recording import compute_saliency_maps
from thermocnn.study.stress import compute_stress_scores, create_perturbations, select_stress_samples
from thermocnn.utils.files import read_csv

from ..helpers import SHORT_TRAINING, TINY, TINY_PHANTOM, read_metrics, run_command, simulate_torso, train_study

OLD_PREPROCESSING = ["data.region=body", "data.markers=keep", "data.body_finder=otsu"]
LONG_TRAINING = [*TINY_PHANTOM, "data.patients=120", "trainer.max_epochs=25", "cv.folds=3", "augment=none"]


def read_stress_table(run):
    return {row["test"]: row for row in read_csv(run / "stress.csv")}


@pytest.mark.parametrize(
    ("phantom", "is_flagged"), [(["data.lesion=0", "data.shortcut=outline"], True), (["data.lesion=8"], False)]
)
@pytest.mark.slow
def test_flattening_flags_only_a_model_that_uses_the_outline(tmp_path, capsys, phantom, is_flagged):
    run = train_study(tmp_path, *LONG_TRAINING, *OLD_PREPROCESSING, *phantom)
    assert re.findall(r"random sample of (\d+)", (run / "methods.txt").read_text("utf-8")) == ["40"]  # the offsets
    assert float(read_stress_table(run)["unchanged"]["auc"]) == read_metrics(run)["patient"]["auc"]["mean"] > 0.7
    assert (read_stress_table(run)["flattened"]["suspect"] == "True") == is_flagged
    assert ("reads the outline" in capsys.readouterr().out) == is_flagged


def test_stress_scores_match_predictions_on_perturbed_images(tmp_path):
    images = [simulate_torso(index) for index in range(12)]
    run = thermocnn.cross_validate(
        images, np.arange(12) % 2, range(12), [*TINY, "data.region=whole", f"out={tmp_path}"]
    )
    record, model = run.read_fold(FoldId(0, 1)), thermocnn.load(run, [(0, 1)])
    tested = np.flatnonzero(run.read_splits()[0, 1] == "test")
    for test, perturb in (("warmer", lambda x: x + 2), ("cooler", lambda x: x - 2), ("mirrored", np.fliplr)):
        expected = [prediction.score for prediction in model.predict([perturb(images[index]) for index in tested])]
        np.testing.assert_allclose(record.stress[test][tested, 1], expected, atol=1e-5)
    predictions = {
        test: np.nansum([run.read_fold(FoldId(0, fold)).stress[test][:, 1] for fold in (0, 1)], 0) >= 0.5
        for test in ("zoomed", "flattened")
    }
    baseline = run.predictions.sort("sample")["score"].to_numpy() >= 0.5
    for test, perturbed in predictions.items():
        assert float(read_stress_table(tmp_path)[test]["flipped"]) == pytest.approx((perturbed != baseline).mean())


@pytest.mark.parametrize("relative", [True, False])
def test_offsets_pass_through_preprocessing_and_are_scored(relative):
    def create_cohort(offset):
        images = [np.where((image := simulate_torso(index)) > 28, image + offset, 0) for index in range(4)]
        options = {"region": "body", "size": 16, "relative": relative}
        return build_cohort(Arrays(images=images, labels=list("0101"), patients=list("abcd"), **options))

    scored = []
    predictor = SimpleNamespace(predict=lambda samples: scored.extend(samples) or np.zeros((len(samples), 2)))
    cohort = create_cohort(0)
    compute_stress_scores(
        predictor, cohort, range(4), {"warmer": create_perturbations(cohort)["warmer"]}, np.ones(4, bool)
    )
    for actual, expected in zip(scored, create_cohort(2).samples, strict=True):
        np.testing.assert_allclose(actual.pixels, expected.pixels, atol=1e-4)
        # The baseline features come from the raw frame.
        np.testing.assert_allclose(actual.features["skin_temperature"], expected.features["skin_temperature"], 1e-5)


def test_offset_changes_no_prediction_and_covariate_correlation_is_reported(tmp_path, capsys):
    run = train_study(tmp_path, *TINY_PHANTOM, "data.patients=60")
    assert [float(read_stress_table(run)[test]["flipped"]) for test in ("warmer", "cooler")] == [0, 0]
    directory, ages = RunDirectory(run), np.array([float(row["age"]) for row in read_csv(run / "cohort.csv")])
    for fold in directory.read_splits():
        record = directory.read_fold(fold)
        record.scores = np.stack([1 - ages / 100, ages / 100], 1)
        directory.write_fold(fold, record)
    run_command("report", run)
    assert "Among sick patients alone, the score follows age (rank correlation 1.00)" in capsys.readouterr().out


def test_stress_samples_are_stratified_by_patient_for_expensive_models():
    patients = np.repeat(np.arange(170), 2)
    cohort = SimpleNamespace(patients=patients, labels=(patients < 120).astype(int))
    expensive_model, all_samples = SimpleNamespace(frozen_flops=10**11), np.ones(len(patients), bool)
    is_selected = select_stress_samples(expensive_model, cohort, all_samples, seed=0)
    assert np.bincount(cohort.labels[is_selected]).tolist() == [2 * 20, 2 * 40]
    assert (is_selected[::2] == is_selected[1::2]).all()
    assert (select_stress_samples(expensive_model, cohort, all_samples, seed=0) == is_selected).all()
    assert (select_stress_samples(expensive_model, cohort, all_samples, seed=1) != is_selected).any()
    holdout = patients % 5 == 0
    assert (select_stress_samples(expensive_model, cohort, holdout, seed=0) == holdout).all()
    for cheap_model in (SimpleNamespace(frozen_flops=10**9), object()):
        assert select_stress_samples(cheap_model, cohort, all_samples, seed=0).all()


def test_sampled_stress_tests_are_paired_and_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("thermocnn.study.stress._MAX_UNSAMPLED_FLOPS", 0)
    monkeypatch.setattr("thermocnn.study.stress._MIN_SAMPLED_PATIENTS_PER_CLASS", 5)
    model = ["model=timm", "model.name=test_resnet", "model.pretrained=false", "model.frozen=true"]
    data = ["data.patients=24", "data.height=48"]
    run, evaluation = train_study(tmp_path / "run", *SHORT_TRAINING, *model, *data), tmp_path / "evaluation"
    run_command("evaluate", run, "data=phantom", *data, "data.seed=1", "different_people=true", f"out={evaluation}")
    for directory in (run, evaluation):
        assert "a random sample of 10 of the 24 test patients" in (directory / "methods.txt").read_text("utf-8")
        for fold in RunDirectory(directory).read_splits():
            record = RunDirectory(directory).read_fold(fold)
            for scores in record.stress.values():
                assert np.flatnonzero(~np.isnan(scores[:, 0])).tolist() == sorted(map(int, record.maps))
        # The input is relative, so an offset changes no prediction for the sampled patients.
        assert float(read_stress_table(directory)["warmer"]["flipped"]) == 0


def test_saliency_maps_are_computed_in_batches():
    batch_sizes = []

    def compute_maps(samples):
        batch_sizes.append(len(samples))
        return np.array([[[sample, 1000.0]] for sample in samples])

    maps = compute_saliency_maps(
        SimpleNamespace(explain=print, coarse_maps=compute_maps), {2 * i: i for i in range(300)}
    )
    assert batch_sizes == [128, 128, 44]
    assert [maps[str(2 * i)][0, 0] for i in range(300)] == pytest.approx(np.arange(300) / 1000, abs=1e-3)


def test_rank_correlations_match_scipy():
    from scipy import stats

    scores, values = np.random.default_rng(0).random(50), np.random.default_rng(1).integers(3, size=50).astype(float)
    assert list(compute_rank_correlation(scores, Column("number", values), 50)) == pytest.approx(
        stats.spearmanr(scores, values)
    )
    kruskal = stats.kruskal(*(scores[values == level] for level in range(3)))
    assert compute_rank_correlation(scores, Column("category", values), 50)[1] == pytest.approx(kruskal.pvalue)


def test_threshold_equals_the_positive_class_prior(tmp_path, capsys):
    assert [LabelSpace().compute_priors(np.array(counts))[1] for counts in ([4, 5], [70, 66], [95, 5])] == [
        0.5,
        0.5,
        0.05,
    ]
    images, labels = [simulate_torso(index) for index in range(24)], np.arange(24) < 4
    run = thermocnn.cross_validate(images, labels, range(24), [*TINY, f"out={tmp_path}"])
    table = run.predictions
    assert run.metrics["threshold"] == pytest.approx(1 / 6)
    assert run.metrics["patient"]["specificity"]["mean"] == pytest.approx(
        (table.filter(label=0)["score"] < 1 / 6).mean()
    )
    np.save(tmp_path / "new.npy", simulate_torso(50))
    run_command("predict", run.path, tmp_path / "new.npy")
    assert capsys.readouterr().out.count("from a threshold of 0.167") == 2


def test_residual_covariate_auc_is_reported_and_no_overlap_raises(tmp_path, capsys):
    images, labels = [simulate_torso(index) for index in range(40)], np.arange(40) % 2
    noise = np.random.default_rng(0).normal(size=40)

    def run_balanced_study(class_difference):
        settings = [*TINY, "balance.covariate=age", f"out={tmp_path / str(class_difference)}"]
        return thermocnn.cross_validate(
            images, labels, range(40), settings, covariates={"age": noise + class_difference * labels}
        )

    assert 0.5 <= run_balanced_study(1).metrics["covariate_left"] < 0.75
    assert "After balancing, age alone still" in capsys.readouterr().out
    with pytest.raises(UserError, match="balance.covariate=age"):
        run_balanced_study(20)
