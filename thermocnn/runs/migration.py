"""In-memory migration from format 1 to format 2, for reports and predictions. No file is modified."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..utils.text import format_count
from .arrays import flatten_groups, get_group
from .records import Arrays, RunMetadata

Json = dict[str, Any]

# Built-in classes that were renamed, with the registry key under which stored studies identify them.
STORED_CLASS_NAMES = {"ClassicalModelConfig": "Method"}

_ARCHITECTURES = {  # by the name of the Lightning module
    "CNNModule": "cnn",
    "LTRModule": "ltr",
    "FineTuneModule": "backbone",
    "ProbeModule": "backbone",
    "BlendModule": "blend",
}


def migrate_run_metadata(stored: Json) -> Json:
    """Return the fields of `RunMetadata` for the `stored` contents of a format 1 run.json."""
    data, source, hardware = dict(stored["data"]), stored["config"]["data"], stored["hardware"]
    del data["window"]
    on_gpu = hardware["gpu"] and stored["config"]["trainer"]["accelerator"] != "cpu"
    evaluation = None
    if "trained" in stored:
        priors = {level: [1 - threshold, threshold] for level, threshold in stored["thresholds"].items()}
        evaluation = {
            "name": stored["evaluation"],
            "trained": _migrate_study_config(stored["trained"]),
            "priors": priors,
        }
    return {
        "kind": stored["kind"],
        "first_format": 1,
        "created": None,
        "config": _migrate_study_config(stored["config"]),
        "preprocessing": {
            "reader": {"unit": source.get("unit")},
            "region": "body",
            **{key: source[key] for key in ("kind", "size", "window")},
        },
        "data": data | {"traits": [], "findings": [(issue["kind"], issue["message"]) for issue in data["findings"]]},
        "environment": {
            "versions": stored["versions"],
            "platform": hardware["platform"],
            "device": hardware["gpu"] if on_gpu else format_count(hardware["cores"], "CPU core"),
        },
        "evaluation": evaluation,
    }


def _migrate_study_config(stored: Json) -> Json:
    return _migrate_training_config(stored) | {
        "candidates": [_migrate_training_config(candidate) for candidate in stored["candidates"]]
    }


def _migrate_training_config(stored: Json) -> Json:
    data, model = stored["datamodule"], stored["model"]
    return stored | {
        "learner": "thermocnn.models.learner.LightningLearner",
        "model": model | ({"head": "dense"} if "channels" in model else {}),  # the only head of format 1's CNNs
        "datamodule": {"batch_size": data.get("batch_size") if data.get("end_to_end", True) else None},
    }


def migrate_sample_arrays(arrays: Arrays) -> Arrays:
    """Return the `arrays` of a format 1 samples.safetensors under their format 2 names."""
    features = {name: array for name, array in arrays.items() if name not in ("preview", "probe")}
    return {"preview": arrays["preview"], **flatten_groups(features=features, fingerprint={"pattern": arrays["probe"]})}


def migrate_fold(arrays: Arrays, stored: Json, run: RunMetadata) -> tuple[Arrays, Json]:
    """Return the arrays and metadata of a format 1 fold record in format 2.

    `stored` holds the model's name and arguments, and the selected candidate of a nested fold.
    """
    candidate = stored.get("candidate")
    config = run.training if candidate is None else run.training.candidates[candidate]
    model = None
    if get_group(arrays, "weights"):
        module_name = config.model.target.rpartition(".")[2]
        architecture = _ARCHITECTURES.get(module_name, config.model.target)
        has_shared = module_name in ("ProbeModule", "BlendModule")
        shared = f"frozen-{candidate or 0}" if has_shared else ""
        model = {"architecture": architecture, "arguments": stored["arguments"], "shared": shared}
    metadata = {
        "methods": _describe_training(config.to_dict()),
        "candidate": candidate,
        "environment": run.environment.model_dump(),
    }
    positive_scores = arrays["scores"]
    return arrays | {"scores": np.stack([1 - positive_scores, positive_scores], 1)}, {"fold": metadata, "model": model}


def _describe_training(config: Mapping[str, Any]) -> str:
    """Return the methods text, which format 1 did not store but which `config` determines."""
    model, augment = config["model"], config["augment"]
    if model.get("frozen"):
        return "It was a ridge logistic regression on the frozen network's standardised features."
    duration = format_count(config["trainer"]["max_epochs"], "epoch")
    if "patience" in model:
        duration = f"up to {duration}, stopping on validation patients"
    augmentation = f"the augmentation {augment['_target_'].rpartition('.')[2]}" if augment else "no augmentation"
    text = f"It trained with AdamW on the cross-entropy for {duration}, with {augmentation}."
    if "probe" in model:
        text += " Its score was averaged with that of a ridge logistic regression on a frozen network's features."
    return text
