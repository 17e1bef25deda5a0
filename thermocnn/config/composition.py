"""Composition of KEY=VALUE overrides into resolved configs, with Hydra."""

import difflib
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import UserError
from .overrides import quote_literal, quote_override

ConfigDir = str | os.PathLike[str] | None

_INTERNAL_KEYS = ("demo", "sweep", "swept", "about")  # used only by interpolations and by the train command
_CANDIDATE_KEYS = (
    *("name", "learner", "model", "datamodule", "augment", "trainer", "balance", "side_by_side", "init_from"),
)
_TRUE_VALUES = ("1", "1.0", "on", "t", "true", "y", "yes")  # as pydantic parses a bool
_MODEL_DEFAULT_KEYS = (("trainer", "max_epochs"), ("datamodule", "batch_size"))  # set by a model's YAML


@contextmanager
def _initialize_isolated_hydra() -> Iterator[None]:
    """Initialize Hydra with thermocnn's configs, and restore the caller's global Hydra state on exit."""
    global_hydra, job_runtime, version = GlobalHydra.instance(), JobRuntime(), VersionBase.instance()
    previous_state = global_hydra.hydra, job_runtime.conf.copy(), version.version_base
    global_hydra.clear()
    try:
        with hydra.initialize_config_module("thermocnn.conf", version_base="1.3"):
            yield
    finally:
        GlobalHydra.set_instance(global_hydra)
        global_hydra.hydra, job_runtime.conf, version.version_base = previous_state


def compose_with_hydra(overrides: Sequence[str], config_dir: ConfigDir = None) -> tuple[DictConfig, Mapping[str, str]]:
    """Return the unresolved config for quoted `overrides`, and the option selected from each config group."""
    search_path = []
    if config_dir is not None:
        if not Path(config_dir).is_dir():
            raise UserError(f"--config-dir {config_dir} is not a directory.")
        search_path = [f"hydra.searchpath=[{quote_literal(f'file://{Path(config_dir).resolve()}')}]"]
    with wrap_hydra_errors(overrides), _initialize_isolated_hydra():
        config = hydra.compose("config", [*overrides, *search_path], return_hydra_config=True)
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]), config.hydra.runtime.choices


def _resolve_values(config: DictConfig, choices: Mapping[str, str]) -> dict[str, Any]:
    """Resolve the interpolations of `config`, and return it as plain containers."""
    if OmegaConf.is_missing(config.data, "root"):
        raise UserError("data.root is required: set data.root=PATH.")
    if OmegaConf.is_missing(config.cv, "column"):
        raise UserError("cv.column is required: name the covariate that holds the groups, as in cv.column=site.")
    with wrap_hydra_errors([]):
        config.name, config.source = config.name or choices["model"], config.source or choices["data"]
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return {key: value for key, value in values.items() if key not in _INTERNAL_KEYS}


def resolve_config(
    config: DictConfig, overrides: list[str], choices: Mapping[str, str], config_dir: ConfigDir
) -> dict[str, Any]:
    """Return `config` as plain values, with a training config for each candidate of `cv=nested`.

    Args:
        config: The composed config.
        overrides: The quoted overrides that produced it.
        choices: The option selected from each config group.
        config_dir: The user's directory of additional options, if any.
    """
    values: dict[str, Any] = _resolve_values(config, choices) | {"overrides": overrides, "candidates": []}
    if "candidates" not in values["cv"]:
        return _apply_model_yaml(values, overrides, choices, config_dir)
    # Each candidate has its own model's defaults, and those of `model=` are no part of the study's identity.
    values.pop("mode_defaults", None)
    for (group, key), value in _get_explicit_settings(overrides, config_dir).items():
        values[group][key] = value
    sweeps = values["cv"]["candidates"]
    values["cv"]["candidates"] = [str(sweep) for sweep in (sweeps if isinstance(sweeps, list) else [sweeps])]
    for candidate_overrides in itertools.chain(*map(_expand_sweep, values["cv"]["candidates"])):
        all_overrides = [*overrides, *(quote_override(override, False) for override in candidate_overrides)]
        composed, candidate_choices = compose_with_hydra(all_overrides, config_dir)
        candidate = _resolve_values(composed, candidate_choices)
        candidate = _apply_model_yaml(candidate, all_overrides, candidate_choices, config_dir)
        groups = [override.lstrip("+").partition("=")[0].partition(".")[0] for override in candidate_overrides]
        if candidate["data"] != values["data"] or not set(groups) <= set(_CANDIDATE_KEYS):
            raise UserError(
                f"cv.candidates: {' '.join(candidate_overrides)} changes the data or the protocol. Candidates may "
                "differ in model, augment, trainer and balance; to mix CNNs with ltr, set data.kind=sequences."
            )
        values["candidates"].append(
            {"label": " ".join(candidate_overrides), **{key: candidate[key] for key in _CANDIDATE_KEYS}}
        )
    if not values["candidates"]:
        raise UserError("cv.candidates is empty.")
    return values


