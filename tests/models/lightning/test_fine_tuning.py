"""`init_from`, and the guard against test patients whom the initial weights were trained on."""

import shutil

import numpy as np
import pytest

import thermocnn
from thermocnn.errors import UserError
from thermocnn.inference.model_file import write_model_file
from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.folds import FoldId
from thermocnn.study.splits import KFold

from ...helpers import (
    SHORT_TRAINING,
    TINY,
    TINY_LTR,
    build_test_cohort,
    fit_folds,
    get_error_message,
    get_weights,
    run_command,
    save_matrix,
    simulate_torso,
    train_study,
)
from ..utils import read_methods

NO_LEARNING = ["model.learning_rate=1e-12", "trainer.max_epochs=1"]


def write_cohort(root, prefix, first_image, class_names=("healthy", "sick"), noise=0):
    for index in range(2 * len(class_names)):
        image = simulate_torso(first_image + index, height=96)
        image = image + np.random.default_rng(0).normal(0, noise, image.shape)
        save_matrix(root / class_names[index % len(class_names)] / f"{prefix}{index}" / "front.txt", image)
    return ["data=folder", f"data.root={root}"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A chain first → second → second.thermocnn → third, each on other patients. `second` has three classes."""
    root = tmp_path_factory.mktemp("lineage")
    train_study(root / "first", *write_cohort(root / "a", "Garcia", 0), *TINY)
    shutil.copytree(root / "first", root / "deleted")
    data = write_cohort(root / "b", "b", 10, ("x", "y", "z"))
    train_study(root / "second", *data, *TINY, *NO_LEARNING, f"init_from={root / 'deleted'}")
    shutil.rmtree(root / "deleted")
    run_command("export", root / "second", "--out", root / "second.thermocnn")
    train_study(root / "third", *write_cohort(root / "c", "c", 20), *TINY, f"init_from={root / 'second.thermocnn'}")
    return root


def test_each_fold_starts_from_a_stored_model_with_a_new_head_for_other_classes(runs):
    for fold in (FoldId(0, 0), FoldId(0, 1)):
        source, tuned = (RunDirectory(runs / name).read_fold(fold, True).state.own for name in ("first", "second"))
        for name in ("blocks.0.conv.weight", "head.2.weight"):
            np.testing.assert_allclose(tuned[name], source[name], atol=1e-6)
        assert (len(source["head.5.weight"]), len(tuned["head.5.weight"])) == (1, 3)
    assert "new output layer" in read_methods(runs / "second")


def test_stacked_folds_keep_the_head_for_equal_classes(tmp_path):
    source = RunDirectory(train_study(tmp_path, *TINY_LTR))
    cohort = build_test_cohort(*TINY_LTR, "data.seed=1")
    splits = KFold(repeats=1, folds=2).split(cohort.patients, cohort.labels, 0)
    results = fit_folds(cohort, splits, list(splits), *TINY_LTR, *NO_LEARNING, f"init_from={tmp_path}")
    for fold, fitted in zip(splits, results, strict=True):
        expected = source.read_fold(fold, weights=True).state.own["head.weights.1"]
        np.testing.assert_allclose(get_weights(fitted)["head.weights.1"], expected, atol=1e-6)


@pytest.mark.parametrize("source", ["first", "second", "second.thermocnn", "third"])
def test_first_cohort_is_refused_by_every_descendant(runs, source, tmp_path):
    overrides = [*TINY, f"init_from={runs / source}"]
    with pytest.raises(UserError, match="data.exclude") as renamed:
        train_study(tmp_path / "run", *write_cohort(tmp_path / "renamed", "q", 0), *overrides, "different_people=true")
    assert "q3" in str(renamed.value)
    with pytest.raises(UserError, match="garcia_0.*different_people"):
        train_study(tmp_path / "run", *write_cohort(tmp_path / "revisit", "garcia_", 30), *overrides)
    assert not (tmp_path / "run").exists()


def test_evaluate_and_predict_recognize_an_ancestors_images(runs, tmp_path):
    altered = write_cohort(tmp_path, "q", 0, noise=0.01)
    assert all("trained on" in prediction.flags for prediction in thermocnn.load(runs / "second").predict(tmp_path))
    assert "data.exclude" in get_error_message("evaluate", runs / "first", *altered, "workers=1")
    assert "data.exclude" in get_error_message("evaluate", runs / "third", "data=folder", f"data.root={runs / 'a'}")
    assert b"garcia" not in (runs / "second.thermocnn").read_bytes().lower()


def test_file_without_lineage_needs_a_declaration(runs, tmp_path):
    ensemble, path = thermocnn.load(runs / "first"), tmp_path / "old.thermocnn"
    write_model_file(path, ensemble.metadata.replace(lineage=()), ensemble.states)
    overrides = ["data=folder", f"data.root={runs / 'c'}", *TINY, f"init_from={path}", "+trainer.fast_dev_run=true"]
    with pytest.raises(UserError, match="different_people"):
        train_study(tmp_path / "run", *overrides)
    train_study(tmp_path / "run", *overrides, "different_people=true")


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ([*TINY, "model=cnn_bd"], "init_from.*model.activation=elu"),
        ([*TINY, "data.size=16"], "init_from.*data.size=32"),
        ([*SHORT_TRAINING, "model=classical"], "init_from.*classical"),
        ([*SHORT_TRAINING, "model=timm", "model.frozen=true"], "init_from.*model.frozen"),
    ],
)
def test_other_architectures_are_refused(runs, overrides, pattern, tmp_path):
    with pytest.raises(UserError, match=pattern):
        train_study(tmp_path, "data=folder", f"data.root={runs / 'c'}", *overrides, f"init_from={runs / 'first'}")


def test_initial_weights_are_part_of_the_identity(runs):
    with pytest.raises(UserError, match="init_digest"):
        train_study(runs / "third", "data=folder", f"data.root={runs / 'c'}", *TINY, f"init_from={runs / 'first'}")
