"""Custom networks, modules, optimizers, callbacks and data sources, from training to prediction."""

import contextlib
import json
import sys

import numpy as np
import pytest
import torch
import torchvision
from thermocnn.models.custom import Custom
from thermocnn.models.lightning.custom_module import CustomModule

import thermocnn
from thermocnn.config.imports import locate_if_allowed
from thermocnn.errors import UserError
from thermocnn.launch import compose
from thermocnn.utils.files import read_csv

from ..helpers import (
    SHORT_TRAINING,
    SMALL_COHORT,
    TINY,
    TINY_PHANTOM,
    get_error_message,
    read_scores,
    run_command,
    simulate_torso,
    train_study,
    write_class_directories,
)
from . import own_code
from .utils import USER_MODULE, read_curves, read_methods


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_class_directories(tmp_path_factory.mktemp("files"), 6)


def assert_predictions_match_stored_scores(run, files, allow):
    for fold in (0, 1):
        predicted = {
            prediction.sample: prediction.score for prediction in thermocnn.load(run, [(0, fold)], allow).predict(files)
        }
        stored = {f"{files}/{key[2]}": float(score) for key, score in read_scores(run).items() if key[1] == str(fold)}
        assert {name: predicted[name] for name in stored} == pytest.approx(stored, abs=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        ["model=custom", f"model.network._target_={USER_MODULE}.Net"],
        [
            "model=custom",
            f"model.network={{_target_:{USER_MODULE}.Net,outputs:2}}",
            "model.loss._target_=torch.nn.CrossEntropyLoss",
        ],
        ["model=custom", f"model.network._target_={USER_MODULE}.Net", "+model.network.squeeze=true"],
        ["model=custom", f"model.network._target_={USER_MODULE}.Lit"],
        ["model=custom", f"model._target_={USER_MODULE}.Lit"],
        ["model=custom", f"model._target_={USER_MODULE}.SubclassedModule"],
    ],
    ids=["column", "two logits", "vector", "lightning", "lightning as the model", "subclass"],
)
def test_custom_model_trains_and_loads_only_with_allow(files, tmp_path, model):
    run = train_study(tmp_path / "run", "data=folder", f"data.root={files}", *SHORT_TRAINING, *model)
    assert "--allow tests" in get_error_message("predict", run, files)
    assert_predictions_match_stored_scores(run, files, [USER_MODULE])
    assert {"train/loss", "train/auroc"} <= read_curves(run).keys()
    assert read_csv(run / "controls.csv")
    thermocnn.load(run, allow=[USER_MODULE]).predict(files / "sick/p1", explain=tmp_path / "explanations")
    (maps,) = (tmp_path / "explanations").glob("*.npz")
    assert np.load(maps)["occlusion"].any()


def test_torchvision_model_loads_without_allow(files, tmp_path):
    network = "model.network._target_=torchvision.models.shufflenet_v2_x0_5"
    run = train_study(tmp_path, "data=folder", f"data.root={files}", *SHORT_TRAINING, "model=custom", network)
    assert_predictions_match_stored_scores(run, files, [])


def test_allow_does_not_cover_transitive_imports(tmp_path):
    assert locate_if_allowed(f"{USER_MODULE}.Net", [USER_MODULE]) is own_code.Net
    for target in (
        f"{USER_MODULE}.torch.save",
        "torch.nn.init",
        "torchvision.models.get_weight",
        f"{USER_MODULE}_2.Net",
    ):
        with pytest.raises(UserError, match=target):
            locate_if_allowed(target, [USER_MODULE])


