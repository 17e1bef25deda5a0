"""The base types of all results."""

import math
from typing import Any

from pydantic import BaseModel, ConfigDict


class ResultModel(BaseModel):
    """An immutable part of metrics.json. Its fields are the JSON keys, in order. None means undefined."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, ser_json_inf_nan="constants", defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation, which omits optional fields that were never set."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


class MetricEstimate(ResultModel):
    """The mean and SD of a metric over repeats, with its confidence interval if it was bootstrapped."""

    mean: float | None
    sd: float | None
    repeats: int  # the number of repeats in which the metric is defined
    low: float | None = None
    high: float | None = None


def finite_or_none(value: float) -> float | None:
    """Return `value` as a Python float, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None
