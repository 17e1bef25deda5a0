import pytest
import torch
import torch.nn.functional as F
from scipy import stats

from thermocnn.ops.kernels.augmentation_cpu import augment_images
from thermocnn.utils.numba_utils import torch_threads

IDENTITY = torch.tensor([1.0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0])


def augment_in_float64(images, parameters):
    (count, _, height, width), parameters = images.shape, parameters.double()
    y, x = torch.meshgrid(torch.arange(height) - (height - 1) / 2, torch.arange(width) - (width - 1) / 2, indexing="ij")
    points = torch.stack([x, y, torch.ones_like(x)], -1).double()
    grid = torch.einsum("hwk,nik->nhwi", points, parameters[:, :6].view(count, 2, 3))
    warped = F.grid_sample(images.double(), 2 * grid / torch.tensor([width, height]), align_corners=False)
    return (warped ** parameters[:, 6, None, None, None] + parameters[:, 7:10, None, None]).clamp(0, 1).float()


def add_noise(seeds, size=128):
    parameters = IDENTITY.repeat(len(seeds), 1)
    parameters[:, 10] = 0.1
    indices = torch.zeros(len(seeds), dtype=torch.int64)
    return augment_images(torch.full((1, 1, size, size), 0.5), indices, parameters, torch.tensor(seeds))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(1, 1), (17, 30), (96, 75)])
def test_augmentation_matches_grid_sample_in_float64(channels, size):
    torch.manual_seed(0)
    images, indices = torch.rand(5, channels, *size), torch.randint(5, (12,))
    parameters = IDENTITY + torch.tensor([0.4, 0.4, 9, 0.4, 0.4, 9, 0, 0.2, 0.2, 0.2, 0]) * (2 * torch.rand(12, 11) - 1)
    parameters[::2, :3] *= -1
    parameters[:4, 6] = torch.tensor([0.4, 0.8, 1.2, 1.6])
    parameters[0, :6] = torch.tensor([-1, 0, 0, 0, 1, 0])  # a gamma below 1 amplifies rounding near an interpolated 0
    parameters[4, 2], parameters[5, 5] = 1e12, -1e12
    actual = augment_images(images, indices, parameters, seeds=indices)
    torch.testing.assert_close(actual, augment_in_float64(images[indices], parameters), atol=5e-5, rtol=0)


def test_identity_parameters_copy_the_images_exactly():
    images, indices = torch.rand(3, 3, 75, 128, generator=torch.Generator().manual_seed(0)), torch.tensor([2, 0])
    assert torch.equal(augment_images(images, indices, IDENTITY.repeat(2, 1), indices), images[indices])


def test_noise_is_gaussian_and_uncorrelated():
    noise = (add_noise([0, 1, 2**31 - 1]) - 0.5) / 0.1
    assert stats.kstest(noise.flatten().numpy(), "norm").pvalue > 0.01
    assert noise.std().item() == pytest.approx(1, abs=0.01)
    planes = torch.cat([noise, noise.roll(1, 2), noise.roll(1, 3)]).flatten(0, 1).flatten(1)
    assert (planes.corrcoef() - torch.eye(len(planes))).abs().max() < 0.04  # 5 standard errors


def test_noise_depends_only_on_its_seed():
    with torch_threads(3):
        batch = add_noise([5, 6, 7, 8, 9])
    with torch_threads(1):
        assert torch.equal(batch[[3, 0]], add_noise([8, 5]))


@pytest.mark.parametrize("index", [-1, 2])
def test_out_of_range_index_raises(index):
    with pytest.raises(IndexError, match="indices"):
        augment_images(torch.zeros(2, 1, 4, 4), torch.tensor([index]), IDENTITY[None], torch.tensor([0]))


def test_mismatched_parameters_raise():
    with pytest.raises(ValueError, match=r"\[1, 11\]"):
        augment_images(torch.zeros(2, 1, 4, 4), torch.tensor([0, 1]), IDENTITY[None], torch.tensor([0, 0]))
