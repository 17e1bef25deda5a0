"""Loading of an ensemble from a run directory or a .thermocnn file."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..analysis.run_data import RunData
from ..errors import UserError, format_truncated_list
from ..runs.directory import RunDirectory
from ..runs.folds import FINAL, FoldId
from ..runs.lineage import TrainingCohort, read_lineage
from ..runs.records import State
from .ensemble import Ensemble
from .inputs import PathLike
from .metadata import ModelMetadata
from .model_file import read_model_file


def load(run: PathLike, folds: Iterable[tuple[int, int]] | None = None, allow: Sequence[str] = ()) -> Ensemble:
    """Load the models of a study without executing any stored code.

    Args:
        run: A run directory, the return value of `cross_validate`, or a .thermocnn file.
        folds: The (repeat, fold) of each model to load. By default the final model if there is one, and otherwise
            all folds with stored weights.
        allow: The user modules that the run may import, as names such as `["my_nets"]` or as paths of .py files.

    Returns:
        An ensemble with `predict`, and with the `metrics` and `predictions` of the study.
    """
    ensemble = load_lazily(run, folds, allow)
    with warnings.catch_warnings():  # libraries add warning filters on import
        _ = ensemble.predictors
    return ensemble


def load_lazily(run: PathLike, folds: Iterable[tuple[int, int]] | None, allow: Sequence[str]) -> Ensemble:
    """Like `load`, but defer restoring the models to the first access of `Ensemble.predictors`."""
    path, allow = Path(run).expanduser(), [allow] if isinstance(allow, str) else list(allow)
    with warnings.catch_warnings():  # libraries add warning filters on import
        if not path.is_file():
            return _load_run_directory(path, folds, allow)
        if folds is not None:
            raise UserError(f"Folds can be selected only in a run directory, but {path} is a model file.")
        return Ensemble(*read_model_file(path), allow, None)


class StoredModels(NamedTuple):
    """What fine-tuning needs from a run directory or a .thermocnn file."""

    class_names: list[str]
    states: list[State]
    lineage: list[TrainingCohort]


def read_stored_models(path: Path) -> StoredModels:
    """Return the models that `load` selects by default from `path`, without restoring them."""
    if path.is_file():
        ensemble = load_lazily(path, None, ())
        return StoredModels(ensemble.metadata.classes, list(ensemble.states), ensemble.lineage)
    run = _open_study(path)
    return StoredModels(run.cohort.classes, _read_states(run, None), read_lineage(run.directory))


def _open_study(path: Path) -> RunData:
    directory = RunDirectory(path)
    if (kind := directory.read_metadata().kind) != "study":
        raise UserError(f"{path} is a run of type {kind}, which has no models. Pass the directory of a study.")
    return RunData(directory)


def _load_run_directory(path: Path, folds: Iterable[tuple[int, int]] | None, allow: Sequence[str]) -> Ensemble:
    run = _open_study(path)
    states = _read_states(run, folds)
    return Ensemble(ModelMetadata.from_run(run, folds is None and run.config.final), states, allow, run)


def _read_states(run: RunData, folds: Iterable[tuple[int, int]] | None) -> list[State]:
    directory, path = run.directory, run.directory.path
    is_final = folds is None and run.config.final
    requested = [FINAL] if is_final else None if folds is None else [FoldId(*fold) for fold in folds]
    if is_final and not directory.has_fold(FINAL):
        raise UserError(f"{path} has no final model. Rerun the training command to fit it.")
    records = (directory.read_fold(fold, weights=True) for fold in requested or run.splits if directory.has_fold(fold))
    states = [record.state for record in records if record.state]
    if not states or (requested and len(states) < len(requested)):
        fold_names = format_truncated_list(f"{repeat},{fold}" for repeat, fold in requested or ())
        detail = f" for repeat and fold {fold_names}" if requested else ""
        raise UserError(f"{path} has no weights{detail}. The setting `weights` selects the folds that store them.")
    return states
