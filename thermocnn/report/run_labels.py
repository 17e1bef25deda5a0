"""Unique display labels for compared runs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..analysis.comparison import ComparedModel
from ..config.schema import StudyConfig
from ..errors import UserError
from ..runs.identity import is_incidental
from .command_builder import get_override_key

ComposeFunction = Callable[[Sequence[str]], Mapping[str, Any]]  # maps Hydra overrides to a config


def assign_unique_labels(models: Sequence[ComparedModel], compose: ComposeFunction) -> None:
    """Append to the label of each of `models` its distinguishing overrides and then, if needed, its directory.

    `compose` is used to detect overrides that have no effect.
    """
    configs = [(model.run.config, model.run.config.to_dict()) for model in models]
    shared = set.intersection(*(set(config.overrides) for config, _ in configs))
    for model, (config, values) in zip(models, configs, strict=True):
        model.label += "".join(
            f" {override.removeprefix('model.')}"
            for override in config.overrides
            if override not in shared and _is_distinguishing(override, config, values, configs, compose)
        )
    for format_path in (lambda path: path.resolve().name, str):
        label_counts = Counter(model.label for model in models)
        for model in models:
            if label_counts[model.label] > 1:
                model.label += f" ({format_path(model.run.path)})"


def _is_distinguishing(
    override: str,
    config: StudyConfig,
    values: Mapping[str, Any],
    all_configs: Sequence[tuple[StudyConfig, Mapping[str, Any]]],
    compose: ComposeFunction,
) -> bool:
    """Return True if `override` makes `config`, whose dict form is `values`, differ from one of `all_configs`."""
    key = get_override_key(override)
    value = _get_nested_value(values, key)
    differing = [other for other, other_values in all_configs if _get_nested_value(other_values, key) != value]
    if is_incidental(key) or key == "model" or (value is not None and not differing):
        return False
    if any(other.name == config.name and key in map(get_override_key, other.overrides) for other in differing):
        return True  # a swept value is shown even if it is the default
    try:
        reduced, full = compose([other for other in config.overrides if other != override]), compose(config.overrides)
    except UserError:  # other overrides depend on it, or the run's --config-dir is unavailable
        return True
    return {**reduced, "overrides": None} != {**full, "overrides": None}


def _get_nested_value(config: Any, key: str) -> object:
    for part in key.split("."):
        config = config.get(part) if isinstance(config, Mapping) else None
    return config
