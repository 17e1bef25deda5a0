"""Single images for the CNNs. Each frame of a sequence is one image."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thermocnn.config.types import PositiveInt, validate_arguments
from thermocnn.ops.images import encode_frames
from thermocnn.runs.folds import TRAIN, derive_seed
from thermocnn.study.balance import resample_by_weight

from .augment import EpochLayout
from .base import Batch, FoldDataModule, Loader


class StillsDataModule(FoldDataModule):
    """One fold's batches of images [B, 3, size, size] in [0, 1].

    Training batches have the same size B, the smallest that covers an epoch in as many steps as `batch_size` would.
    The other arguments are those of `FoldDataModule`.
    """

    @validate_arguments
    def __init__(self, *args: Any, batch_size: PositiveInt = 32, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.batch_size = batch_size
        lengths = [len(sample.pixels) for sample in self.cohort.samples]
        self.sample_of_image = np.repeat(np.arange(len(lengths)), lengths)
        self.frame_weights = (max(lengths) / np.repeat(lengths, lengths)).astype(np.float32)  # equal sum per sample
        self.frames = [frame for sample in self.cohort.samples for frame in sample.pixels]

    @property
    def images(self) -> Tensor:
        """[M, 1 or 3, size, size]: every frame of the cohort, on the device."""
        return self.get_cached_tensor(
            f"images/{self.preserve_mask}", lambda: self._encode_frames(range(len(self.frames)))
        )

    def _encode_frames(self, indices: Iterable[int]) -> Tensor:
        frames = np.stack([self.frames[index] for index in indices])
        return encode_frames(torch.from_numpy(frames), self.cohort.window, self.preserve_mask).contiguous()

    def create_epoch_layout(self, roles: Sequence[str], epoch: int) -> EpochLayout:
        """Divide the images of `roles` into batches, shuffled if they are for training."""
        image_weights = self.get_sample_weights(0, roles)[self.sample_of_image] * self.frame_weights
        fold_images, (seed,) = np.flatnonzero(image_weights), self.seeds
        rng = np.random.default_rng(derive_seed(seed, epoch)) if TRAIN in roles else None
        draws, weights = np.arange(len(fold_images)), image_weights[fold_images]
        if rng and self.resamples:
            draws, weights = resample_by_weight(weights, rng), np.ones_like(weights)
        positions, mask = self.arrange_batches(fold_images[draws], rng)
        image_size = self.cohort.preprocessing.size
        return EpochLayout(fold_images, draws[positions], weights[positions] * mask, seed, epoch, image_size)

    def create_loader(self, roles: Sequence[str], augments: bool = True) -> Loader:
        """Return a loader of the images whose role is in `roles`. Training images are augmented if `augments`."""

        def generate_batches(epoch: int) -> Iterator[Batch]:
            layout = self.create_epoch_layout(roles, epoch)
            indices = layout.image_indices
            image_indices, samples, weights = self.move_to_device(
                indices, self.sample_of_image[indices], layout.weights
            )
            # On the CPU each batch is encoded separately, as `images` would be a second copy of the cohort.
            gathered = (self._encode_frames(row.tolist()) if row.is_cpu else self.images[row] for row in image_indices)
            inputs: Iterator[Tensor] = (images.expand(-1, 3, -1, -1).contiguous() for images in gathered)
            if TRAIN in roles and self.augment and augments:
                inputs = self.augment.augment_epoch(gathered, layout)
            # Padding rows come last. Outside training, they would count twice in a module's own metrics.
            row_counts = [None] * len(indices) if TRAIN in roles else np.count_nonzero(layout.weights, 1)
            for row_count, *fields in zip(row_counts, inputs, self.labels[samples], weights, samples, strict=True):
                yield self.finalize_batch(Batch(*(field[:row_count] for field in fields)))

        return Loader(self, generate_batches, len(self.create_epoch_layout(roles, 0).positions))

    def arrange_batches(self, images: np.ndarray, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
        """Return [steps, B] indices into `images`, shuffled by `rng` if given, and a mask that is False for padding."""
        step_count = -(-len(images) // self.batch_size)
        shape = -(-len(images) // step_count), step_count
        order = rng.permutation(np.arange(len(images))) if rng else np.arange(len(images))
        # Filled column by column, so that no batch has more than one padding row.
        return np.resize(order, shape).T, len(images) > np.arange(np.prod(shape)).reshape(shape).T

    def finalize_batch(self, batch: Batch) -> Any:
        """Return `batch` as the model receives it. Subclasses add fields."""
        return batch
