"""The stored types of a run: its metadata, fold records and per-sample arrays."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from ..cohort.entries import DataIssue
from ..cohort.preprocessing.settings import Preprocessing
from ..config.schema import StudyConfig
from ..config.types import Settings
from .members import MemberResult

FORMAT = 3

Arrays = dict[str, np.ndarray]
RunKind = Literal["study", "check", "evaluation"]


class Environment(Settings):
    """The library versions, platform and device of a computation."""

    versions: dict[str, str]
    platform: str
    device: str


class CohortSummary(Settings):
    """The properties of the cohort that run.json stores."""

    fingerprint: str
    synthetic: bool
    classes: list[str]  # by label
    unit: Literal["celsius", "rendered"]
    covariates: list[str]  # columns of cohort.csv, from the user
    traits: list[str]  # columns of cohort.csv, from the files and the images
    masked: bool
    halved: bool
    findings: list[DataIssue]
    own_source: bool = False  # whether the files were read by a user's own `Source.read`


class Evaluation(Settings):
    """The trained run that was evaluated on this cohort."""

    name: str
    trained: StudyConfig
    priors: dict[str, list[float]]  # that run's decision rule, for "image" and "patient"


class RunMetadata(Settings):
    """The contents of run.json."""

    kind: RunKind
    first_format: int = FORMAT  # of the release that began the run
    created: str | None  # an ISO date
    config: StudyConfig
    preprocessing: Preprocessing
    data: CohortSummary
    environment: Environment
    evaluation: Evaluation | None = None
    code_digests: dict[str, str] | None = None  # of the user's modules, by name; None before format 3

    @property
    def training(self) -> StudyConfig:
        """The settings under which the models were fitted."""
        return self.evaluation.trained if self.evaluation else self.config


@dataclass(frozen=True)
class State:
    """The arguments and arrays from which a fitted model is rebuilt."""

    architecture: str  # a key of the registry, or the dotted name of a user's class
    arguments: dict[str, Any]  # plain values
    own: Arrays
    shared: Arrays = field(default_factory=dict)  # arrays that are equal in all folds, and stored once
    shared_name: str = ""  # identifies `shared` after it has been stored


class FoldMetadata(Settings):
    """How and where a fold's model was fitted."""

    methods: str = ""  # a description of the training
    candidate: int | None = None  # the index of the candidate that a nested fold selected
    members: dict[str, MemberResult] = Field(default_factory=dict)  # by name, for model=auto
    kept_epoch: int | None = None
    priors: list[float] | None = None  # the training class priors, for the decision rule; None means uniform
    covariate_left: float | None = None  # the AUC of `balance.covariate` under the training weights
    environment: Environment | None = None
    saliency_correlations: tuple[float, ...] = ()  # of some maps, with those under random weights


@dataclass
class FoldRecord:
    """The stored result of one fold."""

    scores: np.ndarray  # [samples, classes]; NaN where the fold did not score a sample
    metadata: FoldMetadata = field(default_factory=FoldMetadata)
    curves: Arrays = field(default_factory=dict)  # each [points, 2]: epoch and value
    maps: Arrays = field(default_factory=dict)  # attributions of test samples, by index
    stress: Arrays = field(default_factory=dict)  # by stress test, the `scores` of perturbed test samples
    state: State | None = None


class SampleArrays(NamedTuple):
    """The contents of samples.safetensors. All arrays except `excluded_previews` have one row per sample."""

    previews: np.ndarray
    features: Arrays
    fingerprints: Arrays
    frame_digests: list[list[str]]
    excluded_previews: Arrays  # by sample name, for the report's gallery
