import pytest
import torch

from thermocnn.cohort.preprocessing.normalization import CENTERED_WINDOW_FRACTION
from thermocnn.ops.centering import center_images, compute_body_mask, raise_skin_above_threshold

LAYOUTS = {
    "contiguous": lambda x: x,
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "expanded": lambda x: x[:, :1].expand(-1, 3, -1, -1),
    "strided": lambda x: x.transpose(2, 3)[:, :, ::2],
}


def center_in_float64(image):
    image, expected = image.double(), torch.zeros(image.shape, dtype=torch.float64)
    is_body = image.mean(0) > 0.4 * image.mean()
    expected[:, is_body] = 2 * (image[:, is_body] - image[:, is_body].mean(1, keepdim=True))
    return expected.clamp(-0.5, 0.5).float()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [(1, 1), (7, 13), (96, 128)])
def test_centering_matches_float64_reference(layout, size):
    images = torch.rand(5, 3, *size, generator=torch.Generator().manual_seed(0))
    images[0] = 0
    images[1:, :, : size[0] // 3] *= 0.2
    images = LAYOUTS[layout](images * torch.tensor([1, 0.5, 0.8])[:, None, None])
    expected = torch.stack([center_in_float64(image) for image in images])
    torch.testing.assert_close(center_images(images), expected, atol=1e-6, rtol=0)


def test_centering_accepts_an_empty_batch():
    assert center_images(torch.zeros(0, 3, 4, 5)).shape == (0, 3, 4, 5)


def test_centering_rejects_other_channel_counts():
    with pytest.raises(ValueError, match="images"):
        center_images(torch.zeros(1, 2, 4, 5))


@pytest.mark.parametrize("skin_value", [0.3, 0.5, 0.9])
def test_cold_skin_stays_in_the_mask(skin_value):
    is_skin = torch.arange(20).expand(1, 3, 20, 20) >= 2
    images = skin_value * is_skin
    images[..., 5:9, 5:9], images[..., 12:14, 12:14] = skin_value / 3, 0
    raised = raise_skin_above_threshold(images, is_skin)
    assert torch.equal(compute_body_mask(raised.mean(1)).bool(), is_skin[:, 0])
    assert torch.equal(raised[..., 15:, :], images[..., 15:, :])
    assert (center_images(raised)[..., 5:9, 5:9] < -0.25).all()


def test_centering_clips_at_the_range_that_the_check_reports():
    limit = CENTERED_WINDOW_FRACTION / 2
    images = 0.5 + torch.tensor([-1.1, -0.9, 0.9, 1.1]).expand(1, 3, 1, 4) * limit
    assert center_images(images)[0, 0, 0].tolist() == pytest.approx([-0.5, -0.45, 0.45, 0.5])
