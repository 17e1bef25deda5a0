"""Conversion of the Python API's per-sample arguments to text."""

from collections.abc import Iterable

import numpy as np

from ..errors import UserError


def format_column(name: str, values: Iterable[object], sample_count: int) -> list[str]:
    """Return the `sample_count` `values` of the argument `name` as strings, or raise `UserError` for another count."""
    column = [_format_value(value) for value in values]
    if len(column) != sample_count:
        raise UserError(f"There are {sample_count} samples, but {name} has {len(column)} values.")
    return column


def _format_value(value: object) -> str:
    """Return `value` as it would appear in a CSV file. A missing value is an empty string."""
    if isinstance(value, np.generic) or hasattr(value, "__dlpack__"):  # a NumPy or torch scalar
        value = str(value) if isinstance(value, np.datetime64) else np.asarray(value).item()
    if value is None or str(value) in ("nan", "NaT", "<NA>"):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
