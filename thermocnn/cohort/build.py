"""Build a cohort from a source: label, preprocess, deduplicate and check its samples."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..errors import UserError, format_truncated_list
from .checks.covariates import check_covariates, normalize_covariates
from .checks.file_metadata import check_file_metadata
from .checks.patient_groups import check_patient_groups
from .checks.quality import check_image_quality, exclude_failed_regions
from .cohort import Cohort
from .covariates import parse_covariate
from .duplicates.deduplication import deduplicate_samples, report_duplicates
from .entries import STAGES_AFTER_READING, Listing
from .exclusions import check_exclusion_bias
from .label_encoding import LabelEncoding, assign_labels
from .manifest import Manifest, ManifestSettings
from .optional_labels import assign_optional_labels
from .preprocessing.preprocessor import Preprocessor
from .preprocessing.settings import Preprocessing
from .preprocessing.workers import preprocess_entries
from .samples import PreprocessedSample, Sample
from .sources.ambiguity import AmbiguousListingError
from .sources.base import Source


def build_cohort(
    source: Source,
    trained: Preprocessing | None = None,
    class_names: Sequence[str] | None = None,
    readings_directory: Path | None = None,
) -> Cohort:
    """Read, preprocess and check every sample of `source`.

    Args:
        source: The dataset and its `data` settings.
        trained: The preprocessing of a stored run, which replaces that of `source`.
        class_names: The class names of a stored run, indexed by label. If set, not every class has to occur.
        readings_directory: Receives a manifest for each reading if the patient ids are ambiguous.

    Returns:
        The included samples sorted by name, with the exclusions, the data issues and the manifest.

    Raises:
        UserError: If a file cannot be read, patients or classes are ambiguous, or a class has no samples.
    """
    try:
        listing = source.create_listing()
    except AmbiguousListingError as error:
        if readings_directory:
            error.write_manifests(readings_directory)
        raise
    with source.report_unmatched_patterns(listing):
        return _build_from_listing(source.apply_manifest_settings(listing), listing, trained, class_names)


def _build_from_listing(
    source: Source, listing: Listing, trained: Preprocessing | None, class_names: Sequence[str] | None
) -> Cohort:
    listed_entries = {entry.sample: entry for entry in listing.entries}
    encoding = _filter_labeled_entries(listing, source, class_names)
    normalize_covariates(listing, source.date_format)
    listed_entries |= {entry.sample: entry for entry in listing.entries}  # with all frames, before subsampling
    if source.overlap:
        _filter_covariate_overlap(listing, source.overlap, encoding.label_by_class)

    preprocessor = _create_preprocessor(source, listing, trained)
    preprocessed = preprocess_entries(preprocessor, listing.entries)
    _validate_single_unit(preprocessed)
    if source.full_length:
        preprocessed = _filter_full_length(listing, preprocessed)
    labels = [encoding.label_by_class[entry.class_name] for entry in listing.entries]
    if source.duplicates in (None, True):
        patients = deduplicate_samples(listing, preprocessed, labels)
    else:
        patients = {index: entry.patient for index, entry in enumerate(listing.entries)}
        if source.duplicates == "report":
            report_duplicates(listing, preprocessed, labels)
    all_samples = [
        Sample(**vars(sample), patient=patients.get(index, sample.entry.patient), label=labels[index])
        for index, sample in enumerate(preprocessed)
    ]
    # This follows deduplication, because a sample without a region can still link two patient ids.
    samples, failed_samples = exclude_failed_regions(listing, [all_samples[index] for index in patients])
    remaining_labels = {sample.label for sample in samples}
    empty_classes = [name for label, name in enumerate(encoding.class_names) if label not in remaining_labels]
    if not samples or (empty_classes and class_names is None):
        reasons = format_truncated_list(sorted({exclusion.reason for exclusion in listing.excluded}))
        raise UserError(
            f"No sample of class {format_truncated_list(empty_classes)} remains after these exclusions: {reasons}."
        )

    merged_ids = {all_samples[index].entry.patient: patient for index, patient in patients.items()}
    for index, exclusion in enumerate(listing.excluded):
        if entry := exclusion.entry or listed_entries.get(exclusion.sample):
            entry = dataclasses.replace(entry, patient=merged_ids.get(entry.patient, entry.patient))
            listing.excluded[index] = exclusion._replace(entry=entry, label=encoding.find_label(entry.class_name))
    excluded = sorted(listing.excluded, key=lambda exclusion: exclusion.sample)
    cohort = Cohort(
        preprocessor.source, preprocessor.preprocessing, samples, excluded, listing.issues, encoding.class_names
    )
    cohort.preprocessor = preprocessor
    cohort.set_aside = failed_samples + [sample for index, sample in enumerate(all_samples) if index not in patients]
    included = [dataclasses.replace(listed_entries[sample.name], patient=sample.patient) for sample in samples]
    cohort.manifest = Manifest.from_listing(listing, included, _get_manifest_settings(cohort, encoding))
    cohort.findings += [
        *check_exclusion_bias(cohort.exclusion_counts),
        *check_patient_groups(samples),
        *check_covariates(samples, encoding.class_names),
        *check_image_quality(cohort),
        *check_file_metadata(preprocessed),
    ]
    return cohort


def _create_preprocessor(source: Source, listing: Listing, trained: Preprocessing | None) -> Preprocessor[Source]:
    """Resolve the preprocessing for `listing`, whose sequences are subsampled in place.

    A manifest's samples that were excluded after reading take part, as they did when it was written, so that the
    inferred settings are the same.
    """
    included_names = {entry.sample for entry in listing.entries}
    listing.entries += [
        exclusion.entry
        for exclusion in listing.excluded
        if exclusion.stage in STAGES_AFTER_READING and exclusion.entry and all(map(Path.exists, exclusion.entry.files))
    ]
    listing.entries.sort(key=lambda entry: entry.sample)
    preprocessor = Preprocessor.from_listing(source, listing, trained)
    listing.entries = [entry for entry in listing.entries if entry.sample in included_names]
    return preprocessor


def _get_manifest_settings(cohort: Cohort, encoding: LabelEncoding) -> ManifestSettings:
    """Return the settings with which `data=table` reproduces `cohort` from its manifest."""
    source, names = cohort.source, {sample.entry.class_name for sample in cohort.samples}
    settings = ManifestSettings(merge_ids=False, duplicates=source.duplicates is not False and "report")
    if source.body_window != Source.body_window and not cohort.preprocessing.relative:
        settings = settings.replace(window=cohort.preprocessing.window)
    groups = [
        tuple(sorted(name for name in names if encoding.label_by_class[name] == label))
        for label in range(len(encoding.class_names))
    ]
    if not (source.positive or source.negative or source.classes):
        return settings
    if len(groups) == 2:
        return settings.replace(negative=groups[0], positive=groups[1])
    return settings.replace(classes=tuple(group[0] for group in groups if group))


def _filter_labeled_entries(listing: Listing, source: Source, run_class_names: Sequence[str] | None) -> LabelEncoding:
    """Exclude the entries whose class has no label, and sort the rest by sample name."""
    names = (entry.class_name for entry in listing.entries)
    if source.requires_labels or source.positive or source.negative or source.classes:
        encoding = assign_labels(names, source.positive, source.negative, source.classes, run_class_names)
    else:
        encoding = assign_optional_labels(list(names))
    for entry in listing.entries:
        if entry.class_name not in encoding.label_by_class:
            listing.add_exclusion(entry.sample, f"its class {entry.class_name!r} is not one of the study's", "class")
    listing.entries = sorted(
        (entry for entry in listing.entries if entry.class_name in encoding.label_by_class),
        key=lambda entry: entry.sample,
    )
    if not listing.entries:
        raise UserError(f"No sample has one of the run's classes: {format_truncated_list(encoding.class_names)}.")
    if len(encoding.class_names) > 2 and run_class_names is None and source.requires_labels and not source.classes:
        listing.add_issue(
            "classes",
            f"There are {len(encoding.class_names)} classes: {', '.join(encoding.class_names)}. "
            "data.classes=[NAME,…] orders or picks them, and data.positive with data.negative groups them into two.",
        )
    return encoding


def _filter_covariate_overlap(listing: Listing, name: str, label_by_class: Mapping[str, int]) -> None:
    """Exclude the entries whose covariate `name` is missing or outside the range common to all classes."""
    column = parse_covariate(listing.entries, name, "data.overlap")
    labels = np.array([label_by_class[entry.class_name] for entry in listing.entries])
    values, is_valid = column.values, ~np.isnan(column.values)
    values_by_class = [values[(labels == label) & is_valid] for label in np.unique(labels)]
    if column.kind == "category" or not all(map(len, values_by_class)):
        is_in_overlap = np.isin(values, functools.reduce(np.intersect1d, values_by_class))
    else:
        is_in_overlap = (values >= max(map(np.min, values_by_class))) & (values <= min(map(np.max, values_by_class)))
    if set(labels[is_in_overlap]) != set(labels):
        raise UserError(f"data.overlap={name}: the classes do not overlap, so {name} alone separates them.")
    for entry, has_value in itertools.compress(zip(listing.entries, is_valid, strict=True), ~is_in_overlap):
        problem = "lies outside the range that the classes share" if has_value else "is missing"
        listing.add_exclusion(entry.sample, f"its {name} {problem}", "overlap")
    listing.entries = list(itertools.compress(listing.entries, is_in_overlap))


def _validate_single_unit(preprocessed: Sequence[PreprocessedSample]) -> None:
    unit_counts = Counter(sample.facts.unit for sample in preprocessed)
    if len(unit_counts) > 1:
        minority_unit = min(unit_counts, key=unit_counts.__getitem__)
        names = format_truncated_list(sample.name for sample in preprocessed if sample.facts.unit == minority_unit)
        raise UserError(
            f"{unit_counts['celsius']} samples hold temperatures and {unit_counts['rendered']} are rendered images, "
            "which a model could use as a shortcut. Exclude one kind with data.exclude=[PATTERN,…]. "
            f"Samples with unit {minority_unit}: {names}."
        )


def _filter_full_length(listing: Listing, preprocessed: list[PreprocessedSample]) -> list[PreprocessedSample]:
    length_counts = Counter(len(sample.pixels) for sample in preprocessed)
    modal_length = max(length_counts, key=lambda length: (length_counts[length], length))
    is_full_length = [len(sample.pixels) == modal_length for sample in preprocessed]
    for entry, sample in zip(listing.entries, preprocessed, strict=True):
        if len(sample.pixels) != modal_length:
            listing.add_exclusion(entry.sample, f"has {len(sample.pixels)} frames, not {modal_length}", "length")
            listing.add_issue(
                "length", f"{entry.sample} has {len(sample.pixels)} frames, not {modal_length}, and is excluded."
            )
    listing.entries = list(itertools.compress(listing.entries, is_full_length))
    return list(itertools.compress(preprocessed, is_full_length))
