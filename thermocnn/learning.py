"""The protocols that a model implements, and the registry of architectures.

A study calls a `Learner` to fit folds, and stores the `State` of each returned `Predictor`. The core depends on no
concrete model class.
"""

import importlib
import importlib.metadata
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np

from .cohort.cohort import Cohort
from .cohort.samples import PreprocessedSample
from .config.imports import find_targets, locate, locate_if_allowed
from .config.schema import TrainingConfig
from .errors import UserError
from .runs.folds import FoldId, Splits
from .runs.members import MemberResult
from .runs.records import State

if TYPE_CHECKING:  # importing torch would slow down scheduling and analysis
    import torch


@dataclass(frozen=True)
class Needs:
    """A learner's requirements. They are defaults, which the user's settings override."""

    full_length: bool = False  # whether all sequences must have the same length
    validation: float = 0.0  # the fraction of each training fold to hold out
    torch: bool = True  # if False, the study does not import torch


@dataclass(frozen=True)
class Task:
    """Folds to fit together. A fold's model may depend only on the samples with a positive training weight."""

    cohort: Cohort
    splits: Splits
    weights: Mapping[FoldId, np.ndarray]  # [samples] for each fold; 0 outside its training set
    seed: int
    folder: Path | None = None  # the output directory of user-defined loggers and callbacks


class Epoch(NamedTuple):
    """The progress that a learner reports after an epoch."""

    number: int  # 1-based
    progress: float  # the fraction of the task that is done
    metrics: Mapping[str, Sequence[float]]  # by metric name, one value per fold; may be empty
    first_fold_index: int = 0  # the index in the task of the fold that has the first value


@runtime_checkable
class Predictor(Protocol):
    """A fitted model."""

    def predict(self, samples: Sequence[PreprocessedSample]) -> np.ndarray:
        """Return the class probabilities [samples, classes]."""

    def state(self) -> State:
        """Return the arguments and arrays from which `Architecture.restore` rebuilds this model."""


class Explanation(NamedTuple):
    """The saliency maps of one sample."""

    frames: np.ndarray  # [T, H, W, C]: the input frames
    maps: dict[str, np.ndarray]  # by method name, each [T, H, W] and non-negative


@runtime_checkable
class Explainable(Protocol):
    """A predictor with its own saliency methods. Occlusion maps are computed for every predictor of images."""

    def explain(self, sample: PreprocessedSample) -> Explanation:
        """Return the saliency maps of `sample`."""

    def coarse_maps(self, samples: Sequence[PreprocessedSample]) -> np.ndarray | None:
        """Return maps [samples, h, w] of each first frame, or None if that is too slow for every test sample."""


@runtime_checkable
class Exportable(Protocol):
    """A predictor that can be exported to ONNX."""

    def for_export(self) -> torch.nn.Module:
        """Return a traceable module from images [N, 3, size, size] in [0, 1] to probabilities [N, classes]."""


@runtime_checkable
class Fusing(Protocol):
    """A predictor that scores the samples of an exam jointly if `fuse` is True. They must then be in one batch."""

    fuse: bool


@runtime_checkable
class SampleRetaining(Protocol):
    """A predictor whose state may contain the features of individual training samples, such as support vectors."""

    @property
    def holds_samples(self) -> bool: ...


class Fitted(NamedTuple):
    """The result of fitting one fold."""

    predictor: Predictor
    scores: np.ndarray  # [samples, classes] for the fold's validation and test samples, and NaN for the others
    methods: str  # a description of the training, for the methods paragraph
    device: str | None = None  # an accelerator's name
    kept_epoch: int | None = None
    class_weights: Sequence[float] | None = None  # set if the model's loss weights the classes unequally
    members: Mapping[str, MemberResult] | None = None  # by name, if the learner selected from a portfolio


class Learner(Protocol):
    """A training algorithm. The setting `learner` names its class, which is called with a `TrainingConfig`."""

    recipe: TrainingConfig  # with the learner's defaults applied
    needs: Needs

    def check(self, task: Task) -> None:
        """Raise `UserError` if the folds of `task` cannot be trained. Called before any training."""

    def fit(self, task: Task, on_epoch: Callable[[Epoch], None]) -> list[Fitted]:
        """Return one result per fold of `task`, in order, and call `on_epoch` after each epoch.

        The results must not depend on earlier calls.
        """


class Architecture(Protocol):
    """A model class that can be rebuilt from a stored `State`."""

    @classmethod
    def restore(cls, state: State) -> Predictor:
        """Return the predictor that `state` describes."""


@runtime_checkable
class CompositeArchitecture(Protocol):
    """A model class whose `State` contains those of other models. It needs no `restore`."""

    @classmethod
    def restore_composite(cls, state: State, restore_member: Callable[[State], Predictor]) -> Predictor:
        """Return the predictor that `state` describes. `restore_member` imports only the allowed modules."""


type _ArchitectureClass = type[Architecture] | type[CompositeArchitecture]

_MODELS_PACKAGE = "thermocnn.models"
_ENTRY_POINT_GROUP = "thermocnn.architectures"
_registry: dict[str, _ArchitectureClass] = {}


def create_learner(config: TrainingConfig) -> Learner:
    """Instantiate the class that `config.learner` names."""
    return locate(config.learner)(config)


def register[T: _ArchitectureClass](key: str) -> Callable[[T], T]:
    """Return a decorator that registers an architecture under `key`.

    A built-in architecture's key is the name of its module in models/, which is imported on demand.
    """

    def decorator(architecture: T) -> T:
        _registry[key] = architecture
        return architecture

    return decorator


def get_registry_key(architecture: _ArchitectureClass) -> str:
    """Return the key of `architecture`, or its dotted name if it is not registered."""
    dotted_name = f"{architecture.__module__}.{architecture.__qualname__}"
    return next((key for key, registered_class in _registry.items() if registered_class is architecture), dotted_name)


def restore_predictor(state: State, allow: Sequence[str] = ()) -> Predictor:
    """Rebuild a stored model. Beyond built-in and installed architectures, only modules in `allow` are imported."""
    for target in find_targets(state.arguments):
        locate_if_allowed(target, [_MODELS_PACKAGE, *allow])
    architecture = _locate_architecture(state.architecture, allow)
    if isinstance(architecture, CompositeArchitecture):
        return architecture.restore_composite(state, lambda member_state: restore_predictor(member_state, allow))
    return architecture.restore(state)


def _locate_architecture(key: str, allow: Sequence[str]) -> _ArchitectureClass:
    if "." in key:
        architecture = locate_if_allowed(key, [_MODELS_PACKAGE, *allow])
        if not (hasattr(architecture, "restore") or hasattr(architecture, "restore_composite")):
            raise UserError(f"The run's architecture, {key}, cannot be rebuilt: it has no `restore`.")
        return architecture
    if key.isidentifier() and importlib.util.find_spec(f"{_MODELS_PACKAGE}.{key}"):
        importlib.import_module(f"{_MODELS_PACKAGE}.{key}")
    if key not in _registry:
        for entry_point in importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP, name=key):
            return entry_point.load()
        raise UserError(f"The run's architecture, {key}, is neither built in nor installed.")
    return _registry[key]
