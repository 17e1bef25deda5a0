"""The base class of all data sources."""

import contextlib
import dataclasses
import fnmatch
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator

from ...config.types import NameList
from ...errors import UserError
from ...io.arrays import ArrayOptions
from ...io.file_utils import compute_file_digest
from ...io.formats import get_max_bytes
from ...io.radiometry import CalibrationOverrides
from ...io.reader import Reader
from ...io.renderings import AUTO, KEEP_COLORS
from ...io.text_files import Encoding
from ...io.thermogram import Thermogram
from ...utils.text import escape_unprintable
from ..entries import Entry, Exclusion, Listing
from ..manifest import parse_settings
from ..patient_ids.normalization import merge_spellings
from ..patient_ids.readings import AmbiguousIdsError, Reading
from ..patient_ids.resolver import PUBLIC_DATASET_ID
from ..preprocessing.settings import PreprocessingOptions
from .ambiguity import AmbiguousListingError
from .frame_sampling import count_sample_frames, infer_frame_count, subsample_frames
from .image_profiling import profile_images
from .table_join import join_covariates, select_covariates

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]

BREAST_WINDOW = (20.0, 38.0)  # °C

_USER_REASON = "matches data.exclude"
_CONVERSION_SETTINGS = ("unit", "gain", "offset", "scale")


