"""The identity of a study: the settings that affect a fold's result."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ..cohort.preprocessing.settings import Preprocessing
from ..config.schema import StudyConfig
from .migration import STORED_CLASS_NAMES

# These affect the location, speed, length or presentation of a study, but no fold's result.
_INCIDENTAL_KEYS = (
    *("name", "source", "out", "workers", "job", "threads", "side_by_side", "weights", "overrides"),
    *("final", "clinical", "model.cuda_graphs", "init_from", "different_people"),
    *("permutation", "learning_curve", "sample_size"),
    *("selected", "paper", "report", "target", "cv.repeats", "data.root", "data.covariates", "data.exclude"),
)


def compute_digest(value: object) -> str:
    """Return the first 8 hexadecimal digits of the SHA-256 of `value` as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key, after `prefix`, and the value of each leaf of `config`."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def is_incidental(key: str) -> bool:
    """Return True if the setting with the dotted `key` affects no fold's result."""
    return any(key == name or key.startswith(f"{name}.") for name in _INCIDENTAL_KEYS)


def get_defining_settings(config: StudyConfig, preprocessing: Preprocessing) -> dict[str, Any]:
    """Return the settings that identify a study, by dotted key.

    The `data` settings outside `preprocessing` are covered by the cohort's fingerprint.
    """
    preprocessing_values = preprocessing.model_dump(mode="json")
    if preprocessing.atlas:
        preprocessing_values["atlas"] = compute_digest(preprocessing_values["atlas"])
    values = config.to_dict() | {"data": preprocessing_values.pop("reader") | preprocessing_values, "candidates": None}
    settings = {key: value for key, value in flatten_config(values) if not is_incidental(key)}
    for index, candidate in enumerate(config.candidates):
        settings |= {
            f"candidate {index}: {key}": value
            for key, value in flatten_config(candidate.to_dict())
            if not is_incidental(key)
        }
    return {
        key: _get_registry_key(value) if key.endswith(("_target_", "learner")) else value
        for key, value in settings.items()
        if value is not None
    }


def _get_registry_key(target: str) -> str:
    """A built-in component is identified by its class name, so that moving it to another module changes no identity."""
    class_name = target.rpartition(".")[2]
    return STORED_CLASS_NAMES.get(class_name, class_name) if target.startswith("thermocnn.") else target
