"""`data=dmr_ir`: files from the DMR-IR website, and the 56-patient dataset with segmented breasts."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import ClassVar, Literal

from ...errors import UserError
from ..entries import Entry, Listing
from ..label_encoding import infer_binary_label
from .base import BREAST_WINDOW
from .directory_source import DirectorySource, sort_frames

_WEBSITE_NAME = re.compile(
    r"(?P<patient>T\d+)\.(?P<visit>\d+)\.(?P<view>\d+)\.(?P<protocol>[SD])\.(?P<date>\d{4}-\d\d-\d\d)\.(?P<frame>\d+)",
    re.IGNORECASE,
)
_PAC_NAME = re.compile(r"PAC_(?P<patient>\d+)_(?:DN(?P<frame>\d+)|ESTATICO)(?:-(?P<side>dir|esq))?", re.IGNORECASE)
_SIDES = {"dir": "right", "esq": "left"}
_FRONTAL_VIEW = "1"


@dataclass
class _Exam:
    patient: str
    class_name: str
    covariates: dict[str, str]
    frames: list[tuple[int, Path]] = field(default_factory=list)
    masks_by_side: dict[str, dict[int, Path]] = field(default_factory=lambda: defaultdict(dict))


class DmrIr(DirectorySource):
    """The DMR-IR dataset. `masks` selects the segmented breasts (`cutouts`) or the whole `body`."""

    body_window: ClassVar[tuple[float, float]] = BREAST_WINDOW
    masks: Literal["auto", "cutouts", "body"] = "auto"

    def scan(self, listing: Listing) -> None:
        exams = self._collect_exams(listing)
        use_masks = self.masks == "cutouts" or (self.masks == "auto" and not _masks_leak_label(exams))
        if self.masks == "auto" and not use_masks:
            listing.add_issue(
                "masks", "Which breasts have a cut-out follows the label, so the whole body is used for all."
            )
        for exam in exams:
            files = sort_frames(exam.patient, exam.frames)
            sample = files[0].relative_to(self.root).as_posix()
            first_frame = min(exam.frames)[0]
            if self.kind == "sequences" and first_frame > 1:
                raise UserError(f"Patient {exam.patient}: the frames before {files[0]} are missing.")
            entry = Entry(sample, exam.patient, exam.class_name, files, covariates=exam.covariates)
            if self.kind == "sequences" and len(files) == 1:
                listing.add_exclusion(sample, "a dynamic exam with a single frame")
            elif use_masks and exam.masks_by_side:
                listing.entries += _split_by_breast(entry, exam, first_frame)
            else:
                listing.entries.append(entry)

    def _collect_exams(self, listing: Listing) -> list[_Exam]:
        exams: dict[object, _Exam] = {}
        for file in self.list_files(listing):
            website_match, pac_match = _WEBSITE_NAME.match(file.stem), _PAC_NAME.fullmatch(file.stem)
            match = website_match or pac_match
            if match is None:
                listing.add_exclusion(str(file), "not named like a DMR-IR file; data=folder takes any name")
                continue
            is_dynamic = website_match["protocol"].upper() == "D" if website_match else match["frame"] is not None
            if website_match and website_match["view"] != _FRONTAL_VIEW:
                listing.add_exclusion(str(file), "not the frontal view")
            elif is_dynamic != (self.kind == "sequences"):
                listing.add_exclusion(
                    str(file), "a dynamic frame (data.kind=sequences)" if is_dynamic else "a static image"
                )
            elif website_match:
                patient = website_match["patient"].upper()
                key = (file.parent, patient, website_match["visit"], website_match["date"]) if is_dynamic else file
                exam = exams.setdefault(key, _Exam(patient, self.get_class_name(file), {"date": website_match["date"]}))
                exam.frames.append((int(website_match["frame"]), self.root / file))
            else:
                patient, number = f"PAC_{int(match['patient'])}", int(match["frame"] or 0)
                exam = exams.setdefault(
                    (_get_exam_directory(file), patient), _Exam(patient, self.get_class_name(file), {})
                )
                if match["side"]:
                    exam.masks_by_side[_SIDES[match["side"].lower()]][number] = self.root / file
                else:
                    exam.frames.append((number, self.root / file))
        return [exam for exam in exams.values() if exam.frames]


def is_dmr_ir_name(stem: str) -> bool:
    """Return True if the file name `stem` follows either DMR-IR naming scheme."""
    return bool(_WEBSITE_NAME.match(stem) or _PAC_NAME.fullmatch(stem))


def _get_exam_directory(file: PurePosixPath) -> PurePosixPath:
    return file.parents[1] if file.parent.name.casefold() in ("matrizes", "segmentadas") else file.parent


def _split_by_breast(entry: Entry, exam: _Exam, first_frame: int) -> Iterator[Entry]:
    for side, mask_by_frame in sorted(exam.masks_by_side.items()):
        missing = [file for number, file in enumerate(entry.files, first_frame) if number not in mask_by_frame]
        if missing and len(mask_by_frame) > 1:
            raise UserError(f"Patient {exam.patient}: {missing[0]} has no {side} mask, but other frames do.")
        masks = mask_by_frame.values() if missing else (mask_by_frame[first_frame + i] for i in range(len(entry.files)))
        yield replace(entry, sample=f"{entry.sample}#{side}", masks=tuple(masks), side=side)


def _masks_leak_label(exams: list[_Exam]) -> bool:
    """Return True if the availability of masks is associated with the label, which would leak it."""
    if not any(exam.masks_by_side for exam in exams):
        return False
    from scipy.stats import fisher_exact

    sides_by_class = defaultdict(list)
    for exam in exams:
        label = infer_binary_label(exam.class_name)
        sides_by_class[exam.class_name if label is None else label].append(set(exam.masks_by_side))
    if len(sides_by_class) != 2:
        return False
    for predicate in (
        bool,
        lambda sides: len(sides) == 2,
        lambda sides: "left" in sides,
        lambda sides: "right" in sides,
    ):
        contingency_table = [
            (count := sum(map(predicate, group)), len(group) - count) for group in sides_by_class.values()
        ]
        fractions = [
            positive_count / (positive_count + negative_count) for positive_count, negative_count in contingency_table
        ]
        if fisher_exact(contingency_table).pvalue < 0.05 or abs(fractions[0] - fractions[1]) >= 0.5:
            return True
    return False
