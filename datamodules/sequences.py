"""Dynamic sequences for the learning-to-rank pipeline."""

from collections.abc import Iterator, Sequence
from statistics import mode
from typing import Any

import numpy as np
import torch

from thermocnn.config.types import PositiveInt, validate_arguments
from thermocnn.errors import UserError
from thermocnn.ops.images import encode_frames
from thermocnn.runs.folds import TRAIN, derive_seed
from thermocnn.study.balance import resample_by_weight

from .base import Batch, Loader
from .features import FeatureDataModule


class SequenceDataModule(FeatureDataModule):
    """Pooled descriptors, or if `end_to_end`, lists of up to `batch_size` sequences, each [T, size, size, C].

    A plain Lightning module receives images [B, T, 3, size, size] in [0, 1], or a list of B such sequences if the
    cohort's lengths differ.
    """

    @validate_arguments
    def __init__(self, *args: Any, end_to_end: bool = False, batch_size: PositiveInt = 8, **settings: Any) -> None:
        super().__init__(*args, **settings)
        if self.cohort.preprocessing.kind != "sequences":
            raise UserError(
                "This model ranks the frames of a dynamic exam, so it needs data.kind=sequences. For the same "
                "descriptors on stills, use model=classical, as in model.features=[hog4]."
            )
        self.end_to_end, self.batch_size = end_to_end, batch_size

    def model_arguments(self) -> dict[str, Any]:
        frames = mode(len(sample.pixels) for sample in self.cohort.samples)
        return {"frames": frames, **self._get_common_arguments()}

    def create_loader(self, roles: Sequence[str]) -> Loader:
        if not (self.end_to_end or self.feeds_plain_module):
            return super().create_loader(roles)
        weights = self.get_sample_weights(0, roles)
        indices = np.flatnonzero(weights)
        step_count = -(-len(indices) // self.batch_size)

        def generate_batches(epoch: int) -> Iterator[Batch]:
            rng = np.random.default_rng(derive_seed(self.seeds[0], epoch))
            order = indices
            if TRAIN in roles:
                draws = resample_by_weight(weights[indices], rng) if self.feeds_plain_module else slice(None)
                order = rng.permutation(indices[draws])
            for batch_indices in np.array_split(order, step_count):
                if self.feeds_plain_module:
                    yield self._create_plain_batch(batch_indices)
                    continue
                frames = [
                    torch.from_numpy(self.cohort.samples[index].pixels).to(self.device) for index in batch_indices
                ]
                samples, batch_weights = self.move_to_device(batch_indices[None], weights[None, batch_indices])
                yield Batch(frames, self.labels[samples], batch_weights, samples)

        return Loader(self, generate_batches, step_count)

    def _create_plain_batch(self, indices: np.ndarray) -> Batch:
        sequences = [
            encode_frames(torch.from_numpy(self.cohort.samples[index].pixels), self.cohort.window)
            .to(self.device)
            .expand(-1, 3, -1, -1)
            for index in indices
        ]
        has_equal_lengths = len({len(sample.pixels) for sample in self.cohort.samples}) == 1
        samples, weights = self.move_to_device(indices, np.ones(len(indices), np.float32))
        return Batch(torch.stack(sequences) if has_equal_lengths else sequences, self.labels[samples], weights, samples)
