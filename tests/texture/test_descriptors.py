"""Batching, masking, gradients and devices, for all descriptors."""

import functools

import numpy as np
import pytest
import torch

from thermocnn import texture

from ..helpers import simulate_torso
from .utils import parametrize_implementations, run_descriptor

DESCRIPTORS = {  # the function and its output length
    "hog2": (functools.partial(texture.hog, windows=2), 36),
    "hog4": (texture.hog, 144),
    "lbp": (texture.lbp, 59),
    "ldn": (texture.ldn, 64),
    "glcm": (texture.glcm, 88),
    "gabor": (texture.gabor, 48),
    "lvn": (texture.lacunarity, 2),
}
parametrize_descriptors = pytest.mark.parametrize("descriptor", [f for f, _ in DESCRIPTORS.values()], ids=DESCRIPTORS)


@pytest.mark.parametrize(("descriptor", "feature_count"), DESCRIPTORS.values(), ids=DESCRIPTORS)
def test_batched_output_matches_single_frames(descriptor, feature_count):
    x = torch.from_numpy(simulate_torso(2, frames=6)).view(2, 3, 48, 64).transpose(-1, -2)
    mask = x[:, :1] > 27
    batched = descriptor(x, mask)
    assert (batched.shape, batched.dtype) == ((2, 3, feature_count), torch.float32)
    torch.testing.assert_close(batched[1, 2], descriptor(x[1, 2].contiguous(), mask[1, 0]))
    torch.testing.assert_close(batched, descriptor(x.clone().requires_grad_(), mask), rtol=1e-4, atol=1e-5)
    with pytest.raises(ValueError, match="mask"):
        descriptor(x, mask[..., :5])


@parametrize_implementations
@parametrize_descriptors
def test_masked_pixels_are_ignored(descriptor, requires_grad):
    x = simulate_torso(3)
    mask = x > 27
    corrupted = np.where(mask, x, np.resize(np.float32([np.nan, np.inf, 99, -5]), x.shape))
    run = functools.partial(run_descriptor, descriptor)
    np.testing.assert_array_equal(run(corrupted, mask, requires_grad), run(x, mask, requires_grad))
    np.testing.assert_array_equal(run(np.where(mask, x, np.nan)), run(x, mask))


@parametrize_descriptors
def test_mask_boundary_does_not_affect_constant_image(descriptor):
    x = np.full((48, 64), 31.3)
    np.testing.assert_allclose(
        run_descriptor(descriptor, x, simulate_torso(3) > 27), run_descriptor(descriptor, x), atol=1e-9
    )


@parametrize_descriptors
@pytest.mark.parametrize("pixel_count", [0, 1, 7, 1200])
def test_output_and_gradient_are_finite_for_degenerate_regions(descriptor, pixel_count):
    x = torch.full((30, 40), 30.0, requires_grad=True)
    output = descriptor(x, (torch.arange(1200) < pixel_count).view(30, 40))
    assert output.isfinite().all()
    assert torch.autograd.grad(output.sum(), x)[0].isfinite().all()


@parametrize_descriptors
@pytest.mark.parametrize("seed", [4, 5])
def test_surrogate_gradient_is_ascent_direction(descriptor, seed):
    x = torch.tensor(simulate_torso(seed, height=96), dtype=torch.float64, requires_grad=True)
    mask = x > 27
    output = descriptor(x, mask)
    direction = torch.randn(len(output), generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    (gradient,) = torch.autograd.grad(output @ direction, x)
    assert gradient.isfinite().all()
    assert not gradient[~mask].any()
    step = 0.02 * gradient / gradient.abs().max()
    with torch.no_grad():
        assert descriptor(x - step, mask) @ direction < output @ direction < descriptor(x + step, mask) @ direction


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
@parametrize_descriptors
def test_cuda_matches_cpu(descriptor):
    x = torch.from_numpy(simulate_torso(2, frames=3)).double()
    torch.testing.assert_close(descriptor(x.cuda(), x.cuda() > 27).cpu(), descriptor(x, x > 27), rtol=1e-6, atol=1e-8)
