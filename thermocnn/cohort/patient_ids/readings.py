"""Readings: the alternative assignments of patient ids that the structure of the names allows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...errors import UserError, format_truncated_list
from ...utils.text import format_count
from .normalization import SEPARATOR, normalize_id

_MIN_PATIENTS_PER_CLASS = 3  # fewer values of a word, such as M and F, are an attribute of the patients
_STEM_SLICES = [
    slice(*bounds) for k in range(1, 5) for bounds in ((k,), (-k,), (k, None), (-k, None), (k, k + 1), (-k - 1, -k))
]


class Reading(NamedTuple):
    """One id per file, and the values of `data.patient` and `data.merge_ids` that were found to give those ids."""

    ids: list[str]
    settings: tuple[str | None, bool] | None = None

    def describe(self) -> str:
        """Return the patient count, the mean file count and the first ids."""
        patients = list(dict.fromkeys(self.ids))
        examples, file_count = format_truncated_list(patients[:3]), len(self.ids) / len(patients)
        return f"{format_count(len(patients), 'patient')} ({examples}); files per patient: {file_count:.3g}"


class AmbiguousIdsError(UserError):
    """The patient ids have several readings. Of `readings` that group the files equally, the first is kept."""

    def __init__(self, problem: str, readings: Iterable[Reading] = ()) -> None:
        super().__init__(problem)
        self.readings: dict[tuple[int, ...], Reading] = {}
        for reading in readings:
            if all(reading.ids):
                self.readings.setdefault(get_partition(reading.ids), reading)


def get_partition(ids: Sequence[object]) -> tuple[int, ...]:
    """Return the index of the first occurrence of each of `ids`, which is equal for equal groupings."""
    first_indices: dict[object, int] = {}
    return tuple(first_indices.setdefault(patient, index) for index, patient in enumerate(ids))


def find_stem_readings(
    ids: Sequence[str], scopes: Sequence[str], class_count: int, require_dominant_stem: bool
) -> Iterator[list[str]]:
    """Yield the readings in which a part of each id, its stem, is the patient and the remainder is an exam.

    Args:
        ids: One id per file.
        scopes: One namespace per file. Ids in different namespaces never share a stem.
        class_count: The number of classes.
        require_dominant_stem: Whether a stem must have at least as many distinct values as the remainder.
    """
    names = list(dict.fromkeys(zip(scopes, ids, strict=True)))
    words = [[normalize_id(word) for word in re.split(f"{SEPARATOR}+", name) if word] for _, name in names]
    fragments = [re.findall(r"\d+|\D+", " ".join(name_words).replace(" ", "_")) for name_words in words]
    for tokens, separator in ((words, "_"), (fragments, "")):
        for stem_slice in _STEM_SLICES if max(map(len, tokens)) > 1 else ():
            stems = [
                scope + separator.join(parts[stem_slice] or parts)
                for (scope, _), parts in zip(names, tokens, strict=True)
            ]
            if len(id_counts := Counter(stems)) == len(names):
                continue
            remainders = []
            for (scope, _), parts in zip(names, tokens, strict=True):
                start, stop, _ = stem_slice.indices(len(parts))
                remainders.append((scope, *parts[:start], *parts[stop:]))
            merged = [remainder for remainder, stem in zip(remainders, stems, strict=True) if id_counts[stem] > 1]
            # A remainder that never repeats may be a running exam number, but not within a word, as in a hash.
            has_exam_numbers = tokens is words and len(id_counts) >= _MIN_PATIENTS_PER_CLASS * class_count
            is_plausible = len(set(merged)) < len(merged) or has_exam_numbers
            if len(id_counts) >= len(set(remainders)) or (is_plausible and not require_dominant_stem):
                stems_by_name = dict(zip(names, stems, strict=True))
                yield [stems_by_name[name] for name in zip(scopes, ids, strict=True)]
