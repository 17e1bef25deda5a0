"""The settings of a classical model, and the fitting, tuning and calibration of one fold's classifier."""

import copy
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import has_fit_parameter

from thermocnn.analysis.metrics import compute_auc
from thermocnn.config.types import Settings
from thermocnn.errors import UserError
from thermocnn.features.catalog import FEATURES
from thermocnn.runs.folds import TEST, TRAIN, compute_patient_strata, generate_stratified_roles
from thermocnn.study.balance import resample_by_weight

from .predictor import Classifier, compute_margins

InnerSplits = list[tuple[np.ndarray, np.ndarray]]  # the training and validation indices of each inner fold

_SLOPE_BOUNDS = (0.1, 10.0)  # of a calibration, per SD of the margins; positive, so that the ranking is kept
_AsList = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class TrainingSet(NamedTuple):
    """A fold's training samples: `feature_matrix` is [N, D], and the other arrays are [N]."""

    feature_matrix: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    patients: np.ndarray

    def select_samples(self, indices: np.ndarray) -> TrainingSet:
        """Return the samples at `indices`, which may be a boolean mask."""
        return TrainingSet(*(array[indices] for array in self))


class ClassicalModelConfig(Settings):
    """The `model` settings of `model=classical`."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    features: Annotated[list[str], _AsList, Field(min_length=1)]
    estimator: BaseEstimator
    standardise: bool = True
    tune: dict[str, Annotated[list[Any], _AsList, Field(min_length=1)]] | None = None
    calibrate: Literal["auto", True, False] = "auto"
    inner_folds: Annotated[int, Field(ge=2)] = 3

    @field_validator("features")
    @classmethod
    def _validate_features(cls, names: list[str]) -> list[str]:
        if not set(names) <= set(FEATURES) or len(set(names)) < len(names):
            raise ValueError(f"expected unique names from {', '.join(FEATURES)}")
        return names

    @model_validator(mode="after")
    def _validate_estimator(self) -> ClassicalModelConfig:
        if not is_classifier(self.estimator):
            raise ValueError(f"model.estimator: {self.title} is not a classifier.")
        if unknown := set(self.tune or ()) - set(self.estimator.get_params()):
            raise ValueError(f"model.tune: {self.title} has no parameter {unknown.pop()}.")
        for estimator in self._create_candidates(seed=0):
            _validate_inner_splits(estimator)
            if not (hasattr(estimator, "predict_proba") or self.calibrates):
                raise ValueError(f"model.calibrate=false: {self.title} has no predict_proba.")
            if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
                raise ValueError(f"model.estimator: {self.title} has no predict_proba or decision_function.")
        return self

    @property
    def title(self) -> str:
        return type(self.estimator).__name__

    @property
    def calibrates(self) -> bool:
        """Whether scores are calibrated. "auto" calibrates all but a logistic regression, which needs none."""
        return not isinstance(self.estimator, LogisticRegression) if self.calibrate == "auto" else self.calibrate

    def fit(self, training: TrainingSet, seed: int) -> Classifier:
        """Standardize, tune, fit and calibrate on `training`. `seed` sets the inner folds and any `random_state`."""
        scaling = np.stack([np.zeros(training.feature_matrix.shape[1]), np.ones(training.feature_matrix.shape[1])])
        if self.standardise:
            scaler = StandardScaler().fit(training.feature_matrix)
            scaling = np.stack([scaler.mean_, scaler.scale_])
        training = training._replace(feature_matrix=(training.feature_matrix - scaling[0]) / scaling[1])
        candidates, best_index, calibration = self._create_candidates(seed), 0, np.empty(0)
        # Not GridSearchCV and CalibratedClassifierCV: they would change the predictions, and nesting them would split
        # by patient and refit a second time. Here one set of out-of-fold margins serves both tuning and calibration.
        if self.calibrates or len(candidates) > 1:
            splits = _split_by_patient(training, self.inner_folds, seed)
            margins = [self._cross_val_margins(estimator, training, splits, seed) for estimator in candidates]
            if len(candidates) > 1:
                best_index = int(np.argmax([_compute_macro_auc(values, training.labels) for values in margins]))
            if self.calibrates:
                calibration = _fit_calibration(margins[best_index], training)
        return Classifier(scaling, self._fit_estimator(candidates[best_index], training, seed), calibration)

    def compute_class_weights(self, classifier: Classifier, training: TrainingSet) -> list[float] | None:
        """Return the weight that `classifier` gives each class of `training`; None if calibrated or all are 1."""
        if self.calibrates:
            return None
        classes, weights = np.unique(training.labels), np.ones(training.labels.max() + 1)
        for key, value in classifier.estimator.get_params().items():  # including those of nested estimators
            if (name := key.rpartition("__")[2]) == "class_weight" and value is not None:
                rule = "balanced" if isinstance(value, str) else value
                weights *= compute_class_weight(rule, classes=classes, y=training.labels)
            elif name in ("priors", "class_prior") and value is not None:
                weights *= np.array(value) / np.bincount(training.labels, training.weights) * training.weights.sum()
        return None if (weights == 1).all() else weights.tolist()

    def _create_candidates(self, seed: int) -> list[BaseEstimator]:
        candidates = [clone(self.estimator).set_params(**parameters) for parameters in ParameterGrid(self.tune or {})]
        return [_apply_defaults(estimator, seed) for estimator in candidates]

    def _fit_estimator(self, estimator: BaseEstimator, training: TrainingSet, seed: int) -> BaseEstimator:
        estimator = copy.deepcopy(estimator)  # it is unfitted, and `clone` takes as long as a small fit
        if hasattr(estimator, "cv"):
            estimator.set_params(cv=_split_by_patient(training, estimator.cv or self.inner_folds, seed))
        if (training.weights == 1).all():
            return estimator.fit(training.feature_matrix, training.labels)
        if not has_fit_parameter(estimator, "sample_weight"):
            indices = resample_by_weight(training.weights, np.random.default_rng(seed))
            return estimator.fit(training.feature_matrix[indices], training.labels[indices])
        return estimator.fit(training.feature_matrix, training.labels, sample_weight=training.weights)

    def _cross_val_margins(
        self, estimator: BaseEstimator, training: TrainingSet, splits: InnerSplits, seed: int
    ) -> np.ndarray:
        """Return the [N, classes] margins of each sample from the inner fold that did not train on it."""
        margins = np.empty((len(training.feature_matrix), training.labels.max() + 1))
        for train_indices, validation_indices in splits:
            margins[validation_indices] = compute_margins(
                self._fit_estimator(estimator, training.select_samples(train_indices), seed),
                training.feature_matrix[validation_indices],
            )
        return margins


def _apply_defaults(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Seed `estimator`, and replace the parameter values that would leak patients or prevent loading."""
    replacements = {
        ("random_state", None): seed,
        ("early_stopping", "auto"): False,  # it would split by image, not by patient
    }
    changes: dict[str, object] = {}
    for key, value in estimator.get_params().items():
        if isinstance(value, str | None) and (parameter := (key.rpartition("__")[2], value)) in replacements:
            changes[key] = replacements[parameter]
    estimators = {"": estimator} | {f"{key}__": value for key, value in estimator.get_params().items()}
    # Brute force finds the same neighbors as a k-d or ball tree, which skops does not trust.
    for prefix, nested in estimators.items():
        if hasattr(nested, "algorithm") and (hasattr(nested, "kneighbors") or hasattr(nested, "radius_neighbors")):
            changes[f"{prefix}algorithm"] = "brute"
    return estimator.set_params(**changes)


