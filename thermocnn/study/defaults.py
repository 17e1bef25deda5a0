"""Resolving the settings that depend on the model or the device, once and before any data is read."""

from ..config.schema import StudyConfig, TrainingConfig
from ..learning import create_learner

_VALIDATION_FRACTION_FOR_TARGET = 0.2
_TRAINING_FIELDS = TrainingConfig.model_fields.keys() - {"label"}


def apply_model_defaults(config: StudyConfig) -> StudyConfig:
    """Return `config` with each learner's defaults, and with the sequences and validation patients that they need."""
    learners = [create_learner(training) for training in config.training_configs]
    validation = config.cv.validation
    if validation is None:
        validation = max(learner.needs.validation for learner in learners)
    if config.target.is_set:  # the threshold is chosen on validation patients
        validation = validation or _VALIDATION_FRACTION_FOR_TARGET
    full_length = config.data.full_length
    if full_length is None:
        full_length = any(learner.needs.full_length for learner in learners)
    if config.candidates:
        config = config.replace(candidates=[learner.recipe for learner in learners])
    else:
        config = config.replace(**{name: getattr(learners[0].recipe, name) for name in _TRAINING_FIELDS})
    return config.replace(
        cv=config.cv.replace(validation=validation), data=config.data.replace(full_length=full_length)
    )
