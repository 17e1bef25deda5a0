import dataclasses
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from thermocnn.models.classical.config import ClassicalModelConfig, TrainingSet

import thermocnn
from thermocnn.errors import UserError
from thermocnn.features.catalog import compute_feature_matrix
from thermocnn.learning import create_learner, restore_predictor
from thermocnn.runs.folds import FoldId
from thermocnn.study.splits import KFold
from thermocnn.utils.files import read_csv

from ..helpers import (
    SHORT_TRAINING,
    SMALL_COHORT,
    build_test_cohort,
    compose_config,
    create_task,
    fit_folds,
    run_command,
    simulate_torso,
    train_study,
)

PRESETS = ["nbc", "crnbc", "crsvm", "wee", "wesvm", "smmp", "hmi", "smfd"]
FIRST_FOLD = FoldId(0, 0)


@pytest.fixture(scope="module")
def cohort():
    return build_test_cohort("data.patients=24", "data.height=48", "data.size=32")


def create_splits(cohort, folds=2):
    return KFold(repeats=1, folds=folds).split(cohort.patients, cohort.labels, 0)


def fit_first_fold(cohort, *overrides):
    return fit_folds(cohort, create_splits(cohort), [FIRST_FOLD], "model=classical", *overrides)[0]


def get_estimator_override(name):
    return f"model.estimator._target_=sklearn.{name}"


def create_blobs(sample_count, class_fractions, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(class_fractions), sample_count, p=class_fractions)
    rows = rng.normal(size=(sample_count, 3)) + 1.2 * np.eye(3)[labels]
    return TrainingSet(rows, labels, np.ones(sample_count), np.arange(sample_count))


def test_scores_match_a_sklearn_pipeline(cohort):
    features, roles = (
        compute_feature_matrix(cohort.samples, ["statistics", "hu"], cohort.window),
        create_splits(cohort)[FIRST_FOLD],
    )
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(alpha=3))
    pipeline.fit(features[roles == "train"], cohort.labels[roles == "train"])
    scores = fit_first_fold(cohort, "model.features=[statistics,hu]", "model.estimator.alpha=3").scores
    np.testing.assert_allclose(scores[roles == "test"], pipeline.predict_proba(features[roles == "test"]), atol=1e-9)
    assert np.isnan(scores[roles == "train"]).all()


def test_test_samples_do_not_affect_the_fitted_model(cohort):
    settings = (get_estimator_override("svm.SVC"), "model.tune={C:[0.1,1,10]}")
    is_tested = create_splits(cohort)[FIRST_FOLD] == "test"
    samples = [
        dataclasses.replace(sample, pixels=sample.pixels * 1.1, label=1 - sample.label) if is_test else sample
        for sample, is_test in zip(cohort.samples, is_tested, strict=True)
    ]
    modified = dataclasses.replace(cohort, samples=samples, derived={})
    first, second = (
        fit_folds(variant, create_splits(cohort), [FIRST_FOLD], "model=classical", *settings)
        for variant in (cohort, modified)
    )
    np.testing.assert_array_equal(first[0].predictor.predict(samples), second[0].predictor.predict(samples))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_inner_splits_are_grouped_by_patient():
    """Each patient has four equal images, so a split by image would select the kernel that overfits."""
    images = create_blobs(80, [0.5, 0.5]).select_samples(np.repeat(np.arange(80), 4))
    config = ClassicalModelConfig(features="hu", estimator=SVC(), tune={"gamma": [1e4, 0.1, 1e3]})
    assert config.fit(images, 0).estimator.gamma == 0.1
    assert config.fit(images._replace(patients=np.arange(320)), 0).estimator.gamma > 100
    inner = (
        ClassicalModelConfig(features="hu", estimator=LogisticRegressionCV(cv=4, alphas=2)).fit(images, 0).estimator.cv
    )
    assert len(inner) == 4 and not any(set(images.patients[a]) & set(images.patients[b]) for a, b in inner)


@pytest.mark.parametrize("class_fractions", [[0.8, 0.2], [0.6, 0.3, 0.1]])
@pytest.mark.parametrize("model", [SVC(class_weight="balanced"), GaussianNB()], ids=["svm", "bayes"])
def test_probabilities_are_calibrated_to_the_training_fold(class_fractions, model):
    training, test_set = create_blobs(600, class_fractions), create_blobs(3000, class_fractions, seed=1)
    config = ClassicalModelConfig(features="hu", estimator=model)
    classifier = config.fit(training, 0)
    scores = classifier.predict_proba(test_set.feature_matrix)
    np.testing.assert_allclose(scores.mean(0), np.bincount(training.labels) / 600, atol=0.025)
    is_confident = scores.max(1) > 0.7
    assert (scores.argmax(1) == test_set.labels)[is_confident].mean() == pytest.approx(
        scores.max(1)[is_confident].mean(), abs=0.03
    )
    assert config.compute_class_weights(classifier, training) is None


