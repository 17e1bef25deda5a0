"""The stored outcome of selecting among the members of a portfolio in one fold."""

from ..config.types import Settings


class MemberResult(Settings):
    """How one member of `model=auto` fared in one training fold."""

    weight: float = 0.0  # in the fold's ensemble; 0 if it was dropped or unavailable
    inner_auc: float | None = None  # the patient-level AUC over the inner folds; None if it was unavailable
    size: int = 0  # the side length of its input in pixels; 0 if it was unavailable
    methods: str = ""  # a description of its training, if it was selected
    unavailable_reason: str | None = None  # the error that its check raised
