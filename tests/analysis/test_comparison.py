"""Correction for multiple comparisons."""

import pytest

from thermocnn.analysis.comparison import apply_holm_correction


def test_holm_correction_matches_reference_values():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
