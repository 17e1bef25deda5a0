"""The validated, typed schema of conf/config.yaml."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from .experiments import LearningCurveConfig, PermutationConfig, SampleSizeConfig
from .instantiation import Component
from .types import FractionBelowOne, NameList, NonNegativeFloat, PositiveInt, ProperFraction, Settings


class TargetConfig(Settings):
    """The target operating point."""

    sensitivity: ProperFraction | None
    specificity: ProperFraction | None

    @model_validator(mode="after")
    def _validate_single_target(self) -> TargetConfig:
        if self.sensitivity and self.specificity:
            raise ValueError("set a sensitivity or a specificity, not both")
        return self

    @property
    def is_set(self) -> bool:
        return bool(self.sensitivity or self.specificity)


SubgroupBoundary = float | str | list[float | str]  # a cut point, or the values of one subgroup


class ReportConfig(Settings):
    pictures: bool
    windows: dict[str, NonNegativeFloat] | None
    subgroups: dict[str, list[SubgroupBoundary]] | None = None


class BalanceConfig(Settings):
    covariate: str | None
    method: Literal["reweight", "match"] = "reweight"
    window: NonNegativeFloat | None = None


class DataConfig(Component):
    """The `data` group. The source class validates the other keys."""

    kind: Literal["stills", "sequences"] = "stills"
    full_length: bool | None = None
    overlap: str | None = None


class CvConfig(Component):
    """The `cv` group. The splitter class validates which of these keys it accepts."""

    repeats: PositiveInt
    validation: FractionBelowOne | None = None
    folds: int | None = None
    test: float | None = None
    column: str | None = None
    inner_folds: int | None = None
    candidates: list[str] = Field(default_factory=list)


class DataModuleConfig(Settings):
    batch_size: PositiveInt | None


class TrainerConfig(Component):
    max_epochs: PositiveInt | None
    accelerator: str
    precision: str

    @property
    def limits_batches(self) -> bool:
        """Whether the trainer skips batches, so that a fold would not train on or score all of its samples."""
        arguments = self.arguments
        limits = (arguments.get(f"limit_{stage}_batches") for stage in ("train", "val", "test", "predict"))
        is_limited = any(limit is not None and (isinstance(limit, int) or limit != 1) for limit in limits)
        return bool(is_limited or arguments.get("fast_dev_run") or arguments.get("overfit_batches"))


class TrainingConfig(Settings):
    """The settings for fitting one fold. None, and `augment=auto`, select the learner's default."""

    name: str
    learner: str
    model: Component
    datamodule: DataModuleConfig
    augment: Component | Literal["auto"] | None
    trainer: TrainerConfig
    balance: BalanceConfig
    side_by_side: PositiveInt | None
    init_from: str | None = None  # a run directory or a .thermocnn file
    init_digest: str | None = None  # of its weights; set by the learner
    label: str | None = None  # of a candidate of `cv=nested`: the overrides that define it

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-compatible values, under their command-line keys."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


class StudyConfig(TrainingConfig):
    """All settings of a study."""

    source: str
    seed: Annotated[int, Field(ge=0)]
    out: str | None
    threads: PositiveInt | None
    workers: PositiveInt | None
    job: int | None
    weights: Literal["first", "all", "none"]
    final: bool = False
    different_people: bool = False
    clinical: NameList = ()
    selected: str | None
    paper: str | None
    target: TargetConfig
    report: ReportConfig
    permutation: PermutationConfig = PermutationConfig()
    learning_curve: LearningCurveConfig = LearningCurveConfig()
    sample_size: SampleSizeConfig = SampleSizeConfig()
    data: DataConfig
    cv: CvConfig
    reporter: str | None = Field(None, exclude=True)  # the dotted name of a class; not stored
    overrides: list[str]
    candidates: list[TrainingConfig]

    @property
    def training_configs(self) -> list[TrainingConfig]:
        """The candidates of `cv=nested`, or else this config alone."""
        return [*self.candidates] or [self]

    @property
    def readings_directory(self) -> Path:
        """The directory for the manifests of ambiguous patient ids."""
        return Path(self.out or f"runs/patient-ids-{self.source}").expanduser()
