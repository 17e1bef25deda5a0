"""Small classifiers of feature vectors, stacked so that many folds train at once."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import expit
from thermocnn.datamodules.extraction import compute_standardization
from torch import Tensor, nn

from thermocnn.analysis.logistic import fit_logistic_regression

from ..priors import fit_logit_shift


class StackedMLP(nn.Module):
    """Map features [folds, N, feature_count] to logits [folds, N], or [folds, N, outputs].

    The folds share no parameters, so training them together equals training them separately.

    Args:
        feature_count: The length of a feature vector.
        hidden: The width of the hidden layer; 0 gives a linear model.
        seeds: The seed of each fold's initial weights.
        outputs: The number of logits for each sample.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, feature_count: int, hidden: int, seeds: Sequence[int], outputs: int = 1) -> None:
        super().__init__()
        self.hidden, self.outputs = hidden, outputs
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        sizes = [(feature_count, hidden), (hidden, outputs)] if hidden else [(feature_count, outputs)]
        self.weights = nn.ParameterList(
            torch.stack([torch.empty(size).uniform_(-1, 1, generator=generator) for generator in generators])
            * (size[0] ** -0.5 if hidden else 0)
            for size in sizes
        )
        self.biases = nn.ParameterList(torch.zeros(len(seeds), 1, width) for _, width in sizes)
        self.register_buffer("mean", torch.zeros(len(seeds), 1, feature_count, dtype=torch.float64))
        self.register_buffer("scale", torch.ones_like(self.mean))

    def forward(self, features: Tensor) -> Tensor:
        return self.forward_standardized((features - self.mean) / self.scale)

    def forward_standardized(self, x: Tensor) -> Tensor:
        """As `forward`, for features `x` that are already standardized."""
        x = x.to(self.weights[0].dtype)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, x.tanh() if layer else x, weight)
        return x[..., 0] if self.outputs == 1 else x

    def fit_standardization(self, features: Tensor) -> None:
        """Standardize the inputs of all folds with the statistics of `features` [N, feature_count]."""
        self.mean[:], self.scale[:] = compute_standardization(features)

    @torch.no_grad()
    def fit_linear(self, x: Tensor, labels: Tensor, weights: Tensor, penalty: float) -> None:
        """Set each fold's weights to the solution of a ridge logistic regression, with a calibrated intercept.

        Args:
            x: Standardized features [folds, N, feature_count].
            labels: [folds, N].
            weights: Sample weights [folds, N].
            penalty: The strength of the L2 penalty.
        """
        for fold_index, tensors in enumerate(zip(x, labels, weights, strict=True)):
            features, targets, sample_weights = (tensor.cpu().double().numpy() for tensor in tensors)
            if self.outputs == 1:
                coefficients = fit_logistic_regression(features, targets, sample_weights[None], penalty)
                coefficients[0, -1] += _fit_intercept_shift(features, targets, sample_weights, penalty, coefficients[0])
            else:
                coefficients = _fit_multinomial(features, targets, sample_weights, penalty)
            self.weights[0][fold_index], self.biases[0][fold_index] = torch.from_numpy(coefficients.T).split(
                [x.shape[-1], 1]
            )

    def select_fold(self, fold_index: int) -> StackedMLP:
        """Return a `StackedMLP` of the one fold at `fold_index`, which shares its tensors with this one."""
        selected = StackedMLP(self.mean.shape[-1], self.hidden, [0], self.outputs)
        selected.load_state_dict(
            {name: tensor[fold_index : fold_index + 1] for name, tensor in self.state_dict().items()}, assign=True
        )
        return selected


def _fit_intercept_shift(
    x: np.ndarray, labels: np.ndarray, weights: np.ndarray, penalty: float, coefficients: np.ndarray
) -> float:
    """Return the shift of a binary model's intercept that calibrates its leave-one-out logits.

    With more features than samples, new samples score towards the class that has more training images, whatever the
    weights. One Newton step from `coefficients` [feature_count + 1] approximates leaving out each sample.
    """
    x = np.column_stack([x, np.ones(len(x))])
    logits = x @ coefficients
    probabilities = expit(logits)
    curvatures = weights * probabilities * (1 - probabilities)
    hessian = x.T * curvatures @ x + np.diag(np.append(np.full(x.shape[1] - 1, penalty), 1e-9))
    leverages = (x.T * np.linalg.solve(hessian, x.T)).sum(0)
    logits += weights * (probabilities - labels) * leverages / np.maximum(1 - curvatures * leverages, 1e-9)
    return fit_logit_shift(logits, labels, weights, np.bincount(labels.astype(int), weights, 2) / weights.sum())[0]


def _fit_multinomial(x: np.ndarray, labels: np.ndarray, weights: np.ndarray, penalty: float) -> np.ndarray:
    """Return the coefficients [classes, feature_count + 1], with the intercept last."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(alpha=penalty, max_iter=1000).fit(x, labels, sample_weight=weights)
    return np.column_stack([model.coef_, model.intercept_])
