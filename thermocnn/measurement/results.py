"""The result of `thermocnn measure`, and its computation from the regions of each sample."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..cohort.cohort import Cohort
from ..cohort.covariates import Column
from ..cohort.entries import Entry, Exclusion
from ..cohort.parallel import map_in_threads
from ..errors import UserError, format_truncated_list
from ..utils.text import format_count
from .comparison import ClassSummary, Observation, compare_classes, differs_by_class
from .named_regions import NamedRegions, RegionSelector
from .tables import (
    Asymmetry,
    Measurement,
    ThermalChange,
    compute_asymmetries,
    compute_thermal_changes,
    describe_missing_scale,
    measure_sample,
)

MEAN, ASYMMETRY, ABSOLUTE_ASYMMETRY, THERMAL_CHANGE = "mean", "left_minus_right", "absolute_left_minus_right", "tci"


class LabeledEntry(NamedTuple):
    """A sample to measure, with its patient after merging and its class name ("" if it has none)."""

    entry: Entry
    patient: str
    label: str


class RegionOrigin(NamedTuple):
    """A row of regions.csv: where the regions of one sample come from."""

    sample: str
    origin: str
    confidence: float | None


def sort_for_review(origins: Sequence[RegionOrigin]) -> list[RegionOrigin]:
    """Sort `origins` with the least confident first, and the user's own regions last."""
    return sorted(origins, key=lambda row: math.inf if row.confidence is None else row.confidence)


@dataclass
class Measurements:
    """Region temperatures and their statistics. Each table is a list of named tuples, which `pandas.DataFrame` takes.

    Attributes:
        rows: measurements.csv, one row for each sample, region and frame.
        classes: The class names, with the reference class first; `[""]` without labels.
        origins: regions.csv, least confident first.
        warnings: What could bias the comparison between classes.
        load_regions: Returns the frames and masks of a sample, by its name.
    """

    rows: list[Measurement]
    classes: list[str]
    origins: list[RegionOrigin]
    warnings: list[str]
    load_regions: Callable[[str], NamedRegions] = field(repr=False)
    notes: list[str] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    is_synthetic: bool = False

    @functools.cached_property
    def asymmetries(self) -> list[Asymmetry]:
        """asymmetry.csv: left minus right."""
        return compute_asymmetries(self.rows)

    @functools.cached_property
    def thermal_changes(self) -> list[ThermalChange]:
        """thermal_change_index.csv, for feet with the regions MPA, LPA, MCA and LCA."""
        return compute_thermal_changes(self.rows)

    @functools.cached_property
    def observations(self) -> dict[str, list[Observation]]:
        """The values that `summary` compares, by quantity."""
        differences = [Observation(row.region, row.patient, row.label, row.mean) for row in self.asymmetries]
        return {
            MEAN: [Observation(row.region, row.patient, row.label, row.mean) for row in self.rows],
            ASYMMETRY: differences,
            ABSOLUTE_ASYMMETRY: [item._replace(value=abs(item.value)) for item in differences],
            THERMAL_CHANGE: [Observation("foot", row.patient, row.label, row.tci) for row in self.thermal_changes],
        }

    @functools.cached_property
    def summary(self) -> list[ClassSummary]:
        """summary.csv: each quantity by region and class, with the tests against the reference class."""
        return [row for name, items in self.observations.items() for row in compare_classes(name, items, self.classes)]


def measure_entries(
    samples: Sequence[LabeledEntry], select_regions: Callable[[Entry], NamedRegions], classes: Sequence[str]
) -> Measurements:
    """Measure the regions that `select_regions` finds for each of `samples`, whose labels are `classes` or ""."""

    def measure_entry(sample: LabeledEntry) -> tuple[list[Measurement], RegionOrigin, bool]:
        regions = select_regions(sample.entry)
        rows = list(measure_sample(regions, sample.patient, sample.label))
        is_complete = sample.entry.is_subregion or {row.region for row in rows} == set(regions.masks)
        return rows, RegionOrigin(sample.entry.sample, regions.origin, regions.confidence), is_complete

    results = map_in_threads("Measuring", measure_entry, samples)
    warnings = _check_class_balance([sample for sample in samples if sample.label])
    if incomplete := [origin.sample for _, origin, is_complete in results if not is_complete]:
        warnings.append(f"A region is empty, and has no row, in {format_truncated_list(incomplete)}.")
    entries = {sample.entry.sample: sample.entry for sample in samples}
    return Measurements(
        [row for rows, _, _ in results for row in rows],
        [name for name in classes if name] or [""],
        sort_for_review([origin for _, origin, _ in results]),
        warnings,
        lambda name: select_regions(entries[name]),
    )


def measure_cohort(cohort: Cohort) -> Measurements:
    """Measure every sample of `cohort` at full resolution, before any normalization.

    Raises:
        UserError: If the samples are renderings without a temperature scale.
    """
    if cohort.unit != "celsius":
        raise UserError(describe_missing_scale(cohort.samples[0].name))
    entries = [sample.entry for sample in (*cohort.samples, *cohort.set_aside)]
    selector = RegionSelector(cohort.source, cohort.preprocessing, entries)
    samples = [
        LabeledEntry(sample.entry, sample.patient, cohort.class_names[sample.label]) for sample in cohort.samples
    ]
    measurements = measure_entries(samples, selector.select_regions, cohort.class_names)
    for finding in cohort.findings:
        if finding.kind not in ("region", "window"):  # these describe the model input
            (measurements.warnings if finding.kind == "unreliable atlas" else measurements.notes).append(
                finding.message
            )
    measurements.excluded, measurements.is_synthetic = cohort.excluded, cohort.source.is_synthetic
    return measurements


def _check_class_balance(samples: Sequence[LabeledEntry]) -> list[str]:
    warnings = []
    label_counts = Counter(patient for patient, _ in {(sample.patient, sample.label) for sample in samples})
    if mixed := sorted(patient for patient, count in label_counts.items() if count > 1):
        warnings.append(
            f"{format_count(len(mixed), 'patient')} with samples of several classes cannot be in an unpaired test, "
            f"and are omitted from the summary of each region where that occurs: {format_truncated_list(mixed)}."
        )
    patients = {sample.patient: sample for sample in samples if label_counts[sample.patient] == 1}.values()
    covariates: list[Mapping[str, str]] = [sample.entry.covariates for sample in patients]
    labels = np.array([sample.label for sample in patients])
    return warnings + [
        f"The classes differ in {name} (p < 0.01), which may explain differences in temperature. "
        f"data.overlap={name} keeps the range that they share."
        for name in sorted(set().union(*covariates))
        if differs_by_class(Column.parse([values.get(name, "") for values in covariates]), labels)
    ]
