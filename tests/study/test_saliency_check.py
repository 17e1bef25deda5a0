"""The comparison of saliency maps with those under random weights."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from thermocnn.runs.folds import FoldId
from thermocnn.study.recording import compute_saliency_maps
from thermocnn.study.saliency_check import check_saliency_maps


class PixelWeightNetwork(torch.nn.Module):
    """Its map is the image on the body and 0 elsewhere, times its weights if `uses_weights`."""

    def __init__(self, uses_weights):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.randn(16, 16, generator=torch.Generator().manual_seed(0)))
        self.uses_weights = uses_weights

    def explain(self, sample):
        raise NotImplementedError

    def coarse_maps(self, samples):
        images = np.stack([np.nan_to_num(sample.pixels[0, ..., 0]) for sample in samples])
        return images * abs(self.weights.detach().numpy()) if self.uses_weights else images


@pytest.mark.parametrize(("uses_weights", "expected"), [(True, 0), (False, 1)])
def test_only_maps_that_ignore_the_weights_correlate(uses_weights, expected):
    pixels = np.random.default_rng(0).uniform(30, 36, (20, 1, 16, 16, 1))
    pixels[:, :, :, :8] = np.nan
    cohort = SimpleNamespace(samples=[SimpleNamespace(pixels=frames) for frames in pixels])
    network, folds = PixelWeightNetwork(uses_weights), dict.fromkeys(FoldId(0, fold) for fold in range(4))
    maps = compute_saliency_maps(network, dict(enumerate(cohort.samples)))
    correlations = check_saliency_maps(network, maps, cohort, folds, FoldId(0, 0))
    assert len(correlations) == 8
    assert np.median(correlations) == pytest.approx(expected, abs=0.2)
    assert torch.equal(network.weights, PixelWeightNetwork(uses_weights).weights)
