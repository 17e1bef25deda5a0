"""The verdict on a run, from its confounder baselines, stress tests and data findings."""

from collections.abc import Iterator, Sequence
from enum import StrEnum, auto
from typing import Literal, get_args

from ..runs.folds import VAL
from ..utils.text import normalize_name
from .characteristics import count_patients_by_class
from .confounders import Baseline, MatchedBaseline, retains_auc
from .decisions import count_required_patients
from .estimates import ResultModel
from .evaluation import ModelMetrics
from .run_data import RunData
from .stress import PATTERN_ABLATIONS

Severity = Literal["serious", "caution", "note"]  # most severe first
VerdictLevel = Literal["serious", "chance", "unknown", "caution", "passed"]

EXCLUSION_BIAS = "exclusion_bias"  # the kind of the data issue for exclusions that depend on the class

_MIN_PATIENTS_PER_CLASS = 20  # at this size, the confidence interval of a sensitivity is about ±0.2
_FINDING_KINDS = {"serious": ("patient rule",), "caution": ("far", "emissivity", "label conflict")}
_MODEL_HEADLINES: dict[VerdictLevel, str] = {
    "serious": "Do not trust this result yet: something other than the thermal pattern may explain it.",
    "chance": "The model is not shown to do better than chance.",
    "unknown": "These test patients cannot show how good the model is.",
    "caution": "Use this result with caution.",
    "passed": "The checks found nothing against this result.",
}
_DATA_HEADLINES: dict[VerdictLevel, str] = {
    "serious": "A model could score well on this data without reading the thermal pattern.",
    "caution": "Use this data with caution.",
    "passed": "The checks found nothing against this data.",
}


class ConcernKind(StrEnum):
    """The values are those of `kind` in metrics.json."""

    SHORTCUT = auto()  # a confounder baseline is as good as the model
    NO_MATCHED_SIGNAL = "unmatched"  # the model is not above chance once a confounder is matched
    CONFOUNDER = auto()  # a confounder baseline is above chance, but does not rival the model
    PATTERN_UNUSED = "no_pattern"  # the AUC is retained without the thermal pattern
    UNSTABLE_PREDICTIONS = "unsteady"
    SCORE_DEPENDENCE = "follows"
    DATA_FINDING = "finding"
    SKIPPED_BASELINES = "not_run"
    PARTIAL_RUN = "partial"
    SELECTION_BIAS = "selected"
    UNREACHABLE_TARGET = auto()  # there are too few validation patients for `target`
    SINGLE_CLASS_GROUPS = auto()  # held-out groups that lack a class do not contribute to the AUC
    MISSING_CLASS = "absent"
    SMALL_CLASS = "few"
    NO_COVARIATES = auto()


CONFOUNDING_KINDS = (ConcernKind.SHORTCUT, ConcernKind.NO_MATCHED_SIGNAL, ConcernKind.CONFOUNDER)


class Concern(ResultModel):
    """One threat to the validity of a result."""

    kind: ConcernKind
    severity: Severity
    subject: str  # the name of a confounder, the kind of a finding, or ""


class Verdict(ResultModel):
    """The overall assessment of a run."""

    level: VerdictLevel
    headline: str
    concerns: list[Concern]  # most severe first; confounders of equal severity by descending AUC


def compute_verdict(run: RunData, baselines: Sequence[Baseline], metrics: ModelMetrics | None) -> Verdict:
    """Assess `run` from its `baselines` and its model's `metrics`, which are None if it has no finished fold."""
    concerns = [
        Concern(kind=kind, severity=severity, subject=subject)
        for kind, severity, subject in _detect_concerns(run, baselines, metrics)
    ]
    concerns.sort(key=lambda concern: get_args(Severity).index(concern.severity))
    level: VerdictLevel = concerns[0].severity if concerns and concerns[0].severity != "note" else "passed"
    if metrics and ((low := metrics.patient_auc.low) is None or low <= 0.5):  # no signal for a shortcut to explain
        level = "chance" if low is not None else "serious" if level == "serious" else "unknown"
    return Verdict(level=level, headline=(_MODEL_HEADLINES if metrics else _DATA_HEADLINES)[level], concerns=concerns)


def has_matched_signal(baseline: Baseline) -> bool:
    """Return True if the model's AUC, matched on the confounder of `baseline`, is significantly above 0.5."""
    return isinstance(baseline, MatchedBaseline) and (baseline.matched_low or 0) > 0.5


def count_evaluated_patients(run: RunData, metrics: ModelMetrics | None) -> Sequence[int]:
    """Return the number of tested patients per class, or that of all patients of `run` if `metrics` has none."""
    return metrics.tested if metrics and metrics.tested else count_patients_by_class(run)


