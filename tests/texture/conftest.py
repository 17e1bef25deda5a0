"""Input frames for the comparisons with reference implementations."""

import pytest

from thermocnn import read_thermogram
from thermocnn.cohort.regions.body import find_body

from ..helpers import simulate_torso


@pytest.fixture(scope="package", params=["phantom", "dmr_ir"])
def masked_frame(request, real):
    """Temperatures rounded to 1/64 °C, so that sums are exact and ties are reproducible, and the body mask."""
    if request.param == "phantom":
        values = simulate_torso(1, height=96)
    else:
        values = read_thermogram(sorted(real("dmr_ir").rglob("*.txt"))[5]).pixels
    return (values.astype(float) * 64).round() / 64, find_body(values[..., None]).mask