def _validate_inner_splits(estimator: BaseEstimator) -> None:
    """Raise `ValueError` if `estimator` splits by sample. Only a top-level `cv` can be replaced by patient folds."""
    settings = estimator.get_params()
    for key, value in settings.items():
        name = key.rpartition("__")[2]
        stops_early = name == "n_iter_no_change" and key.removesuffix(name) + "early_stopping" not in settings
        if (
            (name == "cv" and not (key == "cv" and isinstance(value, int | None)))
            or (name in ("early_stopping", "probability") and value is True)
            or (stops_early and value is not None)
        ):
            raise ValueError(
                f"model.estimator: {key}={value} would split the training fold by image, with a patient on both "
                "sides. model.tune and model.calibrate split it by patient."
            )
        if name == "decision_function_shape" and value == "ovo":
            raise ValueError(f"model.estimator: {key}=ovo gives no score for each class. Use ovr.")


def _split_by_patient(training: TrainingSet, fold_count: int, seed: int) -> InnerSplits:
    """Return `fold_count` stratified splits by patient, or fewer if a class has fewer patients."""
    strata, patient_indices = compute_patient_strata(training.patients, training.labels)
    fold_count = min(fold_count, int(np.unique(strata, return_counts=True)[1].min()))
    fold_roles = (
        [roles[patient_indices] for roles in generate_stratified_roles(strata, fold_count, seed)]
        if fold_count > 1
        else []
    )
    if not fold_roles or any(set(training.labels[roles == TRAIN]) != set(training.labels) for roles in fold_roles):
        raise UserError(
            "A training fold has too few patients of one class for the inner folds of tuning and calibration. "
            "Raise cv.folds, or use model=classical with its logistic regression."
        )
    return [(np.flatnonzero(roles == TRAIN), np.flatnonzero(roles == TEST)) for roles in fold_roles]


def _compute_macro_auc(margins: np.ndarray, labels: np.ndarray) -> float:
    """Return the macro-averaged one-vs-rest AUC of `margins` [N, classes]."""
    return float(
        np.mean([compute_auc(labels == label, scores) for label, scores in enumerate(log_softmax(margins, 1).T)])
    )


def _fit_calibration(margins: np.ndarray, training: TrainingSet) -> np.ndarray:
    """Fit multiclass Platt scaling to `margins` [N, classes], and return the slope and each class's bias."""
    class_count = margins.shape[1]
    std = 2 * (margins - margins.mean(1, keepdims=True)).std(0).mean() or 1.0
    scaled, weights = margins / std, training.weights[:, None] / training.weights.sum()
    # Platt's smoothed targets preserve the class priors only if the counts are proportional to the class weights.
    counts = np.bincount(training.labels, weights[:, 0])[training.labels, None] * len(set(training.patients))
    smoothed_target = (counts + 1) / (counts + 2)
    targets = np.where(
        np.eye(class_count, dtype=bool)[training.labels], smoothed_target, (1 - smoothed_target) / (class_count - 1)
    )

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(parameters[0] * scaled + parameters[1:], 1)
        errors = weights * (np.exp(log_probabilities) - targets)
        return -(weights * targets * log_probabilities).sum(), np.array([(errors * scaled).sum(), *errors.sum(0)])

    initial, bounds = np.array([1.0, *-scaled.mean(0)]), [_SLOPE_BOUNDS, *[(None, None)] * class_count]
    slope, *biases = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds).x
    return np.array([slope / std, *biases])
