"""Training a user's own LightningModule, with its own steps and optimizers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl
import torch
from thermocnn.datamodules.base import Batch, FoldDataModule, Loader
from torch import Tensor, nn

from thermocnn.errors import UserError

from ..custom import Custom, create_custom_network
from .base import ModelSpec
from .image_module import ImageModule
from .optimization import LEARNING_RATE, WEIGHT_DECAY
from .trainer import TrainingSummary


class LightningModuleAdapter(ImageModule):
    """The Trainer fits the user's module directly. This adapter records its metrics, and predicts with it."""

    network_class = Custom
    network: Custom
    has_custom_training_step = True
    applies_sample_weights = False
    output_bias = None  # the user's module alone sets its weights

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        optimization_settings = (
            self.learning_rate,
            self.weight_decay,
            self.optimizer_setting,
            self.scheduler_setting,
            self.own_loss,
        )
        if optimization_settings != (LEARNING_RATE, WEIGHT_DECAY, None, "one_cycle", None):
            raise UserError(
                "model.learning_rate, model.weight_decay, model.optimizer, model.scheduler and model.loss have no "
                "effect on a LightningModule, which defines its own. Set its arguments under model.network."
            )
        if self.network.fuse:
            raise UserError("model.fuse is not supported for a LightningModule of your own.")
        self.pending_batch: tuple[str, Batch] | None = None

    def create_network(self) -> Custom:
        return create_custom_network(self.arguments)

    @classmethod
    def create_spec(cls, settings: Mapping[str, Any]) -> ModelSpec:
        return replace(super().create_spec(settings), graph_blocker="a LightningModule of your own")

    def check_training_step(self, data: FoldDataModule) -> None:
        self.network(next(iter(data.train_dataloader())).inputs)

    def fit_with_trainer(self, trainer: pl.Trainer, data: FoldDataModule) -> None:
        self.trainer = data.trainer = trainer
        self.to(trainer.strategy.root_device)
        validation_loader = data.val_dataloader()
        has_validation_step = type(self.network.network).validation_step is not pl.LightningModule.validation_step
        loaders = [self._adapt_loader("train", data.train_dataloader())]
        if isinstance(validation_loader, Loader) and has_validation_step:
            loaders.append(self._adapt_loader("val", validation_loader))
        with self.network.network.register_forward_hook(self._record_output):
            trainer.fit(self.network.network, *loaders)

    def _adapt_loader(self, stage: str, loader: Loader) -> Loader:
        """Return `loader` with its batches as `(images, labels)`. Labels are floats for one logit, else integers."""

        def generate_batches(epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
            self.metrics[stage].clear()
            for batch in loader.generate_batches(epoch):
                self.pending_batch = stage, batch
                labels = batch.labels if self.network.output_shape in ((), (1,)) else batch.labels.long()
                yield self.network.compute_channels(batch.inputs), labels

        return Loader(loader.datamodule, generate_batches, len(loader))

    def _record_output(self, module: nn.Module, inputs: object, output: object) -> None:
        """Update the metrics from the first logits that the user's step computes for each batch."""
        if self.pending_batch and isinstance(output, Tensor) and len(output) == len(self.pending_batch[1].labels):
            (stage, batch), self.pending_batch = self.pending_batch, None
            with torch.no_grad():
                self.compute_loss(stage, self.network.reshape_logits(output)[None], batch)

    def compute_epoch_metrics(self, with_auroc: bool = False) -> dict[str, Tensor]:
        """Return the metrics without the cross-entropy, which need not be the user's loss."""
        return {
            name: value
            for name, value in super().compute_epoch_metrics(with_auroc).items()
            if not name.endswith("/loss")
        }

    def format_methods(self, training: TrainingSummary) -> str:
        return training.format_sentence(f"the loss of {type(self.network.network).__name__}")
