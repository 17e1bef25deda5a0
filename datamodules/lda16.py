"""The 16-way augmentation of Zhang et al.: 8 techniques × {plain, mirrored} × 30 settings, plus the original."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, get_args

import numpy as np
from torch import Tensor

from thermocnn.config.types import validate_arguments
from thermocnn.ops.augmentation import MAX_NOISE_SEED, AugmentationParameters, augment_images
from thermocnn.runs.folds import derive_seed

from .augment import Augmentation, EpochLayout

Technique = Literal[
    "gamma", "rotation", "scale", "horizontal shear", "vertical shear", "translation", "colour shift", "noise"
]

TECHNIQUES = get_args(Technique)
SETTING_COUNT = 30
VARIANT_COUNT = 2 * len(TECHNIQUES) * SETTING_COUNT + 1
ORIGINAL = VARIANT_COUNT - 1

_PAPER_IMAGE_SIZE, _MAX_TRANSLATION = 128, 15  # pixels; the translation is scaled to other sizes
_MAX_COLOR_SHIFT = 50 / 255
_NOISE_STD = 0.1


def get_variant_index(technique: str, setting: int, mirrored: bool = False) -> int:
    """Return the index among the 481 variants of `technique` at `setting` (0 to 29), optionally `mirrored`."""
    return (mirrored * len(TECHNIQUES) + TECHNIQUES.index(technique)) * SETTING_COUNT + setting


def sample_parameters(
    image_indices: np.ndarray,
    variants: np.ndarray,
    rng: np.random.Generator,
    without: Sequence[str] = (),
    image_size: int = _PAPER_IMAGE_SIZE,
) -> AugmentationParameters:
    """Return the transforms for `variants`, an array of the shape of `image_indices`. Mirroring is applied first."""
    is_mirrored, unmirrored = np.divmod(variants, len(TECHNIQUES) * SETTING_COUNT)
    technique_index, setting = np.divmod(unmirrored, SETTING_COUNT)
    strength = setting - 15 + (setting >= 15)  # −15…15 without 0

    def mask_values(technique: str, values: np.ndarray) -> np.ndarray:
        applies = (technique_index == TECHNIQUES.index(technique)) & (variants != ORIGINAL)
        return np.where(applies & (technique not in without), values, 0)

    angle, scale = (
        np.radians(mask_values("rotation", 2 * strength)),
        1 + mask_values("scale", 0.02 * strength),
    )
    cos, sin = np.cos(angle) / scale, np.sin(angle) / scale
    max_shift = round(_MAX_TRANSLATION * image_size / _PAPER_IMAGE_SIZE)
    shift = mask_values("translation", rng.integers(-max_shift, max_shift + 1, (2, *variants.shape)))
    x_row = np.stack([cos, mask_values("horizontal shear", 0.01 * strength) - sin, -shift[0]])
    y_row = np.stack([mask_values("vertical shear", 0.01 * strength) + sin, cos, -shift[1]])
    color_shift = mask_values("colour shift", _MAX_COLOR_SHIFT * rng.uniform(-1, 1, (3, *variants.shape)))
    return AugmentationParameters(
        image_indices,
        np.moveaxis(np.stack([np.where(is_mirrored == 1, -x_row, x_row), y_row]), (0, 1), (-2, -1)),
        1 + mask_values("gamma", 0.04 * strength),
        np.moveaxis(color_shift, 0, -1),
        mask_values("noise", np.array(_NOISE_STD)),
        rng.integers(MAX_NOISE_SEED, size=variants.shape),
    )


def get_epoch_variants(image_count: int, seed: int, epoch: int) -> np.ndarray:
    """Return each image's variant in `epoch`. Variants are drawn without replacement: 481 epochs show each once."""
    cycle, epoch_in_cycle = divmod(epoch, VARIANT_COUNT)
    return _shuffle_variants(image_count, seed, cycle)[:, epoch_in_cycle].astype(int)


@functools.lru_cache(maxsize=32)  # one entry for each fold that trains concurrently
def _shuffle_variants(image_count: int, seed: int, cycle: int) -> np.ndarray:
    variants = np.tile(np.arange(VARIANT_COUNT, dtype=np.int16), (image_count, 1))
    return np.random.default_rng(derive_seed(seed, cycle, VARIANT_COUNT)).permuted(variants, axis=1)


class LDA16(Augmentation):
    """The 16-way augmentation. A technique in `without` leaves its images unchanged, or only mirrors them."""

    @validate_arguments
    def __init__(self, without: Sequence[Technique] | None = None) -> None:
        self.without = without or ()

    def __str__(self) -> str:
        omitted = f" without {', '.join(self.without)}" if self.without else ""
        return f"the 16-way augmentation of Zhang et al. (2021){omitted}, one of 481 variants of each image per epoch"

    def sample_epoch_parameters(self, layout: EpochLayout) -> AugmentationParameters:
        """Return the transforms of all batches of `layout`, with leading axes [steps, B]."""
        variants = get_epoch_variants(len(layout.fold_images), layout.seed, layout.epoch)[layout.positions]
        rng = np.random.default_rng(derive_seed(layout.seed, layout.epoch, 0))
        return sample_parameters(layout.image_indices, variants, rng, self.without, layout.image_size)

    def augment_epoch(self, batches: Iterable[Tensor], layout: EpochLayout) -> Iterator[Tensor]:
        index_in_batch = np.indices(layout.positions.shape)[1]
        parameters = self.sample_epoch_parameters(layout)._replace(image_index=index_in_batch).to_tensor()
        for images, step_parameters in zip(batches, parameters, strict=True):
            yield augment_images(images, step_parameters.to(images.device, non_blocking=True))

    def _augment_example(self, image: Tensor) -> Tensor:
        """Apply each technique at its strongest setting, plain and mirrored."""
        variants = np.array(
            [get_variant_index(name, SETTING_COUNT - 1, mirrored) for mirrored in (False, True) for name in TECHNIQUES]
        )
        rng = np.random.default_rng(0)
        parameters = sample_parameters(np.zeros_like(variants), variants, rng, self.without, image.shape[-1])
        return augment_images(image, parameters.to_tensor())
