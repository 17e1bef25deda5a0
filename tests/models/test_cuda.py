"""Training and prediction on a GPU. `make bench-gpu` runs these first."""

import numpy as np
import pytest
import torch

import thermocnn
from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.folds import FoldId
from thermocnn.study.splits import KFold

from ..helpers import (
    SHORT_TRAINING,
    SMALL_COHORT,
    TINY_LTR,
    TINY_PHANTOM,
    build_test_cohort,
    fit_folds,
    read_scores,
    run_command,
    simulate_torso,
    train_study,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SMALL = [*SHORT_TRAINING, *SMALL_COHORT, "trainer.precision=auto"]
NETWORK = "model.network._target_=tests.models.own_code"
MODELS = {
    "cnn_bder": SMALL,
    "best": ["experiment=best", *SMALL],
    "timm": ["model=timm", "model.pretrained=false", *SMALL],
    "probe": ["model=timm", "model.pretrained=false", "model.frozen=true", *SMALL],
    "blend": ["model=blend", "model.pretrained=false", *SMALL],
    "custom": ["model=custom", f"{NETWORK}.Net", *SMALL],
    "lightning_module": ["model=custom", f"{NETWORK}.Lit", *SMALL],
    "callbacks": [*SMALL, "trainer.callbacks=[EarlyStopping]", "cv.validation=0.34"],
    "ltr": TINY_LTR,
    "ltr_end_to_end": [*TINY_LTR, "model.end_to_end=true"],
}


@pytest.fixture(autouse=True, params=["0", "1"], ids=["default", "fused"])
def _set_fused_kernels(request, monkeypatch):
    monkeypatch.setenv("THERMOCNN_FUSED_KERNELS", request.param)


@pytest.fixture(scope="module")
def cohort_and_splits():
    cohort = build_test_cohort(*TINY_PHANTOM)
    return cohort, KFold(repeats=1, folds=3, validation=0.25).split(cohort.patients, cohort.labels, 0)


def fit_all_folds(cohort_and_splits, *overrides, **options):
    cohort, splits = cohort_and_splits
    return fit_folds(cohort, splits, list(splits), *overrides, **options)


def stack_scores(results):
    return np.stack([fitted.scores for fitted in results])


def test_cuda_graphs_match_lightning_on_both_devices(cohort_and_splits):
    overrides = [*TINY_PHANTOM, "trainer.max_epochs=8", "model.dropout=0", "augment=lda16", "+augment.without=[noise]"]
    results = fit_all_folds(cohort_and_splits, *overrides)
    assert "CUDA graph" in results[0].methods
    for override in ("model.cuda_graphs=false", "trainer.accelerator=cpu"):
        expected = fit_all_folds(cohort_and_splits, *overrides, override)
        assert "CUDA graph" not in expected[0].methods
        np.testing.assert_allclose(stack_scores(results), stack_scores(expected), atol=0.02)


def test_cuda_free_memory_limits_concurrent_folds_and_changes_no_score(cohort_and_splits, monkeypatch):
    overrides, concurrent_epochs, sequential_epochs = [*SMALL, "trainer.max_epochs=8"], [], []
    concurrent = fit_all_folds(cohort_and_splits, *overrides, on_epoch=concurrent_epochs.append)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (-1, 0))
    sequential = fit_all_folds(cohort_and_splits, *overrides, on_epoch=sequential_epochs.append)
    assert (len(concurrent_epochs), len(sequential_epochs)) == (8, 24)
    np.testing.assert_equal(stack_scores(concurrent), stack_scores(sequential))


@pytest.mark.parametrize("name", ["HostRandomness", "HostCounter", "HostBranch"])
def test_cuda_network_with_host_logic_trains_with_lightning(cohort_and_splits, name):
    overrides = ["model=custom", f"{NETWORK}.{name}", *SMALL]
    expected = fit_all_folds(cohort_and_splits, *overrides, "model.cuda_graphs=false")
    results = fit_all_folds(cohort_and_splits, *overrides)
    assert "CUDA graph" not in results[0].methods
    np.testing.assert_equal(stack_scores(results), stack_scores(expected))


@pytest.mark.parametrize("model", MODELS)
def test_cuda_study_repeats_resumes_and_predicts(tmp_path, model):
    overrides = [*MODELS[model], "cv.repeats=2"]
    whole, resumed = train_study(tmp_path / "whole", *overrides), train_study(tmp_path / "resumed", *overrides)
    assert read_scores(whole) == read_scores(resumed)
    assert RunDirectory(whole).read_fold(FoldId(0, 0)).metadata.environment.device == torch.cuda.get_device_name()
    (resumed / "folds" / "r00_f01.safetensors").unlink()
    assert read_scores(train_study(resumed, *overrides)) == read_scores(whole)

    ensemble = thermocnn.load(whole, allow=["tests"])
    frames = simulate_torso(0, frames=4 if model.startswith("ltr") else 1)
    (on_gpu,) = ensemble.predict(frames, explain=tmp_path / "explanations")
    assert all(parameter.is_cuda for parameter in ensemble.predictors[0].parameters())
    for predictor in ensemble.predictors:
        predictor.inference_device = torch.device("cpu")
    assert on_gpu.score == pytest.approx(ensemble.predict(frames)[0].score, abs=1e-4)


def test_cuda_run_exports_to_onnx(tmp_path):
    run_command("export", train_study(tmp_path / "run", *SMALL), "--out", tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size