class Source(Reader, PreprocessingOptions):
    """The `data` settings. Subclasses implement `scan` for a dataset layout, and `read` for a custom file format."""

    palette: str | None = AUTO
    positive: NameList = ()
    negative: NameList = ()
    classes: NameList = ()
    full_length: bool = False
    exclude: NameList = ()
    merge_ids: bool | None = None  # None is true, unless a manifest says otherwise
    duplicates: bool | Literal["report"] | None = None  # likewise
    covariates: UserPath | None = None
    id_column: str | None = None
    covariate_columns: NameList | None = None  # None keeps all
    date_format: str | None = None
    encoding: Encoding | None = None
    overlap: str | None = None
    requires_labels: bool = True  # `measure` and `annotate` set it to False

    @property
    def is_synthetic(self) -> bool:
        """Whether the samples are simulated."""
        return False

    @property
    def reader(self) -> Reader:
        """The file-reading settings of this source."""
        settings = {name: getattr(self, name) for name in Reader.model_fields}
        # A custom reader may define `frames` differently.
        uses_frames = self.kind == "sequences" and not self.has_custom_reader
        return Reader(**{**settings, "frames": self.frames if uses_frames else None})

    @property
    def has_custom_reader(self) -> bool:
        """Whether a subclass overrides `read`."""
        return type(self).read is not Source.read

    def resolve_reader(self, listing: Listing, run_reader: Reader | None) -> Self:
        """Resolve the reader settings that depend on the whole cohort.

        Args:
            listing: The cohort's entries. Sequences in it are subsampled in place, and data issues are added.
            run_reader: The reader of a stored run, whose settings are reused; None to infer them.

        Returns:
            A copy of this source with the resolved settings.
        """
        if not any(entry.files for entry in listing.entries):  # in-memory samples need no inference
            reader = run_reader or Reader()
            names = ["palette", "survey", "scale"]
            if run_reader and all(getattr(self, name) is None for name in _CONVERSION_SETTINGS):
                names += _CONVERSION_SETTINGS
            return self.model_copy(update={name: getattr(reader, name) for name in names})
        resolved = (
            self._merge_reader_settings(run_reader, listing) if run_reader else self._infer_reader_settings(listing)
        )
        if self.has_custom_reader:
            return self.model_copy(update=resolved | {"frames": self.frames})
        source = self.model_copy(update=resolved)
        listing.entries[:] = [subsample_frames(entry, source) for entry in listing.entries]
        return source

    def _infer_reader_settings(self, listing: Listing) -> dict[str, object]:
        frames = (self.frames or infer_frame_count(listing, self.array_options)) if self.kind == "sequences" else None
        return {"frames": frames, "survey": profile_images(listing, self.reader) if self.palette else None}

    def _merge_reader_settings(self, run_reader: Reader, listing: Listing) -> dict[str, object]:
        """Return the settings of `run_reader`, overridden by those that the user set for the new files."""
        settings = dict(run_reader)
        provided, stored = (
            {name: getattr(reader, name) for name in _CONVERSION_SETTINGS} for reader in (self, run_reader)
        )
        if any(provided[name] not in (None, stored[name]) for name in _CONVERSION_SETTINGS):
            settings |= provided
        elif run_reader.scale is not None and any(entry.scale is None for entry in listing.entries):
            listing.add_issue(
                "scale", f"Images are assumed to have the scale of the training data, {run_reader.scale}."
            )
        if run_reader.palette not in (None, KEEP_COLORS) and self.palette not in (None, AUTO, KEEP_COLORS):
            settings["palette"] = self.palette
        return settings | self.model_dump(
            include={*CalibrationOverrides._fields, *ArrayOptions._fields}, exclude_none=True
        )

    def scan(self, listing: Listing) -> None:
        """Append the dataset's entries and exclusions to `listing`."""
        raise NotImplementedError

    def create_listing(self) -> Listing:
        """Scan the dataset, join its covariates and return the listing.

        Raises:
            UserError: If there are no entries, or the patient ids are ambiguous.
        """
        listing = Listing(root=getattr(self, "root", Path()))
        with self.report_unmatched_patterns(listing):
            self.scan(listing)
            if self.exclude:
                listing.entries = [
                    entry for entry in listing.entries if self.wanted(entry.sample, listing, entry.patient)
                ]
                self._identify_excluded_samples(listing)
            _escape_listing(listing)
            if not listing.entries:
                reasons = Counter(exclusion.reason for exclusion in listing.excluded)
                details = "".join(f"\n  {count} excluded: {reason}" for reason, count in reasons.most_common(5))
                raise UserError(f"No {self.kind} were found in {getattr(self, 'root', 'the data')}.{details}")
            if self.apply_manifest_settings(listing).merge_ids is not False:
                self.validate_patient_ids(listing)
        for message in self._describe_unmatched_patterns(listing):
            listing.add_issue("exclude", message)
        if self.covariates:
            join_covariates(listing, self.covariates, self.id_column, self.encoding)
        if self.covariate_columns is not None:
            select_covariates(listing, self.covariate_columns)
        return listing

    def apply_manifest_settings(self, listing: Listing) -> Self:
        """Return this source with the settings of the manifest behind `listing`, except those that the user set."""
        settings = parse_settings(listing.settings).model_dump(exclude_defaults=True)
        if self.positive or self.negative or self.classes:
            settings = {name: settings[name] for name in settings.keys() - {"positive", "negative", "classes"}}
        return self.model_copy(update={name: settings[name] for name in settings if getattr(self, name) in (None, ())})

    def validate_patient_ids(self, listing: Listing) -> None:
        """Raise `UserError` if stated ids differ only in spelling, date or visit. They are never merged."""
        ids = [entry.patient for entry in listing.entries]
        merged_ids, first_ids = merge_spellings(ids), dict[str, str]()
        for patient, merged_id in zip(ids, merged_ids, strict=True):
            if (first_id := first_ids.setdefault(merged_id, patient)) != patient:
                readings = [Reading(ids, (None, False)), Reading(merged_ids)]
                error = AmbiguousIdsError(f"The ids {first_id!r} and {patient!r} may be one patient or two", readings)
                raise AmbiguousListingError(error, lambda ids: replace_patient_ids(listing, ids))

    def wanted(self, sample: str, listing: Listing, patient: str = "") -> bool:
        """Return False and record an exclusion if `data.exclude` matches `sample`, a path component or `patient`."""
        names = _get_matchable_names(sample, patient) if self.exclude else []
        if patterns := [pattern for pattern in self.exclude if pattern in names or fnmatch.filter(names, pattern)]:
            listing.matched_patterns.update(patterns)
            listing.add_exclusion(sample, _USER_REASON, "user")
        return not patterns

    def _describe_unmatched_patterns(self, listing: Listing) -> list[str]:
        unmatched = [pattern for pattern in self.exclude if pattern not in listing.matched_patterns]
        return [f"data.exclude has {pattern!r}, which matches nothing." for pattern in unmatched]

    @contextlib.contextmanager
    def report_unmatched_patterns(self, listing: Listing) -> Iterator[None]:
        """Prepend the unmatched patterns of `data.exclude` to a `UserError` of the block, as they may be its cause."""
        try:
            yield
        except UserError as error:
            if listing.entries or listing.excluded or listing.root.exists():
                error.args = ("\n".join([*self._describe_unmatched_patterns(listing), str(error)]),)
            raise

    def _identify_excluded_samples(self, listing: Listing) -> None:
        """Replace the files that `data.exclude` matched by their samples, whose patients and classes are counted."""
        unfiltered = Listing(root=listing.root)
        with contextlib.suppress(UserError):  # the files may be excluded because of this error
            self.model_copy(update={"exclude": ()}).scan(unfiltered)
        names = {item.sample for item in listing.excluded if item.stage == "user" and not item.entry}
        files = {listing.root / name for name in names}
        entries = [
            entry
            for entry in unfiltered.entries
            if entry.sample in names or (entry.files and files.issuperset(entry.files))
        ]
        identified = {path for entry in entries for path in (listing.root / entry.sample, *entry.files, *entry.masks)}
        listing.excluded = [
            *(item for item in listing.excluded if item.entry or listing.root / item.sample not in identified),
            *(Exclusion(entry.sample, _USER_REASON, "user", entry) for entry in entries),
        ]

    def read(self, entry: Entry) -> Thermogram:
        """Decode the files of `entry` into a `Thermogram`."""
        is_still = self.kind == "stills" and len(entry.files) == 1
        if is_still and (frames := count_sample_frames(entry.files, self.array_options)) > 1:
            raise UserError(f"{entry.sample} holds {frames} frames. For sequences, set data.kind=sequences.")
        return self.read_files(entry.files, entry.patient, entry.scale)

    def compute_content_key(self, entry: Entry) -> list[object] | None:
        """Return the cache key of the files and region of `entry`, or None if it cannot be cached."""
        if not entry.files or self.has_custom_reader:  # a custom reader's inputs are unknown
            return None
        scale = self.scale if entry.scale is None else entry.scale
        digests = [compute_file_digest(path, get_max_bytes(path)) for path in (*entry.files, *entry.masks)]
        digests.append(compute_file_digest(scale) if isinstance(scale, Path) else str(scale))
        return [digests, len(entry.files), entry.crop, entry.halve and entry.side]


