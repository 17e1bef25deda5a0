"""`ModelSpec`, and the base class of the Lightning modules, which computes each fold's loss and metrics."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pydantic import TypeAdapter
from thermocnn.datamodules.base import Batch, FoldDataModule, Loader
from torch import Tensor, nn

from thermocnn.config.instantiation import call_with_settings
from thermocnn.errors import UserError
from thermocnn.learning import Needs
from thermocnn.utils.devices import disable_tf32

from ..label_space import TensorLabelSpace
from ..network import Network, use_eval_mode
from ..priors import compute_prior_logits, fit_logit_shift
from .metrics import EpochMetrics
from .trainer import TrainingSummary

PlainBatch = Sequence[Tensor]  # inputs and labels

_STAGES = ("train", "val", "test")


@dataclass(frozen=True)
class ModelSpec:
    """What a model supplies to the learner. Its hyperparameters, epochs and batch size are in its YAML."""

    module: type[FoldModule]
    datamodule: Callable[..., FoldDataModule]
    uses_minibatches: bool = False  # False for full-batch training, which rejects `datamodule.batch_size`
    uses_augmentation: bool = False  # whether `augment=auto` selects LDA16
    stacks_folds: bool = True  # whether one module trains several folds, along a leading axis
    side_by_side: int = 1  # the default number of folds in a group
    graph_blocker: str | None = "this model"  # what needs Lightning's loop; None if CUDA graphs can train it
    supports_bfloat16: bool = False  # whether mixed precision is faster, and measured to be as accurate
    needs: Needs = field(default_factory=Needs)

    def create_module(self, settings: Mapping[str, Any], data: FoldDataModule) -> FoldModule:
        """Return the module for the `model` `settings`, completed with the arguments inferred from `data`.

        Raises:
            UserError: A setting is invalid, or conflicts with an inferred argument.
        """
        inferred = data.model_arguments()
        if conflicts := sorted(name for name in inferred if settings.get(name) is not None):
            raise UserError(f"model.{conflicts[0]} is inferred from the data, and cannot be set.")
        return call_with_settings("model", self.module, **{**settings, **inferred})


def parse_flag(settings: Mapping[str, Any], key: str, default: bool = False) -> bool:
    """Parse `settings[key]` as the module's constructor does, so that 1 and "yes" are true."""
    return call_with_settings(f"model.{key}", TypeAdapter(bool).validate_python, settings.get(key, default))


