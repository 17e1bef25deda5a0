"""Summaries by class and tests between classes, with the patient as the unit."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from ..cohort.covariates import Column

_COVARIATE_ALPHA = 0.01


class Observation(NamedTuple):
    """One value of a region, from one sample and frame."""

    region: str
    patient: str
    label: str
    value: float


class ClassSummary(NamedTuple):
    """One quantity of one region in one class, and its difference from the reference class. NaN is undefined."""

    quantity: str
    region: str
    label: str
    patient_count: int
    mean: float
    sd: float
    difference: float = math.nan  # minus the mean of the first class
    ci_low: float = math.nan  # Welch's 95% CI
    ci_high: float = math.nan
    hedges_g: float = math.nan
    p: float = math.nan  # Welch's t-test, two-sided
    p_holm: float = math.nan  # corrected for all regions and classes of the quantity


def average_by_patient(observations: Iterable[Observation]) -> dict[tuple[str, str], dict[str, float]]:
    """Return the mean of each patient's `observations`, by (region, label) and then by patient."""
    values: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for region, patient, label, value in observations:
        values[region, label][patient].append(value)
    return {
        key: {patient: math.fsum(items) / len(items) for patient, items in patients.items()}
        for key, patients in values.items()
    }


def compare_classes(quantity: str, observations: Sequence[Observation], classes: Sequence[str]) -> list[ClassSummary]:
    """Summarize `observations` of `quantity` by region and class, and test each of `classes` against the first.

    A patient who has several labels in a region would be in both groups of a test, and is omitted from that region.
    """
    means = average_by_patient(item for item in observations if item.label in classes)
    summaries = []
    for region in dict.fromkeys(region for region, _ in means):
        by_class = [means.get((region, label), {}) for label in classes]
        groups = [
            np.array([value for patient, value in group.items() if sum(patient in other for other in by_class) == 1])
            for group in by_class
        ]
        for index, (label, group) in enumerate(zip(classes, groups, strict=True)):
            if len(group):
                sd = float(group.std(ddof=1)) if len(group) > 1 else math.nan
                test = _test_difference(group, groups[0]) if index else ()
                summaries.append(ClassSummary(quantity, region, label, len(group), float(group.mean()), sd, *test))
    adjusted = adjust_holm(np.array([summary.p for summary in summaries]))
    return [summary._replace(p_holm=float(p)) for summary, p in zip(summaries, adjusted, strict=True)]


def _test_difference(values: np.ndarray, reference: np.ndarray) -> tuple[float, ...]:
    """Return the fields of `ClassSummary` from `difference` to `p`, as far as they are defined."""
    if not len(reference):
        return ()
    difference = float(values.mean() - reference.mean())
    if min(len(values), len(reference)) < 2 or not (np.ptp(values) or np.ptp(reference)):
        return (difference,)
    result, degrees = stats.ttest_ind(values, reference, equal_var=False), len(values) + len(reference) - 2
    pooled_sd = math.sqrt((len(values) * values.var() + len(reference) * reference.var()) / degrees)
    correction = math.exp(math.lgamma(degrees / 2) - math.lgamma((degrees - 1) / 2)) / math.sqrt(degrees / 2)
    low, high = result.confidence_interval()
    return difference, float(low), float(high), correction * difference / pooled_sd, float(result.pvalue)


def adjust_holm(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's step-down adjustment of 1D `p_values`. NaN stays NaN, and does not count as a test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def differs_by_class(column: Column, labels: np.ndarray) -> bool:
    """Return True if the covariate `column` depends on `labels`, with one row for each patient.

    Numbers and dates take the Kruskal–Wallis test, and categories the χ² test.
    """
    is_valid = ~np.isnan(column.values)
    values, labels = column.values[is_valid], labels[is_valid]
    if min(len(set(values)), len(set(labels))) < 2:
        return False
    if column.kind == "category":
        return bool(stats.chi2_contingency(stats.contingency.crosstab(values, labels).count).pvalue < _COVARIATE_ALPHA)
    return bool(stats.kruskal(*(values[labels == label] for label in set(labels))).pvalue < _COVARIATE_ALPHA)
