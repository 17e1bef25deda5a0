"""The charts of the report, TensorBoard and comparisons, at the width of a journal column."""

import functools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..analysis.binary_scores import BinaryScores
from ..analysis.calibration import compute_calibration_curve
from ..analysis.characteristics import compute_cohort_flow, count_patients_by_class
from ..analysis.decision_curve import compute_decision_curves
from ..analysis.decisions import DECISION_THRESHOLDS
from ..analysis.metrics import compute_roc_counts
from ..analysis.run_data import RunData
from ..analysis.scores import OutOfFoldScores
from ..utils.text import format_count
from .plot_output import use_plot_style
from .terminology import STRATEGY_TITLES, get_input_noun, get_sample_noun

_BLUE, _ORANGE, _GRAY = "#1f5fa8", "#c2571a", "#8a9099"
_STRATEGY_STYLES = {  # line style and color
    "image": ("-", _BLUE),
    "clinical": ("-.", "#2a8a5c"),
    "both": ("-", "#1b1b1b"),
    "treat_all": ("--", _ORANGE),
}
_GRID = np.linspace(0, 1, 201)
_COLUMN_WIDTH = 89 / 25.4  # inches
_MAX_REPEAT_CURVES, _MAX_LABEL_LENGTH, _MAX_EXCLUSION_REASONS = 10, 58, 6


class ForestRow(NamedTuple):
    """An AUC with its confidence interval."""

    label: str
    auc: float | None
    low: float | None
    high: float | None
    is_highlighted: bool = False


@use_plot_style()
def add_watermark(figure: Figure, runs: Sequence[RunData]) -> Figure:
    """Label `figure` if any of `runs` is synthetic or partial, as it may be used outside the report. Return it."""
    flags = {
        "synthetic data": any(run.cohort.synthetic for run in runs),
        "partial run": any(run.is_partial for run in runs),
    }
    if labels := [label for label, is_set in flags.items() if is_set]:
        figure.text(0.005, 0.005, ", ".join(labels), size=6, color=_GRAY, va="bottom")
    return figure


@functools.lru_cache(maxsize=1)  # the report and TensorBoard show the same charts
@use_plot_style()
def plot_model_charts(run: RunData) -> dict[str, Figure]:
    """Return the ROC, precision–recall, calibration, confusion and decision charts of `run`, by file stem."""
    one_vs_rest = run.unit_scores.one_vs_rest
    prevalence = np.mean([scores.level.labels.mean() for scores in one_vs_rest.values()])
    roc = _create_axes("1 − specificity", "Sensitivity", reference_line=(0, 1))
    precision_recall = _create_axes("Sensitivity", "PPV (precision)", reference_line=(prevalence, prevalence))
    calibration = _create_axes("Mean score", "Observed fraction of positives", reference_line=(0, 1))
    for label, scores in one_vs_rest.items():
        color, name = (
            _BLUE if run.outcome.classes == 2 else _get_class_color(label),
            _truncate_label(run.cohort.classes[label], 18),
        )
        repeats = [(repeat.labels, repeat.scores) for repeat in scores.repeats]
        sensitivities, precisions = _compute_repeat_curves(scores)
        _plot_mean_curve(roc, sensitivities, color, name, start=0)
        _plot_mean_curve(precision_recall, precisions, color, name)
        predicted, observed, sizes = compute_calibration_curve(*map(np.concatenate, zip(*repeats, strict=True)))
        calibration.plot(predicted, observed, color=color, linewidth=1, label=name)
        calibration.scatter(predicted, observed, 10 + 250 * sizes / sizes.sum(), color, clip_on=False)
    if run.outcome.classes > 2:
        for axes, location in ((roc, "lower right"), (precision_recall, "lower left"), (calibration, "upper left")):
            _add_legend(axes, location)
    charts = {
        "roc": roc,
        "precision_recall": precision_recall,
        "calibration": calibration,
        "confusion": _plot_confusion_matrix(run),
        "decision_curve": _plot_decision_curve(run),
    }
    return {name: add_watermark(cast(Figure, axes.figure), [run]) for name, axes in charts.items()}


@use_plot_style()
def plot_roc_curves(scores_by_name: Mapping[str, OutOfFoldScores]) -> Figure:
    """Return the mean ROC curves of the first ten models in `scores_by_name`, averaged over classes."""
    axes = _create_axes("1 − specificity", "Sensitivity", reference_line=(0, 1))
    for index, (name, scores) in enumerate(list(scores_by_name.items())[:10]):
        curves = [curve for binary in scores.one_vs_rest.values() for curve in _compute_repeat_curves(binary)[0]]
        _plot_mean_curve(axes, [np.mean(curves, 0)] if curves else [], f"C{index}", _truncate_label(name, 40), start=0)
    _add_legend(axes, "lower right")
    return cast(Figure, axes.figure)