def count_target_patients(run: RunData) -> tuple[int, int]:
    """Return the lowest and the required number of validation patients that set a fold's threshold for `target`."""
    target = run.config.target
    if run.metadata.evaluation or not (value := target.sensitivity or target.specificity):
        return 0, 0
    is_target_class = run.labels == bool(target.sensitivity)
    unit_indices = run.patients.unit_level.unit_indices
    counts = (len(set(unit_indices[is_target_class & (run.splits[fold] == VAL)])) for fold in run.records)
    return min(counts), count_required_patients(value)


def _assess_baseline(
    run: RunData, baseline: Baseline, metrics: ModelMetrics | None
) -> tuple[ConcernKind, Severity] | None:
    """Return the concern that `baseline` raises, if any. A test that is merely not significant raises none."""
    model_auc = metrics.patient_auc.mean if metrics else None
    if baseline.is_shortcut:
        # A difference between the held-out groups cannot raise an AUC that is computed within them.
        is_held_out = metrics and metrics.groups and baseline.control == normalize_name(run.config.cv.column or "")
        is_lower = (baseline.auc or 0) < (model_auc or 0)
        is_mitigated = (is_held_out and model_auc is not None) or (is_lower and has_matched_signal(baseline))
        return ConcernKind.SHORTCUT, "caution" if is_mitigated else "serious"
    if not baseline.suspect:
        return None
    is_strong = retains_auc(baseline.auc, model_auc)
    if isinstance(baseline, MatchedBaseline) and not has_matched_signal(baseline):
        has_fallen = baseline.matched_auc is not None and not retains_auc(baseline.matched_auc, model_auc)
        if is_strong or has_fallen:
            return ConcernKind.NO_MATCHED_SIGNAL, "caution"
    return ConcernKind.CONFOUNDER, "caution" if is_strong else "note"


def _detect_concerns(
    run: RunData, baselines: Sequence[Baseline], metrics: ModelMetrics | None
) -> Iterator[tuple[ConcernKind, Severity, str]]:
    """Yield the fields of each concern. Among concerns of equal severity, this is the order in which they are shown."""
    findings = {finding.kind for finding in run.cohort.findings}
    yield from ((ConcernKind.DATA_FINDING, "serious", kind) for kind in _FINDING_KINDS["serious"] if kind in findings)
    assessments = {baseline.control: _assess_baseline(run, baseline, metrics) for baseline in baselines}
    yield from ((*assessment, name) for name, assessment in assessments.items() if assessment)
    if EXCLUSION_BIAS in findings:
        yield ConcernKind.DATA_FINDING, "caution", EXCLUSION_BIAS
    if metrics:
        failed_tests = {result.test for result in metrics.stress if result.suspect}
        if failed_tests & PATTERN_ABLATIONS:
            yield ConcernKind.PATTERN_UNUSED, "serious", ""
        if failed_tests - PATTERN_ABLATIONS:
            yield ConcernKind.UNSTABLE_PREDICTIONS, "caution", ""
        # Dependence on a covariate inflates the AUC only if that covariate separates the classes.
        confounders = {baseline.control for baseline in baselines if baseline.suspect}
        for name in dict.fromkeys(result.covariate for result in metrics.dependence if result.suspect):
            if assessments.get(name) in (None, (ConcernKind.CONFOUNDER, "note")):  # one warning per confounder
                yield ConcernKind.SCORE_DEPENDENCE, "caution" if name in confounders else "note", name
        validation_count, required_count = count_target_patients(run)
        if validation_count < required_count:
            yield ConcernKind.UNREACHABLE_TARGET, "caution", ""
        if any(group.auc.mean is None for group in metrics.groups):
            yield ConcernKind.SINGLE_CLASS_GROUPS, "caution" if metrics.patient_auc.mean is None else "note", ""
    if run.is_partial:
        yield ConcernKind.PARTIAL_RUN, "caution", ""
    if run.config.selected:
        yield ConcernKind.SELECTION_BIAS, "caution", ""
    if (min_count := min(count_evaluated_patients(run, metrics))) < _MIN_PATIENTS_PER_CLASS:
        yield ConcernKind.SMALL_CLASS if min_count else ConcernKind.MISSING_CLASS, "caution", ""
    if skipped_count := sum(baseline.not_run is not None for baseline in baselines):
        yield ConcernKind.SKIPPED_BASELINES, "caution" if skipped_count == len(baselines) else "note", ""
    if not run.cohort.covariates:
        yield ConcernKind.NO_COVARIATES, "note", ""
    yield from ((ConcernKind.DATA_FINDING, "caution", kind) for kind in _FINDING_KINDS["caution"] if kind in findings)
