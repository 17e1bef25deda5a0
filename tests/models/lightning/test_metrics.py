"""The metrics of an epoch."""

import pytest
import torch
from sklearn.metrics import roc_auc_score
from thermocnn.models.label_space import TensorLabelSpace
from thermocnn.models.lightning.metrics import EpochMetrics


@pytest.mark.parametrize(
    ("fold_count", "classes", "tolerance"), [(1, 2, 1e-6), (1, 3, 1e-6), (4, 2, 0.01), (4, 3, 0.01)]
)
def test_auroc_matches_sklearn(fold_count, classes, tolerance):
    generator, label_space = torch.Generator().manual_seed(0), TensorLabelSpace(classes)
    logits = torch.randn(fold_count, 90, label_space.outputs, generator=generator).squeeze(-1)
    labels, weights = (
        torch.randint(upper_bound, (fold_count, 90), generator=generator).float() for upper_bound in (classes, 4)
    )
    metrics = EpochMetrics(fold_count, label_space)
    for half in (slice(40), slice(40, None)):
        metrics.update(logits[:, half], torch.zeros_like(weights[:, half]), labels[:, half], weights[:, half])
    for auroc, fold_logits, fold_labels, mask in zip(
        metrics.compute_auroc()["auroc"], logits, labels, weights > 0, strict=True
    ):
        probabilities = label_space.compute_probabilities(fold_logits)[mask]
        expected = roc_auc_score(
            fold_labels[mask], probabilities if classes > 2 else probabilities[:, 1], multi_class="ovr"
        )
        assert auroc.item() == pytest.approx(expected, abs=tolerance)
