"""`data=table`: a CSV or XLSX file with one row per image, or per id that identifies images."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Literal, cast, get_args

from ...config.types import NameList
from ...errors import UserError, format_truncated_list
from ...io.file_utils import wrap_read_errors
from ...io.scale import Scale, parse_temperature_range, resolve_frame_ranges, validate_scale
from ...io.tables import MISSING_VALUES, PATIENT_COLUMNS, Row, extract_covariates, normalize_column_name, read_table
from ...utils.text import normalize_name
from ..entries import Entry, Exclusion, ExclusionStage, Listing
from ..manifest import is_manifest, restore_covariate_names, unescape_cells
from ..patient_ids.normalization import normalize_id
from ..patient_ids.readings import AmbiguousIdsError
from ..patient_ids.resolver import FileLocation, resolve_patient_ids
from ..value_parsing import strip_time_of_day
from .ambiguity import AmbiguousListingError
from .base import Source, UserPath, replace_patient_ids
from .directory_source import find_thermogram_files, sort_frames
from .table_join import IMAGE_COLUMNS
from .table_rows import SIDES, find_side_columns, match_rows_to_files, parse_side, unpivot_sides

_CROP_COLUMNS = (
    ("cropleft", "croptop", "cropright", "cropbottom"),
    ("x0", "y0", "x1", "y1"),
    ("xmin", "ymin", "xmax", "ymax"),
)
_RESERVED_COLUMNS = {"path", "label", "patient", "mask", "side", "frame", "crop", "scale", *sum(_CROP_COLUMNS, ())}
_SIDES = {**SIDES, "both": "", **dict.fromkeys(MISSING_VALUES, "")}
_BOOLEANS = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
_UNICODE_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")  # macOS file names use NFD
_COLUMN_HINT = "Select columns with other names with data.patient, data.label_column and data.id_column"


class Table(Source):
    """A source that reads paths, labels, patient ids and covariates from the table `root`."""

    root: UserPath
    patient: str | None = None  # the column, or "file"
    label_column: NameList = ()  # one column, or the left and right columns
    images: UserPath | None = None  # the image directory, for a table without a path column

    def scan(self, listing: Listing) -> None:
        if not self.root.is_file():
            problem = "is a directory; data=table needs a CSV or XLSX file" if self.root.exists() else "does not exist"
            raise UserError(f"data.root={self.root} {problem}.")
        listing.root = self.root.parent
        rows = self._read_rows(listing)
        if rows and is_manifest(rows[0].cells):
            self._scan_manifest(rows, listing)
            return
        listing.entries += _assign_unique_names(self._create_entries(rows, listing))
        if self.patient == "file" and listing.entries:
            self._resolve_file_ids(listing)

    def validate_patient_ids(self, listing: Listing) -> None:
        if self.patient != "file":
            super().validate_patient_ids(listing)

    def _resolve_file_ids(self, listing: Listing) -> None:
        files = [PurePosixPath(entry.patient.replace("\\", "/")) for entry in listing.entries]
        locations = [
            FileLocation(file, entry.class_name, (), file.stem)
            for file, entry in zip(files, listing.entries, strict=True)
        ]
        try:
            ids = resolve_patient_ids(locations, "file", self.merge_ids is not False)
        except AmbiguousIdsError as error:
            for partition, reading in error.readings.items():  # for a table, other values of data.patient are columns
                if reading.settings and reading.settings[0] != "file":
                    error.readings[partition] = reading._replace(settings=None)
            raise AmbiguousListingError(error, lambda ids: replace_patient_ids(listing, ids)) from None
        listing.entries = replace_patient_ids(listing, ids).entries

    def _create_entries(self, rows: list[Row], listing: Listing, from_manifest: bool = False) -> list[Entry]:
        errors, numbered_entries = [], []
        for row in rows:
            try:
                entry = self._create_entry(row, from_manifest)
                if self.wanted(entry.sample, listing, entry.patient):
                    numbered_entries.append((self._parse_frame_number(row), entry))
            except UserError as error:
                errors.append(f"{self.root}, {row.location}: {error}.")
        if errors:
            raise UserError("\n".join(errors))
        if self.kind == "sequences":
            return list(_group_sequences(numbered_entries, from_manifest))
        return [entry for _, entry in numbered_entries]

    def _scan_manifest(self, rows: list[Row], listing: Listing) -> None:
        """Add the entries and exclusions of a manifest to `listing`, as they are stated."""
        rows = [row._replace(cells=unescape_cells(row.cells)) for row in rows]
        listing.settings = next(filter(None, (row.cells.get("settings") for row in rows)), "")
        included_rows, excluded_rows = [], defaultdict(list)
        for row in rows:
            include, stage = row.cells["include"].lower(), row.cells.get("stage", "")
            if include not in _BOOLEANS:
                raise UserError(f"{self.root}, {row.location}: include is {include!r}, not yes or no.")
            if _BOOLEANS[include]:
                included_rows.append(row)
            else:
                stage = stage if stage in get_args(ExclusionStage) else "user"
                name = row.cells.get("sample") or row.cells["path"]
                excluded_rows[name, row.cells["reason"] or "excluded in the manifest", stage].append(row)
        entries = self._create_entries(included_rows, listing, from_manifest=True)
        name_counts = Counter(entry.sample for entry in entries)
        if repeated := [name for name, count in name_counts.items() if count > 1]:
            hint = "set data.kind=sequences" if "frame" in rows[0].cells else "give each row a distinct sample"
            raise UserError(f"{self.root} has several rows for the sample {format_truncated_list(repeated)}: {hint}.")
        listing.entries += entries
        for (name, reason, stage), sample_rows in excluded_rows.items():
            try:
                entry, *_ = self._create_entries(sample_rows, Listing(), from_manifest=True)
            except ValueError:  # not a complete sample
                listing.excluded += [Exclusion(row.cells["path"], reason) for row in sample_rows]
            else:
                listing.excluded.append(Exclusion(name, reason, cast(ExclusionStage, stage), entry))

    def _read_rows(self, listing: Listing) -> list[Row]:
        """Read the table and normalize its rows to have `path`, `patient` and `label` columns."""
        has_patient_column = self.patient not in (None, "file")
        patient_columns = [normalize_column_name(self.patient or "")] if has_patient_column else list(PATIENT_COLUMNS)
        # If `data.covariates` is set, `data.id_column` refers to that table.
        requested_id_columns = [normalize_column_name(self.id_column)] if self.id_column and not self.covariates else []
        id_columns = ["path", *(requested_id_columns or [*IMAGE_COLUMNS, *patient_columns])]
        rows = read_table(
            self.root,
            [id_columns] if self.patient == "file" else [id_columns, patient_columns],
            _COLUMN_HINT,
            self.encoding,
        )
        available_columns = {name for row in rows for name in row.cells}
        id_column, patient_column = (
            next((name for name in names if name in available_columns), "path")
            for names in (id_columns, patient_columns)
        )
        patient_column = "path" if self.patient == "file" else patient_column

        # Summary rows have no id and no label.
        rows = [row for row in rows if any(row.cells.get(name) for name in (id_column, patient_column, "label"))]
        rows = self._add_labels(rows, available_columns, listing)
        if id_column != "path":
            directory = self.images or self.root.parent
            listing.root, directory_listing = directory, Listing(matched_patterns=listing.matched_patterns)
            files = [directory / file for file in find_thermogram_files(directory, self, directory_listing)]
            listing.ignored += [*directory_listing.ignored, *directory_listing.excluded]
            image_files = [file for file in files if file not in (self.root, self.covariates)]
            rows = match_rows_to_files(rows, id_column, directory, image_files, self.kind, listing)
        for row in rows:
            row.cells["patient"] = row.cells.get(patient_column, "")
            for column in {id_column, patient_column} - {"path", "patient"}:
                row.cells.pop(column, None)
        return rows

    def _add_labels(self, rows: list[Row], available_columns: set[str], listing: Listing) -> list[Row]:
        columns = [normalize_column_name(name) for name in self.label_column]
        if not columns:
            columns = ["label"] if "label" in available_columns or not rows else find_side_columns(available_columns)
        if columns in ([], ["sheet"]) and "sheet" not in available_columns and all(row.sheet for row in rows):
            listing.add_issue("labels", f"The class is the name of the sheet in {self.root.name}.")
            return [row._replace(cells={**row.cells, "label": row.sheet}) for row in rows]
        if not (columns or self.requires_labels):
            return rows
        if not 1 <= len(columns) <= 2 or (rows and not available_columns.issuperset(columns)):
            expected = " and ".join(columns) or "label"
            raise UserError(
                f"{self.root} needs the column {expected}; it has {', '.join(sorted(available_columns))}. "
                "Set data.label_column=NAME, or [LEFT,RIGHT] for a column for each side."
            )
        if len(columns) == 2:
            return unpivot_sides(rows, columns)
        for row in rows:
            row.cells["label"] = row.cells.pop(columns[0], "")
        return rows

    def _create_entry(self, row: Row, from_manifest: bool) -> Entry:
        values = row.cells
        for name in ("path", "patient"):
            if values.get(name, "").lower() in MISSING_VALUES:
                raise UserError(f"{name} is empty")
        if values.get("side", "").lower() not in _SIDES:
            raise UserError(f"side is {values['side']!r}, not left or right")
        file = self._resolve_path(values["path"])
        side = _SIDES[values["side"].lower()] if "side" in values else parse_side(file) or ""
        covariates = extract_covariates(values, _RESERVED_COLUMNS)
        halve = from_manifest and _BOOLEANS.get(values.get("half", "").lower(), False)
        if halve and not side:
            raise UserError("half requires a side")
        return Entry(
            sample=(from_manifest and values.get("sample")) or Path(os.path.relpath(file, self.root.parent)).as_posix(),
            patient=values["patient"],
            class_name=values.get("label", ""),
            files=(file,),
            masks=() if values.get("mask", "").lower() in MISSING_VALUES else (self._resolve_path(values["mask"]),),
            crop=_parse_crop(values),
            side=side,
            halve=halve,
            covariates=restore_covariate_names(covariates) if from_manifest else covariates,
            scale=self._parse_scale(values.get("scale", "")),
        )

    def _parse_scale(self, value: str) -> Scale | None:
        if value.lower() in MISSING_VALUES:
            return None
        temperature_range = parse_temperature_range(value)
        return self._resolve_path(value) if temperature_range is None else validate_scale(temperature_range)

    def _parse_frame_number(self, row: Row) -> int | None:
        value = row.cells.get("frame", "")
        return None if self.kind == "stills" or value.lower() in MISSING_VALUES else _parse_integer("frame", value)

    def _resolve_path(self, value: str) -> Path:
        """Resolve `value` relative to the table. A missing absolute path falls back to its longest existing subpath."""
        posix_path = value.replace("\\", "/")
        if (path := self.root.parent / Path(posix_path).expanduser()).exists():
            return path
        spellings = (unicodedata.normalize(form, posix_path) for form in _UNICODE_FORMS)
        path = next(filter(Path.exists, (self.root.parent / Path(name).expanduser() for name in spellings)), path)
        if path.exists() or not re.match(r"([A-Za-z]:)?/", posix_path):
            return path
        parts = posix_path.split("/")[1:]
        subpaths = (self.root.parent.joinpath(*parts[start:]) for start in range(len(parts)))
        return next((subpath for subpath in subpaths if subpath.is_file()), Path(posix_path))


class UnlabeledTable(Table):
    """A table of files for prediction. A patient column is needed only to group frames into sequences."""

    def validate_patient_ids(self, listing: Listing) -> None:
        """Do nothing: predictions involve no split."""

    def _read_rows(self, listing: Listing) -> list[Row]:
        rows = read_table(self.root, [["path"]], encoding=self.encoding)
        for row in rows:
            row.cells["patient"] = next(row.cells[name] for name in (*PATIENT_COLUMNS, "path") if name in row.cells)
        return rows


def _parse_integer(name: str, value: str) -> int:
    if not re.fullmatch(r"\d+([.,]0{1,2})?", value):
        raise UserError(f"{name} is {value!r}, not a whole number")
    return int(float(value.replace(",", ".")))


def _parse_crop(values: dict[str, str]) -> tuple[int, int, int, int] | None:
    columns = next((box for box in _CROP_COLUMNS if any(name in values for name in box)), ())
    corners = [values.get(name, "") for name in columns] or re.split(r"[\s,;]+", values.get("crop", "").strip("[]() "))
    if all(corner.lower() in MISSING_VALUES for corner in corners):
        return None
    if len(corners) != 4:
        raise UserError("crop needs four numbers: left, top, right, bottom")
    left, top, right, bottom = (_parse_integer("the crop box", corner) for corner in corners)
    return left, top, right, bottom


def _group_sequences(numbered_entries: list[tuple[int | None, Entry]], by_name: bool) -> Iterator[Entry]:
    """Group the entries with a frame number by sample name, or else by patient, side, view, date and `sequence`."""
    groups = defaultdict(list)
    for frame, entry in numbered_entries:
        if frame is None:
            yield entry
        else:
            view, date, sequence = (entry.covariates.get(name, "") for name in ("view", "date", "sequence"))
            key = (normalize_id(entry.patient), entry.side, view, strip_time_of_day(date), sequence)
            groups[(entry.sample,) if by_name else key].append((frame, entry))
    for rows in groups.values():
        rows.sort(key=lambda row: row[0])
        first = rows[0][1]
        files = sort_frames(first.patient, ((frame, entry.files[0]) for frame, entry in rows))
        for _, entry in rows:
            if (
                len(
                    {
                        (normalize_id(item.patient), normalize_name(item.class_name), item.crop)
                        for item in (entry, first)
                    }
                )
                > 1
            ):
                raise UserError(
                    f"Patient {first.patient}: {entry.files[0]} has another patient, label or crop than {files[0]}."
                )
        masks = tuple(mask for _, entry in rows for mask in entry.masks)
        if len(masks) not in (0, 1, len(files)):
            raise UserError(f"Patient {first.patient}: only some frames of the sequence {first.sample} have a mask.")
        covariates = {name: value for name, value in first.covariates.items() if name != "sequence"}
        scale = _merge_frame_scales([entry for _, entry in rows])
        yield replace(first, files=files, masks=masks, covariates=covariates, scale=scale)


def _merge_frame_scales(frames: list[Entry]) -> Scale | None:
    if len({frame.scale for frame in frames}) == 1:
        return frames[0].scale
    frame_ranges = []
    for frame in frames:
        if frame.scale is None:
            raise UserError(f"Patient {frame.patient}: {frame.sample} has no scale, but other frames have.")
        with wrap_read_errors(frame.files[0]):
            frame_ranges += resolve_frame_ranges(frame.scale, 1, 1)
    return tuple(frame_ranges)


def _assign_unique_names(entries: list[Entry]) -> Iterator[Entry]:
    """Give unique names to entries that share a file, and set `halve` for left/right pairs without a mask or crop."""
    sides = defaultdict(set)
    for entry in entries:
        sides[entry.sample].add(entry.side)
    has_side_pairs = any({"left", "right"} <= sides[entry.sample] and not entry.is_subregion for entry in entries)
    name_counts: Counter[str] = Counter()
    for entry in entries:
        halve = has_side_pairs and bool(entry.side) and not entry.is_subregion
        name = (
            f"{entry.sample}#{entry.side}" if entry.side and (halve or len(sides[entry.sample]) > 1) else entry.sample
        )
        name_counts[name] += 1
        yield replace(entry, sample=name if name_counts[name] == 1 else f"{name}#{name_counts[name]}", halve=halve)
