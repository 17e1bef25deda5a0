"""The evaluation of a run's model on its test folds."""

from collections.abc import Sequence

from .added_value import AddedValue, compute_added_value
from .decision_curve import NetBenefit, tabulate_decision_curves
from .dependence import ScoreDependence, compute_score_dependence
from .estimates import MetricEstimate, ResultModel, finite_or_none
from .metrics import Metric
from .run_data import RunData
from .scores import ConfusionCell
from .stress import StressResult, evaluate_stress_tests
from .subgroups import SubgroupResult, evaluate_held_out_groups, evaluate_subgroups


class ModelMetrics(ResultModel):
    """The keys of metrics.json that require a finished fold."""

    patient: dict[Metric, MetricEstimate]  # per patient or breast
    image: dict[Metric, MetricEstimate]
    tested: Sequence[int] = ()  # patients per class
    confusion: Sequence[Sequence[ConfusionCell]] = ()  # [label][prediction]
    priors: Sequence[float] = ()  # the decision rule for new samples
    threshold: float | None  # None for more than two classes
    validation_auc: float | None
    subgroups: Sequence[SubgroupResult]
    groups: Sequence[SubgroupResult]  # the folds of `cv.column`, if the AUC is a mean over them
    decision_curve: Sequence[NetBenefit]
    stress: Sequence[StressResult] = ()
    dependence: Sequence[ScoreDependence] = ()
    added_value: AddedValue | None = None
    covariate_left: float | None = None  # the training AUC of `balance.covariate` after balancing
    by_class: dict[str, dict[Metric, MetricEstimate]] | None = None  # one-vs-rest, for more than two classes

    @property
    def patient_auc(self) -> MetricEstimate:
        return self.patient[Metric.AUC]


def evaluate_model(run: RunData) -> ModelMetrics:
    """Compute the metrics of `run`, which must have a finished fold."""
    scores, priors = run.unit_scores, run.compute_median_priors(run.patients.unit_level)
    patient_metrics = image_metrics = scores.estimate_metrics() | scores.estimate_calibration()
    if len(scores.level.labels) < len(run.labels) or run.config.target.is_set:
        image_metrics = run.image_scores.estimate_metrics() | run.image_scores.estimate_calibration()
    residual_aucs = [auc for record in run.records.values() if (auc := record.metadata.covariate_left) is not None]
    metrics = ModelMetrics(
        patient=patient_metrics,
        image=image_metrics,
        tested=scores.patient_counts,
        confusion=scores.estimate_confusion_matrix(),
        priors=priors,
        threshold=priors[1] if scores.class_count == 2 else None,
        validation_auc=finite_or_none(run.validation_auc),
        subgroups=list(evaluate_subgroups(run)),
        groups=list(evaluate_held_out_groups(run)),
        decision_curve=list(tabulate_decision_curves(run)),
        stress=evaluate_stress_tests(run),
        dependence=compute_score_dependence(run),
        added_value=compute_added_value(run),
        covariate_left=sum(residual_aucs) / len(residual_aucs) if residual_aucs else None,
    )
    if scores.class_count == 2:
        return metrics
    by_class = {run.cohort.classes[label]: binary.estimate_metrics() for label, binary in scores.one_vs_rest.items()}
    return metrics.model_copy(update={"by_class": by_class})
