"""The metadata of a trained model."""

from typing import Any, Literal

from pydantic import ConfigDict

from ..analysis.estimates import MetricEstimate
from ..analysis.metrics import PRIMARY_METRICS
from ..analysis.run_data import RunData
from ..analysis.summary import load_summary
from ..cohort.checks.out_of_distribution import OutOfDistributionDetector
from ..cohort.preprocessing.settings import Preprocessing
from ..config.types import Settings
from ..report.concerns import get_model_warnings
from ..report.formatting import METRIC_TITLES
from ..report.narrative import describe_decision_rule
from ..runs.folds import FINAL
from ..runs.lineage import CohortDigest, read_ancestors

AggregationLevel = Literal["image", "patient"]

_IDENTIFYING_SOURCE_SETTINGS = ("exclude", "covariates", "annotations")  # their values can contain patient ids
_STORED_KEYS = {"custom_source": "own_source", "decision_rules": "rules", "ood_detector": "usual"}  # by field name


class ModelMetadata(Settings):
    """What inference requires besides the weights. Of individual patients, it has only the hashes in `lineage`."""

    model_config = ConfigDict(
        alias_generator=lambda name: _STORED_KEYS.get(name, name), validate_by_name=True, serialize_by_alias=True
    )

    name: str
    classes: list[str]
    preprocessing: Preprocessing
    unit: Literal["celsius", "rendered"]
    synthetic: bool
    masked: bool  # every training sample had a mask or a crop box
    has_masks: bool  # at least one had a mask file
    halved: bool  # the training images were split into left and right halves
    custom_source: dict[str, Any] | None  # `_target_` and arguments of a `Source` subclass that overrides `read`
    formats: list[str]  # the file suffixes of the training data
    priors: dict[AggregationLevel, list[float]]  # the class priors of the decision rule
    decision_rules: dict[AggregationLevel, str]  # their descriptions
    ood_detector: OutOfDistributionDetector
    metrics: dict[str, Any]  # the patient-level part of metrics.json
    warnings: list[str]
    lineage: tuple[CohortDigest, ...] = ()  # the run's cohort, then those that trained its initial weights

    @property
    def patient_auc(self) -> MetricEstimate | None:
        """The cross-validated patient-level AUC, or None if the run has no patient-level metrics."""
        return MetricEstimate(**self.metrics["patient"]["auc"]) if "patient" in self.metrics else None

    @property
    def headline_metrics(self) -> dict[str, MetricEstimate]:
        """The cross-validated patient-level AUC, sensitivity and specificity, by title."""
        estimates = self.metrics.get("patient", {})
        return {METRIC_TITLES[metric]: MetricEstimate(**estimates[metric]) for metric in PRIMARY_METRICS if estimates}

    @property
    def window(self) -> tuple[float, float]:
        """The range of pixel values that is mapped to [0, 1]."""
        return self.preprocessing.window if self.unit == "celsius" else (0.0, 1.0)

    @classmethod
    def from_run(cls, run: RunData, is_final: bool) -> ModelMetadata:
        """Return the metadata for the final model of `run` if `is_final`, and otherwise for its fold models."""
        cohort, config, preprocessing = run.cohort, run.config, run.metadata.preprocessing
        priors: dict[AggregationLevel, list[float]] = {
            "image": run.compute_median_priors(run.patients.image_level),
            "patient": run.compute_median_priors(run.patients.unit_level),
        }
        if is_final and not config.target.is_set:
            priors = dict.fromkeys(priors, run.directory.read_fold(FINAL).metadata.priors or priors["patient"])
        custom_source = None
        if cohort.own_source:
            arguments = {k: v for k, v in config.data.arguments.items() if k not in _IDENTIFYING_SOURCE_SETTINGS}
            custom_source = (
                {"_target_": config.data.target} | arguments | ({"root": "."} if "root" in arguments else {})
            )
        summary = load_summary(run)
        metrics, warnings = summary.to_dict(), get_model_warnings(summary)
        if run.is_partial:
            warnings.append(
                f"The study is unfinished: {len(run.finished_records)} of {len(run.splits)} folds are done."
            )
        return cls(
            name=config.name,
            preprocessing=preprocessing,
            has_masks="1" in run.get_column("masks"),
            custom_source=custom_source,
            formats=sorted(set(run.get_column("format"))),
            priors=priors,
            decision_rules={level: describe_decision_rule(run, values) for level, values in priors.items()},
            ood_detector=OutOfDistributionDetector.fit(
                run.sample_arrays.previews,
                run.sample_arrays.features,
                run.get_column("patient"),
                window=preprocessing.window if cohort.unit == "celsius" else (0, 1),
                unit=cohort.unit,
                relative=preprocessing.relative,
                sizes=list(zip(*(map(int, run.get_column(name)) for name in ("width", "height")), strict=True)),
            ),
            metrics={key: metrics[key] for key in ("patient", "folds", "selected", "synthetic") if key in metrics},
            warnings=warnings,
            lineage=(
                CohortDigest.from_run(run.directory, run.metadata, run.sample_arrays.frame_digests),
                *(ancestor.digest for ancestor in read_ancestors(run.directory, run.metadata)),
            ),
            **cohort.model_dump(include={"classes", "unit", "synthetic", "masked", "halved"}),
        )
