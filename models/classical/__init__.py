"""Fixed features with a scikit-learn estimator."""

from . import predictor  # noqa: F401  # registers the architecture "classical"
