"""Formatting of numbers and lists for the terminal, the report and the tables. None is shown as `UNDEFINED`."""

import math
from collections.abc import Iterable

from ..analysis.estimates import MetricEstimate
from ..analysis.metrics import Metric

UNDEFINED = "undefined"
METRIC_TITLES = {
    Metric.AUC: "AUC",
    Metric.SENSITIVITY: "Sensitivity",
    Metric.SPECIFICITY: "Specificity",
    Metric.PRECISION: "PPV (precision)",
    Metric.NPV: "NPV",
    Metric.POSITIVE_LIKELIHOOD_RATIO: "Positive likelihood ratio",
    Metric.NEGATIVE_LIKELIHOOD_RATIO: "Negative likelihood ratio",
    Metric.ACCURACY: "Accuracy",
    Metric.BALANCED_ACCURACY: "Balanced accuracy",
    Metric.F1: "F1",
    Metric.MCC: "MCC",
    Metric.FMI: "FMI",
    Metric.AVERAGE_PRECISION: "Average precision",
    Metric.BRIER: "Brier score",
    Metric.CALIBRATION_ERROR: "Calibration error",
    Metric.CALIBRATION_SLOPE: "Calibration slope",
    Metric.CALIBRATION_INTERCEPT: "Calibration intercept",
}


def format_number(value: float | None) -> str:
    """Format `value` as "0.812"."""
    return UNDEFINED if value is None else f"{value:.3f}"


def format_interval(low: float | None, high: float | None) -> str:
    """Format `low` and `high` as "0.700–0.900". Return "" if `low` is None. A `high` of None is unbounded."""
    if low is None:
        return ""
    return f"≥ {low:.3f}" if high is None else f"{low:.3f}{' to ' if low < 0 else '–'}{high:.3f}"


def format_with_interval(value: float | None, low: float | None, high: float | None) -> str:
    """Format `value`, `low` and `high` as "0.812 (0.700–0.900)"."""
    return format_number(value) + (f" ({interval})" if (interval := format_interval(low, high)) else "")


def format_estimate(estimate: MetricEstimate) -> str:
    """Format the mean and confidence interval of `estimate` as "0.812 (0.700–0.900)"."""
    return format_with_interval(estimate.mean, estimate.low, estimate.high)


def format_mean_sd(estimate: MetricEstimate, repeat_count: int) -> str:
    """Format `estimate` as "0.812 ± 0.020", adding "[2/3]" if it is defined in fewer than `repeat_count` repeats."""
    text = format_number(estimate.mean) + (f" ± {estimate.sd:.3f}" if estimate.sd is not None else "")
    return text + (f" [{estimate.repeats}/{repeat_count}]" if 0 < estimate.repeats < repeat_count else "")


def format_p_value(p: float | None) -> str:
    """Format `p` as "0.012" or "< 0.001". NaN is undefined too."""
    return UNDEFINED if p is None or math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as "81 %"."""
    return UNDEFINED if fraction is None else f"{100 * fraction:.0f} %"


def format_list(items: Iterable[object], conjunction: str = "and") -> str:
    """Join at least one of `items` as "a, b and c", with `conjunction` before the last."""
    *leading, last = map(str, items)
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def capitalize_first(text: str) -> str:
    """Uppercase the first character of `text`. Unlike `str.capitalize`, leave the rest unchanged."""
    return text[:1].upper() + text[1:]


def replace_minus_signs(text: str) -> str:
    """Replace hyphens with U+2212, so that a spreadsheet does not parse `text` as a formula."""
    return text.replace("-", "−")
