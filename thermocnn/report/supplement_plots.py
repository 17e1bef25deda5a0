"""The charts of a permutation test and a learning curve."""

import numpy as np
from matplotlib.figure import Figure

from ..analysis.learning_curve import LearningCurveResult
from ..analysis.permutation import PermutationResult
from ..analysis.supplement import Supplement
from .plot_output import use_plot_style
from .supplement import format_permutation_p

_FIGURE_SIZE = (89 / 25.4, 2.7)  # inches: a journal column
_AXES_BOUNDS = (0.17, 0.19, 0.78, 0.76)
_HISTOGRAM_EDGES = np.linspace(0, 1, 51)
_BLUE, _GRAY = "#1f5fa8", "#8a9099"


@use_plot_style()
def plot_supplement(supplement: Supplement) -> dict[str, Figure | None]:
    """Return each chart by file stem, or None if `supplement` lacks its analysis."""
    return {
        "permutation": _plot_null_distribution(supplement.permutation) if supplement.permutation else None,
        "learning_curve": _plot_learning_curve(supplement.learning_curve) if supplement.learning_curve else None,
    }


def _plot_null_distribution(test: PermutationResult) -> Figure:
    figure, counts = Figure(_FIGURE_SIZE), np.histogram(list(test.null_aucs.values()), _HISTOGRAM_EDGES)[0]
    axes = figure.add_axes(_AXES_BOUNDS, xlabel="AUC", ylabel="Permutations", xlim=(-0.02, 1.02), xticks=[0, 0.5, 1])
    axes.stairs(counts, _HISTOGRAM_EDGES, fill=True, color=_GRAY, label="permuted labels")
    axes.vlines(test.auc, 0, 1.05 * counts.max(), _BLUE, label=f"true labels, p = {format_permutation_p(test)}")
    axes.set_ylim(0, 1.35 * counts.max())
    axes.locator_params("y", nbins=4, integer=True)
    axes.legend(loc="upper left", fontsize=7, frameon=False)
    return figure


def _plot_learning_curve(curve: LearningCurveResult) -> Figure:
    figure = Figure(_FIGURE_SIZE)
    axes = figure.add_axes(_AXES_BOUNDS, xlabel="Training patients", ylabel="AUC (95% CI)")
    patients, auc, low, high = np.array(
        [(point.patients, point.auc, point.low, point.high) for point in curve.points], float
    ).T
    axes.fill_between(patients, low, high, color=_BLUE, alpha=0.15, linewidth=0)
    axes.plot(patients, auc, "o-", color=_BLUE, markersize=4)
    axes.axhline(0.5, linestyle=":", color=_GRAY)
    axes.set(xlim=(0, 1.05 * patients.max()), ylim=(axes.get_ylim()[0], 1.01))
    axes.locator_params(nbins=4, steps=[1, 2, 5, 10])
    return figure
