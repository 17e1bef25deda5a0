"""The number of model outputs, and the decision rule from scores to predicted labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MAX_BALANCED_RATIO = 1.1  # of the largest to the smallest class count


@dataclass(frozen=True)
class LabelSpace:
    """A binary model has one output, the logit of the positive class. A multiclass model has one per class."""

    classes: int = 2

    @property
    def outputs(self) -> int:
        return 1 if self.classes == 2 else self.classes

    def get_score_columns(self, names: Sequence[str]) -> dict[str, int]:
        """Map the name of each score column in a CSV file to its label. `names` are the class names."""
        return {"score": 1} if self.classes == 2 else {f"score_{name}": label for label, name in enumerate(names)}

    def compute_priors(self, counts: np.ndarray) -> list[float]:
        """Return the class priors for the training patient `counts` [classes]; uniform if they are nearly equal."""
        # Even with balanced classes, the counts in a fold differ slightly.
        if counts.max() <= max(counts.min() + 1, counts.min() * _MAX_BALANCED_RATIO):
            counts = np.ones(self.classes)
        return (counts / counts.sum()).tolist()

    def predict_labels(self, scores: np.ndarray, priors: np.ndarray) -> np.ndarray:
        """Return the labels [...] with the highest ratio of `scores` to `priors`, which are both [..., classes].

        A model learns the class frequencies, so a threshold of 0.5 would rarely predict a rare class. Dividing by the
        priors maximizes balanced accuracy. With two classes, this is a threshold at the positive class's prior.
        """
        if self.classes == 2:
            return (scores[..., 1] >= priors[..., 1]).astype(int)
        return np.nan_to_num(scores / np.maximum(priors, 1e-12)).argmax(-1)
