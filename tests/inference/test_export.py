import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from thermocnn.models.cnn import CNN

import thermocnn
from thermocnn.errors import UserError
from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.folds import FoldId

from ..helpers import run_command, train_study


def test_onnx_runtime_matches_pytorch_on_images_with_ties(trained_run, tmp_path):
    model_path = tmp_path / "model.onnx"
    run_command("export", trained_run, "--out", model_path)
    session = onnxruntime.InferenceSession(model_path)
    images = torch.rand(5, 3, 32, 32, generator=torch.Generator().manual_seed(1)).round()
    images[0], images[1, :, :20] = 0.5, 0
    expected = []
    for fold in range(2):
        network = CNN(32, [16, 16], centre=True).eval()
        weights = RunDirectory(trained_run).read_fold(FoldId(0, fold), weights=True).state.own
        network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        expected.append(network(images).sigmoid().detach().numpy())
    np.testing.assert_allclose(
        session.run(None, {"image": images.numpy()}), [np.mean(expected, 0), np.std(expected, 0)], atol=1e-4
    )
    assert "−6 to +6 °C from the median" in session.get_modelmeta().custom_metadata_map["preprocessing"]
    assert list(tmp_path.iterdir()) == [model_path]
    assert b"site-packages" not in model_path.read_bytes()


def test_onnx_runtime_on_preprocessed_files_matches_predict(stills_root, tmp_path):
    probe = ["model=timm", "model.name=test_resnet", "model.pretrained=false", "model.frozen=true", "model.mirror=true"]
    data = ["data=folder", f"data.root={stills_root}", "data.size=32", "cv.repeats=1", "cv.folds=3"]
    ensemble = thermocnn.load(train_study(tmp_path / "run", *data, *probe))
    run_command("export", tmp_path / "run", "--out", tmp_path / "model.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"image": ensemble.preprocess(stills_root)}
    )
    expected = [(prediction.score, prediction.spread) for prediction in ensemble.predict(stills_root)]
    np.testing.assert_allclose(np.transpose(outputs), expected, atol=1e-4)

    graph, trunk = onnx.load(tmp_path / "model.onnx").graph, ensemble.predictors[0].trunk
    convolution_count = sum(isinstance(module, torch.nn.Conv2d) for module in trunk.modules())
    assert sum(node.op_type == "Conv" for node in graph.node) == 2 * convolution_count  # one trunk, for two views
    assert sum(len(tensor.dims) == 4 for tensor in graph.initializer) == convolution_count
    with pytest.raises(UserError, match="missing.txt"):
        ensemble.preprocess([stills_root, tmp_path / "missing.txt"])
