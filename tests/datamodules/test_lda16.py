from collections import Counter

import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from thermocnn.datamodules import lda16
from thermocnn.datamodules.stills import StillsDataModule

from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.sources.phantom import Phantom
from thermocnn.ops.augmentation import augment_images

STEPS = [step for step in range(-15, 16) if step]


@pytest.fixture(scope="module")
def image():
    noise = np.random.default_rng(0).random((64, 80, 3), np.float32)
    return np.clip((cv2.GaussianBlur(noise, (0, 0), 2) - 0.5) * 4 + 0.5, 0, 1)


def sample_parameters(variants, seed=0, **options):
    variants = np.array(variants)
    return lda16.sample_parameters(np.zeros_like(variants), variants, np.random.default_rng(seed), **options)


def apply_variant(image, variant, seed=0):
    parameters = sample_parameters([variant], seed)
    result = augment_images(torch.from_numpy(image).permute(2, 0, 1)[None].contiguous(), parameters.to_tensor())
    return result[0].permute(1, 2, 0).numpy(), parameters


def create_reference_transform(technique, step, parameters, mirrored):
    def create_range(value):
        return (float(value),) * 2

    shear = np.degrees(np.arctan(0.01 * step))
    x, y = (-parameters.warp[0, :, 2] * [-1 if mirrored else 1, 1]).astype(int).tolist()
    match technique:
        case "gamma":
            return A.RandomGamma(gamma_limit=create_range(100 + 4 * step), p=1)
        case "rotation":
            return A.Rotate(limit=create_range(2 * step), p=1)
        case "scale":
            return A.Affine(scale=create_range(1 + 0.02 * step), p=1)
        case "horizontal shear":
            return A.Affine(shear={"x": create_range(shear), "y": create_range(0)}, p=1)
        case "vertical shear":
            return A.Affine(shear={"x": create_range(0), "y": create_range(shear)}, p=1)
        case "translation":
            return A.Affine(translate_px={"x": (x, x), "y": (y, y)}, p=1)
        case "colour shift":
            return A.AdditiveNoise(
                "uniform", "constant", {"ranges": list(map(create_range, parameters.color_shift[0]))}, p=1
            )


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("technique", lda16.TECHNIQUES[:-1])
def test_every_setting_matches_albumentations(image, technique, mirrored):
    for setting, step in enumerate(STEPS):
        result, parameters = apply_variant(image, lda16.get_variant_index(technique, setting, mirrored), setting)
        transforms = [A.HorizontalFlip(p=mirrored), create_reference_transform(technique, step, parameters, mirrored)]
        expected = A.Compose(transforms)(image=image)["image"]
        assert abs(result - expected).max() < 0.02  # OpenCV may round positions to 1/32 pixel
        assert abs(result - expected).mean() < 1e-3


def test_noise_has_the_distribution_of_albumentations():
    gray = np.full((128, 128, 3), 0.85, np.float32)
    expected = A.Compose([A.GaussNoise(std_range=(0.1, 0.1), p=1)], seed=0)(image=gray)["image"]
    actual, _ = apply_variant(gray, lda16.get_variant_index("noise", 0))
    percentiles = [1, 16, 50, 84, 99]
    np.testing.assert_allclose(np.percentile(actual, percentiles), np.percentile(expected, percentiles), atol=0.006)


def test_random_parameters_cover_the_published_ranges():
    shifts = sample_parameters([lda16.get_variant_index("translation", 0)] * 2000).warp[..., 2]
    assert np.unique(shifts).tolist() == list(range(-15, 16))
    color_shifts = sample_parameters([lda16.get_variant_index("colour shift", 0)] * 2000).color_shift * 255
    assert (color_shifts.min(), color_shifts.max()) == pytest.approx((-50, 50), abs=0.2)


def test_original_variant_is_the_identity(image):
    np.testing.assert_allclose(apply_variant(image, lda16.ORIGINAL)[0], image, atol=1e-5, rtol=0)


def test_481_epochs_yield_each_variant_of_each_image_once(monkeypatch):
    cohort = build_cohort(Phantom(patients=50, size=8, height=48))
    roles = np.where(np.arange(len(cohort.samples)) < 45, "train", "test")
    variants, original = [], lda16.sample_parameters
    monkeypatch.setattr(lda16, "sample_parameters", lambda *args: variants.append(args[1]) or original(*args))
    loader = StillsDataModule(cohort, {(0, 0): roles}, augment=lda16.LDA16()).train_dataloader()
    seen, shapes = Counter(), set()
    for _ in range(481):
        for step, batch in enumerate(loader):
            mask = batch.weights.numpy() > 0
            seen.update(zip(batch.samples.numpy()[mask].tolist(), variants[-1][step][mask].tolist(), strict=True))
            shapes.add(batch.inputs.shape)
    assert seen.total() == 45 * 481
    assert set(seen) == {(image, variant) for image in range(45) for variant in range(481)}
    assert shapes == {(23, 3, 8, 8)}


def test_without_disables_the_named_techniques():
    variants = [lda16.get_variant_index(name, 0) for name in ("noise", "colour shift", "gamma")]
    parameters = sample_parameters(variants, without=["noise", "colour shift"])
    assert not parameters.noise_std.any() and not parameters.color_shift.any()
    assert parameters.gamma.tolist() == pytest.approx([1, 1, 0.4])


def test_translation_is_scaled_to_the_image_size():
    cohort = build_cohort(Phantom(patients=12, size=32, height=48))
    data = StillsDataModule(cohort, {(0, 0): np.full(len(cohort.samples), "train")})
    layouts = [data.create_epoch_layout(["train"], epoch) for epoch in range(100)]
    assert max(abs(lda16.LDA16().sample_epoch_parameters(layout).warp[..., 2]).max() for layout in layouts) == 4
