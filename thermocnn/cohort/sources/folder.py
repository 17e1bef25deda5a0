"""`data=folder`: one directory per class, with one subdirectory per patient."""

import copy
import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from pydantic import field_validator

from ...utils.text import normalize_name
from ..covariates import parse_partition_name
from ..entries import Entry, Listing
from ..label_encoding import infer_binary_label, normalize_class_name
from ..patient_ids.normalization import VIEW_PATTERN
from ..patient_ids.readings import AmbiguousIdsError
from ..patient_ids.resolver import FileLocation, match_id_pattern, resolve_patient_ids
from ..value_parsing import AmbiguousDateError, parse_column
from .ambiguity import AmbiguousListingError
from .auxiliary_files import find_masks
from .directory_source import FRAME_NUMBER, DirectorySource, sort_frames
from .frame_sampling import count_sample_frames
from .table_rows import parse_side

_VIEW_DIRECTORY = re.compile(rf"(({VIEW_PATTERN})[ _-]?)+(view)?\d*", re.IGNORECASE)
_DATE_IN_PATH = re.compile(
    r"(?<!\d)((19|20)\d\d([-_./]?)[01]\d\3[0-3]\d|[0-3]?\d([-_.])[0-3]?\d\4(19|20)\d\d)(?=\D|\d{6}\D)"
)
_YEAR_DIRECTORY = re.compile(r"(19|20)\d\d")
_MIN_DATED_FRACTION = 0.2  # of files; below it, date-like digits are assumed to be coincidental


class Folder(DirectorySource):
    """A tree of class directories. `patient` is None (infer), `file`, `folder`, `folderN` or a regular expression."""

    patient: str | None = None

    @field_validator("patient")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from None
        return pattern

    def scan(self, listing: Listing) -> None:
        locations = self._locate_files(listing)
        if not locations:
            return
        try:
            patients = resolve_patient_ids(locations, self.patient, self.merge_ids is not False)
        except AmbiguousIdsError as error:
            raise AmbiguousListingError(
                error, lambda ids: self._add_entries(copy.deepcopy(listing), locations, ids)
            ) from None
        rule = f"data.patient={self.patient}" if self.patient else "the paths"
        listing.add_issue("patients", f"Patient ids are from {rule}: {locations[0].file} is patient {patients[0]}.")
        self._add_entries(listing, locations, patients)

    def validate_patient_ids(self, listing: Listing) -> None:
        """Do nothing, as `scan` has resolved the ids."""

    def _add_entries(self, listing: Listing, locations: Sequence[FileLocation], patients: Sequence[str]) -> Listing:
        entries = []
        for location, patient, date in zip(
            locations, patients, self._extract_dates(locations, patients, listing), strict=True
        ):
            file, named_groups = location.file, match_id_pattern(self.patient or "", location.file)[1]
            covariates = _extract_path_covariates(location, patient, date)
            covariates |= {normalize_name(name): value for name, value in named_groups.items()}
            if self.wanted(str(file), listing, patient):
                side = parse_side(file) or ""
                entries.append(
                    Entry(
                        str(file), patient, location.class_name, (self.root / file,), side=side, covariates=covariates
                    )
                )
        listing.entries += (
            group_into_sequences(entries, self.patient != "file") if self.kind == "sequences" else entries
        )
        return listing

    def _locate_files(self, listing: Listing) -> list[FileLocation]:
        paths: dict[PurePosixPath, tuple[str, ...]] = {}
        files = self.list_files(listing)
        masks = find_masks(
            self.root, files, [name.casefold() for name in (*self.positive, *self.negative, *self.classes)]
        )
        max_depth = max((len(file.parts) - 1 for file in files), default=0)
        # Without labels, the files may lie in the root or, with data.patient=folder, in one directory per patient.
        if not self.requires_labels and max_depth <= (self.patient == "folder"):
            return [FileLocation(file, "", file.parts[:-1], self._get_sample_stem(file)) for file in files]
        for file in files:
            directories = tuple(directory for directory in file.parts[:-1] if not parse_partition_name(directory))
            if not directories:
                listing.add_exclusion(str(file), "lies outside the class directories")
            elif file in masks:
                listing.add_exclusion(str(file), "a mask; data=table can pair it with its image")
            else:
                paths[file] = directories
        depth = self._infer_class_depth(list(paths.values()))
        return [
            FileLocation(file, path[depth], path[:depth] + path[depth + 1 :], self._get_sample_stem(file))
            for file, path in paths.items()
        ]

    def _get_sample_stem(self, file: PurePosixPath) -> str:
        is_frame = self.kind == "sequences" and count_sample_frames([self.root / file]) <= 1
        return _remove_frame_number(file.stem) if is_frame else file.stem

    def _infer_class_depth(self, paths: Sequence[tuple[str, ...]]) -> int:
        """Return the depth of the class directories: 0, unless only a deeper level has class names (`2021/sick/p1`)."""
        requested = {normalize_class_name(name) for name in (*self.positive, *self.negative, *self.classes)}
        for depth in range(min(map(len, paths), default=0)):
            names = {path[depth] for path in paths}
            conventional_names = [name for name in names if infer_binary_label(name) is not None and not name.isdigit()]
            if requested & set(map(normalize_class_name, names)) or (
                not requested and len(conventional_names) > min(depth, 1)
            ):
                return depth
        return 0

    def _extract_dates(self, locations: Sequence[FileLocation], patients: Sequence[str], listing: Listing) -> list[str]:
        """Return the innermost date in each path as YYYY-MM-DD, or an empty string."""
        raw_dates = []
        for location, patient in zip(locations, patients, strict=True):
            matches = [match[1] for match in _DATE_IN_PATH.finditer(str(location.file)) if match[1] != patient]
            raw_dates.append(matches[-1].replace("_", "-") if matches else "")
        if sum(map(bool, raw_dates)) >= _MIN_DATED_FRACTION * len(locations):
            try:
                kind, dates = parse_column(raw_dates, self.date_format)
                if kind == "date":
                    return dates
            except AmbiguousDateError as error:
                listing.add_issue(
                    "covariates",
                    f"The dates in the paths are not used as a covariate, as {error}. Set data.date_format.",
                )
        return [""] * len(locations)