def test_uncalibrated_estimator_reports_class_weights():
    training = create_blobs(200, [0.8, 0.2])
    for model in (LogisticRegression(class_weight="balanced"), GaussianNB(priors=[0.5, 0.5])):
        config = ClassicalModelConfig(features="hu", estimator=model, calibrate=False)
        weighted = np.bincount(training.labels) * config.compute_class_weights(config.fit(training, 0), training)
        assert weighted[0] == pytest.approx(weighted[1])


def test_sample_weights_are_applied_or_resampled():
    training = create_blobs(300, [0.5, 0.5])
    weighted = training._replace(weights=np.where(training.labels, 1.6, 0.4))
    for model in (LogisticRegression(), SVC()):
        scores = (
            ClassicalModelConfig(features="hu", estimator=model)
            .fit(weighted, 0)
            .predict_proba(training.feature_matrix)[:, 1]
        )
        assert np.average(scores, weights=weighted.weights) == pytest.approx(0.8, abs=0.05)
    neighbors = ClassicalModelConfig(features="hu", estimator=KNeighborsClassifier(300), calibrate=False)
    assert neighbors.fit(weighted, 0).predict_proba(training.feature_matrix)[0, 1] == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(
    "overrides",
    [
        [get_estimator_override("svm.SVC")],
        [get_estimator_override("neighbors.KNeighborsClassifier"), "model.estimator.n_neighbors=3"],
        [get_estimator_override("neighbors.KNeighborsClassifier"), "model.estimator={n_neighbors:3,algorithm:kd_tree}"],
        [
            get_estimator_override("neighbors.RadiusNeighborsClassifier"),
            "model.estimator={radius:99,weights:distance,algorithm:ball_tree}",
        ],
        [get_estimator_override("ensemble.RandomForestClassifier"), "model.estimator.n_estimators=3"],
        [get_estimator_override("ensemble.GradientBoostingClassifier"), "model.estimator.n_estimators=3"],
        [
            get_estimator_override("ensemble.HistGradientBoostingClassifier"),
            "model.estimator={max_iter:2,min_samples_leaf:2}",
        ],
        [get_estimator_override("neural_network.MLPClassifier"), "model.estimator.max_iter=5"],
    ],
    ids=lambda overrides: overrides[0].rpartition(".")[2],
)
def test_estimator_is_deterministic_and_loads_without_allow(cohort, overrides):
    first, second = fit_first_fold(cohort, *overrides), fit_first_fold(cohort, *overrides)
    np.testing.assert_array_equal(first.scores, second.scores)
    is_scored = ~np.isnan(first.scores[:, 0])
    np.testing.assert_allclose(
        restore_predictor(first.predictor.state()).predict(cohort.samples)[is_scored], first.scores[is_scored]
    )


def test_custom_estimator_loads_only_with_allow(cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_bayes.py").write_text("import sklearn.naive_bayes as nb\nclass Own(nb.GaussianNB): pass\n")
    state = fit_first_fold(cohort, "model.estimator._target_=own_bayes.Own").predictor.state()
    del sys.modules["own_bayes"]
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="--allow own_bayes"):
        restore_predictor(state)
    with pytest.raises(UserError, match="estimator.*own_bayes.Own"):
        restore_predictor(dataclasses.replace(state, arguments=state.arguments | {"own_types": []}))
    assert "own_bayes" not in sys.modules
    assert restore_predictor(state, ["own_bayes"]).predict(cohort.samples[:2]).shape == (2, 2)


def test_stored_estimator_has_no_pickle_and_corruption_raises(cohort):
    predictor = fit_first_fold(cohort, get_estimator_override("tree.DecisionTreeClassifier")).predictor
    state = predictor.state()
    with zipfile.ZipFile(io.BytesIO(state.own["estimator"].tobytes())) as archive:
        assert json.loads(archive.read("schema.json"))["__class__"] == "DecisionTreeClassifier"
        for name in set(archive.namelist()) - {"schema.json"}:
            np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
    with pytest.raises(UserError, match="estimator"):
        restore_predictor(dataclasses.replace(state, own=state.own | {"estimator": state.own["estimator"][:100]}))
    predictor.classifier.estimator.tree_.children_left[0] = 10**6
    with pytest.raises(UserError, match="decision tree"):
        restore_predictor(predictor.state())


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        (["augment=lda16"], "^augment"),
        (["datamodule.batch_size=4"], "datamodule.batch_size"),
        (["trainer.precision=bf16-mixed", "+trainer.limit_train_batches=1"], "precision, trainer.limit_train_batches"),
        (["trainer.callbacks._target_=pytorch_lightning.callbacks.Timer"], "trainer.callbacks"),
        (["model.features=[hog3]"], "model.features.*statistics"),
        (["model.features=[rewarming]"], "data.kind=sequences"),
        (["model.tune.depth=[1,2]"], "model.tune.*depth"),
        (["model.estimator.alpha=-1"], "model.estimator.*'alpha'"),
        (["model.estimator.depth=1"], "depth"),
        ([get_estimator_override("svm.SVR")], "model.estimator: SVR"),
        ([get_estimator_override("svm.LinearSVC"), "model.calibrate=false"], "model.calibrate"),
        (
            [get_estimator_override("neural_network.MLPClassifier"), "model.estimator.early_stopping=true"],
            "early_stopping=True",
        ),
        (
            [get_estimator_override("ensemble.GradientBoostingClassifier"), "model.tune={n_iter_no_change:[2]}"],
            "n_iter_no_change=2",
        ),
        ([get_estimator_override("svm.SVC"), "model.estimator.probability=true"], "probability=True"),
    ],
)
def test_invalid_ineffective_or_leaking_settings_raise(cohort, overrides, pattern):
    with pytest.raises(UserError, match=pattern):
        create_learner(compose_config("model=classical", *overrides)).check(
            create_task(cohort, create_splits(cohort), [FIRST_FOLD])
        )


