"""Augmentation of training batches: the interface, and any albumentations pipeline."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from thermocnn.config.types import validate_arguments
from thermocnn.errors import UserError
from thermocnn.ops.images import encode_frames
from thermocnn.runs.folds import derive_seed

_EXAMPLE_COUNT = 16
_MAX_OVERSHOOT = 0.5  # of values beyond [0, 1], which noise and cubic interpolation can cause
_NO_UPDATE_VARIABLE = "NO_ALBUMENTATIONS_UPDATE"


class EpochLayout(NamedTuple):
    """The batches of one epoch of one fold."""

    fold_images: np.ndarray  # indices of the fold's images among all images of the cohort
    positions: np.ndarray  # [steps, B]: indices into `fold_images`
    weights: np.ndarray  # [steps, B]: loss weights; 0 for rows that only pad a batch
    seed: int
    epoch: int
    image_size: int  # the side length in pixels

    @property
    def image_indices(self) -> np.ndarray:
        """[steps, B]: indices among all images of the cohort."""
        return self.fold_images[self.positions]


class Augmentation:
    """The base class of augmentations, which transform all training batches of an epoch."""

    def __str__(self) -> str:
        """Return the phrase that names the augmentation in the methods paragraph."""
        return f"the augmentation {type(self).__name__}"

    def augment_epoch(self, batches: Iterable[Tensor], layout: EpochLayout) -> Iterator[Tensor]:
        """Map each batch of `layout` from [B, 1 or 3, H, W] in [0, 1] to [B, 3, H, W]."""
        raise NotImplementedError

    def render_examples(self, frame: np.ndarray, window: tuple[float, float]) -> np.ndarray:
        """Return a 4×4 grid of variants of one preprocessed frame, as uint8 RGB."""
        variants = self._augment_example(encode_frames(torch.from_numpy(frame)[None], window).contiguous())
        grid = variants.unflatten(0, (4, 4)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
        return (grid.clamp(0, 1) * 255).byte().numpy()

    def _augment_example(self, image: Tensor) -> Tensor:
        positions = np.arange(_EXAMPLE_COUNT)[None]
        layout = EpochLayout(np.zeros(_EXAMPLE_COUNT, int), positions, np.ones(positions.shape), 0, 0, image.shape[-1])
        return next(self.augment_epoch([image.repeat(_EXAMPLE_COUNT, 1, 1, 1)], layout))


class Albumentations(Augmentation):
    """`transforms` lists `{Name: {argument: value}}`; an argument called `transforms` nests, as in `OneOf`."""

    @validate_arguments
    def __init__(self, transforms: Sequence[Mapping[str, Any] | str]) -> None:
        # The import checks for updates over the network unless this variable is set.
        was_set = _NO_UPDATE_VARIABLE in os.environ
        os.environ.setdefault(_NO_UPDATE_VARIABLE, "1")
        try:
            import albumentations
        finally:
            if not was_set:
                del os.environ[_NO_UPDATE_VARIABLE]
        self.pipeline = albumentations.Compose(
            [_create_transform(albumentations, config) for config in transforms], strict=True
        )
        self._is_validated = False

    def _validate_transforms(self, image: np.ndarray) -> None:
        """Raise `UserError` if a transform is preprocessing, which test images would not receive.

        That is one which always changes `image` [H, W, 3] in the same way, or moves its values out of [0, 1].
        """
        stages = []  # each transform with its input, and then the whole pipeline
        current = image
        for transform in self.pipeline.transforms:
            stage = type(self.pipeline)([transform], seed=0)
            stages.append((stage, current))
            current = stage(image=current.copy())["image"]
        for stage, original in [*stages, (self.pipeline, image)]:
            stage.set_random_seed(0)
            first, *others = outputs = [np.asarray(stage(image=original.copy())["image"]) for _ in range(32)]
            is_changed = first.shape == original.shape and not np.allclose(first, original, atol=1e-3)
            is_constant = all(np.array_equal(first, other) for other in others)
            if (is_changed and is_constant) or max(
                abs(output - 0.5).max() for output in outputs
            ) > 0.5 + _MAX_OVERSHOOT:
                names = ", ".join(type(transform).__name__ for transform in stage.transforms)
                raise UserError(
                    f"augment.transforms: {names} is preprocessing, as it changes every image in the same way or "
                    "leaves the range [0, 1], but it would be applied to training images only. Remove it, or move it "
                    "into the network. Pretrained timm and torchvision weights get their own normalization."
                )
        self._is_validated = True

    def __str__(self) -> str:
        names = ", ".join(type(transform).__name__ for transform in self.pipeline.transforms)
        return f"an albumentations pipeline ({names})"

    def augment_epoch(self, batches: Iterable[Tensor], layout: EpochLayout) -> Iterator[Tensor]:
        for images, positions in zip(batches, layout.positions, strict=True):
            batch = images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).contiguous().cpu().numpy()
            if not self._is_validated:
                self._validate_transforms(batch[0])
            for image, position in zip(batch, positions, strict=True):
                self.pipeline.set_random_seed(derive_seed(layout.seed, layout.epoch, int(position)))
                result = self.pipeline(image=image)["image"]
                if result.shape != image.shape:
                    raise UserError(f"augment.transforms changed the shape {image.shape} to {result.shape}.")
                image[:] = result
            yield torch.from_numpy(batch).to(images.device).permute(0, 3, 1, 2)


def _create_transform(albumentations: Any, config: Mapping[str, Any] | str) -> Any:
    if isinstance(config, str):
        config = {config: {}}
    if len(config) != 1:
        raise UserError(f"augment.transforms: expected {{Name: {{argument: value}}}}, got {dict(config)}.")
    ((name, provided),) = config.items()
    if not isinstance(getattr(albumentations, name, None), type):
        raise UserError(f"augment.transforms: albumentations has no {name}.")
    arguments = dict(provided or {})
    if "transforms" in arguments:
        arguments["transforms"] = [
            _create_transform(albumentations, transform) for transform in arguments["transforms"]
        ]
    else:
        arguments["strict"] = True  # otherwise an unknown argument only warns
    try:
        return getattr(albumentations, name)(**arguments)
    except (TypeError, ValueError) as error:
        raise UserError(f"augment.transforms: {name}: {error}") from error
