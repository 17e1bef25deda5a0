"""Feature vectors for the models that train only a small head."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from thermocnn.errors import UserError
from thermocnn.runs.folds import TRAIN
from thermocnn.study.balance import resample_by_weight

from .base import Batch, FoldDataModule, Loader
from .extraction import FeatureNetwork


class FeatureDataModule(FoldDataModule):
    """One batch per epoch, [folds, N, D], standardized on each fold's training samples.

    The features come from the Trainer's `FeatureNetwork`, unless `features` is assigned a [samples, D] tensor.
    """

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        if self.augment is not None:
            raise UserError("augment: this model trains on fixed features, so it needs augment=none.")

    @functools.cached_property
    def features(self) -> Tensor:
        if self.trainer is None or self.feeds_plain_module:
            raise UserError(
                f"{type(self).__name__} takes its features from the ProbeModule or LTRModule of a Trainer. For another "
                "module, use StillsDataModule, or assign a [samples, D] tensor to `features`."
            )
        return self.get_features(cast(FeatureNetwork, self.trainer.lightning_module.network))

    @functools.cached_property
    def standardization(self) -> tuple[Tensor, Tensor]:
        """Each fold's means and scales: [folds, 1, D]."""
        means, scales = zip(
            *(self.compute_standardization(self.features, fold_index) for fold_index in range(len(self.folds))),
            strict=True,
        )
        return torch.stack(means)[:, None], torch.stack(scales)[:, None]

    def create_loader(self, roles: Sequence[str]) -> Loader:
        @functools.cache
        def get_batch() -> Batch:
            weights = np.stack([self.get_sample_weights(fold_index, roles) for fold_index in range(len(self.folds))])
            # Each fold's own samples come first, and the rest of its row is padding.
            order = np.argsort(weights == 0, axis=1, kind="stable")[:, : (weights > 0).sum(1).max()]
            samples, batch_weights = self.move_to_device(order, np.take_along_axis(weights, order, 1))
            dtype = torch.float64 if self.trainer and self.trainer.precision == "64-true" else torch.float32
            inputs = torch.empty((*order.shape, self.features.shape[1]), dtype=dtype, device=self.device)
            for row, indices, mean, scale in zip(inputs, samples, *self.standardization, strict=True):
                row[:] = (self.features[indices] - mean) / scale
            if self.feeds_plain_module:  # no fold axis
                indices = resample_by_weight(weights[0][weights[0] > 0], np.random.default_rng(self.seeds[0]))
                rows = torch.from_numpy(indices if TRAIN in roles else np.arange(len(indices)))
                return Batch(inputs[0, rows], self.labels[samples[0, rows]], torch.ones(len(rows)), samples[0, rows])
            return Batch(inputs * (batch_weights > 0)[..., None], self.labels[samples], batch_weights, samples)

        return Loader(self, lambda epoch: iter([get_batch()]), 1)
