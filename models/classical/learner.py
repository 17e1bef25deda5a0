"""The learner for classical models. It loads neither Lightning nor, once the features are cached, torch."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import sklearn
from threadpoolctl import threadpool_limits

from thermocnn.cohort.cohort import Cohort
from thermocnn.config.imports import find_targets
from thermocnn.config.schema import TrainingConfig
from thermocnn.errors import UserError, get_first_line
from thermocnn.features.catalog import FEATURES, compute_feature_matrix
from thermocnn.learning import Epoch, Fitted, Needs, Task, restore_predictor
from thermocnn.runs.folds import TEST, VAL, FoldId, derive_seed
from thermocnn.utils.terminal import console

from .config import ClassicalModelConfig, TrainingSet
from .predictor import Classical

_DEFAULT_GROUP_SIZE = 10  # fitting a fold takes less time than locking it
# The values of trainer settings that have no effect, and so are accepted.
_NO_OP_TRAINER_VALUES = {
    "accelerator": ("auto", "cpu"),
    "devices": (1,),
    "precision": ("auto", "32-true"),
    "num_sanity_val_steps": (0,),
}


class ClassicalLearner:
    """Fits a scikit-learn estimator to fixed features. `config.model` builds a `ClassicalModelConfig`."""

    needs = Needs(torch=False)

    def __init__(self, config: TrainingConfig) -> None:
        _validate_no_network_settings(config)
        self.model_config: ClassicalModelConfig = config.model.build("model")
        if config.trainer.max_epochs:  # accepted, so that one sweep can also include networks
            console.print(f"trainer.max_epochs does not apply to {config.name}, which has no epochs.")
        self.recipe = config.replace(
            augment=None,
            trainer=config.trainer.replace(max_epochs=None, accelerator="cpu", precision="32-true"),
            side_by_side=config.side_by_side or _DEFAULT_GROUP_SIZE,
        )

    def check(self, task: Task) -> None:
        """Fit, save and load the first fold of `task`, and raise `UserError` if any of that fails."""
        feature_matrix, fold = self._get_features(task.cohort), next(iter(task.splits))
        with self._fitting_context(is_validated=False) as recorded_warnings:
            predictor = self._fit_fold(task, fold, feature_matrix).predictor
        for message in dict.fromkeys(get_first_line(warning.message) for warning in recorded_warnings):  # type: ignore[arg-type]
            console.print(f"{self.model_config.title} warns on the first fold: {message}")
        try:
            state = predictor.state()
            restore_predictor(state, allow=[target.partition(".")[0] for target in find_targets(state.arguments)])
        except Exception as error:  # skops raises its own exception types
            raise UserError(f"{self.model_config.title} cannot be saved and loaded: {get_first_line(error)}") from error

    def fit(self, task: Task, on_epoch: Callable[[Epoch], None]) -> list[Fitted]:
        """Return a result for each fold of `task`, and report progress to `on_epoch` after each."""
        feature_matrix, results = self._get_features(task.cohort), []
        with self._fitting_context(is_validated=True):
            for fold in task.splits:
                results.append(self._fit_fold(task, fold, feature_matrix))
                on_epoch(Epoch(1, len(results) / len(task.splits), {}))
        return results

    def _get_features(self, cohort: Cohort) -> np.ndarray:
        """Return the [samples, D] features of `cohort`, computed once."""
        names = self.model_config.features
        for name in names:
            if FEATURES[name].needs_sequences and cohort.preprocessing.kind != "sequences":
                raise UserError(f"model.features: {name} is computed over time, so it needs data.kind=sequences.")
        if (key := ("features", *names)) not in cohort.derived:
            cohort.derived[key] = compute_feature_matrix(cohort.samples, names, cohort.window)
        return cohort.derived[key]

    @contextmanager
    def _fitting_context(self, is_validated: bool) -> Iterator[list[warnings.WarningMessage]]:
        """Limit threads, convert errors to `UserError`, and yield the list that records the estimator's warnings.

        `is_validated` skips scikit-learn's validation, which `check` has run and hundreds of fits need not repeat.
        """
        with (
            threadpool_limits(1),
            sklearn.config_context(
                assume_finite=is_validated, skip_parameter_validation=is_validated and not self.model_config.tune
            ),
            warnings.catch_warnings(record=True) as recorded_warnings,
        ):
            warnings.simplefilter("always")
            try:
                yield recorded_warnings
            except UserError:
                raise
            except (ValueError, TypeError, AttributeError, np.linalg.LinAlgError) as error:
                raise UserError(
                    f"model.estimator: {self.model_config.title} cannot be fitted: {get_first_line(error)}"
                ) from error

    def _fit_fold(self, task: Task, fold: FoldId, feature_matrix: np.ndarray) -> Fitted:
        cohort, weights = task.cohort, task.weights[fold]
        training = TrainingSet(feature_matrix, cohort.labels, weights, cohort.patients).select_samples(weights > 0)
        if missing_labels := set(range(len(cohort.class_names))) - set(training.labels):
            raise UserError(f"A training fold has no patient of the class {cohort.class_names[missing_labels.pop()]}.")
        classifier = self.model_config.fit(training, derive_seed(task.seed, *fold))
        scores, is_scored = (
            np.full((len(feature_matrix), len(cohort.class_names)), np.nan),
            np.isin(task.splits[fold], (VAL, TEST)),
        )
        if is_scored.any():
            scores[is_scored] = classifier.predict_proba(feature_matrix[is_scored])
        predictor = Classical(self.model_config.features, cohort.window, classifier)
        class_weights = self.model_config.compute_class_weights(classifier, training)
        return Fitted(
            predictor, scores, self._format_methods(cohort, feature_matrix.shape[1]), class_weights=class_weights
        )

    def _format_methods(self, cohort: Cohort, feature_count: int) -> str:
        features = [FEATURES[name] for name in self.model_config.features]
        titles = " and ".join(feature.title for feature in features)
        sentences = [
            f"A classifier, {self.model_config.title}, was fitted to {feature_count} features of the region: {titles}."
        ]
        if cohort.preprocessing.kind == "sequences" and not all(feature.needs_sequences for feature in features):
            sentences.append("Features of single frames were averaged over each sequence.")
        if self.model_config.standardise:
            sentences.append("They were standardised on the training fold.")
        inner_folds_text = f"in up to {self.model_config.inner_folds} folds by patient within the training fold"
        if self.model_config.tune:
            sentences.append(
                f"The values of {' and '.join(self.model_config.tune)} were chosen by AUC {inner_folds_text}."
            )
        if self.model_config.calibrates:
            sentences.append(f"Scores were calibrated by Platt's method {inner_folds_text}.")
        return " ".join(sentences)


def _validate_no_network_settings(config: TrainingConfig) -> None:
    unsupported = [
        f"trainer.{key}"
        for key, value in config.trainer.arguments.items()
        if key != "max_epochs"
        and value not in _NO_OP_TRAINER_VALUES.get(key, ())
        and value is not None
        and value is not False
    ]
    if config.augment not in ("auto", None):
        unsupported.append("augment")
    if config.datamodule.batch_size:
        unsupported.append("datamodule.batch_size")
    if unsupported:
        raise UserError(
            f"{', '.join(unsupported)} would have no effect: {config.name} fits a scikit-learn estimator to fixed "
            "features."
        )
