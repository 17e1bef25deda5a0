"""Comparison tables in the formats of Zhang et al. (2021) and Abdel-Nasser et al. (2019)."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..analysis.comparison import ComparedModel
from ..analysis.metrics import PAPER_METRICS, Metric
from ..analysis.run_data import RunData
from .formatting import METRIC_TITLES, UNDEFINED, format_mean_sd, format_number
from .tables import Table

_MIN_REPEATS = 3
# Zhang et al. (2021), CNN-BDER with augmentation: the mean and SD of each of PAPER_METRICS, in percent.
_ZHANG_RESULTS = (
    (94.08, 1.22),
    (93.58, 1.49),
    (93.63, 1.37),
    (93.83, 0.96),
    (93.85, 0.94),
    (87.68, 1.91),
    (93.85, 0.94),
)
_ZHANG_TABLES = {
    "cnn": ("paper_ablation", "Zhang et al.'s ablation, per image."),
    "baselines": (
        "paper_table_12",
        "Table 12 of Zhang et al., per image; the eight classical methods are stand-ins, with our settings. In the "
        "paper SMFD comes second, with every metric under 0.91, and NBC and HMI come last.",
    ),
}
_LTR_METRIC_TITLES = {
    Metric.AUC: "AUC",
    Metric.ACCURACY: "Accuracy",
    Metric.SENSITIVITY: "Recall",
    Metric.PRECISION: "Precision",
    Metric.F1: "F-score",
}
# Abdel-Nasser et al. (2019), tables 3 to 6.
_ABDEL_NASSER_RESULTS = {
    "concat": {
        "hog2": (0.946, 0.913, 0.937, 0.902, 0.919),
        "hog4": (0.970, 0.916, 0.921, 0.897, 0.909),
        "lvn": (0.848, 0.850, 0.900, 0.817, 0.856),
        "gabor": (0.856, 0.871, 0.844, 0.914, 0.874),
        "lbp": (0.863, 0.867, 0.821, 1.000, 0.897),
        "ldn": (0.935, 0.914, 1.000, 0.829, 0.895),
        "glcm": (0.673, 0.633, 0.613, 0.821, 0.691),
    },
    "forward": {
        "hog2": (0.972, 0.911, 0.930, 0.894, 0.902),
        "hog4": (0.917, 0.896, 0.863, 0.929, 0.886),
        "lvn": (0.683, 0.700, 0.900, 0.533, 0.649),
        "gabor": (0.935, 0.879, 0.885, 0.858, 0.860),
        "lbp": (0.945, 0.919, 0.982, 0.865, 0.911),
        "ldn": (0.918, 0.920, 0.947, 0.902, 0.913),
        "glcm": (0.807, 0.731, 0.729, 0.794, 0.739),
    },
    "backward": {
        "hog2": (0.964, 0.927, 0.914, 0.942, 0.921),
        "hog4": (0.983, 0.961, 0.962, 0.963, 0.959),
        "lvn": (0.708, 0.700, 0.583, 0.750, 0.650),
        "gabor": (0.959, 0.912, 0.920, 0.910, 0.907),
        "lbp": (0.948, 0.907, 0.934, 0.875, 0.896),
        "ldn": (0.942, 0.907, 0.944, 0.866, 0.893),
        "glcm": (0.821, 0.719, 0.742, 0.688, 0.684),
    },
    "both": {
        "hog2": (0.983, 0.951, 0.971, 0.926, 0.943),
        "hog4": (0.989, 0.958, 0.971, 0.946, 0.954),
        "lvn": (0.903, 0.800, 0.867, 0.639, 0.692),
        "gabor": (0.973, 0.925, 0.975, 0.879, 0.917),
        "lbp": (0.987, 0.912, 1.000, 0.827, 0.895),
        "ldn": (0.945, 0.896, 0.963, 0.818, 0.871),
        "glcm": (0.677, 0.619, 0.631, 0.712, 0.654),
    },
}


def build_paper_test_table(groups: Sequence[Sequence[ComparedModel]]) -> Table:
    """Apply the papers' hypothesis tests to the first model of each of `groups` against each other one.

    The observations are the per-image metrics of the repeats that both runs have.
    """
    from scipy import stats

    rows = []
    for best, *others in groups:
        for other in others:
            first, second = _get_shared_metrics(best, other), _get_shared_metrics(other, best)
            wilcoxon = _compute_p_value(stats.wilcoxon, first[Metric.AUC] - second[Metric.AUC])
            p_values = [
                *(_compute_p_value(stats.kruskal, first[metric], second[metric]) for metric in PAPER_METRICS),
                *(_compute_p_value(stats.shapiro, metrics[Metric.AUC]) for metrics in (first, second)),
                wilcoxon,
                np.minimum(wilcoxon * len(others), 1),
            ]
            rows.append([best.label, other.label, *(UNDEFINED if math.isnan(p) else f"{p:.3g}" for p in p_values)])
    header = [
        *("Run", "Against", *(f"Kruskal–Wallis {METRIC_TITLES[metric]}" for metric in PAPER_METRICS)),
        *("Shapiro–Wilk run", "Shapiro–Wilk against", "Wilcoxon AUC", "Wilcoxon with Bonferroni"),
    ]
    note = (
        "The papers' tests, as p-values: Kruskal–Wallis is Zhang et al.'s; Shapiro–Wilk, Wilcoxon and Bonferroni are "
        "Abdel-Nasser et al.'s. They take repeats to be independent, so enough repeats make any difference "
        f"significant. They need {_MIN_REPEATS} repeats."
    )
    return Table(header, rows, [note])


def _get_shared_metrics(model: ComparedModel, other: ComparedModel) -> dict[Metric, np.ndarray]:
    """Return each per-image metric of `model` in the repeats that `other` has too."""
    mask = model.select_shared_repeats(other)
    return {metric: values[mask, 0] for metric, values in model.image_scores.bootstrap_values.items()}


def _compute_p_value(test: Callable[..., Any], *samples: np.ndarray) -> float:
    """Return the p-value of the SciPy `test` on the non-NaN values of `samples`, or NaN if it is undefined."""
    valid_samples = [sample[~np.isnan(sample)] for sample in samples]
    if min(map(len, valid_samples)) < _MIN_REPEATS or not np.concatenate(valid_samples).any():
        return math.nan
    with warnings.catch_warnings(action="ignore"):  # SciPy warns, and returns NaN, if all values are equal
        return float(test(*valid_samples).pvalue)


def build_published_tables(models: Sequence[ComparedModel]) -> Iterator[tuple[str, Table]]:
    """Yield a file stem and a table for each published table that `models` reproduce, according to `config.paper`."""
    notes = ["Ours are from synthetic data."] if any(model.run.cohort.synthetic for model in models) else []
    metrics = {model: model.image_scores.estimate_metrics() for model in models if model.run.config.paper}
    for paper, (stem, caption) in _ZHANG_TABLES.items():
        rows = [
            [model.label, *(format_mean_sd(metrics[model][metric], len(model.repeats)) for metric in PAPER_METRICS)]
            for model in sorted(models, key=lambda model: model.label)
            if model.run.config.paper == paper
        ]
        if rows:
            rows.append(
                ["CNN-BDER as published", *(f"{mean / 100:.3f} ± {sd / 100:.3f}" for mean, sd in _ZHANG_RESULTS)]
            )
            note = f"{caption} Theirs is on 480 private images, with no stated grouping by patient."
            yield stem, Table(["Run", *(METRIC_TITLES[metric] for metric in PAPER_METRICS)], rows, [note, *notes])
    for table_number, (pooling, results) in enumerate(_ABDEL_NASSER_RESULTS.items(), 3):
        rows = [
            [
                descriptor,
                _read_feature_count(model.run),
                *(
                    f"{format_number(metrics[model][metric].mean)} ({published:.3f})"
                    for metric, published in zip(_LTR_METRIC_TITLES, published_values, strict=True)
                ),
            ]
            for descriptor, published_values in results.items()
            for model in models
            if model.run.config.paper == "ltr"
            and (arguments := model.run.config.model.arguments)["descriptor"] == descriptor
            and arguments["pooling"] == pooling
        ]
        if rows:
            note = f"Table {table_number} of Abdel-Nasser et al., pooling={pooling}, per sequence: ours (published)."
            header = ["Method", "Size", *_LTR_METRIC_TITLES.values()]
            yield f"paper_table_{table_number}", Table(header, rows, [note, *notes])


def _read_feature_count(run: RunData) -> str:
    """Return the input size of the classifier head of `run`, or "" if no weights are stored."""
    state = run.directory.read_fold(next(iter(run.records)), weights=True).state
    return str(state.own["head.mean"].shape[-1]) if state else ""
