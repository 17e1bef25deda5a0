"""The formatted tables and the methods text of `thermocnn measure`."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from ..measurement.comparison import ClassSummary
from ..measurement.results import ABSOLUTE_ASYMMETRY, ASYMMETRY, MEAN, THERMAL_CHANGE, Measurements
from ..measurement.tables import ANGIOSOME_REFERENCES, ASYMMETRY_THRESHOLD, get_angiosome
from ..utils.text import format_count
from .formatting import UNDEFINED, format_list, format_p_value
from .tables import Table

QUANTITY_TITLES = {
    MEAN: "Mean temperature (°C)",
    ASYMMETRY: "Left minus right (°C)",
    ABSOLUTE_ASYMMETRY: "Absolute left–right difference (°C)",
    THERMAL_CHANGE: "Thermal change index (°C)",
}
THRESHOLD_TABLE = "asymmetry_threshold"

_ORIGIN_DESCRIPTIONS = {
    "annotation": "read from annotations",
    "mask": "read from mask files",
    "atlas": "transferred from annotated examples by registration to a mean template",
    "automatic": "segmented automatically",
}


class TitledTable(NamedTuple):
    """A table with its heading."""

    title: str
    table: Table


def get_class_title(label: str) -> str:
    """Return the heading of the class `label`, which is empty for a cohort without labels."""
    return label or "All"


def describe_cohort(measurements: Measurements) -> str:
    """Return a sentence with the numbers of samples, patients and exclusions."""
    patient_count = len({row.patient for row in measurements.rows})
    return (
        f"{'Synthetic data: ' * measurements.is_synthetic}{format_count(len(measurements.origins), 'sample')} of "
        f"{format_count(patient_count, 'patient')}; {format_count(len(measurements.excluded), 'file')} excluded."
    )


def build_summary_tables(measurements: Measurements) -> dict[str, TitledTable]:
    """Return a table for each quantity that `measurements` has, by file stem."""
    classes, tables = measurements.classes, {}
    header = ["Region", *(f"{get_class_title(label)}: mean ± SD (n)" for label in classes)]
    for label in classes[1:]:
        prefix = f"{label}: " if len(classes) > 2 else ""
        header += [f"{prefix}{name}" for name in ("Difference (95% CI)", "Hedges' g", "p (Holm)")]
    notes = ["n counts patients."] + [f"Differences are from {classes[0]}, by Welch's t-test."] * (len(classes) > 1)
    for quantity, title in QUANTITY_TITLES.items():
        by_region: dict[str, dict[str, ClassSummary]] = defaultdict(dict)
        for summary in measurements.summary:
            if summary.quantity == quantity:
                by_region[summary.region][summary.label] = summary
        rows = [
            [
                region,
                *(_format_mean(summaries.get(label)) for label in classes),
                *(cell for label in classes[1:] for cell in _format_test(summaries.get(label))),
            ]
            for region, summaries in by_region.items()
        ]
        if rows:
            tables[quantity] = TitledTable(title, Table(header, rows, notes))
    if threshold_table := _build_threshold_table(measurements):
        tables[THRESHOLD_TABLE] = TitledTable(f"Left–right difference above {ASYMMETRY_THRESHOLD} °C", threshold_table)
    return tables


def _format_decimal(value: float) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:z.2f}".replace("-", "−")


def _format_mean(summary: ClassSummary | None) -> str:
    if summary is None:
        return UNDEFINED
    sd = "" if math.isnan(summary.sd) else f" ± {summary.sd:.2f}"
    return f"{_format_decimal(summary.mean)}{sd} ({summary.patient_count})"


def _format_test(summary: ClassSummary | None) -> list[str]:
    if summary is None:
        return [UNDEFINED] * 3
    difference, low, high, effect_size = map(
        _format_decimal, (summary.difference, summary.ci_low, summary.ci_high, summary.hedges_g)
    )
    interval = "" if low == UNDEFINED else f" ({low} to {high})"
    return [difference + interval, effect_size, format_p_value(summary.p_holm)]


def _build_threshold_table(measurements: Measurements) -> Table | None:
    """Count the patients who exceed the threshold in any pair of angiosomes, or of limbs in separate images."""
    exceeds: dict[str, dict[str, bool]] = defaultdict(lambda: defaultdict(bool))
    for row in measurements.asymmetries:
        if get_angiosome(row.region) or row.left_sample != row.right_sample:
            exceeds[row.label][row.patient] |= abs(row.mean) > ASYMMETRY_THRESHOLD
    rows = [
        [get_class_title(label), str(len(flags)), f"{sum(flags)} ({sum(flags) / len(flags):.0%})"]
        for label in measurements.classes
        if (flags := exceeds[label].values())
    ]
    note = "This criterion is for the diabetic foot. It is applied to region means, in any region and frame."
    return Table(["Class", "Patients with both sides", "Above the threshold"], rows, [note]) if rows else None


def describe_methods(measurements: Measurements) -> str:
    """Return the methods paragraph of `measurements`."""
    origins = Counter(row.origin for row in measurements.origins)
    sources = [f"{_ORIGIN_DESCRIPTIONS[name]} ({format_count(count, 'sample')})" for name, count in origins.items()]
    sentences = [
        f"Regions were {format_list(sources)}.",
        "Temperatures were measured at the original resolution, without background, missing pixels or detected "
        "markers. Each patient's region means were averaged over their samples and frames.",
    ]
    if measurements.thermal_changes:
        references = format_list(f"{name} {value}" for name, value in ANGIOSOME_REFERENCES.items())
        sentences.append(
            f"The thermal change index is the mean absolute difference of the angiosomes from {references} °C."
        )
    if len(measurements.classes) > 1:
        sentences.append(
            f"Each class was compared with {measurements.classes[0]} by Welch's two-sided t-test, with its unadjusted "
            "95% CI and Hedges' g. Within each table, p-values were corrected for the number of tests by Holm's method."
        )
    return " ".join(sentences)