def replace_patient_ids(listing: Listing, ids: list[str]) -> Listing:
    """Return a copy of `listing` whose entries have the patient `ids`."""
    entries = [dataclasses.replace(entry, patient=patient) for entry, patient in zip(listing.entries, ids, strict=True)]
    return dataclasses.replace(listing, entries=entries)


def _get_matchable_names(sample: str, patient: str) -> list[str]:
    """Return the names that `data.exclude` is matched against."""
    dataset_ids = [match[0] for match in PUBLIC_DATASET_ID.finditer(sample)]
    return [escape_unprintable(name) for name in (sample, patient, *sample.split("/"), *dataset_ids) if name]


def _escape_listing(listing: Listing) -> None:
    """Escape undecodable bytes and control characters in `listing`, whose strings are printed and stored."""
    listing.entries = [
        dataclasses.replace(
            entry,
            sample=escape_unprintable(entry.sample),
            patient=escape_unprintable(entry.patient),
            class_name=escape_unprintable(entry.class_name),
            covariates={
                escape_unprintable(name): escape_unprintable(value) for name, value in entry.covariates.items()
            },
        )
        for entry in listing.entries
    ]
    listing.excluded = [
        exclusion._replace(sample=escape_unprintable(exclusion.sample)) for exclusion in listing.excluded
    ]
    listing.issues = [
        issue._replace(message=escape_unprintable(issue.message), samples=tuple(map(escape_unprintable, issue.samples)))
        for issue in listing.issues
    ]
