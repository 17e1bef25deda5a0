"""The tensor operations of a `LabelSpace`: from logits to probabilities, losses and predictions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from thermocnn.runs.label_space import LabelSpace


class TensorLabelSpace(LabelSpace):
    """A `LabelSpace` for torch tensors, kept apart so that analysis and reports import no torch.

    Logits are [N], for the positive of two classes, or [N, classes]. Labels are [N] class indices.
    """

    def to_logits(self, outputs: Tensor) -> Tensor:
        """Return the logits, given the last layer's `outputs` [N, outputs]."""
        return outputs[:, 0] if self.outputs == 1 else outputs

    def compute_probabilities(self, logits: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """Return [N, classes] probabilities in `dtype`. Float64 keeps confident scores from saturating at 1."""
        if logits.dim() == 2:
            return logits.to(dtype).softmax(1)
        # Unlike 1 − p, the first column still ranks the samples where p rounds to 1.
        return torch.stack([(-logits.to(dtype)).sigmoid(), logits.to(dtype).sigmoid()], 1)

    def cast_targets(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return `labels` in the dtype that PyTorch's losses require for `logits`."""
        return labels.to(logits.dtype) if logits.dim() == 1 else labels.long()

    def compute_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the [N] cross-entropies of `logits` for `labels`."""
        loss = F.binary_cross_entropy_with_logits if logits.dim() == 1 else F.cross_entropy
        return loss(logits, self.cast_targets(logits, labels), reduction="none")

    def is_correct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return an [N] mask of the rows whose most probable class is the label."""
        return (logits >= 0 if logits.dim() == 1 else logits.argmax(1)) == labels

    def fuse_exams(self, logits: Tensor, exam_indices: Tensor, mask: Tensor) -> Tensor:
        """Replace each row's logits with the log of the mean odds over its exam.

        A lesion that only one view shows is not averaged away, and the number of views does not raise the score.

        Args:
            logits: [N] or [N, classes]; the result has the same shape.
            exam_indices: [N]. Rows with equal values belong to one exam.
            mask: [N], False for padding rows.
        """
        same_exam = (exam_indices[:, None] == exam_indices) & mask
        log_weights = (same_exam / same_exam.sum(1, keepdim=True)).log().to(logits.dtype)
        if logits.dim() == 1:
            return (log_weights + logits).logsumexp(1)
        return (log_weights[..., None] + (logits - logits[:, :1])).logsumexp(1)

    def compute_attribution_target(self, logits: Tensor) -> Tensor:
        """Return the [N] values to attribute: the logit of the positive class, or of the most probable class."""
        if logits.dim() == 1:
            return logits
        if self.classes == 2:
            return logits[:, 1] - logits[:, 0]
        return logits.amax(1) - logits.mean(1)
