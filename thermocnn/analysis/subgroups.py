"""Metrics within subgroups of patients."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..cohort.covariates import Column
from ..config.schema import SubgroupBoundary
from ..errors import UserError, format_truncated_list
from ..utils.text import normalize_name
from .estimates import MetricEstimate, ResultModel
from .metrics import Metric
from .run_data import RunData
from .scores import OutOfFoldScores

_MAX_CATEGORIES, _MAX_DISCRETE_VALUES = 8, 4


class SubgroupResult(ResultModel):
    """The metrics of the patients in one `group` of one `covariate`."""

    covariate: str
    group: str
    negatives: int
    positives: int
    patients: tuple[int, ...] = ()  # per class; absent from format 1
    auc: MetricEstimate
    sensitivity: MetricEstimate
    specificity: MetricEstimate


def evaluate_subgroups(run: RunData) -> Iterator[SubgroupResult]:
    """Yield the subgroups that `report.subgroups` defines, then the default ones of each other covariate of `run`."""
    definitions = {normalize_name(name): items for name, items in (run.config.report.subgroups or {}).items()}
    for name in sorted(run.covariates, key=lambda name: name not in definitions):
        column = run.covariates[name].aggregate_by_group(run.patients.unit_level.unit_indices)
        groups = (
            define_subgroups(name, column, definitions[name]) if name in definitions else _split_into_groups(column)
        )
        for group, mask in groups:
            yield from _evaluate_subgroup(run.unit_scores, name, group, mask)


def evaluate_held_out_groups(run: RunData) -> Iterator[SubgroupResult]:
    """Yield a result for each fold that `cv.column` defines, if `run` has several."""
    scores, name = run.unit_scores, normalize_name(run.config.cv.column or "")
    if scores.within_folds:
        folds, values = scores.fold_indices.max(0), run.get_column(name)
        for fold in np.unique(folds[folds >= 0]):
            first_sample = np.argmax(folds[scores.level.unit_indices] == fold)
            yield from _evaluate_subgroup(scores, name, values[first_sample] or f"fold {fold}", folds == fold)


def define_subgroups(name: str, column: Column, items: Sequence[SubgroupBoundary]) -> list[tuple[str, np.ndarray]]:
    """Return the name and the mask [N] of each subgroup that the user defines.

    Args:
        name: The covariate's name, for error messages.
        column: Its N values.
        items: Its entry in `report.subgroups`. For numbers and dates, cut points, each of which starts a subgroup.
            Otherwise, and for a list among the items, the values that form one subgroup.

    Raises:
        UserError: If an item is not a valid value of `column`.
    """
    if column.kind == "category" or any(isinstance(item, list) for item in items):
        groups = [item if isinstance(item, list) else [item] for item in items]
        values = [[_parse_value(name, column, value) for value in group] for group in groups]
        return [(", ".join(map(column.format_value, group)), np.isin(column.values, group)) for group in values]
    cutoffs = sorted({_parse_value(name, column, item) for item in items})
    if not cutoffs:
        return []
    texts, below = list(map(column.format_value, cutoffs)), "before" if column.kind == "date" else "below"
    titles = [
        f"{below} {texts[0]}",
        *(f"from {start}, {below} {end}" for start, end in itertools.pairwise(texts)),
        f"from {texts[-1]}",
    ]
    indices = np.where(np.isnan(column.values), -1, np.searchsorted(cutoffs, column.values, "right"))
    return [*((title, indices == index) for index, title in enumerate(titles)), ("missing", indices < 0)]


def _parse_value(name: str, column: Column, value: object) -> float:
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    if column.kind == "category":
        if text.casefold() in (levels := [level.casefold() for level in column.levels]):
            return levels.index(text.casefold())
        expected = f"one of {format_truncated_list(column.levels)}"
    else:
        if (parsed := Column.parse([text])).kind == column.kind:
            return float(parsed.values[0])
        expected = "a date as YYYY-MM-DD" if column.kind == "date" else "a number"
    raise UserError(f"report.subgroups has {text!r} for {name}, which requires {expected}.")


def _evaluate_subgroup(scores: OutOfFoldScores, name: str, group: str, mask: np.ndarray) -> Iterator[SubgroupResult]:
    """Yield the result for the units in `mask`, unless none of them was tested."""
    scores = replace(scores, values=np.where(mask[:, None], scores.values, np.nan))
    if any(counts := scores.patient_counts):
        estimates = scores.estimate_metrics()
        yield SubgroupResult(
            covariate=name,
            group=group,
            negatives=counts[0],
            positives=sum(counts[1:]),
            patients=tuple(counts),
            auc=estimates[Metric.AUC],
            sensitivity=estimates[Metric.SENSITIVITY],
            specificity=estimates[Metric.SPECIFICITY],
        )


def _split_into_groups(column: Column) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the mask of each category, or of each side of the median."""
    values = column.values[~np.isnan(column.values)]
    if len(unique := np.unique(values)) < 2:
        return
    if len(values) < len(column.values):
        yield "missing", np.isnan(column.values)
    if len(unique) <= (_MAX_CATEGORIES if column.kind == "category" else _MAX_DISCRETE_VALUES):
        yield from ((column.format_value(value), column.values == value) for value in unique)
    elif column.kind != "category":
        cutoff = min(np.median(values), unique[-2])
        yield f"up to {column.format_value(cutoff)}", column.values <= cutoff
        yield f"{'after' if column.kind == 'date' else 'above'} {column.format_value(cutoff)}", column.values > cutoff
