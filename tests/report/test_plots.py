"""Legibility of the charts."""

import itertools
from types import SimpleNamespace

from matplotlib.backends.backend_agg import FigureCanvasAgg

from thermocnn.report.plot_output import use_plot_style
from thermocnn.report.plots import _get_class_color, _plot_confusion_matrix


def test_twelve_classes_have_distinct_colors_and_disjoint_labels():
    assert len({_get_class_color(label) for label in range(12)}) == 12
    matrix = [[SimpleNamespace(count=100)] * 12] * 12
    run = SimpleNamespace(
        cohort=SimpleNamespace(classes=[f"Long class name {label}" for label in range(12)]),
        unit_scores=SimpleNamespace(estimate_confusion_matrix=lambda: matrix),
    )
    with use_plot_style():
        axes = _plot_confusion_matrix(run)
        FigureCanvasAgg(axes.figure).draw()
        for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
            boxes = [label.get_window_extent() for label in labels]
            assert len(boxes) == 12
            assert not any(first.overlaps(second) for first, second in itertools.pairwise(boxes))
