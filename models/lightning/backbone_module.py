"""The Lightning modules of pretrained backbones."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from thermocnn.datamodules.base import Batch
from thermocnn.datamodules.features import FeatureDataModule

from thermocnn.config.types import PositiveFloat, validate_arguments

from ..backbone import Backbone
from .base import ModelSpec, PlainBatch, parse_flag
from .image_module import ImageModule, resolve_image_arguments
from .stacked_module import StackedModule
from .trainer import TrainingSummary


class FineTuneModule(ImageModule):
    """Fine-tunes a `Backbone`. With `frozen=True`, its spec selects `ProbeModule` instead."""

    network_class = Backbone

    @classmethod
    def create_spec(cls, settings: Mapping[str, Any]) -> ModelSpec:
        return ProbeModule.create_spec(settings) if parse_flag(settings, "frozen") else super().create_spec(settings)


class ProbeModule(StackedModule):
    """Logistic regression on frozen features, solved in one step. `weight_decay` is its ridge penalty.

    It has no optimizer, so the fine-tuning settings must be at their defaults, and `class_counts` has no effect.
    The other arguments are those of `ImageModule` and `Backbone`.
    """

    network_class = Backbone

    @validate_arguments
    def __init__(
        self,
        learning_rate: None = None,
        weight_decay: PositiveFloat = 30,
        optimizer: None = None,
        scheduler: Literal["one_cycle"] | None = None,
        loss: None = None,
        fuse: Literal[False] = False,
        seeds: tuple[int, ...] = (0,),
        class_counts: list[list[float]] | None = None,
        relative: bool = False,
        region_aspect: PositiveFloat = 1.0,
        **network_arguments: Any,
    ) -> None:
        super().__init__(seeds, resolve_image_arguments(network_arguments | {"frozen": True}, relative, region_aspect))
        self.save_hyperparameters()
        self.penalty, self.automatic_optimization = weight_decay, False

    @classmethod
    def create_spec(cls, settings: Mapping[str, Any]) -> ModelSpec:
        return ModelSpec(cls, FeatureDataModule, side_by_side=100)

    def format_methods(self, training: TrainingSummary) -> str:
        return "It was a ridge logistic regression on the frozen network's standardised features."

    def on_train_start(self) -> None:
        super().on_train_start()
        batch = self.concatenate_training_batches()
        self.network.head.fit_linear(batch.inputs, batch.labels, batch.weights, self.penalty)

    def training_step(self, batch: Batch | PlainBatch, batch_idx: int = 0) -> None:
        with torch.no_grad():
            super().training_step(batch)
        optimizer: Any = self.optimizers()
        optimizer.step()  # Lightning's placeholder. It advances `global_step`, without which no checkpoint is saved.

    def configure_optimizers(self) -> None:
        return None