def locate_unlabeled_file(entry: Entry, root: Path, class_names: Sequence[str], rule: str | None) -> FileLocation:
    """Return the location below `root` of the first file of `entry`, which may be in a directory of `class_names`."""
    path = entry.files[0].absolute()
    file = PurePosixPath(path.relative_to(root.absolute()).as_posix())
    keys = {normalize_class_name(name) for names in class_names for name in names.split(" / ")}
    directories = [name for name in file.parts[:-1] if not parse_partition_name(name)]
    class_indices = [
        index
        for index, name in enumerate(directories)
        if (normalize_class_name(name) in keys or infer_binary_label(name) is not None)
        and (not name.isdigit() or (normalize_class_name(name) in keys and index == 0 < len(directories) - 1))
    ]
    class_name = directories.pop(class_indices[0]) if class_indices else ""
    stem = _remove_frame_number(file.stem) if len(entry.files) > 1 else file.stem
    if rule == "folder" and not directories:
        directories = [path.parent.name]
    is_path_rule = rule is not None and not rule.startswith("folder")  # a pattern may match directories above `root`
    return FileLocation(
        PurePosixPath(entry.files[0].as_posix()) if is_path_rule else file, class_name, tuple(directories), stem
    )


def _remove_frame_number(stem: str) -> str:
    return match[1].rstrip("_-. ") + match[3] if (match := FRAME_NUMBER.fullmatch(stem)) else stem


def _extract_path_covariates(location: FileLocation, patient: str, date: str) -> dict[str, str]:
    directories = [directory for directory in location.directories if directory != patient]
    covariates = {
        "date": date,
        "year": "" if date else next(filter(_YEAR_DIRECTORY.fullmatch, directories), ""),
        "view": next(filter(_VIEW_DIRECTORY.fullmatch, directories), ""),
        "split": next(filter(None, map(parse_partition_name, location.file.parts[:-1])), ""),
    }
    return {name: value for name, value in covariates.items() if value}


def group_into_sequences(files: list[Entry], by_patient: bool) -> Iterator[Entry]:
    """Group files of one directory whose names differ only in their last number into sequences.

    Args:
        files: One entry per file.
        by_patient: Whether to group only files with the same patient id.

    Returns:
        One entry per sequence, with its frames in order. Unnumbered and multi-frame files are unchanged.
    """
    groups: dict[tuple[str, str], list[tuple[int, Entry]]] = defaultdict(list)
    for entry in files:
        file = PurePosixPath(entry.sample)
        match = FRAME_NUMBER.fullmatch(file.stem)
        if match is None or count_sample_frames(entry.files[:1]) > 1:
            yield entry
        else:
            name = str(file.with_name(f"{match[1]}*{match[3]}{file.suffix}"))
            groups[name, entry.patient if by_patient else ""].append((int(match[2]), entry))
    for (name, patient), frames in groups.items():
        ordered = sort_frames(patient or name, ((number, entry.files[0]) for number, entry in frames))
        yield dataclasses.replace(min(frames, key=lambda frame: frame[0])[1], files=ordered)
