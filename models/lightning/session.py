"""Fitting one group of folds, with a datamodule, a module and a Trainer of its own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from thermocnn.datamodules.base import FoldDataModule
from torch import Tensor

from thermocnn.config.instantiation import Component
from thermocnn.config.schema import TrainingConfig
from thermocnn.errors import DivergenceError
from thermocnn.learning import Epoch, Fitted, Task
from thermocnn.runs.folds import TEST, VAL, FoldId

from .base import FoldModule, ModelSpec
from .fine_tuning import InitialWeights
from .monitoring import BestWeightsCallback
from .trainer import TrainingSummary, create_trainer, propagate_signals, summarize_trainer, wrap_lightning_errors

_MAX_CURVE_POINTS, _MAX_STACKED_CURVE_POINTS = 500, 25

Predictions = list[tuple[Tensor, Tensor, Tensor]]  # sample indices, logits and weights


class TrainingSession:
    """The datamodule, module and Trainer of one group of folds. The constructor validates the settings.

    Args:
        config: The training config, with its defaults resolved.
        spec: The model's spec.
        task: The cohort and the folds to fit.
        directory: Where the user's loggers and callbacks write.
        initial_weights: Those of `config.init_from`.
    """

    def __init__(
        self,
        config: TrainingConfig,
        spec: ModelSpec,
        task: Task,
        directory: Path,
        initial_weights: InitialWeights | None = None,
    ) -> None:
        self.task, self.folds, self.settings, self.directory = task, list(task.splits), config.trainer, directory
        repeat, fold = zip(*self.folds, strict=True)
        self.data: FoldDataModule = spec.datamodule(
            task.cohort,
            task.splits,
            repeat,
            fold,
            task.seed,
            augment=config.augment.build("augment") if isinstance(config.augment, Component) else None,
            weights=task.weights,
            **config.datamodule.model_dump(exclude_none=True),
        )
        self.model = spec.create_module(config.model.arguments, self.data)
        self.initialization_text = (
            f"{initial_weights.load_into(self.model, self.folds, task.cohort.class_names)} " if initial_weights else ""
        )
        self.data.resamples = not self.model.applies_sample_weights
        self.progress_callback = ProgressCallback(self.folds, self.model)
        self.data.preserve_mask = bool(self.model.arguments.get("preserve_mask"))
        self.augmentation_text = str(self.data.augment or "no augmentation")

    @functools.cached_property
    def trainer(self) -> pl.Trainer:
        return create_trainer(self.settings, [self.progress_callback, BestWeightsCallback(self.model)], self.directory)

    @property
    def has_scored_samples(self) -> bool:
        """False for a final model that trains on every patient."""
        return bool(np.isin(self.data.roles, (VAL, TEST)).any())

    def run(self, on_epoch: Callable[[Epoch], None]) -> list[Fitted]:
        """Train and predict, reporting each epoch to `on_epoch`, and return a result for each fold."""
        self.progress_callback.on_epoch = on_epoch
        with propagate_signals(self.trainer), wrap_lightning_errors():
            self.model.fit_with_trainer(self.trainer, self.data)
            training, epoch_count = summarize_trainer(self.trainer, self.augmentation_text), self.trainer.current_epoch
            steps: Any = self.trainer.predict(self.model, datamodule=self.data) if self.has_scored_samples else []
        return self.collect_results(steps, training, epoch_count, self.trainer.strategy.root_device)

    def collect_results(
        self, steps: Sequence[Predictions], training: TrainingSummary, epoch_count: int, device: torch.device
    ) -> list[Fitted]:
        """Return each fold's result. `steps` holds the outputs of `predict_step`, with an entry for each fold."""
        results = []
        for fold_index, fold in enumerate(self.folds):
            network = self.model.get_fold_network(fold_index)
            network.inference_device = device
            results.append(
                Fitted(
                    network,
                    self._aggregate_scores(fold, [step[fold_index] for step in steps]),
                    self.initialization_text + self.model.format_methods(training),
                    torch.cuda.get_device_name(device) if device.type == "cuda" else None,
                    self.model.get_best_epoch(fold_index) or epoch_count,
                    self.model.get_class_weights(),
                )
            )
        return results

    def _aggregate_scores(self, fold: FoldId, batches: Predictions) -> np.ndarray:
        """Return [samples, classes] probabilities, averaged over a sample's frames and NaN if it was not scored."""
        sample_count = len(self.task.cohort.samples)
        if not batches:
            return np.full((sample_count, self.model.label_space.classes), np.nan)
        samples, logits, weights = (torch.cat(part).cpu() for part in zip(*batches, strict=True))
        if not logits.isfinite().all():
            raise _create_divergence_error(fold)
        probabilities = self.model.label_space.compute_probabilities(logits)
        weight_sums = np.bincount(samples, weights.double(), sample_count)
        totals = [
            np.bincount(samples, weights.double() * class_scores, sample_count) for class_scores in probabilities.T
        ]
        return np.stack(totals, 1) / np.where(weight_sums > 0, weight_sums, np.nan)[:, None]


class ProgressCallback(pl.Callback):
    """Reports progress after each epoch. At each curve point, it adds the metrics and checks for divergence."""

    on_epoch: Callable[[Epoch], None]

    def __init__(self, folds: Sequence[FoldId], model: FoldModule) -> None:
        self.folds, self.model = folds, model
        self.step_losses: list[Tensor] = []

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, *_: Any) -> None:
        if self.model.has_custom_training_step and isinstance(outputs, Mapping) and "loss" in outputs:
            self.step_losses.append(outputs["loss"].detach())

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        epoch, epoch_count = trainer.current_epoch + 1, trainer.max_epochs or 1
        max_point_count = _MAX_CURVE_POINTS if len(self.folds) == 1 else _MAX_STACKED_CURVE_POINTS
        has_point = is_curve_point(epoch, epoch_count, max_point_count) or trainer.should_stop
        self.on_epoch(Epoch(epoch, epoch / epoch_count, self._collect_metrics(trainer) if has_point else {}))
        self.step_losses.clear()

    def _collect_metrics(self, trainer: pl.Trainer) -> dict[str, list[float]]:
        """Return each metric's value for each fold. This synchronizes with the GPU."""
        metrics = {name: values.tolist() for name, values in self.model.compute_epoch_metrics(with_auroc=True).items()}
        if len(self.folds) == 1:
            logged = {name: [float(value)] for name, value in trainer.callback_metrics.items() if value.numel() == 1}
            metrics = logged | metrics
        if self.step_losses:
            metrics["train/loss"] = [float(torch.stack(self.step_losses).mean())]
        validate_losses(self.folds, metrics.get("train/loss", ()))
        return metrics


def is_curve_point(epoch: int, epoch_count: int, max_point_count: int) -> bool:
    """Return True if the metrics of `epoch`, from 1, are recorded."""
    return epoch % -(-epoch_count // max_point_count) == 0 or epoch in (1, epoch_count)


def validate_losses(folds: Sequence[FoldId], losses: Sequence[float]) -> None:
    """Raise `DivergenceError` for the first of `folds` whose value in `losses` is not finite."""
    for fold, loss in zip(folds, losses, strict=False):
        if not np.isfinite(loss):
            raise _create_divergence_error(fold)


def _create_divergence_error(fold: FoldId) -> DivergenceError:
    return DivergenceError(
        f"Training diverged in repeat {fold.repeat}, fold {fold.fold}: its loss or scores are not finite, "
        "so it has no result. Try a lower model.learning_rate."
    )
