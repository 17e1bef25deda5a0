"""A view of a run for sharing: without patient ids, file paths and free text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..cohort.entries import DataIssue
from ..config.schema import StudyConfig
from ..utils.text import format_count
from .aggregation import PatientIndex
from .run_data import RunData

_IDENTIFYING_SETTINGS = ("root", "exclude", "covariates", "annotations", "atlas", "images")  # of `data`
_IMPERSONAL_ISSUE_KINDS = (
    "exclusion_bias",
    "missing",
    "window",
    "region",
    "classes",
    "palette",
)  # their messages have counts


def create_pseudonyms(names: Sequence[str], prefix: str) -> dict[str, str]:
    """Map each distinct one of `names` to `prefix` and a number. The order, and thus every bootstrap, is preserved."""
    distinct = sorted(set(names))
    return {name: f"{prefix}{index:0{len(str(len(distinct)))}d}" for index, name in enumerate(distinct, 1)}


def pseudonymize_run(run: RunData) -> RunData:
    """Return a copy of `run` that gives the same metrics, and whose text identifies no patient or file.

    A category that only one patient has is free text, and is numbered too.
    """
    patients = run.get_column("patient")
    excluded_ids = [item.entry.patient for item in run.exclusions if item.entry]
    all_ids = [*patients, *filter(None, run.get_column("listed_patient")), *excluded_ids]
    patient_names = create_pseudonyms(all_ids, "patient-")
    sample_names = create_pseudonyms([*run.sample_names, *(item.sample for item in run.exclusions)], "sample-")
    replacements = {"patient": patient_names, "listed_patient": patient_names, "sample": sample_names}
    for name, column in run.covariates.items():
        if column.kind == "category":
            patient_counts = Counter(value for value, _ in set(zip(run.get_column(name), patients, strict=True)))
            unique_values = [value for value, count in patient_counts.items() if value and count == 1]
            replacements[name] = create_pseudonyms(unique_values, "value-")

    shared = RunData.__new__(RunData)
    vars(shared).update({name: value for name, value in vars(run).items() if not hasattr(RunData, name)})  # no caches
    shared.cohort_rows = [
        {name: replacements.get(name, {}).get(value, value) for name, value in row.items()} for row in run.cohort_rows
    ]
    shared.sample_names = shared.get_column("sample")
    shared.patients = PatientIndex(shared.get_column("patient"), run.labels, run.get_column("side"))
    shared.exclusions = [
        item._replace(
            sample=sample_names[item.sample],
            reason="a duplicate of another image" if item.is_duplicate else item.reason,
            entry=item.entry and replace(item.entry, sample="", patient=patient_names[item.entry.patient]),
        )
        for item in run.exclusions
    ]
    shared.config = _remove_paths(run.config)
    shared.cohort = run.cohort.replace(findings=_summarize_issues(run.cohort.findings))
    evaluation = run.metadata.evaluation
    shared.metadata = run.metadata.replace(
        config=shared.config,
        data=shared.cohort,
        evaluation=evaluation and evaluation.replace(trained=_remove_paths(evaluation.trained)),
    )
    return shared


def _remove_paths(config: StudyConfig) -> StudyConfig:
    keys = [f"data.{name}" for name in _IDENTIFYING_SETTINGS]
    return config.replace(
        data=config.data.replace(**{name: None for name in _IDENTIFYING_SETTINGS if name in config.data.arguments}),
        overrides=[
            f"{key}=YOURS" if (key := override.lstrip("+").partition("=")[0]) in keys else override
            for override in config.overrides
        ],
    )


def _summarize_issues(issues: Sequence[DataIssue]) -> list[DataIssue]:
    counts = Counter(issue.kind for issue in issues if issue.kind not in _IMPERSONAL_ISSUE_KINDS)
    return [
        *(issue._replace(samples=()) for issue in issues if issue.kind in _IMPERSONAL_ISSUE_KINDS),
        *(
            DataIssue(kind, f"{format_count(count, 'finding')} of the kind {kind!r}; run.json has the details.")
            for kind, count in counts.items()
        ),
    ]
