"""The Lightning module of `model=blend`."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, cast

import torch
from thermocnn.datamodules.base import Batch, FoldDataModule
from torch import Tensor
from torch.optim.swa_utils import update_bn

from thermocnn.config.types import PositiveFloat, validate_arguments

from ..blend import Blend
from ..layers.mlp import StackedMLP
from .image_module import ImageModule
from .trainer import TrainingSummary


class BlendModule(ImageModule):
    """Trains the CNN, then fits the probe with the ridge `penalty` on the same images, without augmentation."""

    network_class = Blend
    network: Blend
    default_arguments: ClassVar[Mapping[str, Any]] = {"centre": None}

    @validate_arguments
    def __init__(self, penalty: PositiveFloat = 30, **settings: Any) -> None:
        super().__init__(**settings)
        self.save_hyperparameters()
        self.penalty = penalty

    @property
    def output_bias(self) -> Tensor | None:
        return self.network.cnn.output_parameters[1]

    def on_fit_start(self) -> None:
        self.network.has_probe = False

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.network.has_probe = False  # a checkpoint may have fitted it

    def finish_training(self, batches: Iterable[Batch], data: FoldDataModule | None) -> None:
        probe, head = self.network.probe, cast(StackedMLP, self.network.probe.head)
        if data is None:
            batches = list(batches)
            features = torch.cat([probe.compute_input_features(batch.inputs) for batch in batches])
            labels = torch.cat([batch.labels for batch in batches])
            weights = torch.ones_like(labels)
        else:
            features, labels = data.get_features(probe).to(head.mean.device), data.labels.cpu()
            weights = torch.from_numpy(data.get_sample_weights(0, ["train"]))
        update_bn((batch.inputs for batch in batches), self.network.cnn)  # the frozen probe keeps its statistics
        self.network.has_probe = False
        self.calibrate_output_bias(self.iterate_unaugmented_batches(data))
        head.fit_standardization(features[weights > 0])
        head.fit_linear((features - head.mean) / head.scale, labels[None], weights[None], self.penalty)
        self.network.has_probe = True

    def format_methods(self, training: TrainingSummary) -> str:
        probe = "Its score was averaged with that of a ridge logistic regression on a frozen network's features."
        return f"{super().format_methods(training)} {probe}"
