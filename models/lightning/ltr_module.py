"""The Lightning module of the learning-to-rank pipeline: stacked folds, each with its own early stopping."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from thermocnn.datamodules.base import Batch, FoldDataModule
from thermocnn.datamodules.sequences import SequenceDataModule
from torch import Tensor

from thermocnn.config.types import NonNegativeFloat, PositiveFloat, PositiveInt, validate_arguments
from thermocnn.learning import Needs

from ..ltr import LTR
from .base import ModelSpec, parse_flag
from .stacked_module import StackedModule
from .trainer import TrainingSummary


class LTRModule(StackedModule):
    """Trains `LTR` with AdamW, and keeps each fold's weights from the epoch with the lowest validation loss.

    Args:
        learning_rate: AdamW's learning rate.
        weight_decay: AdamW's weight decay.
        patience: A fold stops after this many epochs without a lower validation loss.
        seeds: The seed of each fold's initial weights.
        class_counts: The training patients [folds, classes], which set the class priors.
        **network_arguments: The arguments of `LTR`.
    """

    network_class = LTR

    @validate_arguments
    def __init__(
        self,
        learning_rate: PositiveFloat = 3e-3,
        weight_decay: NonNegativeFloat = 0.01,
        patience: PositiveInt = 30,
        seeds: tuple[int, ...] = (0,),
        class_counts: list[list[float]] | None = None,
        **network_arguments: Any,
    ) -> None:
        super().__init__(seeds, network_arguments)
        self.save_hyperparameters()
        self.set_priors(class_counts)
        self.learning_rate, self.weight_decay, self.patience = learning_rate, weight_decay, patience

    @classmethod
    def create_spec(cls, settings: Mapping[str, Any]) -> ModelSpec:
        needs = Needs(full_length=settings.get("pooling") == "concat", validation=0.15)
        if parse_flag(settings, "end_to_end"):
            datamodule = functools.partial(SequenceDataModule, end_to_end=True)
            return ModelSpec(cls, datamodule, uses_minibatches=True, needs=needs)
        return ModelSpec(cls, SequenceDataModule, side_by_side=100, needs=needs)

    def format_methods(self, training: TrainingSummary) -> str:
        text = f"It trained with AdamW on the cross-entropy for up to {self.trainer.max_epochs} epochs"
        if self.restored_epoch:
            return training.format_sentence("the cross-entropy")
        uses_early_stopping = self.best_loss.isfinite().any()
        return (
            f"{text}, keeping the one with the lowest loss on validation patients."
            if uses_early_stopping
            else f"{text}."
        )

    def get_best_epoch(self, fold_index: int) -> int | None:
        return self.restored_epoch or int(self.best_epoch[fold_index]) or None

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self.best_parameters = [parameter.detach().clone() for parameter in self.parameters()]
        self.best_loss = torch.full((self.fold_count,), torch.inf, device=self.device)
        self.wait_count, self.best_epoch = torch.zeros(2, self.fold_count, device=self.device)
        for name, tensor in self._get_stopping_state().items() if self.resumed_state else ():
            tensor.copy_(self.resumed_state[name])

    def _get_stopping_state(self) -> dict[str, Tensor]:
        state = {f"best_parameter_{index}": parameter for index, parameter in enumerate(self.best_parameters)}
        return state | {"best_loss": self.best_loss, "wait_count": self.wait_count, "best_epoch": self.best_epoch}

    def get_training_state(self) -> dict[str, Tensor]:
        return super().get_training_state() | (self._get_stopping_state() if hasattr(self, "best_loss") else {})

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        if self.trainer.state.fn != "fit" or self.trainer.sanity_checking:
            return
        loss = self.compute_epoch_metrics()["val/loss"]
        has_improved = (loss < self.best_loss) & (self.wait_count < self.patience)
        self.best_loss, self.wait_count = (
            torch.where(has_improved, loss, self.best_loss),
            torch.where(has_improved, 0, self.wait_count + 1),
        )
        self.best_epoch = torch.where(has_improved, self.trainer.current_epoch + 1, self.best_epoch)
        for best_parameter, parameter in zip(self.best_parameters, self.parameters(), strict=True):
            if has_improved.all():  # also the case of a front end, which has no fold axis
                best_parameter.copy_(parameter)
            elif has_improved.any():
                best_parameter[has_improved] = parameter[has_improved]
        self.trainer.should_stop |= bool((self.wait_count >= self.patience).all())

    def finish_training(self, batches: Iterable[Batch], data: FoldDataModule | None) -> None:
        if self.best_loss.isfinite().any() and not self.restored_epoch:
            for best_parameter, parameter in zip(self.best_parameters, self.parameters(), strict=True):
                parameter.detach().copy_(best_parameter)
        self.calibrate_output_bias(batches)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=True)
