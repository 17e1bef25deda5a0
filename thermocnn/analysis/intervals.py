"""Score confidence intervals for a proportion, an AUC and a ratio of proportions. docs/statistics.md has the formulas.

Each interval uses the larger of a model variance and the observed variance. The model variance depends only on the
sample size, so the interval does not shrink as the estimate approaches 1, where the observed variance vanishes.
"""

import math
from typing import NamedTuple

from scipy.special import ndtri

from .estimates import MetricEstimate

SIGNIFICANCE_LEVEL = 0.05

_BISECTION_STEPS = 40


class AucVarianceModel(NamedTuple):
    """The variance of an AUC as a function of its true value (Newcombe 2006, method 5)."""

    pair_term: float
    patient_term: float

    @classmethod
    def from_counts(cls, positive_count: float, negative_count: float) -> AucVarianceModel:
        """Return the model for one cohort. Its terms are 0 if a class is empty."""
        if not (pair_count := positive_count * negative_count):
            return cls(0.0, 0.0)
        return cls(1 / pair_count, ((positive_count + negative_count) / 2 - 1) / pair_count)

    @classmethod
    def from_weighted_mean(cls, models: list[AucVarianceModel], weights: list[float]) -> AucVarianceModel:
        """Return the model for the mean of independent AUCs with `models`, under unnormalized `weights`."""
        total = sum(weights) or 1.0
        return cls(
            *(
                sum(term * (weight / total) ** 2 for term, weight in zip(terms, weights, strict=True))
                for terms in zip(*models, strict=True)
            )
        )

    def compute_variance(self, auc: float) -> float:
        """Return the variance of the estimate if the true value is `auc`."""
        return auc * (1 - auc) * (self.pair_term + self.patient_term * ((1 - auc) / (2 - auc) + auc / (1 + auc)))


def compute_auc_interval(
    auc: float, variance: float, model: AucVarianceModel, alpha: float = SIGNIFICANCE_LEVEL
) -> tuple[float, float]:
    """Return the limits of Newcombe's score interval for `auc`, at level 1 − `alpha`.

    If the observed `variance` exceeds that of `model` at `auc`, the model is scaled up by their ratio.
    """
    model_variance = model.compute_variance(auc)
    scale = ndtri(1 - alpha / 2) ** 2 * (max(variance / model_variance, 1) if model_variance > 1e-15 else 1)

    def find_limit(outside: float) -> float:
        inside = auc
        for _ in range(_BISECTION_STEPS):
            middle = (inside + outside) / 2
            is_inside = (auc - middle) ** 2 <= scale * model.compute_variance(middle)
            inside, outside = (middle, outside) if is_inside else (inside, middle)
        return float(inside)

    return find_limit(0.0), find_limit(1.0)


def compute_wilson_interval(proportion: float, variance: float, sample_size: float) -> tuple[float, float]:
    """Return the 95% Wilson limits of `proportion`, at `sample_size` or the lower size that `variance` implies."""
    bernoulli_variance = max(proportion * (1 - proportion), 0)
    inverse_size = max(1 / sample_size, variance / bernoulli_variance if bernoulli_variance > 1e-12 else 0)
    shrinkage = ndtri(1 - SIGNIFICANCE_LEVEL / 2) ** 2 * inverse_size
    center, radius = proportion + shrinkage / 2, math.sqrt(shrinkage * bernoulli_variance + shrinkage**2 / 4)
    return float(max((center - radius) / (1 + shrinkage), 0)), float(min((center + radius) / (1 + shrinkage), 1))


def complement_estimate(estimate: MetricEstimate) -> MetricEstimate:
    """Return the estimate of 1 minus the proportion `estimate`."""
    values = {"mean": estimate.mean, "low": estimate.high, "high": estimate.low}
    return estimate.model_copy(update={key: None if value is None else 1 - value for key, value in values.items()})


def estimate_ratio(numerator: MetricEstimate, denominator: MetricEstimate) -> MetricEstimate:
    """Return the ratio of two independent proportions, with its MOVER-R interval (Donner and Zou 2012).

    If `denominator` is 0, the ratio and its upper limit are None.
    """
    inverse_high = _compute_lower_ratio_limit(denominator, numerator)
    return MetricEstimate(
        mean=numerator.mean / denominator.mean if numerator.mean is not None and denominator.mean else None,
        sd=None,
        repeats=min(numerator.repeats, denominator.repeats),
        low=_compute_lower_ratio_limit(numerator, denominator),
        high=1 / inverse_high if inverse_high else None,
    )


def _compute_lower_ratio_limit(numerator: MetricEstimate, denominator: MetricEstimate) -> float | None:
    if numerator.mean is None or numerator.low is None or denominator.mean is None or denominator.high is None:
        return None
    if numerator.mean == 0:
        return 0.0
    product = numerator.mean * denominator.mean
    numerator_term = numerator.low * (2 * numerator.mean - numerator.low)
    denominator_term = denominator.high * (2 * denominator.mean - denominator.high)
    return numerator_term / (product + math.sqrt(max(product**2 - numerator_term * denominator_term, 0)))
