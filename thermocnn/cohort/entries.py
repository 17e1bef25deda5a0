"""The result of scanning a source, before any file is decoded."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from ..io.scale import Scale

# The step that excluded something. A "file" never was a sample; the last four steps follow the reading of the pixels.
ExclusionStage = Literal["file", "user", "class", "overlap", "length", "duplicate", "conflict", "region"]
STAGES_AFTER_READING = ("length", "duplicate", "conflict", "region")


@dataclass(frozen=True)
class Entry:
    """The files and metadata of one sample: a still image or a sequence of frames."""

    sample: str
    patient: str
    class_name: str
    files: tuple[Path, ...] = ()  # in time order
    masks: tuple[Path, ...] = ()  # none, one for all frames, or one for each
    crop: tuple[int, int, int, int] | None = None  # left, top, right, bottom
    side: str = ""  # the patient's "left" or "right"
    halve: bool = False  # keep only that side of the body
    covariates: dict[str, str] = field(default_factory=dict)
    scale: Scale | None = None  # the temperatures of a rendering's minimum and maximum intensity

    @property
    def is_subregion(self) -> bool:
        """Whether the sample is a subregion of its frame, so that other samples and labels may share the frame."""
        return bool(self.masks or self.crop or self.halve)


class Exclusion(NamedTuple):
    """An excluded sample or file, and the reason for excluding it."""

    sample: str
    reason: str
    stage: ExclusionStage = "file"
    entry: Entry | None = None  # None for a file that is not a sample
    label: int | None = None  # None if its class is unknown, or not one of the study's

    @property
    def is_duplicate(self) -> bool:
        """Whether `reason` names the sample that this one duplicates. Formats 1 and 2 store no `stage`."""
        return self.stage == "duplicate" or self.reason.startswith("copy of ")


class DataIssue(NamedTuple):
    """A warning or note about the data, stored in the run."""

    kind: str
    message: str
    samples: tuple[str, ...] = ()  # names of the affected samples, shown in the report


@dataclass
class Listing:
    """The entries, exclusions and data issues collected while scanning a source."""

    entries: list[Entry] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    issues: list[DataIssue] = field(default_factory=list)
    ignored: list[Exclusion] = field(default_factory=list)  # hidden and system files, which only the manifest lists
    root: Path = Path()  # the directory to which the names of excluded files are relative
    found_files: list[PurePosixPath] = field(default_factory=list)  # the readable ones under `root`
    matched_patterns: set[str] = field(default_factory=set)  # of `data.exclude`
    settings: str = ""  # the column `settings` of a manifest

    def add_exclusion(self, sample: str, reason: str, stage: ExclusionStage = "file") -> None:
        """Record that `stage` excludes `sample` for `reason`. Does not modify `entries`."""
        self.excluded.append(Exclusion(sample, reason, stage))

    def add_issue(self, kind: str, message: str, *samples: str) -> None:
        """Record a data issue of category `kind`, with its `message` and the names of the affected `samples`."""
        self.issues.append(DataIssue(kind, message, samples))
