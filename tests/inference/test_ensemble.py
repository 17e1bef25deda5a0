import numpy as np
import pytest
from thermocnn.models.backbone import Trunk

import thermocnn
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.sources.phantom import Phantom
from thermocnn.errors import UserError
from thermocnn.utils.files import read_csv

from ..helpers import SHORT_TRAINING, TINY, save_matrix, simulate_torso, train_study


@pytest.fixture(scope="module")
def sequences_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sequences")
    for index in range(12):
        for frame_index, frame in enumerate(simulate_torso(index, frames=3 + index % 3)):
            save_matrix(root / ("healthy", "sick")[index % 2] / f"p{index}/frame{frame_index}.txt", frame)
    return root


@pytest.fixture(scope="module")
def pretrained_weights():
    """Skip the test if the pretrained weights cannot be downloaded."""
    try:
        Trunk("resnet18.a1_in1k", 32, pretrained=True)
    except UserError as error:
        pytest.skip(str(error))


def test_hub_timeout_is_clamped_to_socket_limit(monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    Trunk("test_vit", 32, pretrained=False)
    assert 1000 * constants.HF_HUB_ETAG_TIMEOUT < 2**31


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=cnn_bder"],
        ["model=bcnn", "model.pooling=l2"],
        ["experiment=best"],
        ["model=blend"],
        ["model=cnn_bder", "data.kind=sequences"],
        ["cv=nested", "cv.inner_folds=2", "cv.candidates=model=cnn_bd,cnn_bde"],
        ["model=ltr"],
        ["model=ltr", "model.descriptor=lbp", "model.pooling=shuffled"],
        ["model=ltr", "model.end_to_end=true"],
        ["model=timm", "model.name=resnet18.a1_in1k", "data.size=96"],  # at 32, Grad-CAM would be a single value
        ["model=timm", "model.frozen=true"],
        ["model=timm", "model.name=test_vit", "model.pretrained=false"],
    ],
    ids=str,
)
def test_fold_model_reproduces_stored_scores_and_writes_attribution_maps(request, tmp_path, overrides):
    if "model=timm" in overrides or "model=blend" in overrides:
        request.getfixturevalue("pretrained_weights")
    uses_sequences = {"model=ltr", "data.kind=sequences"} & set(overrides)
    root = request.getfixturevalue("sequences_root" if uses_sequences else "stills_root")
    run = train_study(tmp_path / "run", "data=folder", f"data.root={root}", *SHORT_TRAINING, *overrides)
    ensemble = thermocnn.load(run, folds=[(0, 1)])
    predicted = {prediction.sample: prediction.score for prediction in ensemble.predict(root)}
    rows = [row for row in read_csv(run / "predictions.csv") if row["fold"] == "1"]
    expected = {f"{root}/{row['sample']}": float(row["score"]) for row in rows}
    assert {name: predicted[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    ensemble.predict(root / "sick/p1", explain=tmp_path / "maps")
    (plot_path,) = (tmp_path / "maps").glob("*.png")
    assert all(values.any() and np.isfinite(values).all() for values in np.load(plot_path.with_suffix(".npz")).values())


def test_frozen_backbone_runs_once_for_all_folds(stills_root, tmp_path):
    model = ["model=timm", "model.name=test_resnet", "model.pretrained=false", "model.frozen=true", "model.mirror=true"]
    ensemble = thermocnn.load(train_study(tmp_path, "data=folder", f"data.root={stills_root}", *SHORT_TRAINING, *model))
    samples = build_cohort(Phantom(patients=4, height=48), ensemble.metadata.preprocessing).samples
    expected = [predictor.predict(samples) for predictor in ensemble.predictors]
    batch_sizes = []
    ensemble.predictors[0].trunk.register_forward_pre_hook(lambda _, args: batch_sizes.append(len(args[0])))
    np.testing.assert_allclose(ensemble.predict_probabilities(samples), expected, atol=1e-5)
    assert batch_sizes == [len(samples)] * 2  # the original and the mirrored images


def test_fused_views_share_one_score_that_predict_reproduces(views_root, tmp_path):
    overrides = ["data=folder", f"data.root={views_root}", *TINY, "model.fuse=true", "datamodule.batch_size=5"]
    run = train_study(tmp_path / "run", *overrides)
    rows = [row for row in read_csv(run / "predictions.csv") if row["fold"] == "0"]
    assert len({row["score"] for row in rows}) == len({row["patient"] for row in rows}) < len(rows)
    ensemble = thermocnn.load(run, [(0, 0)])
    predicted = {prediction.sample: prediction.score for prediction in ensemble.predict(views_root)}
    expected = [float(row["score"]) for row in rows]
    assert [predicted[f"{views_root}/{row['sample']}"] for row in rows] == pytest.approx(expected, abs=1e-5)
    view_scores = np.array([ensemble.predict(simulate_torso(seed))[0].score for seed in (0, 100)])
    fused_score = ensemble.predict([simulate_torso(0), simulate_torso(100)], patient=["p", "p"])[0].score
    assert fused_score / (1 - fused_score) == pytest.approx(np.mean(view_scores / (1 - view_scores)), rel=1e-4)
    assert "images" in [row["control"] for row in read_csv(run / "controls.csv")]
