"""Typed covariate columns, and the distances used to match their values."""

import datetime
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import UserError, format_truncated_list
from ..utils.text import normalize_name
from .entries import Entry
from .value_parsing import AmbiguousDateError, ColumnKind, parse_column

_PARTITION_NAME = re.compile(r"(train|test|val)(ing|id|idation)?([ _-]?(set|data))?", re.IGNORECASE)
_DATE_WINDOW = 90.0  # days
_WINDOW_STD_FRACTION = 0.25  # fraction of a numeric covariate's standard deviation


@dataclass(frozen=True)
class Column:
    """One covariate of N samples: dates, numbers or categories."""

    kind: ColumnKind
    values: np.ndarray  # [N]: a date ordinal, a number or an index into `levels`; NaN if missing
    levels: tuple[str, ...] = ()

    @classmethod
    def parse(cls, texts: Sequence[str]) -> Column:
        """Infer the type of N strings `texts` and parse them. Invalid dates and numbers become NaN."""
        try:
            kind, texts = parse_column(texts)
        except AmbiguousDateError:  # `build_cohort` rejects these, but a stored run may contain them
            kind = "category"
        if kind == "date":
            return cls(
                kind,
                np.array([datetime.date.fromisoformat(text).toordinal() if text else np.nan for text in texts], float),
            )
        if kind == "number":
            return cls(kind, np.array([text or "nan" for text in texts], float))
        spellings = {text.casefold(): text for text in texts if text}
        level_indices = {name: index for index, name in enumerate(sorted(spellings))}
        values = np.array([level_indices.get(text.casefold(), np.nan) for text in texts], float)
        return cls("category", values, tuple(spellings[name] for name in level_indices))

    @property
    def is_constant(self) -> bool:
        """Whether the column has at most one distinct value. Missing counts as a value."""
        return len(np.unique(self.values)) <= 1

    @property
    def default_window(self) -> float:
        """The default matching caliper: the maximum difference between two matched values."""
        if self.kind != "number":
            return _DATE_WINDOW if self.kind == "date" else 0.0
        window = float(f"{_WINDOW_STD_FRACTION * np.nanstd(self.values):.2g}")
        return window if np.nan_to_num(self.values % 1).any() else math.floor(window)

    def compute_distances(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Compute pairwise absolute differences.

        Args:
            rows: Sample indices, shape [R].
            columns: Sample indices, shape [C].

        Returns:
            Shape [R, C]. Infinite for different categories and for missing values.
        """
        differences = abs(self.values[rows, None] - self.values[columns])
        return np.where(np.isnan(differences) | ((differences > 0) & (self.kind == "category")), np.inf, differences)

    def select_rows(self, indices: np.ndarray) -> Column:
        """Return the rows selected by `indices`, an index array or a boolean mask of shape [N]."""
        return Column(self.kind, self.values[indices], self.levels)

    def aggregate_by_group(self, groups: np.ndarray) -> Column:
        """Aggregate the values by group, ignoring missing ones.

        Args:
            groups: The group index of each sample, shape [N], in the range [0, G).

        Returns:
            A column of shape [G] with each group's mean, or its category (NaN if it has several).
        """
        is_valid = ~np.isnan(self.values)
        count, total = (
            np.bincount(groups[is_valid], weights[is_valid], groups.max() + 1) for weights in (is_valid, self.values)
        )
        means = total / np.where(count > 0, count, np.nan)
        if self.kind == "category":
            means[groups[is_valid & (self.values != means[groups])]] = np.nan
        return Column(self.kind, means, self.levels)

    def format_value(self, value: float) -> str:
        """Format one element of `values` as an ISO date, a number or a category name."""
        if self.kind == "date":
            return datetime.date.fromordinal(round(value)).isoformat()
        return self.levels[int(value)] if self.kind == "category" else f"{value:g}"


def parse_covariate(entries: Sequence[Entry], name: str, setting: str) -> Column:
    """Parse one covariate of `entries`.

    Args:
        entries: N entries.
        name: The covariate's name.
        setting: The config key that requested it, for the error message.

    Returns:
        A column of shape [N].

    Raises:
        UserError: If no entry has the covariate.
    """
    available = sorted({key for entry in entries for key in entry.covariates})
    if (column := find_column_name(name, available)) is None:
        hint = (
            f"The covariates are: {format_truncated_list(available)}"
            if available
            else "There is none; add them with data.covariates=TABLE"
        )
        raise UserError(f"{setting}={name} is not a covariate of this data. {hint}.")
    return Column.parse([entry.covariates.get(column, "") for entry in entries])


def find_column_name(name: str, available: Collection[str]) -> str | None:
    """Return the normalized name in `available` that equals `name`, or else the only one that adds a unit to it.

    `age` finds `age(years)`. The result is None if there is no such column, or several.
    """
    if (requested := normalize_name(name)) in available:
        return requested
    matches = [column for column in available if re.split(r"[(\[]", column)[0] == requested]
    return matches[0] if len(matches) == 1 else None


def parse_partition_name(name: str) -> str | None:
    """Return `train`, `val` or `test` if `name` is a conventional name of that partition, and otherwise None."""
    match = _PARTITION_NAME.fullmatch(name)
    return match[1].lower() if match else None
