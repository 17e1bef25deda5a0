"""Sentences about a model's results, shared by the terminal, the report and the tables."""

from collections.abc import Iterator, Sequence

from ..analysis.added_value import AddedValue
from ..analysis.evaluation import ModelMetrics
from ..analysis.run_data import RunData
from ..analysis.stress import count_sampled_patients
from ..errors import format_truncated_list
from ..utils.text import format_count
from .formatting import format_estimate, format_percent, format_with_interval
from .member_selection import describe_selection
from .terminology import count_selected_candidates

SYNTHETIC_NOTICE = "These results are from synthetic data, and say nothing about patients."


def describe_decision_rule(run: RunData, priors: Sequence[float], past_tense: bool = False) -> str:
    """Return a sentence on how `run` turns scores into predictions, given `priors` with one value per class."""
    classes, aim, verb = run.cohort.classes, "aimed" if past_tense else "aim", "was" if past_tense else "is"
    for name, target in run.config.target:
        if target:
            return (
                f"Predictions {aim} at {name} {target:g}, with thresholds chosen on validation patients "
                f"(median {priors[1]:.3f})."
            )
    if len(classes) > 2:
        adjustment = ", each divided by its class's fraction of the training patients" if len(set(priors)) > 1 else ""
        return f"The prediction {verb} the class with the highest score{adjustment}."
    reason = "" if priors[1] == 0.5 else f", the fraction of {classes[1]} among the training patients"
    return f"The prediction {verb} {classes[1]} from a threshold of {priors[1]:.3g}{reason}."


def describe_added_value(added_value: AddedValue) -> str:
    """Return the AUCs in `added_value`, and whether the gain of the combined model is significant."""
    clinical, image, both = (format_with_interval(row.auc, row.low, row.high) for row in added_value.rows)
    combined = added_value.rows[-1]
    conclusion = "adds to them" if (combined.gain_low or 0) > 0 else "is not shown to add anything"
    return (
        f"AUC of {', '.join(added_value.covariates)}: {clinical}; of the image: {image}; of both: {both}. The image "
        f"{conclusion}: the gain is {format_with_interval(combined.gain, combined.gain_low, combined.gain_high)}."
    )


def generate_remarks(run: RunData, metrics: ModelMetrics | None) -> Iterator[str]:
    """Yield notes on `run` and its `metrics` that do not affect the verdict."""
    if len(run.environments) > 1:
        setups = [{"device": environment.device, **environment.versions} for environment in run.environments]
        values_by_key = {key: dict.fromkeys(setup.get(key, "none") for setup in setups) for key in setups[0]}
        changes = "; ".join(f"{key} {' and '.join(values)}" for key, values in values_by_key.items() if len(values) > 1)
        yield f"The folds were fitted under different software or hardware: {changes or 'the operating system'}."
    if not metrics:
        return
    yield describe_decision_rule(run, metrics.priors)
    if metrics.groups and metrics.patient_auc.mean is not None:
        aucs = (f"{group.group} {format_estimate(group.auc)}" for group in metrics.groups)
        yield f"The AUC is a weighted mean of those within each {run.config.cv.column}: {format_truncated_list(aucs)}."
    if metrics.covariate_left is not None:
        yield (
            f"After balancing, {run.metadata.training.balance.covariate} alone still tells the training "
            f"patients' classes apart with AUC {metrics.covariate_left:.2f}; 0.5 would be complete balance."
        )
    if metrics.added_value:
        yield describe_added_value(metrics.added_value)
        for name, counts in metrics.added_value.missing.items():
            if any(counts):
                by_class = ", ".join(map("{} {}".format, counts, run.cohort.classes, strict=True))
                yield f"{name} is missing for some samples ({by_class}), which got the training fold's mean."
    if selected := count_selected_candidates(run):
        labels = (f"{candidate.label} ({count}×)" for candidate, count in selected)
        yield f"Chosen inside the training folds: {'; '.join(labels)}."
    yield from describe_selection(run)


def describe_uncertainty(run: RunData, metrics: ModelMetrics) -> str:
    """Return the footnote on SDs and confidence intervals for a table of the `metrics` of `run`."""
    has_undefined = any(0 < estimate.repeats < len(run.repeats) for estimate in metrics.patient.values())
    return (
        ("± is the SD over repeats, which all reuse the same patients. " if len(run.repeats) > 1 else "")
        + "The 95% CI is over patients: it shows how far another cohort could differ, so report it."
        + (" [n/N] is defined in n of N repeats." if has_undefined else "")
    )


def describe_performance(run: RunData, metrics: ModelMetrics) -> Iterator[str]:
    """Yield a non-technical explanation of the AUC and of each class's recall in the `metrics` of `run`."""
    classes, unit = run.cohort.classes, run.patients.unit_level.name
    if (auc := metrics.patient_auc.mean) is not None:
        pair = (
            f"one {classes[1]} and one {classes[0]} {unit}"
            if len(classes) == 2
            else f"two {unit}s of different classes"
        )
        yield (
            f"Given {pair} that it has not seen, the model ranks them correctly {format_percent(auc)} of the time. "
            "That is the AUC: 0.5 is chance, and 1 is perfect."
        )
    terms = (" (specificity)", " (sensitivity)") if len(classes) == 2 else ("",) * len(classes)
    for label in reversed(range(len(classes))):
        if (recall := metrics.confusion[label][label]).mean is not None:
            interval = "" if recall.low is None else f"; 95% CI {100 * recall.low:.0f}–{format_percent(recall.high)}"
            yield (
                f"Of {format_count(metrics.tested[label], f'{classes[label]} {unit}')}, it classifies "
                f"{format_percent(recall.mean)} correctly{terms[label]}{interval}."
            )


def describe_stress_sample(run: RunData) -> Iterator[str]:
    """Yield a sentence if the stress tests used only a sample of the patients."""
    sampled_count, tested_count = count_sampled_patients(run)
    if sampled_count < tested_count:
        yield (
            f"Stress tests and saliency maps used a random sample of {sampled_count:,} of the {tested_count:,} test "
            "patients, stratified by class; each test was compared with the unaltered scores of the same patients."
        )
    if 0 < (offset_count := count_sampled_patients(run, "warmer")[0]) < sampled_count:
        yield (
            f"The temperature offsets were tested on a stratified random sample of {offset_count:,} patients, so their "
            "AUCs are comparable with each other, but not with the cohort's."
        )
