"""The table with one row per patient, or per breast."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ..analysis.decisions import summarize_predictions
from ..analysis.run_data import RunData
from .formatting import capitalize_first
from .tables import Table
from .terminology import get_sample_noun, get_unit_names

_MAX_COVARIATES = 8

_Columns = list[tuple[str, Sequence[str]]]  # the heading and the cells of each


def build_patient_table(run: RunData, include_covariates: bool) -> Table:
    """Return one row per scoring unit of `run`, in index order, with its covariates if `include_covariates` is set."""
    level = run.patients.unit_level
    columns: _Columns = [
        (capitalize_first(level.name), get_unit_names(run)),
        ("True class", [run.cohort.classes[label] for label in level.labels]),
        *(_build_prediction_columns(run) if run.repeats else []),
        (f"{capitalize_first(get_sample_noun(run))}s", list(map(str, np.bincount(level.unit_indices)))),
    ]
    for name, column in list(run.covariates.items())[: _MAX_COVARIATES if include_covariates else 0]:
        values = column.aggregate_by_group(level.unit_indices).values
        columns.append((name, ["" if np.isnan(value) else column.format_value(value) for value in values]))
    aliases = {"Merged ids": _list_merged_ids(run), "Excluded duplicates": _list_excluded_duplicates(run)}
    columns += [(heading, cells) for heading, cells in aliases.items() if any(cells)]
    notes = ["Scores are means over the repeats. Each prediction uses the score and the decision rule of its own fold."]
    rows = list(zip(*(cells for _, cells in columns), strict=True))
    return Table([heading for heading, _ in columns], rows, notes * (len(run.repeats) > 1))


def _build_prediction_columns(run: RunData) -> _Columns:
    scores, classes = run.unit_scores, run.cohort.classes
    summary = summarize_predictions(scores)
    votes = ((scores.predictions[..., None] == np.arange(len(classes))) & scores.is_tested[..., None]).sum(0)
    is_tied = (votes == votes.max(1, keepdims=True)).sum(1) > 1
    predictions = [
        "not tested" if not test_count else "tie" if has_tie else classes[label]
        for label, test_count, has_tie in zip(summary.modal_predictions, summary.test_counts, is_tied, strict=True)
    ]
    errors = zip(summary.error_counts, summary.test_counts, strict=True)
    return [
        ("Usual prediction", predictions),
        *(
            (
                f"Score for {classes[label]}",
                ["" if np.isnan(score) else f"{score:.3f}" for score in summary.mean_scores[:, label]],
            )
            for label in run.outcome.get_score_columns(classes).values()
        ),
        ("Misclassified", [f"{count} of {total}" if total else "" for count, total in errors]),
    ]


def _list_merged_ids(run: RunData) -> list[str]:
    """Return, for each unit, the other ids under which its patient's samples were listed."""
    pairs = zip(run.get_column("patient"), run.get_column("listed_patient"), strict=True)
    return _join_by_patient(run, (pair for pair in pairs if pair[1] not in (pair[0], "")))


def _list_excluded_duplicates(run: RunData) -> list[str]:
    """Return, for each unit, the excluded duplicates of its patient's samples. Their ids may be in no other row."""
    patients = dict(zip(run.sample_names, run.get_column("patient"), strict=True))
    originals = ((exclusion.reason.partition(" of ")[2], exclusion.sample) for exclusion in run.exclusions)
    return _join_by_patient(run, ((patients[original], name) for original, name in originals if original in patients))


def _join_by_patient(run: RunData, pairs: Iterable[tuple[str, str]]) -> list[str]:
    """Return one cell per unit, from `pairs` of a patient id and a name."""
    names: dict[str, set[str]] = defaultdict(set)
    for patient, name in pairs:
        names[patient].add(name)
    return [", ".join(sorted(names[patient])) for patient in run.patients.ids[run.patients.unit_level.patient_indices]]
