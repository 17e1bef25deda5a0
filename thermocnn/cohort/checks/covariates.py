"""Normalize covariates, and report missing, invalid and uninformative ones."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ...errors import UserError, format_truncated_list
from ...utils.text import format_count
from ..covariates import parse_partition_name
from ..entries import DataIssue, Listing
from ..samples import Sample
from ..value_parsing import AmbiguousDateError, AmbiguousNumberError, find_decimal_marks, parse_column

_DATE_HINT = "Write dates as YYYY-MM-DD, or set data.date_format, for example to %d/%m/%Y."


def normalize_covariates(listing: Listing, date_format: str | None) -> None:
    """Normalize dates to YYYY-MM-DD and numbers to float literals, and drop invalid values.

    Args:
        listing: The entries to update in place. Receives a data issue for each covariate with invalid values.
        date_format: A `strptime` format (`data.date_format`), or None to infer it.

    Raises:
        UserError: If dates are ambiguous, or the covariate `date` cannot be parsed.
    """
    entries = listing.entries
    decimal_marks = find_decimal_marks({value for entry in entries for value in entry.covariates.values()})
    cleaned: list[dict[str, str]] = [{} for _ in entries]
    for name in dict.fromkeys(name for entry in entries for name in entry.covariates):
        raw_values = [entry.covariates.get(name, "") for entry in entries]
        try:
            kind, values = parse_column(raw_values, date_format, name, decimal_marks)
        except AmbiguousNumberError as error:
            hint = "Save the table as .xlsx, or write the numbers with a decimal point and no thousands separator"
            raise UserError(f"The covariate {name} has an ambiguous number: {error}. {hint}.") from None
        except AmbiguousDateError as error:
            raise UserError(f"The covariate {name} has an ambiguous date: {error}. {_DATE_HINT}") from None
        if name == "date" and kind == "category" and any(map(str.isdigit, "".join(values))):
            raise UserError(f"The covariate date has {max(values)!r}, which cannot be read as a date. {_DATE_HINT}")
        invalid_values = defaultdict(list)
        for entry, covariates, raw_value, value in zip(entries, cleaned, raw_values, values, strict=True):
            if value:
                covariates[name] = value
            elif raw_value:
                invalid_values[raw_value].append(entry.patient)
        if invalid_values:
            examples = format_truncated_list(
                f"{raw_value!r} ({format_truncated_list(dict.fromkeys(patients))})"
                for raw_value, patients in invalid_values.items()
            )
            plural = "categories" if kind == "category" else f"{kind}s"
            listing.add_issue("covariates", f"{name} is read as {plural}, so these count as missing: {examples}.")
    listing.entries = [
        dataclasses.replace(entry, covariates=covariates) for entry, covariates in zip(entries, cleaned, strict=True)
    ]


def check_covariates(samples: Sequence[Sample], class_names: Sequence[str]) -> Iterator[DataIssue]:
    """Yield a data issue for each covariate that is incomplete, constant, free text or a predefined split.

    Args:
        samples: The cohort's samples.
        class_names: The class names, indexed by label.
    """
    for name in sorted({name for sample in samples for name in sample.entry.covariates}):
        raw_values = [sample.entry.covariates.get(name, "") for sample in samples]
        values = {raw_value.casefold() for raw_value in raw_values if raw_value}
        if not all(raw_values):
            incomplete_samples = [
                sample for sample, raw_value in zip(samples, raw_values, strict=True) if not raw_value
            ]
            yield _create_missing_issue(name, incomplete_samples, samples, class_names)
        if len(values) > 1 and all(map(parse_partition_name, values)):
            yield _create_split_issue(name, samples, raw_values)
        elif len(values) == 1 and all(raw_values):
            yield DataIssue(
                "covariates", f"{name} is {raw_values[0]} for everyone, so it has no baseline and no subgroups."
            )
        elif _is_free_text(samples, raw_values):
            yield DataIssue(
                "covariates",
                f"{name} is text that no two patients share, such as {max(raw_values)!r}, "
                "so it is uninformative as a confounder baseline.",
            )


def _create_missing_issue(
    name: str, incomplete_samples: Sequence[Sample], samples: Sequence[Sample], class_names: Sequence[str]
) -> DataIssue:
    missing_counts, total_counts = (
        Counter(label for _, label in {(sample.patient, sample.label) for sample in subset})
        for subset in (incomplete_samples, samples)
    )
    by_class = ", ".join(
        f"{missing_counts[label]} of {total_counts[label]} {class_names[label]}" for label in sorted(total_counts)
    )
    return DataIssue(
        "missing",
        f"{name} is missing for {format_count(len({sample.patient for sample in incomplete_samples}), 'patient')}: "
        f"{by_class}. Its confounder baseline treats missing as a category.",
    )


def _create_split_issue(name: str, samples: Sequence[Sample], raw_values: Sequence[str]) -> DataIssue:
    partitions_by_patient = defaultdict(set)
    for sample, raw_value in zip(samples, raw_values, strict=True):
        if raw_value:
            partitions_by_patient[sample.patient].add(parse_partition_name(raw_value))
    leaked_patients = sorted(patient for patient, partitions in partitions_by_patient.items() if len(partitions) > 1)
    leak_warning = (
        f" Its parts share {format_count(len(leaked_patients), 'patient')} "
        f"({format_truncated_list(leaked_patients)}), so it would leak."
        if leaked_patients
        else ""
    )
    return DataIssue(
        "split",
        f"The data has a ready-made split, kept as the covariate {name}. Only cv=fixed cv.column={name} honours it; "
        f"any other cv pools the parts and splits afresh by patient.{leak_warning}",
    )


def _is_free_text(samples: Sequence[Sample], raw_values: Sequence[str]) -> bool:
    patient_counts = Counter(
        raw_value
        for raw_value, _ in {
            (raw_value.casefold(), sample.patient)
            for sample, raw_value in zip(samples, raw_values, strict=True)
            if raw_value
        }
    )
    return len(patient_counts) > 2 and max(patient_counts.values()) == 1 and parse_column(raw_values).kind == "category"
