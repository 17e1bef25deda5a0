"""`model=auto`: a portfolio of models, from which each training fold selects."""

from . import predictor  # noqa: F401  # registers the architecture "auto"
