"""The loss, accuracy and AUROC of an epoch, for each fold that trains."""

import warnings

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import multilabel_auroc

from ..label_space import TensorLabelSpace

_IGNORE_INDEX = -1
_THRESHOLD_COUNT = 200  # for stacked folds, whose exact curves would take longer than their training


class EpochMetrics(Metric):
    """The metrics of one stage, for each of `fold_count` folds. Rows of weight 0 are padding, and are ignored."""

    full_state_update = False
    sums: Tensor

    def __init__(self, fold_count: int, label_space: TensorLabelSpace) -> None:
        super().__init__(compute_with_cache=False)
        self.label_space = label_space
        self.add_state("sums", torch.zeros(3, fold_count), dist_reduce_fx="sum")
        self.batches: list[tuple[Tensor, Tensor, Tensor]] = []

    def update(self, logits: Tensor, losses: Tensor, labels: Tensor, weights: Tensor) -> None:
        """Accumulate one batch. Each tensor is [folds, N, ...]."""
        is_correct = self.label_space.is_correct(logits.flatten(0, 1), labels.flatten()).view(labels.shape)
        self.sums += (torch.stack([losses, is_correct, torch.ones_like(losses)]) * weights).sum(-1)
        self.batches.append((logits, labels, weights))

    def compute(self) -> dict[str, Tensor]:
        """Return the weighted mean "loss" and "accuracy", each [folds]."""
        return {"loss": self.sums[0] / self.sums[2], "accuracy": self.sums[1] / self.sums[2]}

    def compute_auroc(self) -> dict[str, Tensor]:
        """Return "auroc" [folds], macro-averaged one-vs-rest for more than two classes. Empty without any batch."""
        if not self.batches:
            return {}
        logits, labels, weights = (torch.cat(column, 1) for column in zip(*self.batches, strict=True))
        fold_count, row_count = labels.shape
        classes = self.label_space.classes
        # Probabilities, since torchmetrics would guess whether scores are logits.
        scores = self.label_space.compute_probabilities(logits.flatten(0, 1), torch.float32).view(
            fold_count, row_count, classes
        )
        targets = (labels[..., None] == torch.arange(classes, device=labels.device)).long()
        targets = targets.masked_fill(weights[..., None] == 0, _IGNORE_INDEX)
        first_class = classes - self.label_space.outputs
        scores, targets = (tensor[..., first_class:].transpose(0, 1).flatten(1) for tensor in (scores, targets))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a stage may have no sample of a class
            thresholds = _THRESHOLD_COUNT if fold_count > 1 else None
            aurocs = multilabel_auroc(
                scores, targets, scores.shape[1], None, thresholds, _IGNORE_INDEX, validate_args=False
            )
        return {"auroc": aurocs.view(fold_count, -1).mean(1)}

    def clear(self) -> None:
        """Unlike `reset`, also works on sums that were created in inference mode."""
        self.batches.clear()
        with torch.inference_mode():
            self.sums.zero_()
