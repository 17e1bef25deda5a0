"""A fitted classical model: fixed features, a scaling, a scikit-learn estimator and a calibration."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator

from thermocnn.cohort.samples import PreprocessedSample
from thermocnn.errors import UserError, get_first_line
from thermocnn.features.catalog import FEATURES, compute_feature_matrix
from thermocnn.learning import register
from thermocnn.runs.records import State

from .serialization import dump_estimator, load_estimator, walk_objects

_MIN_PROBABILITY = 1e-300
_TRAINING_DATA_ATTRIBUTES = ("support_vectors_", "_fit_X", "X_train_", "X_")  # attributes that hold training samples


@dataclass(frozen=True)
class Classifier:
    """A fitted estimator with its feature scaling and calibration."""

    scaling: np.ndarray  # [2, D]: the mean and the scale of each feature
    estimator: BaseEstimator
    calibration: np.ndarray  # the slope and each class's bias; empty to use the estimator's `predict_proba`

    def predict_proba(self, feature_matrix: np.ndarray) -> np.ndarray:
        """Map `feature_matrix` [N, D] to [N, classes] probabilities."""
        scaled = (feature_matrix - self.scaling[0]) / self.scaling[1]
        if not len(self.calibration):
            return self.estimator.predict_proba(scaled)
        return softmax(self.calibration[0] * compute_margins(self.estimator, scaled) + self.calibration[1:], 1)


def compute_margins(estimator: BaseEstimator, feature_matrix: np.ndarray) -> np.ndarray:
    """Return the [N, classes] decision values of `estimator`, or else its compressed log probabilities."""
    if hasattr(estimator, "decision_function"):
        values = estimator.decision_function(feature_matrix)
        return np.stack([-values, values], 1) / 2 if values.ndim == 1 else values
    log_probs = np.log(np.maximum(estimator.predict_proba(feature_matrix), _MIN_PROBABILITY))
    return np.arcsinh(log_probs - log_probs.mean(1, keepdims=True))  # compresses naive Bayes odds of up to 10¹⁰⁰


@register("classical")
@dataclass(frozen=True)
class Classical:
    """The predictor of a classical model: the names of its features, their window in °C, and the classifier."""

    features: list[str]
    window: tuple[float, float]
    classifier: Classifier

    def predict(self, samples: Sequence[PreprocessedSample]) -> np.ndarray:
        """Return the [len(samples), classes] probabilities."""
        return self.classifier.predict_proba(compute_feature_matrix(samples, self.features, self.window))

    @property
    def holds_samples(self) -> bool:
        """Whether the estimator retains feature vectors of training samples, such as support vectors."""
        objects = walk_objects(self.classifier.estimator, set())
        return any(hasattr(nested, name) for nested in objects for name in _TRAINING_DATA_ATTRIBUTES)

    def state(self) -> State:
        """Return the arguments and arrays to store, with the estimator serialized by skops."""
        content, custom_types = dump_estimator(self.classifier.estimator)
        arguments = {"features": self.features, "window": list(self.window), "own_types": custom_types}
        arrays = {"scaling": self.classifier.scaling, "calibration": self.classifier.calibration, "estimator": content}
        return State("classical", arguments, arrays)

    @classmethod
    def restore(cls, state: State) -> Classical:
        """Rebuild the predictor from `state`. Raises `UserError` if the estimator is corrupt or not trusted."""
        try:
            features, (low, high) = state.arguments["features"], state.arguments["window"]
            if unknown := set(features) - set(FEATURES):
                raise ValueError(f"unknown feature {unknown.pop()}")
            estimator = load_estimator(state.own["estimator"], state.arguments["own_types"])
            return cls(features, (low, high), Classifier(state.own["scaling"], estimator, state.own["calibration"]))
        except Exception as error:  # skops and each estimator raise their own exception types
            raise UserError(f"The run's estimator cannot be loaded: {get_first_line(error)}") from error
