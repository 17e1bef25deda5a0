"""The patient id of each file, from its path. Training, `check`, `predict` and `evaluate` all use this module."""

import contextlib
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from ...errors import UserError, format_truncated_list
from .normalization import merge_spellings, normalize_id, strip_descriptors
from .readings import AmbiguousIdsError, Reading, find_stem_readings, get_partition

# Patient ids in the file names of public datasets: DMR-IR (two schemes), Mendeley and the plantar dataset.
PUBLIC_DATASET_ID = re.compile(r"T\d{4}(?=\.\d+\.\d\.[SD]\.)|PAC_\d+(?=_)|IIR\d{4}(?=_)|(CG|DM)\d{3}_[MF](?=_[LR])")
_LABELED_ID = re.compile(
    r"(?<![a-z\d])(p|pt|pat|patient|pac|paciente|sub|subj|subject|person|participant|volunteer)[ _-]?\d+", re.IGNORECASE
)
_LABELED_SITE = re.compile(r"(site|hospital|clinic|cent(er|re)|cam|camera|batch|fold)[ _-]?\w?\d*", re.IGNORECASE)
_NESTED_DATE = re.compile(r"(?<![^/])(19|20)\d\d/[01]\d/[0-3]\d(?![^/])")
_SHORT_DATE = re.compile(r"(?<!\d)\d\d([-_. ]?)(0[1-9]|1[0-2])\1\d\d(?!\d)")  # the month is in the middle
_FIRST_WORD = r"^([^-_.]+)"
_ADVISED_RULES = (
    *("folder", "folder2", "folder3", "file", _FIRST_WORD, r"^([^.]+)"),
    *(r"([^/_]+)[^/]*/[^/]+$", r"([^/]+)/[^/]+$", r"([^/]+/[^/]+)/[^/]+$"),  # parts of the innermost directories
)
_MAX_STEM_READINGS = 3


class FileLocation(NamedTuple):
    """The parts of a file's path."""

    file: PurePosixPath
    class_name: str
    directories: tuple[str, ...]  # outermost first, without the class and train/val/test directories
    stem: str  # the file name without its suffix and frame number


def resolve_patient_ids(
    locations: Sequence[FileLocation], rule: str | None, merge: bool, for_prediction: bool = False
) -> list[str]:
    """Return the patient id of each of `locations`.

    Args:
        locations: All files of the dataset.
        rule: `data.patient`: None to infer the id's position, "file", "folder", "folderN" or a regular expression.
        merge: `data.merge_ids`: whether different names may denote one patient.
        for_prediction: Whether to accept ids that occur in several classes, and to advise no `merge` of False.

    Raises:
        AmbiguousIdsError: If the paths allow several readings. Each has the settings that give it, if any do.
    """
    try:
        return _resolve_ids(locations, rule, merge, for_prediction)
    except AmbiguousIdsError as error:
        for settings in [(rule, False), *itertools.product(_ADVISED_RULES, [True, False])]:
            with contextlib.suppress(UserError):
                partition = get_partition(_resolve_ids(locations, *settings, for_prediction))
                reading = error.readings.get(partition)
                if reading and not reading.settings and (settings[1] or not for_prediction):
                    error.readings[partition] = reading._replace(settings=settings)
        raise


def match_id_pattern(pattern: str, file: PurePosixPath) -> tuple[str, dict[str, str]]:
    """Return the id that `pattern` matches in the name or else the path of `file`, and its other named groups."""
    if not (match := re.search(pattern, file.name) or re.search(pattern, str(file))):
        return "", {}
    named, count = match.re.groupindex, match.re.groups
    unnamed = set(range(1, count + 1)).difference(named.values())
    group = named.get("patient") or named.get("id") or min(unnamed, default=min(count, 1))
    return match[group] or "", {name: match[name] for name in named if match[name] and named[name] != group}


