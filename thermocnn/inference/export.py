"""`thermocnn export`: the models of a study as a single .thermocnn or ONNX file."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import UserError
from ..learning import Exportable, SampleRetaining
from ..utils.files import write_atomically
from ..utils.terminal import DISCLAIMER, console
from ..utils.text import format_count
from .ensemble import Ensemble
from .loading import load
from .metadata import ModelMetadata
from .model_file import MODEL_FILE_SUFFIX, write_model_file

_ONNX_TOLERANCE = 1e-4

_PREPROCESSING_TEMPLATE = (
    "Input `image` is float32 [N, 3, {size}, {size}] in [0, 1], with the background at 0: {values}. It must be "
    "prepared as in training, which `thermocnn.load(run).preprocess` does. {steps} Output `score` is the mean of the "
    "models' probabilities of {classes}, and `spread` their SD. A sequence's or a patient's score is the mean over "
    "its images."
)


def export_run(run_path: Path, output_path: Path, allow: Sequence[str]) -> None:
    """Write the models of a study to one file.

    Args:
        run_path: A run directory or a .thermocnn file.
        output_path: The file to write. Its suffix, .thermocnn or .onnx, selects the format.
        allow: The user modules that the run may import.
    """
    if (suffix := output_path.suffix.lower()) not in (".onnx", MODEL_FILE_SUFFIX):
        raise UserError(f"--out {output_path} must end in {MODEL_FILE_SUFFIX} or .onnx.")
    ensemble = load(run_path, None, allow)
    if suffix == MODEL_FILE_SUFFIX:
        write_model_file(output_path, ensemble.metadata, ensemble.states)
        model_count = format_count(len(ensemble.states), "model")
        console.print(f"Wrote {output_path}: {model_count}, without patient images or names.")
        console.print("It has hashes of the training ids and images, to keep those patients out of later test sets.")
        if any(isinstance(model, SampleRetaining) and model.holds_samples for model in ensemble.predictors):
            console.print("The parameters of this model type include feature vectors of training images.")
    else:
        _write_onnx(ensemble, output_path)
    console.print(DISCLAIMER)


def _write_onnx(ensemble: Ensemble, output_path: Path) -> None:
    """Write `ensemble` only if the outputs of ONNX Runtime and PyTorch agree within `_ONNX_TOLERANCE`."""
    networks = [predictor.for_export() for predictor in ensemble.predictors if isinstance(predictor, Exportable)]
    if len(networks) < len(ensemble.predictors):
        raise UserError(f"ONNX export supports only networks of single images. Use --out FILE{MODEL_FILE_SUFFIX}.")
    import onnxruntime

    from .onnx_graph import build_ensemble_model

    images, class_count = _create_test_images(ensemble.metadata.preprocessing.size), len(ensemble.metadata.classes)
    model = build_ensemble_model(networks, ensemble.architecture_keys, images, class_count)
    for key, value in _build_onnx_metadata(ensemble.metadata).items():
        model.metadata_props.add(key=key, value=value)
    content = model.SerializeToString()

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only: graph optimization warns about every initializer that it removes
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    scores = np.stack([network(images).numpy() for network in networks])
    scores = scores[..., 1] if class_count == 2 else scores
    expected = np.stack([scores.mean(0), scores.std(0)])
    max_error = np.max(
        [
            abs(np.stack(session.run(None, {"image": images[:batch_size].numpy()})) - expected[:, :batch_size]).max()
            for batch_size in (len(images), 1)
        ]
    )
    if not max_error <= _ONNX_TOLERANCE:  # also true for NaN
        raise UserError(
            f"ONNX Runtime differs from PyTorch by {max_error:.2g} (tolerance {_ONNX_TOLERANCE}), "
            f"so {output_path} was not written."
        )
    write_atomically(output_path, content)
    console.print(f"Wrote {output_path}: {format_count(len(networks), 'model')}, within {max_error:.1g} of PyTorch.")


def _create_test_images(size: int) -> Tensor:
    """Return [7, 3, size, size] images: noise, and piecewise constant images that cause ties in pooling."""
    noise = torch.rand(6, 3, size, size, generator=torch.Generator().manual_seed(0))
    blocks = nn.functional.interpolate(noise[:3, :1, :4, :4].round(decimals=1), size).expand(-1, 3, -1, -1)
    return torch.cat([0.6 + 0.2 * noise[3:], blocks * (blocks > 0.3), torch.zeros_like(noise[:1])])


def _build_onnx_metadata(metadata: ModelMetadata) -> dict[str, str]:
    preprocessing, unit, priors = metadata.preprocessing, metadata.unit, metadata.priors["image"]
    is_binary = len(metadata.classes) == 2
    window, values = metadata.window, "RGB"
    if unit == "celsius":
        values = f"{preprocessing.describe_window(unit)} mapped to 0…1 with clipping, in three equal channels"
    classes = f"{metadata.classes[1]!r}, [N]" if is_binary else "the classes, [N, classes]"
    json_fields = {"size": preprocessing.size, "window": window, "priors": priors}
    json_fields |= {"threshold": priors[1]} if is_binary else {}
    json_fields |= metadata.model_dump(include={"classes", "synthetic"})
    return {
        "preprocessing": _PREPROCESSING_TEMPLATE.format(
            size=preprocessing.size, values=values, steps=preprocessing.describe(unit), classes=classes
        ),
        "calls": metadata.decision_rules["image"],
        "model": metadata.name,
        "unit": unit,
        "notice": DISCLAIMER,
        **{key: json.dumps(value) for key, value in json_fields.items()},
    }
