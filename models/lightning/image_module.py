"""Training a network on the images of one fold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from thermocnn.datamodules.base import Batch, FoldDataModule
from thermocnn.datamodules.exams import ExamBatch, ExamDataModule
from thermocnn.datamodules.stills import StillsDataModule
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.swa_utils import update_bn

from thermocnn.config.types import NonNegativeFloat, PositiveFloat, validate_arguments
from thermocnn.learning import Needs
from thermocnn.runs.folds import TRAIN

from ..image_network import ImageNetwork
from ..layers.channels import needs_aspect_ratio
from ..network import Network
from .base import FoldModule, ModelSpec, parse_flag
from .optimization import (
    LEARNING_RATE,
    WEIGHT_DECAY,
    ComponentConfig,
    CustomLoss,
    Schedule,
    SchedulerConfig,
    create_optimizer,
    create_schedule,
    get_scheduler_monitor,
)
from .trainer import TrainingSummary, get_validation_fraction


def resolve_image_arguments(arguments: Mapping[str, Any], relative: bool, region_aspect: float) -> dict[str, Any]:
    """Return the `arguments` of an `ImageNetwork` with the defaults that depend on the data. See `ImageModule`."""
    resolved, inputs = dict(arguments), arguments.get("inputs")
    if needs_aspect_ratio(inputs):
        resolved.setdefault("aspect", region_aspect)
    if "centre" in arguments and arguments["centre"] is None:
        resolved["centre"] = relative and not inputs
    if inputs or resolved.get("centre"):
        resolved.setdefault("preserve_mask", True)
    return resolved


class ImageModule(FoldModule):
    """Trains an `ImageNetwork` on one fold.

    Args:
        learning_rate: The learning rate, or its maximum under a schedule.
        weight_decay: The optimizer's weight decay.
        optimizer: A `_target_` with its arguments; None is AdamW.
        scheduler: A `_target_` with its arguments, "one_cycle", or None for a constant learning rate.
        loss: A `_target_` with its arguments; None is the cross-entropy.
        cuda_graphs: Read by `create_spec`. It has no effect in a Trainer.
        seeds: The seed of torch's generator, for the initial weights and dropout.
        class_counts: The training patients [1, classes], which set the class priors.
        relative: Whether the images are relative to the skin temperature, which is the default of `centre`.
        region_aspect: The default of `aspect`, for the input channels that depend on it.
        **arguments: The arguments of `network_class`.
    """

    network_class: type[ImageNetwork]
    default_arguments: ClassVar[Mapping[str, Any]] = {}  # of `network_class`

    @validate_arguments
    def __init__(
        self,
        learning_rate: PositiveFloat = LEARNING_RATE,
        weight_decay: NonNegativeFloat = WEIGHT_DECAY,
        optimizer: ComponentConfig | None = None,
        scheduler: SchedulerConfig = "one_cycle",
        loss: ComponentConfig | None = None,
        cuda_graphs: bool = True,
        seeds: tuple[int] | None = None,
        class_counts: tuple[list[float]] | None = None,
        relative: bool = False,
        region_aspect: PositiveFloat = 1.0,
        **arguments: Any,
    ) -> None:
        super().__init__(1, resolve_image_arguments({**self.default_arguments, **arguments}, relative, region_aspect))
        self.save_hyperparameters()
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.optimizer_setting, self.scheduler_setting = optimizer, scheduler
        self.own_loss = CustomLoss(loss, self.label_space) if loss else None
        if seeds:
            torch.manual_seed(*seeds)
        self.network = self.create_network().apply_memory_format()
        self.set_priors(class_counts)

    def create_network(self) -> ImageNetwork:
        """Return the untrained network for `arguments`."""
        return self.network_class(**self.arguments)

    @property
    def applies_sample_weights(self) -> bool:
        return super().applies_sample_weights and not (self.own_loss and self.own_loss.is_reduced)

    @classmethod
    def create_spec(cls, settings: Mapping[str, Any]) -> ModelSpec:
        needs = Needs(validation=get_validation_fraction([get_scheduler_monitor(settings.get("scheduler"))]))
        blockers = {
            "model.cuda_graphs=false": not parse_flag(settings, "cuda_graphs", default=True),
            "model.fuse": parse_flag(settings, "fuse"),  # its batches differ in size
            "model.optimizer": settings.get("optimizer"),
            "model.scheduler": settings.get("scheduler", "one_cycle") != "one_cycle",
            f"the subclass {cls.__name__}": not cls.__module__.startswith("thermocnn."),
        }
        return ModelSpec(
            cls,
            ExamDataModule if parse_flag(settings, "fuse") else StillsDataModule,
            uses_minibatches=True,
            uses_augmentation=True,
            stacks_folds=False,
            graph_blocker=next((name for name, applies in blockers.items() if applies), None),
            needs=needs,
        )

    def format_methods(self, training: TrainingSummary) -> str:
        is_overridden = any(
            not getattr(type(self), name).__module__.startswith("thermocnn.")
            for name in ("training_step", "compute_loss", "compute_sample_losses")
        )
        loss = self.own_loss.name if self.own_loss else "the cross-entropy"
        if is_overridden:
            loss = f"the loss of {type(self).__name__}"
        if self.arguments.get("fuse"):
            loss += " of each exam's views, fused as the log of their mean odds,"
        return training.format_sentence(loss)

    def get_class_weights(self) -> list[float] | None:
        return self.own_loss.class_weights if self.own_loss else None

    def compute_sample_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.own_loss is None:
            return super().compute_sample_losses(logits, labels)
        return self.own_loss(logits, self.label_space.cast_targets(logits, labels))

    def check_training_step(self, data: FoldDataModule) -> None:
        batch = next(iter(data.train_dataloader()))
        self.compute_loss("train", self.compute_batch_logits(batch), batch).backward()
        self._create_optimizer(step_count=100)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def compute_batch_logits(self, batch: Batch) -> Tensor:
        logits = self.network(batch.inputs)
        if isinstance(batch, ExamBatch):
            logits = self.label_space.fuse_exams(logits, batch.exams, batch.weights > 0)
        return logits[None]

    def _create_optimizer(self, step_count: int) -> tuple[Optimizer, Schedule | None]:
        parameters = self.network.parameters()
        if self.optimizer_setting is not None:
            optimizer = create_optimizer(self.optimizer_setting, parameters, self.learning_rate, self.weight_decay)
        else:
            optimizer = torch.optim.AdamW(parameters, self.learning_rate, weight_decay=self.weight_decay, fused=True)
        return optimizer, create_schedule(self.scheduler_setting, optimizer, step_count)

    def configure_optimizers(self) -> Any:
        optimizer, schedule = self._create_optimizer(int(self.trainer.estimated_stepping_batches))
        return {"optimizer": optimizer, **({"lr_scheduler": schedule._asdict()} if schedule else {})}

    def finish_training(self, batches: Iterable[Batch], data: FoldDataModule | None) -> None:
        """Recompute the batch norm statistics, which lag behind the weights, and calibrate the output bias."""
        update_bn((batch.inputs for batch in batches), self.network)
        self.calibrate_output_bias(self.iterate_unaugmented_batches(data))

    def iterate_unaugmented_batches(self, data: FoldDataModule | None) -> Iterator[Batch]:
        """Yield the training images of `data` as at inference, or if it is None those of the Trainer's loader."""
        if not isinstance(data, StillsDataModule):
            return self.iterate_training_batches()
        batches = data.create_loader([TRAIN], augments=False).generate_batches(0)
        return (replace(batch, inputs=batch.inputs.to(self.dtype)) for batch in batches)

    def get_fold_network(self, fold_index: int) -> Network:
        self.network.arguments = self.arguments
        return self.network