def _resolve_ids(locations: Sequence[FileLocation], rule: str | None, merge: bool, for_prediction: bool) -> list[str]:
    dataset_ids = [match[0] if (match := PUBLIC_DATASET_ID.search(item.file.name)) else "" for item in locations]
    if all(dataset_ids) and (rule is None or (rule == "file" and merge)):
        return merge_spellings(dataset_ids)
    classes, scopes = [item.class_name for item in locations], [""] * len(locations)
    depth_match = re.fullmatch(r"folder([1-9])?", rule or "")
    if rule is None:
        names = _select_id_components(locations)
    elif rule == "file":
        names = [str(item.file) for item in locations]
    elif depth_match:
        names = ["".join(item.directories[: int(depth_match[1] or 1)][-1:]) for item in locations]
    else:
        names = [match_id_pattern(rule, item.file)[0] for item in locations]
    if unassigned := [item.file for item, name in zip(locations, names, strict=True) if not name]:
        raise _create_position_error(locations, f"No patient id was found in {format_truncated_list(unassigned)}")

    ids = merge_spellings(names) if merge else names
    if merge and rule == "file":  # file names are often numbered per directory, so equal names are no evidence
        scopes = ["" if ".rf." in item.file.name else _get_split_prefix(item) for item in locations]
        ids = merge_spellings(["/".join((*item.directories, item.stem)) for item in locations])
        ids = [dataset_id or name for dataset_id, name in zip(dataset_ids, ids, strict=True)]
        scopes = ["" if dataset_id else scope for dataset_id, scope in zip(dataset_ids, scopes, strict=True)]
    if merge and (rule in (None, "file") or depth_match):
        _validate_no_shared_stems(ids, classes, scopes, is_stated=rule is not None)
    if rule is None:
        _validate_ids_are_patients(locations, ids, for_prediction)
        for index in (0, -1):  # prefer `p1` to `north/p1`, which `evaluate` compares with other cohorts
            if get_partition(short_ids := [name.split("/")[index] for name in ids]) == get_partition(ids):
                return short_ids if index or all(map(_LABELED_ID.search, short_ids)) else ids
    return _merge_by_dataset_ids(_add_prefixes(scopes, ids), dataset_ids) if merge else ids


def _add_prefixes(prefixes: Sequence[str], ids: Sequence[str]) -> list[str]:
    return [prefix + patient for prefix, patient in zip(prefixes, ids, strict=True)]


def _get_split_prefix(location: FileLocation) -> str:
    """Return the class and train/val/test directories of `location`, each followed by a slash."""
    return "".join(f"{name}/" for name in location.file.parts[:-1] if name not in location.directories)


def _select_id_components(locations: Sequence[FileLocation]) -> list[str]:
    """Return the path components that may identify each file's patient, joined by slashes; "" if there are none."""
    paths = [_NESTED_DATE.sub("", "/".join(item.directories)).split("/") for item in locations]
    depth = 0
    while indices := [index for index, path in enumerate(paths) if len(path) > depth]:
        names = strip_descriptors([paths[index][depth] for index in indices])
        classes = [locations[index].class_name for index in indices]
        parents = [(locations[index].class_name, *paths[index][:depth]) for index in indices]
        children = ["".join(paths[index][depth + 1 : depth + 2]) for index in indices]
        # Words that recur under many parents name views or formats. At the top they may be sites with their own
        # numbering, unless they are constant or the names below them are words too.
        is_descriptive = _are_recurring_words(names, parents) and (
            len(set(names)) <= len(set(parents)) and (len(set(classes)) == 1 or _are_recurring_words(names, classes))
            if depth
            else all(children)
            and (len(set(names)) == 1 or not (_has_digits(children) or _are_recurring_words(children, parents)))
        )
        dropped = [index for index, name in zip(indices, names, strict=True) if is_descriptive or not name]
        for index in dropped:
            del paths[index][depth]
        depth += not dropped
    # A file name such as P1000123 that never repeats is an image number.
    labels = [match and match[0] for match in (_LABELED_ID.search(item.stem) for item in locations)]
    if all(labels) and len(set(labels)) < len(labels):
        paths = [[*path, item.stem] for path, item in zip(paths, locations, strict=True)]
    ends = [next((end for end, name in enumerate(path, 1) if _LABELED_ID.search(name)), 0) for path in paths]
    if all(ends):
        return ["/".join(path[:end]) for path, end in zip(paths, ends, strict=True)]
    return ["" if not path or _LABELED_SITE.fullmatch(path[-1]) else "/".join(path) for path in paths]


def _has_digits(names: Iterable[str]) -> bool:
    return any(map(str.isdigit, "".join(set(names))))


def _count_recurring(names: Sequence[str], groups: Sequence[Hashable]) -> int:
    """Return the number of distinct `names` that occur with more than one value of `groups`."""
    return sum(count > 1 for count in Counter(name for name, _ in set(zip(names, groups, strict=True))).values())


def _are_recurring_words(names: Sequence[str], groups: Sequence[Hashable]) -> bool:
    return not _has_digits(names) and 2 * _count_recurring(names, groups) > len(set(names))


