"""The table of cohort characteristics by class."""

import math
from collections.abc import Iterator

import numpy as np

from ..analysis.characteristics import CovariateStatistics, compute_covariate_statistics, count_patients_by_class
from ..analysis.run_data import RunData
from ..cohort.covariates import Column
from .formatting import capitalize_first, format_p_value, format_percent, replace_minus_signs
from .tables import Table
from .terminology import get_sample_noun

_MAX_CATEGORIES = 12
_TEST_NOTE = (
    "p is from the Mann–Whitney or Kruskal–Wallis test for numbers and dates, Fisher's exact test for a 2×2 table and "
    "Pearson's chi-squared test for a larger one, unadjusted and without missing values. SMD is the absolute "
    "standardised mean difference, the largest over pairs of classes."
)


def build_cohort_table(run: RunData) -> Table:
    """Return the counts and covariates of `run` by class, with a test and a standardized difference per covariate."""
    classes, patient_counts = run.cohort.classes, [*count_patients_by_class(run), len(run.patients.ids)]
    sample_counts = [*np.bincount(run.labels, minlength=len(classes)), len(run.labels)]
    rows = [
        ["Patients", *map(str, patient_counts)],
        [f"{capitalize_first(get_sample_noun(run))}s", *map(str, sample_counts)],
    ]
    notes = [f"The positive class is {classes[1]}."] if len(classes) == 2 else []
    if sum(patient_counts[:-1]) > patient_counts[-1]:
        notes.append("A patient with samples of several classes counts in each, so no p is given.")
    if not run.covariates:
        return Table(["Characteristic", *classes, "All"], rows, notes)
    rows = [[*row, "", ""] for row in rows]
    for name, column in run.covariates.items():
        statistics = compute_covariate_statistics(run, column)
        for index, row in enumerate(_build_covariate_rows(name, column, statistics)):
            rows.append([*row, *(("", "") if index else _format_class_comparison(statistics))])
    return Table(["Characteristic", *classes, "All", "p", "SMD"], rows, [*notes, _TEST_NOTE])


def _format_class_comparison(statistics: CovariateStatistics) -> tuple[str, str]:
    p, difference = statistics.p, statistics.standardized_difference
    return (
        "" if math.isnan(p) else format_p_value(p),
        "" if math.isnan(difference) else "infinite" if math.isinf(difference) else f"{difference:.2f}",
    )


def _build_covariate_rows(name: str, column: Column, statistics: CovariateStatistics) -> Iterator[list[str]]:
    def format_value(value: float) -> str:
        return (
            column.format_value(value) if column.kind == "date" else replace_minus_signs(f"{float(f'{value:.4g}'):g}")
        )

    if column.kind != "category":
        yield [
            f"{name}, median (quartiles)",
            *(
                "" if np.isnan(median) else f"{format_value(median)} ({format_value(q1)} to {format_value(q3)})"
                for q1, median, q3 in statistics.quartiles
            ),
        ]
    elif len(column.levels) > _MAX_CATEGORIES:
        yield [f"{name}, different values", *map(str, (statistics.category_counts > 0).sum(1))]
    else:
        totals = np.maximum(statistics.category_counts.sum(1), 1)
        for category, counts in zip(column.levels, statistics.category_counts.T, strict=True):
            yield [
                f"{name}: {category}",
                *map("{} ({})".format, counts, map(format_percent, counts / totals), strict=True),
            ]
    if statistics.missing_counts.any():
        yield [
            f"{name}: missing{' or mixed' if column.kind == 'category' else ''}",
            *map(str, statistics.missing_counts),
        ]
