"""The base class of image networks."""

import torch
from thermocnn.models.cnn import CNN


def test_warp_is_applied_after_asymmetry_and_only_in_training():
    half = torch.rand(4, 1, 32, 16, generator=torch.Generator().manual_seed(0)) + 1
    images = torch.cat([half, half.flip(-1)], -1).expand(-1, 3, -1, -1) / 2
    network = CNN(32, [4], inputs=("temperature", "temperature", "asymmetry"), warp=0.3)
    warped = network.train().compute_channels(images)
    assert not torch.allclose(warped[:, 0], images[:, 0], atol=0.1)
    torch.testing.assert_close(warped[:, 2], torch.full((4, 32, 32), 0.5))
    torch.testing.assert_close(network.eval().compute_channels(images)[:, 0], images[:, 0])