def test_ltr_on_stills_raises_and_suggests_the_classical_model(cohort):
    with pytest.raises(UserError, match="model=classical"):
        fit_folds(cohort, create_splits(cohort), [FIRST_FOLD], "model=ltr")


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_detects_a_synthetic_hot_spot(cohort, preset):
    patch = np.zeros((1, 32, 32, 1), np.float32)
    patch[:, 5:18, 3:10] = 8
    samples = [dataclasses.replace(sample, pixels=sample.pixels + patch * sample.label) for sample in cohort.samples]
    planted = dataclasses.replace(cohort, samples=samples, derived={})
    (result,) = fit_folds(planted, create_splits(cohort), [FIRST_FOLD], f"model={preset}")
    is_test = create_splits(cohort)[FIRST_FOLD] == "test"
    assert roc_auc_score(cohort.labels[is_test], result.scores[is_test, 1]) > 0.75


def test_multiclass_scores_sum_to_one():
    multiclass_cohort = build_test_cohort(
        "data.patients=24", "data.height=48", "data.size=32", "data.classes=[normal,benign,malignant]"
    )
    roles = np.where(np.unique(multiclass_cohort.patients, return_inverse=True)[1] % 4 == 1, "test", "train")
    scores = fit_folds(multiclass_cohort, {FIRST_FOLD: roles}, [FIRST_FOLD], "model=smfd")[0].scores[roles == "test"]
    assert scores.shape[1] == 3 and np.allclose(scores.sum(1), 1)


def test_run_supports_predict_explain_and_export(tmp_path, capsys):
    run = train_study(tmp_path / "run", "model=smfd", *SHORT_TRAINING, *SMALL_COHORT)
    assert capsys.readouterr().out.count("trainer.max_epochs does not apply") == 1
    (prediction,) = thermocnn.load(run).predict(simulate_torso(3, lesion=6), explain=tmp_path / "maps")
    assert 0 < prediction.score < 1 and np.load(next(tmp_path.glob("maps/*.npz")))["occlusion"].any()
    run_command("export", run, "--out", tmp_path / "model.thermocnn")
    assert "feature vectors of training images" in capsys.readouterr().out
    assert (
        thermocnn.load(tmp_path / "model.thermocnn").predict(simulate_torso(3, lesion=6))[0].score == prediction.score
    )


def test_paper_baselines_experiment_writes_table_12(tmp_path):
    models = "model=nbc,wesvm"  # the preset's nine models would take a minute
    run_command("train", "experiment=paper_baselines", models, *SHORT_TRAINING, *SMALL_COHORT, f"out={tmp_path}")
    assert [row["Run"] for row in read_csv(tmp_path / "paper_table_12.csv")] == [
        "nbc",
        "wesvm",
        "CNN-BDER as published",
    ]
    assert len({path.read_text() for path in tmp_path.glob("*/splits.csv")}) == 1


@pytest.mark.slow
def test_classical_study_does_not_import_torch(tmp_path):
    script = "import sys; from thermocnn.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", script, "train", "model=smfd", *SHORT_TRAINING, *SMALL_COHORT, f"out={tmp_path}"],
        check=True,
    )


def test_calibration_preserves_the_patient_prior_with_unequal_visit_counts():
    patients = np.repeat(np.arange(20), [1] * 10 + [6] * 10)
    weights = 1 / np.bincount(patients)[patients]
    features = np.random.default_rng(0).normal(size=(len(patients), 3))
    training = TrainingSet(features, patients // 10, weights, patients)
    classifier = ClassicalModelConfig(features="hu", estimator=DummyClassifier()).fit(training, 0)
    assert classifier.predict_proba(features)[:, 1] == pytest.approx(0.5, abs=0.005)