def _validate_no_shared_stems(ids: list[str], classes: Sequence[str], scopes: list[str], is_stated: bool) -> None:
    """Raise `AmbiguousIdsError` if ids share a stem and differ in a prefix or suffix."""
    full_ids = _add_prefixes(scopes, ids)
    codes = [match[0] if (match := re.match(r"[^\W\d]+(?=\d)", name)) else "" for name in ids]
    if all(codes) and get_partition(codes) == get_partition(classes):  # as in CG001 and DM001
        scopes = [f"{name}/" for name in classes]
    readings = list(find_stem_readings(ids, scopes, len(set(classes)), is_stated))
    if all(matches := [_LABELED_ID.search(name) for name in ids]):  # different labeled ids are different patients
        labels = [scope + normalize_id(match[0]) for scope, match in zip(scopes, matches, strict=True) if match]
        if len(set(labels)) ** 2 > len(set(full_ids)):  # a few that everyone has are poses
            readings = [stems for stems in (*readings, labels) if not _count_recurring(stems, labels)]
    if readings := [stems for stems in readings if len(set(stems)) < len(set(full_ids))]:
        readings.sort(key=lambda stems: -len(set(stems)))
        first_ids: dict[str, str] = {}
        pairs = ((first_ids.setdefault(stem, name), name) for stem, name in zip(readings[0], full_ids, strict=True))
        example = " and ".join(next(pair for pair in pairs if pair[0] != pair[1]))
        error = AmbiguousIdsError(f"{example} may be one patient or two", map(Reading, [full_ids, *readings]))
        error.readings = dict(itertools.islice(error.readings.items(), 1 + _MAX_STEM_READINGS))
        raise error


def _validate_ids_are_patients(locations: Sequence[FileLocation], ids: Sequence[str], for_prediction: bool) -> None:
    """Raise `AmbiguousIdsError` if `ids` may be sites, visits or numbers that restart in each class."""
    classes = [item.class_name for item in locations]
    class_sizes = sorted(Counter(name for name, _ in set(zip(classes, ids, strict=True))).values())
    if (shared_count := _count_recurring(ids, classes)) and not for_prediction and 2 * shared_count > class_sizes[-2]:
        problem = f"{shared_count} of {len(set(ids))} ids occur in several classes, so they may not be patients"
        raise _create_position_error(locations, problem, ids, _add_prefixes([f"{name}/" for name in classes], ids))
    stems = strip_descriptors([item.stem for item in locations])
    file_counts = Counter(patient for patient, _ in set(zip(ids, stems, strict=True)))
    has_many_files = 1 < len(file_counts) < statistics.median(file_counts.values())
    cross_class_count = _count_recurring(stems, classes)  # names of views recur across classes, and ids within one
    has_recurring_files = _count_recurring(stems, ids) > 2 * max(cross_class_count, len(class_sizes))
    may_be_dates = all(map(_SHORT_DATE.search, file_counts))
    if (has_many_files or has_recurring_files or may_be_dates) and not all(map(_LABELED_ID.search, file_counts)):
        raise _create_position_error(locations, f"Directories such as {ids[0]} may not be patients", ids)


def _create_position_error(locations: Sequence[FileLocation], problem: str, *ids: Sequence[str]) -> AmbiguousIdsError:
    """Return an error with the readings `ids`, and those in which the file names identify the patients."""
    first_words = [match_id_pattern(_FIRST_WORD, item.file)[0] for item in locations]
    file_readings = [[str(item.file) for item in locations], merge_spellings([item.stem for item in locations])]
    readings = [*ids, ["".join(item.directories[:1]) for item in locations], *file_readings, first_words]
    return AmbiguousIdsError(problem, (Reading(list(reading)) for reading in readings if len(set(reading)) > 1))


def _merge_by_dataset_ids(ids: list[str], dataset_ids: Sequence[str]) -> list[str]:
    if not any(dataset_ids):
        return ids
    from scipy.cluster.hierarchy import DisjointSet  # deferred: a third of a cache worker's import time

    patients, first_ids = DisjointSet(ids), dict[str, str]()
    for patient, dataset_id in zip(ids, dataset_ids, strict=True):
        if dataset_id:
            patients.merge(first_ids.setdefault(dataset_id, patient), patient)
    merged_ids = {patient: min(group) for group in patients.subsets() for patient in group}
    return [merged_ids[patient] for patient in ids]
