"""Derived input channels."""

import pytest
import torch
from thermocnn.models.cnn import CNN


def render_wide_pattern(pattern):
    """Return `pattern(x, y)` on a region of aspect ratio 2.4, resized to a square image."""
    y, x = torch.meshgrid(torch.linspace(-0.5, 0.5, 64), torch.linspace(-1.2, 1.2, 64), indexing="ij")
    return (0.5 + 0.25 * pattern(x, y)).expand(1, 3, -1, -1)


def test_focal_channels_respond_to_a_blob_but_not_a_ridge_line_or_symmetric_pair():
    def create_blob(x, y):
        return torch.exp(-((x - 0.6) ** 2 + y**2) / (2 * 0.12**2))

    network = CNN(64, [4], head="peak", inputs=("temperature", "focus", "focal_asymmetry"), aspect=2.4).eval()
    single, pair, ridge, vessel = (
        network.compute_channels(render_wide_pattern(pattern))[0, 1:]
        for pattern in (
            create_blob,
            lambda x, y: create_blob(abs(x), y),
            lambda x, y: torch.exp(-(y**2) / (2 * 0.12**2)),
            lambda x, y: ((abs(y) < 0.02) & (abs(x - 0.6) < 0.2)).float(),
        )
    )
    for channel in single:
        assert divmod(int(channel.argmax()), 64) in [(row, column) for row in (15, 16) for column in (47, 48)]
    assert max(ridge.max(), vessel.max(), pair[1].max()) < 0.05 * single[1].max()
    assert float(pair[0].max() / single[0].max()) == pytest.approx(1, abs=0.05)