class FoldModule(pl.LightningModule):
    """Trains one network for each of `fold_count` folds. `network_class(**arguments)` rebuilds one of them."""

    network_class: type[Network]
    network: Any

    def __init__(self, fold_count: int, arguments: dict[str, Any]) -> None:
        super().__init__()
        self.fold_count, self.arguments = fold_count, arguments
        self.label_space = TensorLabelSpace(arguments.get("classes", 2))
        self.metrics = {stage: EpochMetrics(fold_count, self.label_space) for stage in _STAGES}
        self._metrics = nn.ModuleList(self.metrics.values())
        self.stages: set[str] = set()  # those with at least one recorded batch
        self.priors: np.ndarray | None = None  # [folds, classes]: those of the decision rule
        self.restored_epoch: int | None = None  # the epoch, from 1, whose weights a callback has restored
        self.resumed_state: dict[str, Tensor] = {}  # what `get_training_state` returned for the checkpoint to resume

    @property
    def output_bias(self) -> Tensor | None:
        """The bias [..., outputs] of the network's last layer, with one row for each fold, or None if it is unknown."""
        return (self.network.output_parameters or (None, None))[1]

    def set_priors(self, class_counts: Sequence[Sequence[float]] | None) -> None:
        """Set `priors` from the training patients' `class_counts` [folds, classes], and start the scores at them."""
        if class_counts is None:
            return
        weighted_counts = np.array(class_counts) * np.array(self.get_class_weights() or 1)
        self.priors = np.array([self.label_space.compute_priors(counts) for counts in weighted_counts])
        if (bias := self.output_bias) is not None:
            bias.detach().add_(torch.from_numpy(compute_prior_logits(self.priors, bias.shape[-1])).view_as(bias))

    def calibrate_output_bias(self, batches: Iterable[Batch]) -> None:
        """Shift the logits so that the mean score of the training `batches`, in eval mode, equals `priors`.

        The decision rule compares scores with the priors. Dropout, augmentation and flip averaging all shift the scores
        between training and inference, often by more than a weak signal does.
        """
        if (bias := self.output_bias) is None or self.priors is None:
            return
        with use_eval_mode(self.network), self.use_full_precision():
            outputs = []
            for batch in batches:
                logits = self.compute_batch_logits(batch)
                outputs.append((logits, *(rows.expand(logits.shape[:2]) for rows in (batch.labels, batch.weights))))
            columns = (torch.cat(column, 1).cpu().double().numpy() for column in zip(*outputs, strict=True))
            shifts = torch.from_numpy(
                np.stack([fit_logit_shift(*fold) for fold in zip(*columns, self.priors, strict=True)])
            ).to(bias)
            bias.add_(shifts.view_as(bias))
            expected = logits + (shifts if logits.dim() == 2 else shifts[:, None])
            probabilities = [
                self.label_space.compute_probabilities(values.flatten(0, 1))
                for values in (expected, self.compute_batch_logits(batch))
            ]
            if not torch.allclose(probabilities[0], probabilities[1], atol=1e-3, equal_nan=True):
                bias.sub_(shifts.view_as(bias))  # a custom network transforms the output of its last layer

    @property
    def applies_sample_weights(self) -> bool:
        """Whether the loss uses `Batch.weights`. If not, the datamodule draws training samples by weight."""
        return type(self).training_step.__module__.startswith("thermocnn.")

    @classmethod
    def create_spec(cls, settings: Mapping[str, Any]) -> ModelSpec:
        """Return the spec for the `model` `settings`."""
        raise NotImplementedError

    def format_methods(self, training: TrainingSummary) -> str:
        """Return the sentences of the methods paragraph for the completed `training`."""
        raise NotImplementedError

    @property
    def has_custom_training_step(self) -> bool:
        """Whether `training_step` records no metrics, so that the loss is read from its return value."""
        return "train" not in self.stages

    def fit_with_trainer(self, trainer: pl.Trainer, data: FoldDataModule) -> None:
        """Train on `data` with `trainer`."""
        trainer.fit(self, datamodule=data)

    def get_class_weights(self) -> list[float] | None:
        """Return the loss weight of each class, or None if the loss is unweighted."""
        return None

    def check_training_step(self, data: FoldDataModule) -> None:
        """Run one forward and backward pass on `data` to detect configuration errors. Modifies the module."""

    def get_best_epoch(self, fold_index: int) -> int | None:
        """Return the epoch, from 1, of the final weights of fold `fold_index`, or None for the last epoch."""
        return self.restored_epoch

    def compute_sample_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the [N] losses of `logits` [N] or [N, classes] for `labels` [N]."""
        return self.label_space.compute_losses(logits, labels)

    def compute_loss(self, stage: str, logits: Tensor, batch: Batch) -> Tensor:
        """Record the metrics of `stage`, and return the sum over folds of each fold's weighted mean loss.

        `logits` are [folds, N] or [folds, N, classes]. No gradient flows between folds.
        """
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        shape = logits.shape[:2]
        labels, weights = batch.labels.expand(shape), batch.weights.expand(shape)
        losses = self.compute_sample_losses(logits.flatten(0, 1), labels.flatten()).view(shape)
        self.record_batch(stage, logits.detach(), losses.detach(), labels, weights)
        return ((losses * weights).sum(-1) / weights.sum(-1)).sum()

    def compute_batch_logits(self, batch: Batch) -> Tensor:
        """Return the logits of `batch`: [folds, N], or [folds, N, classes]."""
        return self(batch.inputs)

    def convert_batch(self, batch: Batch | PlainBatch) -> Batch:
        """Return `batch`, or convert a pair of inputs [N, ...] and class indices [N] to one with equal weights."""
        if isinstance(batch, Batch):
            return batch
        inputs, labels = batch[0], batch[1].reshape(-1).float()
        return Batch(inputs, labels, torch.ones_like(labels), torch.arange(len(labels)))

    def _run_step(self, stage: str, batch: Batch | PlainBatch) -> Tensor:
        batch = self.convert_batch(batch)
        return self.compute_loss(stage, self.compute_batch_logits(batch), batch)

    def training_step(self, batch: Batch | PlainBatch, batch_idx: int = 0) -> Tensor | None:
        return self._run_step("train", batch)

    def validation_step(self, batch: Batch | PlainBatch, batch_idx: int = 0) -> None:
        self._run_step("val", batch)

    def test_step(self, batch: Batch | PlainBatch, batch_idx: int = 0) -> None:
        self._run_step("test", batch)

    def predict_step(self, batch: Batch | PlainBatch | Tensor, batch_idx: int = 0) -> Any:
        """Return the sample indices, logits and weights of each fold for a `Batch`, else probabilities [N, classes]."""
        with self.use_full_precision():
            if not isinstance(batch, Batch):
                return self.label_space.compute_probabilities(self(batch if isinstance(batch, Tensor) else batch[0]))
            logits = self.compute_batch_logits(batch)
        shape = logits.shape[:2]
        return list(zip(batch.samples.expand(shape), logits, batch.weights.expand(shape), strict=True))

    def finish_training(self, batches: Iterable[Batch], data: FoldDataModule | None) -> None:
        """Complete the weights after the last step. A second call must not change them.

        Args:
            batches: One epoch of training batches.
            data: Their datamodule, or None if they come from a plain `DataLoader`.
        """

    def iterate_training_batches(self) -> Iterator[Batch]:
        """Yield one epoch of the Trainer's training batches on the device."""
        loader: Any = self.trainer.train_dataloader
        if isinstance(loader, Loader):
            epoch_counts: Any = self.trainer.fit_loop.epoch_progress.current
            loader = loader.generate_batches(epoch_counts.started)
        for batch in loader:
            batch = self.trainer.precision_plugin.convert_input(batch)
            yield self.convert_batch(self.trainer.strategy.batch_to_device(batch))

    def _finish_training_in_trainer(self) -> None:
        loader = self.trainer.train_dataloader
        data: Any = loader.datamodule if isinstance(loader, Loader) else None
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []), torch.no_grad():
            self.finish_training(self.iterate_training_batches(), data)

    def on_train_end(self) -> None:
        self._finish_training_in_trainer()

    def get_training_state(self) -> dict[str, Tensor]:
        """Return what resuming needs besides the weights, the optimizer and the scheduler."""
        return {"rng": torch.get_rng_state()}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        trainer = self.trainer
        checkpoint["training_state"] = self.get_training_state()
        if trainer.state.fn != "fit" or trainer.state.status != "running":
            return
        is_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs and trainer.is_last_batch
        if is_last_epoch or trainer.should_stop or trainer.global_step == trainer.max_steps:
            self._finish_training_in_trainer()  # Lightning writes its last checkpoint before `on_train_end`
            checkpoint["state_dict"] = self.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._trainer is not None and self.trainer.state.fn == "fit":  # not in `load_from_checkpoint`
            self.resumed_state = checkpoint.get("training_state", {})
            if self.resumed_state:
                torch.set_rng_state(self.resumed_state["rng"].cpu())

    def on_train_start(self) -> None:
        self.resumed_state = {}

    def record_batch(self, stage: str, logits: Tensor, losses: Tensor, labels: Tensor, weights: Tensor) -> None:
        """Add a batch to the metrics of `stage`. Each tensor is [folds, N, ...]."""
        self.metrics[stage].update(logits, losses, labels, weights)
        self.stages.add(stage)

    @contextmanager
    def use_full_precision(self) -> Iterator[None]:
        """Disable autocast and TF32, so that `thermocnn.load` reproduces the scores on a CPU."""
        with torch.autocast(self.device.type, enabled=False), disable_tf32():
            yield

    def compute_epoch_metrics(self, with_auroc: bool = False) -> dict[str, Tensor]:
        """Return the current epoch's metrics, each [folds], by names such as "train/loss"."""
        return {
            name: values
            for stage in sorted(self.stages)
            for name, values in self._compute_stage_metrics(stage, with_auroc).items()
        }

    def _compute_stage_metrics(self, stage: str, with_auroc: bool) -> dict[str, Tensor]:
        metrics = self.metrics[stage].compute() | (self.metrics[stage].compute_auroc() if with_auroc else {})
        return {f"{stage}/{name}": values.reshape(-1) for name, values in metrics.items()}

    def _log_mean_metrics(self, stage: str) -> None:
        if stage in self.stages:  # a subclass's own step may log for itself
            metrics = self._compute_stage_metrics(stage, with_auroc=self.fold_count == 1)
            self.log_dict({name: values.mean() for name, values in metrics.items()})

    def on_train_epoch_start(self) -> None:
        self.metrics["train"].clear()

    def on_validation_epoch_start(self) -> None:
        self.metrics["val"].clear()

    def on_test_epoch_start(self) -> None:
        self.metrics["test"].clear()

    def on_train_epoch_end(self) -> None:
        self._log_mean_metrics("train")

    def on_validation_epoch_end(self) -> None:
        self._log_mean_metrics("val")

    def on_test_epoch_end(self) -> None:
        self._log_mean_metrics("test")

    def get_fold_network(self, fold_index: int) -> Network:
        """Return the trained network of the fold at `fold_index`, with the `arguments` that rebuild it."""
        raise NotImplementedError