def _apply_model_yaml(
    values: dict[str, Any], overrides: Sequence[str], choices: Mapping[str, str], config_dir: ConfigDir
) -> dict[str, Any]:
    """Fill the null settings in `values` from its `mode_defaults` block, and remove that block."""
    if choices["trainer"] != "default":  # Hydra merges the model's YAML after a user's `trainer=` option
        for (group, key), value in _get_explicit_settings(overrides, config_dir).items():
            values[group][key] = values[group][key] if value is None else value
    if modes := values.pop("mode_defaults", None):
        is_enabled = str(values["model"].get(modes["switch"])).lower() in _TRUE_VALUES
        for group, defaults in modes["if_true" if is_enabled else "if_false"].items():
            values[group] |= {key: value for key, value in defaults.items() if values[group].get(key) is None}
    return values


def _get_explicit_settings(overrides: Sequence[str], config_dir: ConfigDir) -> dict[tuple[str, str], Any]:
    """Return the values of `_MODEL_DEFAULT_KEYS` from the command line, `experiment=` and `trainer=` alone."""
    names = ("experiment", "trainer", "datamodule", *map(".".join, _MODEL_DEFAULT_KEYS))
    relevant = [override for override in overrides if override.lstrip("+").partition("=")[0] in names]
    config, _ = compose_with_hydra([*relevant, "model=classical"], config_dir)  # a model that sets neither
    return {(group, key): config[group].get(key) for group, key in _MODEL_DEFAULT_KEYS}


def _expand_sweep(line: str) -> Iterator[tuple[str, ...]]:
    """Return each combination of the overrides in `line`, such as "model=bcnn,cnn_bd model.dropout=0,0.5"."""
    with wrap_hydra_errors([]):
        parsed = OverridesParser.create().parse_overrides(shlex.split(line, posix=False))
        choices = [
            [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
            if override.is_sweep_override()
            else [str(override.input_line)]
            for override in parsed
        ]
    return itertools.product(*choices)


@contextmanager
def wrap_hydra_errors(arguments: Sequence[str]) -> Iterator[None]:
    """Convert Hydra's and OmegaConf's errors to `UserError`. The overrides in `arguments` are used for suggestions."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        extra = {"joblib": "joblib", "optuna": "optuna", "submitit_slurm": "slurm", "submitit_local": "slurm"}.get(name)
        if extra:
            raise UserError(
                f"{group}={name} needs the {extra} extra: in the clone, pip install '.[{extra}]'."
            ) from error
        if not error.options:
            raise UserError(str(error).split("\nConfig search path")[0].strip()) from error
        raise UserError(f"There is no {group}={name}. Choose from: {', '.join(error.options)}.") from error
    except (HydraException, OmegaConfBaseException) as error:
        # Hydra's exception has no attribute for the key.
        key_match = re.match(r"Could not override '(.+?)'", str(error))
        raise UserError(_describe_unknown_key(key_match[1], arguments) if key_match else str(error).strip()) from error


def _describe_unknown_key(key: str, arguments: Sequence[str]) -> str:
    groups = ("model", "data", "augment", "cv", "trainer", "experiment")
    group_overrides = [override.split(",")[0] for override in arguments if override.partition("=")[0] in groups]
    advice = ""
    if key.startswith("data.") and not any(override.startswith("data=") for override in group_overrides):
        advice = " For your own files, add data=folder, data=table, data=dmr_ir or data=mendeley."
    try:
        config: Any = OmegaConf.to_container(compose_with_hydra(group_overrides)[0])
    except UserError:  # an option from the user's own --config-dir
        config = {}
    nested_keys = (f"{group}.{name}" for group, values in config.items() if isinstance(values, dict) for name in values)
    matches = difflib.get_close_matches(key, {*groups, *config, *nested_keys} - {key}, 1, cutoff=0.75)
    hint = f" Did you mean {matches[0]}?" if matches else advice
    return f"{key} is not a setting.{hint} `thermocnn train --help` lists them."
