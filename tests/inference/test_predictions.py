import math
from types import SimpleNamespace

import numpy as np
import pytest

from thermocnn.inference.predictions import EnsembleOutput, Flag, build_predictions, get_scoring_errors

METADATA = SimpleNamespace(classes=["healthy", "sick"], priors={"image": [0.5, 0.5], "patient": [0.1, 0.9]})
OUTPUTS = [
    EnsembleOutput("a1", "a", np.array([[0.3, 0.7], [0.1, 0.9]]), {Flag.TRAINED_ON: "x"}),
    EnsembleOutput("a2", "a", np.array([[1.0, 0.0]] * 2), {Flag.OUT_OF_DISTRIBUTION: "y", Flag.TRAINED_ON: "x"}),
    EnsembleOutput("b1", "b", None, {Flag.NOT_SCORED: "z"}),
]


def test_sample_flags_are_formatted_and_determine_whether_a_class_is_predicted():
    assert [(row.call, row.flags) for row in build_predictions(OUTPUTS, METADATA, "image")] == [
        ("sick", "trained on: x"),
        ("", "far from the training data: y; trained on: x"),
        ("", "not scored: z"),
    ]
    assert get_scoring_errors(OUTPUTS) == ["z"]


def test_patient_prediction_averages_only_classifiable_samples_and_lists_all_flags():
    first, second = build_predictions(OUTPUTS, METADATA, "patient")
    assert (first.sample, first.call) == ("a", "healthy")
    assert (first.score, first.spread) == pytest.approx((0.8, 0.1))
    assert first.flags == "from 1 of 2 samples; trained on: x (a1); far from the training data: y; trained on: x (a2)"
    assert math.isnan(second.score)
    assert (second.call, second.flags) == ("", "not scored: z (b1)")