def _get_class_color(label: int) -> str:
    """Return one of 40 distinct colors. The first ten are those of Matplotlib's default cycle."""
    name, offset = divmod(label % 40, 20)
    return to_hex(colormaps[("tab20", "tab20b")[name]](2 * (offset % 10) + offset // 10))


def _compute_repeat_curves(scores: BinaryScores) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return each repeat's ROC and precision–recall curve on `_GRID`. Strata are weighted as in the AUC."""
    sensitivities, precisions = [], []
    for repeat in scores.repeats:
        strata = [stratum for stratum in scores.split_into_strata(repeat) if len(set(stratum.labels)) > 1]
        if counts := [compute_roc_counts(stratum.labels, stratum.ranking_scores) for stratum in strata]:
            weights = [tp[-1] * fp[-1] / (tp[-1] + fp[-1]) for tp, fp in counts]
            roc_curves = [np.interp(_GRID, np.r_[0, fp / fp[-1]], np.r_[0, tp / tp[-1]]) for tp, fp in counts]
            precision_curves = [(tp / (tp + fp))[np.searchsorted(tp / tp[-1], _GRID)] for tp, fp in counts]
            sensitivities.append(np.average(roc_curves, 0, weights))
            precisions.append(np.average(precision_curves, 0, weights))
    return sensitivities, precisions


def _create_axes(xlabel: str, ylabel: str, reference_line: tuple[float, float] | None = None) -> Axes:
    """Create square axes on a new figure. `reference_line` is the y of a dotted line at x = 0 and x = 1."""
    axes = Figure((_COLUMN_WIDTH, 3.3)).add_axes((0.17, 0.15, 0.79, 0.82), xlabel=xlabel, ylabel=ylabel)
    if reference_line:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        axes.plot((0, 1), reference_line, ":", color=_GRAY)
    return axes


def _add_legend(axes: Axes, location: Any) -> None:
    if axes.get_legend_handles_labels()[0]:
        is_long = len(axes.get_legend_handles_labels()[0]) > 6
        axes.legend(loc=location, fontsize=5.5 if is_long else 7, ncols=1 + is_long, frameon=is_long, framealpha=0.85)


def _plot_mean_curve(
    axes: Axes, curves: Sequence[np.ndarray], color: str, label: str, start: float | None = None
) -> None:
    """Plot the repeats' `curves` on `_GRID` and their mean, which begins at y = `start` if that is provided."""
    for curve in curves[:_MAX_REPEAT_CURVES] if len(curves) > 1 else []:
        axes.plot(_GRID, curve, color=color, alpha=0.15, linewidth=0.8)
    if curves:
        mean = np.mean(curves, 0)
        values = np.r_[mean[0] if start is None else start, mean]
        axes.plot(np.r_[0, _GRID], values, color=color, linewidth=2, label=label)


def _plot_decision_curve(run: RunData) -> Axes:
    axes, y_max = _create_axes("Risk threshold", "Net benefit"), 0.05
    for index, label in enumerate(run.unit_scores.one_vs_rest):
        curves = compute_decision_curves(run, label)
        for strategy in filter(curves.__contains__, STRATEGY_TITLES):
            (style, color), title = _STRATEGY_STYLES[strategy], STRATEGY_TITLES[strategy]
            if run.outcome.classes > 2:  # the color shows the class, and the line style the strategy
                color, title = _get_class_color(label), "" if index else title
                title = _truncate_label(run.cohort.classes[label], 18) if strategy == "image" else title
            width = 2 if strategy == "image" else 1
            axes.plot(DECISION_THRESHOLDS, curves[strategy], style, color=color, linewidth=width, label=title)
            y_max = max(y_max, curves[strategy].max())
    axes.plot((0, 1), (0, 0), ":", color=_GRAY, label="Treat none")
    axes.set(xlim=(0, 1), ylim=(-0.2 * y_max, 1.15 * y_max), xticks=[0, 0.5, 1])
    axes.locator_params("y", nbins=4, steps=[1, 2, 5, 10])
    _add_legend(axes, "best")
    return axes


def _plot_confusion_matrix(run: RunData) -> Axes:
    matrix = np.array([[cell.count for cell in row] for row in run.unit_scores.estimate_confusion_matrix()])
    axes = _create_axes("Predicted class", "True class")
    axes.pcolormesh(matrix, cmap="Blues", vmin=0)
    is_crowded = len(matrix) > 4  # names then run perpendicular to their axis
    names = [_truncate_label(name, 14 if is_crowded else 40 // len(matrix)) for name in run.cohort.classes]
    positions = np.arange(len(names)) + 0.5
    if is_crowded:
        axes.set_position((0.3, 0.3, 0.67, 0.67))
        axes.set_xticks(positions, names, rotation=90, size=min(6.5, 130 / len(names)))
        axes.set_yticks(positions, names, size=min(6.5, 130 / len(names)))
    else:
        axes.set_xticks(positions, names)
        axes.set_yticks(positions, names, rotation=90, va="center")
    font_size = min(14, (56 if is_crowded else 36) / len(names))
    axes.invert_yaxis()
    for (row, column), count in np.ndenumerate(matrix):
        color = "white" if count > 0.6 * matrix.max() else "black"
        axes.text(
            column + 0.5, row + 0.5, f"{round(count, 1):g}", ha="center", va="center", size=font_size, color=color
        )
    return axes


@use_plot_style()
def plot_forest(rows: Sequence[ForestRow], xlabel: str) -> Figure:
    """Return a forest plot of `rows`, from top to bottom, with `xlabel` on the AUC axis."""
    labels = [_truncate_label(row.label, _MAX_LABEL_LENGTH) for row in rows]
    margin = 0.25 + 0.072 * max(map(len, labels))  # inches
    labels_fit_margin = margin < _COLUMN_WIDTH / 2
    margin, row_height = (margin, 0.22) if labels_fit_margin else (0.15, 0.36)
    height = 0.7 + row_height * len(rows)
    bounds = (margin / _COLUMN_WIDTH, 0.55 / height, 1 - (margin + 0.15) / _COLUMN_WIDTH, 1 - 0.65 / height)
    figure = Figure((_COLUMN_WIDTH, height))
    axes = figure.add_axes(
        bounds, xlabel=xlabel, xlim=(0, 1.02), ylim=(len(rows) - 0.5, -0.7), xticks=[0, 0.5, 1], yticks=[]
    )
    if labels_fit_margin:
        axes.set_yticks(range(len(rows)), labels)
    else:
        for index, label in enumerate(labels):
            axes.text(0.02, index - 0.22, label, size=7, bbox={"fc": "white", "lw": 0, "pad": 0.5})
    axes.axvline(0.5, linestyle=":", color=_GRAY)
    auc, low, high = np.array([(row.auc, row.low, row.high) for row in rows], float).T
    colors = [_ORANGE if row.is_highlighted else _BLUE for row in rows]
    axes.hlines(range(len(rows)), low, high, colors)
    axes.scatter(auc, range(len(rows)), 25, colors)
    return figure


@use_plot_style()
def plot_flow_diagram(run: RunData) -> Figure:
    """Return the participant flow diagram of `run`."""
    flow = compute_cohort_flow(run)
    reasons = [
        f"{count:,}: {_truncate_label(reason, 110)}" for reason, count in flow.exclusion_counts[:_MAX_EXCLUSION_REASONS]
    ]
    if other_count := sum(count for _, count in flow.exclusion_counts[_MAX_EXCLUSION_REASONS:]):
        reasons.append(f"{other_count:,}: other reasons")
    by_class = [
        f"{count:,} {_truncate_label(name, 40)}"
        for count, name in zip(count_patients_by_class(run), run.cohort.classes, strict=True)
    ]
    merged_count = flow.id_count - flow.patient_count
    stages = [  # the lines of each box, and whether it branches off the main column
        ([f"{format_count(flow.found_count, get_input_noun(run))} found"], False),
        ([f"{flow.found_count - flow.sample_count:,} excluded", *reasons] if reasons else [], True),
        (
            [
                f"{format_count(flow.sample_count, get_sample_noun(run))} "
                f"under {format_count(flow.id_count, 'patient id')}"
            ],
            False,
        ),
        ([f"{format_count(merged_count, 'id')} merged with another"] if merged_count > 0 else [], True),
        ([format_count(flow.patient_count, "patient"), *by_class], False),
    ]
    boxes = [
        ([part for line in lines for part in textwrap.wrap(line, 40, subsequent_indent="\u00a0" * 4)], is_branch)
        for lines, is_branch in stages
        if lines
    ]
    line_height, spacing = 0.135, 0.3  # inches
    height = sum(len(lines) * line_height + spacing for lines, _ in boxes) + 0.1
    figure, top = Figure((_COLUMN_WIDTH, height)), height - 0.15
    inches, connector = figure.dpi_scale_trans, []
    for lines, is_branch in boxes:
        bbox = {"boxstyle": "square,pad=0.5", "fc": "white", "ec": _GRAY if is_branch else _BLUE}
        figure.text(0.75 if is_branch else 0.15, top, "\n".join(lines), size=8, va="top", bbox=bbox, transform=inches)
        center = top - len(lines) * line_height / 2
        connector += [(0.35, center), (0.75, center), (0.35, center)] if is_branch else [(0.35, center)]
        top -= len(lines) * line_height + spacing
    figure.add_artist(Line2D(*np.transpose(connector), color=_GRAY, linewidth=1, zorder=0, transform=inches))
    return figure


def _truncate_label(text: str, max_length: int) -> str:
    """Remove non-printable characters from `text`, and elide its middle if it exceeds `max_length`."""
    text = "".join(filter(str.isprintable, text))
    if text.startswith("_"):  # Matplotlib omits such labels from legends
        text = f" {text}"
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[len(text) - (max_length - 1) // 2 :]}"
