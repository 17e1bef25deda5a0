"""The mapping from samples to scoring units."""

import numpy as np

from thermocnn.analysis.aggregation import PatientIndex


def test_sides_with_different_labels_are_separate_units_of_one_patient():
    sides = ["left", "right", "left", "right", "right"]
    level = PatientIndex(["a", "a", "b", "b", "b"], np.array([0, 1, 0, 0, 0]), sides).unit_level
    assert (level.name, level.patient_indices.tolist()) == ("breast", [0, 0, 1, 1])
    assert level.aggregate_scores(np.c_[[0.1, 0.2, 0.3, 0.4, 0.6]]).ravel().tolist() == [0.1, 0.2, 0.3, 0.5]