def test_models_from_config_dir_train_sweep_and_load(files, tmp_path, monkeypatch):
    (tmp_path / "mine/model").mkdir(parents=True)
    (tmp_path / "mine/beside_configs.py").write_text(f"from {USER_MODULE} import Net as Base\nclass Net(Base): pass")
    (tmp_path / "mine/model/narrow.yaml").write_text("defaults: [cnn_bder, _self_]\nhidden: 7")
    (tmp_path / "mine/model/plain.yaml").write_text("_target_: beside_configs.Net\noutputs: 2")
    (tmp_path / "mine/model/own.yaml").write_text(
        f"defaults: [custom, _self_]\nnetwork: {{_target_: {USER_MODULE}.Net}}"
    )
    assert compose(["model=own"], tmp_path / "mine")["model"]["network"] == {"_target_": f"{USER_MODULE}.Net"}
    monkeypatch.chdir(tmp_path)
    data = ["data=folder", f"data.root={files}", *SHORT_TRAINING]
    run_command("train", "--config-dir", "mine", "model=narrow", "name=first try", *data, "out=named")
    assert thermocnn.load("named").metadata.name == "first try"
    assert_predictions_match_stored_scores(tmp_path / "named", files, [])
    run_command("train", "--config-dir", "mine", "-m", "model=plain", "seed=0,1", *data, "out=swept")
    del sys.modules["beside_configs"]
    assert_predictions_match_stored_scores(next(tmp_path.glob("swept/plain-*")), files, ["mine/beside_configs.py"])


def test_overridden_training_step_is_used_and_reported(tmp_path):
    run = train_study(tmp_path, *TINY_PHANTOM, f"model._target_={USER_MODULE}.PlainStep")
    assert "with SGD on the loss of PlainStep" in read_methods(run)
    assert len(read_curves(run)["train/loss"]) == 2


def test_study_completes_when_grad_cam_fails(tmp_path):
    model = ["model=timm", "model.name=pit_ti_224", "model.pretrained=false", "trainer.max_epochs=1"]
    run = train_study(tmp_path, *SHORT_TRAINING, *SMALL_COHORT, *model, "data.size=64")
    assert len(read_scores(run)) == len(read_csv(run / "cohort.csv"))


def test_custom_source_reader_is_used_in_training_and_prediction(files, tmp_path):
    data = ["data=folder", f"data.root={files}", "data.region=body", *TINY]
    plain, warm = (
        train_study(tmp_path / "plain", *data),
        train_study(tmp_path / "warm", *data, f"data._target_={USER_MODULE}.Warm"),
    )
    assert read_scores(plain) != read_scores(warm)
    assert "--allow tests" in get_error_message("predict", warm, files)
    assert_predictions_match_stored_scores(warm, files, [USER_MODULE])
    assert json.loads((warm / "run.json").read_text())["data"]["own_source"]
    assert thermocnn.load(warm).predict(simulate_torso(50))  # an array needs no reader


@pytest.mark.parametrize(
    ("outputs", "bias", "activation"),
    [
        (1, True, "Sigmoid"),
        (1, False, "Hardsigmoid"),
        (2, True, "Softmax"),
        (2, True, "LogSoftmax"),
        (1, False, "Identity"),
    ],
)
def test_network_must_return_logits(outputs, bias, activation):
    linear = {"_target_": "torch.nn.LazyLinear", "out_features": outputs, "bias": bias}
    last = {"_target_": f"torch.nn.{activation}", **({"dim": 1} if outputs == 2 else {})}
    network = {"_target_": "torch.nn.Sequential", "_args_": [{"_target_": "torch.nn.Flatten"}, linear, last]}
    is_valid = activation in ("LogSoftmax", "Identity")
    with contextlib.nullcontext() if is_valid else pytest.raises(UserError, match="model.network.*logits"):
        CustomModule(network=network, size=8)


def test_torchvision_weights_get_their_own_normalization(monkeypatch):
    weights, reference = torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT, torchvision.models.shufflenet_v2_x0_5()
    monkeypatch.setattr(type(weights), "get_state_dict", lambda *_, **__: reference.state_dict())
    setting, images = (
        {"_target_": "torchvision.models.shufflenet_v2_x0_5", "weights": "DEFAULT"},
        torch.rand(2, 3, 32, 32),
    )
    state = CustomModule(network=setting, size=32).get_fold_network(0).state()
    expected = weights.transforms(crop_size=32, resize_size=32)(images)
    torch.testing.assert_close(Custom.restore(state).compute_channels(images), expected)
    del state.arguments["normalization"]  # as in a run that was trained without it
    torch.testing.assert_close(Custom.restore(state).compute_channels(images), images)
