"""Read another model's or a human reader's scores for the samples of a run."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from ..errors import UserError, format_truncated_list
from ..io.tables import Row, read_table
from ..runs.folds import TEST, FoldId
from ..utils.text import normalize_name
from .run_data import RunData

_KEY_COLUMNS = ("sample", "path", "patient")


def read_external_scores(path: Path, run: RunData) -> dict[FoldId, np.ndarray]:
    """Read a table of scores or predictions.

    Args:
        path: A table with a `sample`, `path` or `patient` column, and the score columns of predictions.csv or `call`.
            `repeat` and `fold` are optional. Without either, a row applies to every repeat.
        run: The run whose samples and folds the table refers to.

    Returns:
        Scores [samples, classes] for each fold of the repeats that the table covers.

    Raises:
        UserError: A row is invalid or contradicts the run, or a test sample has no score.
    """
    columns = {normalize_name(name): label for name, label in run.outcome.get_score_columns(run.cohort.classes).items()}
    if not (rows := read_table(path, [_KEY_COLUMNS, (next(iter(columns)), "call")])):
        raise UserError(f"{path} has no rows.")
    key = next(name for name in _KEY_COLUMNS if name in rows[0].cells)
    indices = defaultdict(list)
    cohort_columns = ("patient", "listed_patient") if key == "patient" else ("sample",)
    for index, names in enumerate(zip(*map(run.get_column, cohort_columns), strict=True)):
        for name in set(names):
            indices[name].append(index)

    scores = {repeat: np.full((len(run.labels), run.outcome.classes), np.nan) for repeat in run.repeats}
    fold_indices = dict(zip(run.repeats, run.image_scores.fold_indices, strict=True))
    excluded = {exclusion.sample for exclusion in run.exclusions}
    for row in rows:
        name, location = row.cells[key].removeprefix("'").replace("\\", "/"), f"{path}, row {row.line}"
        if name not in indices:
            if name in excluded:
                continue
            raise UserError(
                f"{location}: {key} {name} is not in {run.path}. Valid values: {format_truncated_list(indices)}."
            )
        repeats = run.repeats[:1] if "fold" in row.cells else run.repeats  # a fold belongs to one repeat
        if "repeat" in row.cells:
            repeats = [_parse_integer(row, "repeat", location)]
        for repeat in scores.keys() & repeats:
            expected_folds = fold_indices[repeat][indices[name]]
            if "fold" in row.cells and (expected_folds != _parse_integer(row, "fold", location)).any():
                raise UserError(f"{location}: fold={row.cells['fold']} does not test {name}. Use the run's splits.csv.")
            values, previous = _parse_scores(row, columns, run.cohort.classes, location), scores[repeat][indices[name]]
            if not (np.isnan(previous) | (previous == values)).all():
                raise UserError(f"{location}: {key} {name} has a different score in an earlier row.")
            scores[repeat][indices[name]] = values

    fold_scores = {fold: scores[fold.repeat] for fold in run.records if not np.isnan(scores[fold.repeat]).all()}
    is_missing = np.any(
        [(run.splits[fold] == TEST) & np.isnan(values[:, 0]) for fold, values in fold_scores.items()], 0
    )
    if is_missing.any() or not fold_scores:
        missing = format_truncated_list(run.sample_names[index] for index in np.flatnonzero(is_missing))
        raise UserError(f"{path} has no score for {missing or 'this run'}.")
    return fold_scores


def _parse_integer(row: Row, column: str, location: str) -> int:
    if not (match := re.fullmatch(r"(\d+)([.,]0*)?", row.cells[column])):
        raise UserError(f"{location}: {column} must be a non-negative integer, got {row.cells[column]!r}.")
    return int(match[1])


def _parse_scores(row: Row, columns: dict[str, int], class_names: list[str], location: str) -> np.ndarray:
    """Return [classes], from the score `columns` if `row` has them all, or else one-hot from its `call`."""
    if not columns.keys() <= row.cells.keys():
        labels = {str(label): label for label in range(len(class_names))}
        labels |= {normalize_name(part): label for label, name in enumerate(class_names) for part in name.split(" / ")}
        if (prediction := normalize_name(row.cells.get("call", ""))) not in labels:
            raise UserError(
                f"{location} requires {format_truncated_list(columns)}, "
                f"or a call that is one of {format_truncated_list(class_names)}."
            )
        return np.eye(len(class_names))[labels[prediction]]
    scores = np.zeros(len(class_names))
    for column, label in columns.items():
        try:
            scores[label] = float(row.cells[column].replace(",", "."))
        except ValueError:
            scores[label] = np.nan
        if not 0 <= scores[label] <= 1:
            raise UserError(f"{location}: {column} must be a probability in [0, 1], got {row.cells[column]!r}.")
    return np.array([1 - scores[1], scores[1]]) if len(scores) == 2 else scores
