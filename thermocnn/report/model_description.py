"""A prose description of a model's config, for the methods paragraph."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..config.schema import TrainingConfig
from .formatting import format_list

_MODEL_FAMILIES = {
    "CNNModule": "a convolutional network",
    "BlendModule": "a convolutional network",
    "LTRModule": "a perceptron on texture descriptors that were pooled over time",
    "FineTuneModule": "a network from the timm library",
}
_ARGUMENT_TEMPLATES = {
    "activation": "{} activations",
    "pooling": "{} pooling",
    "alpha": "a rank weight α of {}",
    "channels": "blocks of {} channels",
    "head": "a {} head",
    "hidden": "{} hidden units",
    "dropout": "a dropout rate of {}",
    "inputs": "the input channels {}",
    "learning_rate": "a learning rate of {}",
    "weight_decay": "a weight decay of {}",
    "penalty": "a ridge penalty of {}",
    "patience": "a patience of {} epochs",
    "name": "the architecture {}",
    "kappa": "a κ of {}",
    "warp": "random warps of strength {} in training",
}
_FLAG_PHRASES = {
    "batch_norm": "batch normalisation",
    "mirror": "scores averaged with those of the mirror image",
    "fuse": "the views of an exam scored together",
    "pretrained": "pretrained weights",
    "frozen": "those weights frozen",
    "end_to_end": "training from end to end",
    "as_printed": "the GLCM features as printed by Abdel-Nasser et al.",
}
_VALUE_NAMES = {"relu": "ReLU", "elu": "ELU", "rank": "rank-based", "both": "forward and backward"}
# `FoldMetadata.methods` describes these, with the values that took effect.
_OMITTED_KEYS = ("centre", "cuda_graphs", "features", "standardise", "calibrate", "inner_folds", "scheduler", "loss")


def describe_model(recipe: TrainingConfig, subject: str = "The model") -> str:
    """Return a sentence that starts with `subject`, and names the model of `recipe` and the settings that affect it."""
    arguments = {key: value for key, value in recipe.model.arguments.items() if _is_used(key, recipe.model.arguments)}
    if not (family := _MODEL_FAMILIES.get(recipe.model.target.rpartition(".")[2])):
        arguments |= {"learning_rate": None, "weight_decay": None}  # a custom module may configure its own optimizer
    clause = f"{subject}, {recipe.name}, was {family}" if family else f"{subject} was {recipe.name}"
    return f"{clause}, with {format_list(phrases)}." if (phrases := _describe_arguments(arguments)) else f"{clause}."


def describe_candidates(lines: Sequence[str]) -> str:
    """Convert `lines` of overrides, such as "model.learning_rate=3e-4,1e-3", to "learning rate 3e-4 or 1e-3"."""

    def describe_override(match: re.Match[str]) -> str:
        return f"{match[1].rpartition('.')[2].replace('_', ' ')} {format_list(match[2].split(','), 'or')}"

    return "; ".join(re.sub(r"\+*(\S+?)=(\S+)", describe_override, " and ".join(line.split())) for line in lines)


def _is_used(key: str, arguments: Mapping[str, Any]) -> bool:
    """Return False if `key` is in `_OMITTED_KEYS`, or has no effect given the other `arguments`."""
    return {
        "alpha": arguments.get("pooling") == "rank",
        "hidden": arguments.get("head") != "peak",
        "warp": bool(arguments.get("warp")),
        "front_end": bool(arguments.get("end_to_end")),
        "solver": arguments.get("pooling") not in ("mean", "concat"),
        "kappa": arguments.get("pooling") not in ("mean", "concat"),
        "learning_rate": not (arguments.get("frozen") or arguments.get("optimizer")),
        "weight_decay": not arguments.get("optimizer"),
    }.get(key, key not in _OMITTED_KEYS)


def _describe_arguments(arguments: Mapping[str, Any]) -> list[str]:
    phrases = []
    for key, value in arguments.items():
        title = key.replace("_", " ")
        if value is True:
            phrases.append(_FLAG_PHRASES.get(key, title))
        elif value is not None and value is not False and not key.startswith("_"):
            text = _format_value(value)
            phrases.append(
                _ARGUMENT_TEMPLATES[key].format(text) if key in _ARGUMENT_TEMPLATES else f"the {title} {text}"
            )
    return phrases


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        name, details = str(value.get("_target_", "")).rpartition(".")[2], _describe_arguments(value)
        return f"{name} (with {format_list(details)})".strip() if details else name
    if isinstance(value, list | tuple):
        return format_list(map(_format_value, value)) if value else "none"
    return f"{value:g}" if isinstance(value, float) else _VALUE_NAMES.get(str(value), str(value))
