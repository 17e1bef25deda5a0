"""manifest.csv: one row per file found, which the user can edit and pass back with `data=table`."""

import contextlib
import csv
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ValidationError

from ..config.types import Settings
from ..errors import UserError
from ..utils.files import write_atomically
from .entries import Entry, Exclusion, Listing

MANIFEST_NAME = "manifest.csv"

_LEADING_COLUMNS = ("path", "patient", "label", "side", "include", "reason")
_REGION_COLUMNS = ("frame", "mask", "crop", "half", "scale")  # written only if a sample uses them
_TRAILING_COLUMNS = ("sample", "stage", "settings")
_RESERVED_COLUMNS = {*_LEADING_COLUMNS, *_REGION_COLUMNS, *_TRAILING_COLUMNS, "x0", "xmin", "cropleft"}
_COVARIATE_SUFFIX = "covariate"  # of a covariate that is named like a reserved column
# Spreadsheets turn such text into a formula, a number, a date or a Boolean, unless an apostrophe precedes it.
_CONVERTIBLE_TEXT = re.compile(
    r"""[=+\-@'"#.\d]|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d+$""", re.IGNORECASE
)
_INTEGER, _NUMBER = re.compile(r"0|[1-9]\d{0,10}"), re.compile(r"-?(0|[1-9]\d{0,10})(\.\d+)?")


class ManifestSettings(Settings):
    """The `data` settings that a manifest supplies unless the user sets them. They are JSON in its first row."""

    merge_ids: bool | None = None
    duplicates: bool | Literal["report"] | None = None
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    window: tuple[float, float] | None = None


class Manifest(NamedTuple):
    """The included samples with all their files, and everything else that was found."""

    included: list[Entry]
    excluded: list[Exclusion]
    settings: ManifestSettings

    @classmethod
    def from_listing(cls, listing: Listing, included: list[Entry], settings: ManifestSettings) -> Manifest:
        """Return the manifest of the samples `included`, and of the exclusions and ignored files of `listing`."""
        excluded = [
            exclusion._replace(entry=exclusion.entry or Entry("", "", "", (listing.root / exclusion.sample,)))
            for exclusion in (*listing.excluded, *listing.ignored)
        ]
        return cls(included, excluded, settings)

    def to_csv(self) -> bytes:
        """Return the contents of manifest.csv, with a byte-order mark, without which Excel misreads UTF-8."""
        rows = [row for entry in self.included for row in _create_rows(entry, {"include": "yes"})]
        for exclusion in self.excluded:
            status = {"include": "no", "reason": exclusion.reason, "stage": exclusion.stage}
            rows += _create_rows(exclusion.entry or Entry(exclusion.sample, "", ""), status)
        rows.sort(key=lambda row: row["sample"] or row["path"])
        rows[0]["settings"] = self.settings.model_dump_json(exclude_defaults=True)
        used_columns = {name for row in rows for name, value in row.items() if value}
        covariates = sorted(used_columns - _RESERVED_COLUMNS)
        header = [*_LEADING_COLUMNS, *covariates, *filter(used_columns.__contains__, _REGION_COLUMNS)]
        header += _TRAILING_COLUMNS
        safe_patterns = [_NUMBER if name in covariates else _INTEGER for name in header]
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(_escape_text(name, _INTEGER) for name in header)
        writer.writerows(
            [_escape_text(row.get(name, ""), pattern) for name, pattern in zip(header, safe_patterns, strict=True)]
            for row in rows
        )
        return text.getvalue().encode("utf-8-sig", errors="replace")

    def write(self, path: Path, source_path: Path | None = None) -> None:
        """Write the manifest to `path`, without losing the user's edits to an existing file.

        An edited file is renamed, unless it is `source_path`, the table that was read, which is left as it is.
        """
        checksum_path = path.with_name(f".{path.name}.sha256")
        if path.exists():
            if source_path and source_path.exists() and path.samefile(source_path):
                return
            checksum = hashlib.sha256(path.read_bytes()).hexdigest()
            if not checksum_path.exists() or checksum_path.read_text() != checksum:
                path.replace(path.with_stem(f"{path.stem}-edited-{checksum[:8]}"))
        content = self.to_csv()
        if not path.exists() or path.read_bytes() != content:  # Windows cannot replace a file that is open in Excel
            write_atomically(path, content)
            write_atomically(checksum_path, hashlib.sha256(content).hexdigest())


def _create_rows(entry: Entry, status: Mapping[str, str]) -> Iterator[dict[str, str]]:
    common = {
        **{name + _COVARIATE_SUFFIX * (name in _RESERVED_COLUMNS): value for name, value in entry.covariates.items()},
        **status,
        "patient": entry.patient,
        "label": entry.class_name,
        "side": entry.side,
        "sample": entry.sample,
        "crop": " ".join(map(str, entry.crop or ())),
        "half": "yes" * entry.halve,
    }
    scale = entry.scale
    for index, file in enumerate(entry.files):
        frame_scale = scale[index] if isinstance(scale, tuple) and isinstance(scale[0], tuple) else scale
        yield common | {
            "path": str(file.absolute()),
            "frame": str(index) if len(entry.files) > 1 else "",
            "mask": str(entry.masks[index].absolute()) if index < len(entry.masks) else "",
            "scale": _format_scale(frame_scale),
        }
    if not entry.files:
        yield common | {"path": ""}


def _format_scale(scale: object) -> str:
    if isinstance(scale, tuple):
        return json.dumps(scale)
    return str(scale.absolute()) if isinstance(scale, Path) else ""


def _escape_text(text: str, safe_pattern: re.Pattern[str]) -> str:
    return f"'{text}" if _CONVERTIBLE_TEXT.match(text) and not safe_pattern.fullmatch(text) else text


def is_manifest(columns: Iterable[str]) -> bool:
    """Return True if a table with the normalized `columns` is a manifest."""
    return {"path", "include", "reason"} <= set(columns)


def unescape_cells(cells: Mapping[str, str]) -> dict[str, str]:
    """Return the `cells` of a manifest's row without their protective apostrophes."""
    return {name.removeprefix("'"): value.removeprefix("'") for name, value in cells.items()}


def restore_covariate_names(covariates: Mapping[str, str]) -> dict[str, str]:
    """Return `covariates` without the manifest's own columns, and with the names that they had in the source."""
    return {
        stem if (stem := name.removesuffix(_COVARIATE_SUFFIX)) in _RESERVED_COLUMNS else name: value
        for name, value in covariates.items()
        if name not in _RESERVED_COLUMNS
    }


def parse_settings(text: str) -> ManifestSettings:
    """Parse the cell of the column `settings`. Raise `UserError` if it is invalid."""
    with contextlib.suppress(ValidationError):
        return ManifestSettings.model_validate_json(text or "{}")
    raise UserError(f"The manifest's column settings has {text!r}, which is invalid. Restore or clear that cell.")
