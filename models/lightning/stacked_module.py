"""The base class of the Lightning modules that train a small head on features, for several folds at once."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from thermocnn.datamodules.base import Batch
from thermocnn.datamodules.features import FeatureDataModule
from torch import Tensor

from ..network import Network
from .base import FoldModule, PlainBatch


class StackedModule(FoldModule):
    """Trains a network whose `head` is a `StackedMLP`, with one fold for each of `seeds`.

    A `FeatureDataModule` supplies cached features. From any other loader, the network computes them for each batch.
    """

    def __init__(self, seeds: tuple[int, ...], arguments: dict[str, Any]) -> None:
        super().__init__(len(seeds), arguments)
        self.network = self.network_class(**arguments, seeds=seeds)

    def forward(self, inputs: Tensor | Sequence[Tensor]) -> Tensor:
        """Map N images or sequences to logits [N] or [N, classes], with a leading axis if there are several folds."""
        return self.network.head(self.network.compute_input_features(inputs)[None]).squeeze(0)

    def convert_batch(self, batch: Batch | PlainBatch) -> Batch:
        """Return `batch` with a leading fold axis, and with standardized features in place of images or sequences."""
        batch = super().convert_batch(batch)
        if batch.labels.dim() == 2:  # from a `FeatureDataModule`
            return batch
        head, features = self.network.head, self.network.compute_input_features(batch.inputs)
        return Batch((features - head.mean) / head.scale, batch.labels[None], batch.weights[None], batch.samples[None])

    def compute_batch_logits(self, batch: Batch) -> Tensor:
        inputs = self.convert_batch(batch).inputs
        return self.network.head.forward_standardized(inputs) if isinstance(inputs, Tensor) else self.network(inputs)

    @property
    def feature_data(self) -> FeatureDataModule | None:
        """The Trainer's datamodule, if it supplies features."""
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, FeatureDataModule) else None

    def on_fit_start(self) -> None:
        if self.device.type == "cuda":  # makes histogram sums reproducible; `isolate_process_state` reverts it
            torch.use_deterministic_algorithms(True, warn_only=True)
        if self.feature_data and not self.resumed_state:
            self.network.head.mean[:], self.network.head.scale[:] = self.feature_data.standardization

    def on_train_start(self) -> None:
        if not (self.feature_data or self.resumed_state):
            head, batch = self.network.head, self.concatenate_training_batches()
            head.fit_standardization((batch.inputs * head.scale + head.mean)[0])
        super().on_train_start()

    @torch.no_grad()
    def concatenate_training_batches(self) -> Batch:
        """Return one epoch of the Trainer's training batches as one batch of standardized features [folds, N, D]."""
        batches = [vars(batch).values() for batch in self.iterate_training_batches()]
        return Batch(*(torch.cat(field, 1) for field in zip(*batches, strict=True)))

    def get_fold_network(self, fold_index: int) -> Network:
        network = copy.copy(self.network)
        network.arguments = self.arguments
        network._modules = {**network._modules, "head": self.network.head.select_fold(fold_index)}
        return network
