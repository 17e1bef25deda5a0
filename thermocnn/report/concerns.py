"""The text of each concern in a verdict, and of the checks that passed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..analysis.confounders import Baseline, MatchedBaseline
from ..analysis.evaluation import ModelMetrics
from ..analysis.intervals import SIGNIFICANCE_LEVEL
from ..analysis.run_data import RunData
from ..analysis.stress import FLATTENED, OUTLINE, UNCHANGED
from ..analysis.summary import RunSummary
from ..analysis.verdict import (
    CONFOUNDING_KINDS,
    EXCLUSION_BIAS,
    Concern,
    ConcernKind,
    count_evaluated_patients,
    count_target_patients,
    has_matched_signal,
)
from ..errors import format_truncated_list
from ..utils.text import format_count
from .formatting import (
    capitalize_first,
    format_list,
    format_number,
    format_p_value,
    format_percent,
    format_with_interval,
)
from .terminology import get_confounder_label, get_confounder_phrase, get_perturbation_clause, get_window_phrase

_MODEL_KINDS = (
    *CONFOUNDING_KINDS,
    ConcernKind.PATTERN_UNUSED,
    ConcernKind.UNSTABLE_PREDICTIONS,
    ConcernKind.SCORE_DEPENDENCE,
)
_CONFOUNDER_EXPLANATIONS = {
    "date": "The classes were imaged at different times, so a change of camera, room or routine can pass for disease.",
    "background": "The classes were imaged in different surroundings, which can also change how the skin looks.",
    "silhouette": "The classes differ in build, pose or framing, which a model can see without any thermal pattern.",
    "skin_temperature": "That may be a true sign, or come from the room or the camera. Either way it needs no pattern.",
    "marker": "Markers follow the diagnosis, so they can reveal it.",
}
_FINDING_EXPLANATIONS = {
    "patient rule": "If one person has two ids, they can be in both training and test, which inflates every metric.",
    "emissivity": "The setting shifts every temperature, so it can pass for a difference between patients.",
    "far": "The model has seen nothing like these images, so its scores for them are unreliable.",
    "label conflict": "One label of each is wrong, so other labels may be wrong too.",
    EXCLUSION_BIAS: "Exclusion that depends on the class is a selection bias: the remaining patients are not typical.",
}


class CheckMessage(NamedTuple):
    """The result of a check, and its implication."""

    statement: str
    explanation: str


def describe_concern(summary: RunSummary, concern: Concern) -> CheckMessage:
    """Return the text of `concern`, which must be one of `summary.verdict.concerns`."""
    run, subject = summary.run, concern.subject
    baselines = {baseline.control: baseline for baseline in summary.baselines}
    patient_counts = list(zip(count_evaluated_patients(run, summary.metrics), run.cohort.classes, strict=True))
    match concern.kind, summary.metrics:
        case ConcernKind.SHORTCUT, metrics:
            return _describe_shortcut(run, baselines[subject], metrics)
        case ConcernKind.NO_MATCHED_SIGNAL, _:
            return CheckMessage(
                f"{capitalize_first(get_confounder_phrase(run, subject))} may explain part of the result: "
                f"alone it scores AUC {format_number(baselines[subject].auc)}.",
                _describe_matched_auc(run, baselines[subject]),
            )
        case ConcernKind.CONFOUNDER, ModelMetrics() as metrics:
            return CheckMessage(
                f"{capitalize_first(get_confounder_phrase(run, subject))} differs between the classes: alone it scores "
                f"AUC {format_number(baselines[subject].auc)}, against the model's "
                f"{format_number(metrics.patient_auc.mean)}.",
                _describe_matched_auc(run, baselines[subject]),
            )
        case ConcernKind.UNREACHABLE_TARGET, _:
            count, required_count = count_target_patients(run)
            metric, value = next(item for item in run.config.target if item[1])
            name = run.cohort.classes[metric == "sensitivity"]
            return CheckMessage(
                f"target.{metric}={value:g} needs {required_count} {name} validation patients in each fold, "
                f"but a fold has only {count}.",
                f"Its threshold can be expected to give a {metric} of {count / (count + 1):.2f}.",
            )
        case ConcernKind.SINGLE_CLASS_GROUPS, ModelMetrics() as metrics:
            names = [group.group for group in metrics.groups if group.auc.mean is None]
            return CheckMessage(
                f"{len(names)} of the {len(metrics.groups)} groups of {run.config.cv.column} lack a class, and so have "
                f"no AUC: {format_truncated_list(names)}.",
                "Each group is scored by a different model, so scores are ranked only within a group.",
            )
        case ConcernKind.PATTERN_UNUSED, ModelMetrics() as metrics:
            return CheckMessage(
                _describe_ablations(run, metrics), "A model that read the disease would fall to 0.5 on such images."
            )
        case ConcernKind.UNSTABLE_PREDICTIONS, ModelMetrics() as metrics:
            changes = "; for ".join(
                f"{format_percent(result.flipped)} if {clause}"
                for result in metrics.stress
                if result.suspect and (clause := get_perturbation_clause(run, result.test))
            )
            return CheckMessage(
                f"Its predictions change for {changes}.", "Another camera or operator could change that many."
            )
        case ConcernKind.SCORE_DEPENDENCE, ModelMetrics() as metrics:
            return CheckMessage(
                " ".join(
                    f"Among {result.class_name} patients alone, the score follows {get_confounder_label(run, subject)} "
                    f"(rank correlation {result.correlation:.2f})."
                    for result in metrics.dependence
                    if result.suspect and result.covariate == subject
                ),
                "The classes are not shown to differ in it, but some patients may be served worse."
                if concern.severity == "note"
                else "They share a diagnosis, so the model may be reading that and not the disease.",
            )
        case ConcernKind.DATA_FINDING, _:
            first, *others = (finding.message for finding in run.cohort.findings if finding.kind == subject)
            return CheckMessage(
                first + (f" The findings list {len(others)} more like it." if others else ""),
                _FINDING_EXPLANATIONS[subject],
            )
        case ConcernKind.SKIPPED_BASELINES, _:
            labels_by_reason = defaultdict(list)
            for baseline in summary.baselines:
                if baseline.not_run:
                    labels_by_reason[baseline.not_run].append(get_confounder_label(run, baseline.control))
            groups = "; ".join(f"{format_list(labels)} ({reason})" for reason, labels in labels_by_reason.items())
            return CheckMessage(
                f"Confounder baselines that could not run: {groups}.", "Nothing is known about those shortcuts."
            )
        case ConcernKind.PARTIAL_RUN, _:
            return CheckMessage(
                f"Partial run: {len(run.finished_records)} of {len(run.splits)} folds are finished.",
                "The metrics will change.",
            )
        case ConcernKind.SELECTION_BIAS, _:
            return CheckMessage(
                f"These settings were selected {run.config.selected}, so metrics there are optimistic.",
                "The best of several trials is partly luck, which new patients do not repeat.",
            )
        case ConcernKind.MISSING_CLASS, _:
            missing = format_list((name for count, name in patient_counts if not count), "or")
            return CheckMessage(f"No test patient is {missing}, so metrics that need one are undefined.", "")
        case ConcernKind.SMALL_CLASS, _:
            count, name = min(patient_counts)
            return CheckMessage(
                f"The result rests on only {format_count(count, f'{name} patient')}.",
                "The CIs are wide, and the checks can miss a shortcut.",
            )
        case ConcernKind.NO_COVARIATES, _:
            return CheckMessage(
                "No date, site or age was given.", "Whether they explain the classes could not be tested."
            )
    raise ValueError(f"concern={concern!r} does not belong to summary.")


def get_model_warnings(summary: RunSummary) -> list[str]:
    """Return the concerns in `summary` that are stored with an exported model. They contain no patient id."""
    return [
        describe_concern(summary, concern).statement
        for concern in summary.verdict.concerns
        if concern.kind in _MODEL_KINDS and (concern.kind, concern.severity) != (ConcernKind.CONFOUNDER, "note")
    ]


def describe_passed_checks(summary: RunSummary) -> Iterator[CheckMessage]:
    """Yield the checks that `summary` passed, but only if its verdict is "passed" or "caution"."""
    if summary.verdict.level not in ("passed", "caution"):
        return
    is_confounded = any(
        concern.kind in CONFOUNDING_KINDS or concern.subject == EXCLUSION_BIAS for concern in summary.verdict.concerns
    )
    if summary.evaluated_baselines and not is_confounded:
        yield CheckMessage(
            "No shortcut was found.",
            "A shortcut is a clue other than the disease, such as the date or the room. "
            f"None of the {len(summary.evaluated_baselines)} confounder baselines is significantly above chance.",
        )
    if summary.metrics:
        tests = {result.test: result for result in summary.metrics.stress}
        flattened = tests.get(FLATTENED)
        is_significant = flattened and flattened.p is not None and flattened.p < SIGNIFICANCE_LEVEL
        if flattened and is_significant and (flattened.auc or 0) < (tests[UNCHANGED].auc or 0):
            yield CheckMessage(
                "The thermal pattern matters.",
                f"With it removed, the AUC falls from {format_number(tests[UNCHANGED].auc)} to "
                f"{format_number(flattened.auc)} (p: {format_p_value(flattened.p)}).",
            )
        yield CheckMessage(
            "Patients were kept apart.", "None was in both training and test, as far as ids and duplicates show."
        )


def _describe_shortcut(run: RunData, baseline: Baseline, metrics: ModelMetrics | None) -> CheckMessage:
    name, preprocessing = baseline.control, run.metadata.preprocessing
    subject = capitalize_first(get_confounder_phrase(run, name))
    score = f"it scores AUC {format_with_interval(baseline.auc, baseline.low, baseline.high)}"
    explanation = _CONFOUNDER_EXPLANATIONS.get(
        name,
        "The classes differ in it, so a model that only senses it would seem to detect the disease."
        if name in run.covariates
        else "The classes were recorded or saved differently, and a model can learn that in place of the disease.",
    )
    has_cold_patches = any(finding.kind == "cold patch" for finding in run.cohort.findings)
    is_marker_removed = preprocessing.markers == "remove" and not has_cold_patches
    if {"skin_temperature": preprocessing.relative, "marker": is_marker_removed}.get(name):
        explanation += " It is taken out of the model's input, but what goes with it may remain."
    model_auc = metrics.patient_auc.mean if metrics else None
    if model_auc is None:
        return CheckMessage(f"{subject} alone separates the classes: {score}.", explanation)
    is_higher = round(baseline.auc or 0, 3) > round(model_auc, 3)
    is_significant = baseline.p is not None and baseline.p < SIGNIFICANCE_LEVEL
    return CheckMessage(
        f"{subject} alone {'beats' if is_higher else 'rivals'} the model: {score} against {format_number(model_auc)}"
        f"{'; that difference could be chance' if is_higher and not is_significant else ''}.",
        f"{explanation} {_describe_matched_auc(run, baseline)}".strip(),
    )


def _describe_matched_auc(run: RunData, baseline: Baseline) -> str:
    if not isinstance(baseline, MatchedBaseline):
        return ""
    pairs = f"patients whose {get_confounder_label(run, baseline.control)} is {get_window_phrase(baseline.window)}"
    if baseline.matched_auc is None:
        return f"Too few {pairs} differ in class to test the model without that help."
    auc = format_with_interval(baseline.matched_auc, baseline.matched_low, baseline.matched_high)
    conclusion = "so it also reads something else" if has_matched_signal(baseline) else "which could be chance"
    return f"Between {pairs}, the model scores AUC {auc}, {conclusion}."


def _describe_ablations(run: RunData, metrics: ModelMetrics) -> str:
    tests = {result.test: result for result in metrics.stress}
    if not (FLATTENED in tests and tests[FLATTENED].suspect):
        return f"The model reads the outline: from that alone it scores AUC {format_number(tests[OUTLINE].auc)}."
    intensity = "the overall temperature" if run.cohort.unit == "celsius" else "the overall brightness"
    feature = "the outline" if OUTLINE not in tests or tests[OUTLINE].suspect else intensity
    return (
        f"The model reads {feature}, not the thermal pattern: with the pattern removed it still scores "
        f"AUC {format_number(tests[FLATTENED].auc)}, against {format_number(tests[UNCHANGED].auc)}."
    )
