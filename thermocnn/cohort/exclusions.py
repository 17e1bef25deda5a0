"""Exclusion counts by class and patient, and the test of whether exclusion depends on the class."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .entries import DataIssue, Exclusion

_SIGNIFICANCE_LEVEL = 0.05
_NEUTRAL_STAGES = ("file", "class", "duplicate")  # these remove no distinct image of a class of the study


class ClassExclusions(NamedTuple):
    """The exclusions in one class."""

    class_name: str
    sample_count: int  # excluded samples
    affected_count: int  # patients with an excluded sample
    lost_count: int  # patients with no remaining sample
    patient_count: int  # before exclusion


def count_exclusions(
    included: Iterable[tuple[str, int]], exclusions: Sequence[Exclusion], class_names: Sequence[str]
) -> list[ClassExclusions]:
    """Count the `exclusions` of each class, except duplicates. `included` has each sample's patient and label."""
    retained, affected = defaultdict(set), defaultdict(list)
    for patient, label in included:
        retained[label].add(patient)
    for exclusion in exclusions:
        if exclusion.entry and exclusion.label is not None and exclusion.stage not in _NEUTRAL_STAGES:
            affected[exclusion.label].append(exclusion.entry.patient)
    return [
        ClassExclusions(
            name,
            len(affected[label]),
            len(patients := set(affected[label])),
            len(patients - retained[label]),
            len(patients | retained[label]),
        )
        for label, name in enumerate(class_names)
    ]


def describe_exclusions(counts: Sequence[ClassExclusions]) -> str:
    """Return a sentence with the affected and lost patients of each class, or "" if there are none."""
    if not any(count.sample_count for count in counts):
        return ""
    by_class = "; ".join(
        f"{count.affected_count:,} of {count.patient_count:,} {count.class_name}"
        + (f", {count.lost_count:,} entirely" if count.affected_count else "")
        for count in counts
    )
    return f"Patients with an excluded sample, other than a duplicate: {by_class}."


def check_exclusion_bias(counts: Sequence[ClassExclusions]) -> Iterator[DataIssue]:
    """Yield a data issue if the fraction of affected patients in a class differs from that in the other classes.

    Each class is compared with the rest by Fisher's exact test, with a Bonferroni correction for more than two.
    """
    table = np.array([(count.affected_count, count.patient_count - count.affected_count) for count in counts])
    if not table[:, 0].any():
        return
    from scipy.stats import fisher_exact

    rows = table[:1] if len(table) == 2 else table
    p_value = min(len(rows) * fisher_exact([row, table.sum(0) - row]).pvalue for row in rows)
    if p_value < _SIGNIFICANCE_LEVEL:
        p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
        yield DataIssue(
            "exclusion_bias",
            f"Exclusion depends on the class (Fisher's exact test, {p_text}), so the remaining patients are a biased "
            f"sample. {describe_exclusions(counts)}",
        )
