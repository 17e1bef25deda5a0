"""Canonical forms of patient ids, without the parts that certainly describe an exam instead of a person.

A word that is missing from these patterns causes a stop in `readings`, never a wrong split.
"""

import re
import unicodedata
from collections.abc import Sequence

VIEW_PATTERN = (
    r"left|right|front(al)?|back|anterior|posterior|lateral|medial|obl(ique)?|dorsal|plantar|palmar|side|static|dynamic"
)
SEPARATOR = r"[\s_\-–.,#()/\\]"

_YEAR, _MONTH, _DAY = r"(?:19[89]|20[0-4])\d", r"(?:0[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
# With numbers on both sides of the year, as in 01_02_2020_03_04, both groups match and the date is unknown.
_DATE = re.compile(rf"(?<!\d)({_DAY}([-_./ ]){_DAY}\2)?{_YEAR}(([-_./ ]){_MONTH}\4{_DAY}(?!\d))?(?!\d)")
_NUMERIC_DATES = {r"^\d{4}$": _YEAR, r"(?<!\d)\d{8}(?!\d)": _YEAR + _MONTH + _DAY}  # by the pattern of their length
_DESCRIPTOR = re.compile(
    rf"(?<![^\W\d_])((visit|session|timepoint|day|week|month)({SEPARATOR}?\d+)?|follow{SEPARATOR}?up|baseline|pre|post"
    rf"|before|after|{VIEW_PATTERN})(?![^\W_])|(?<=\d){SEPARATOR}?[lr](?![^\W_])|(_[a-z]{{3,4}})?\.rf\.[0-9a-f]+$",
    re.IGNORECASE,
)


def normalize_id(patient: str) -> str:
    """Return `patient` without case, accents, leading zeros and separators, except separators between numbers.

    `007` becomes `7` and `P_01` becomes `p1`, but `1_2` stays distinct from `12`.
    """
    text = re.sub("[\u0300-\u036f\u200b\ufeff]", "", unicodedata.normalize("NFKD", patient)).casefold().strip()
    text = re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"^(\d+)\.0+$", r"\1", text))  # a spreadsheet writes 7 as 7.0
    return re.sub(rf"(?<=\d)({SEPARATOR}+)(?=\d)|{SEPARATOR}+", lambda match: "_" if match[1] else "", text) or text


def strip_descriptors(names: Sequence[str]) -> list[str]:
    """Return `names` without dates, English visit, view and side words, and Roboflow hashes. A result can be empty.

    A number such as 2020 or 20200105 is a date only if all numbers of its length in `names` are.
    """
    stripped = {name: _DATE.sub(lambda date: date[0] * (bool(date[1]) == bool(date[3])), name) for name in names}
    for number_pattern, date_pattern in _NUMERIC_DATES.items():
        numbers = {number for text in stripped.values() for number in re.findall(number_pattern, text)}
        if numbers and all(re.fullmatch(date_pattern, number) for number in numbers):
            undated = {name: re.sub(number_pattern, "", text) for name, text in stripped.items()}
            if len(set(undated.values())) > 1 or not any(undated.values()):  # otherwise serial numbers: MRN-20191210
                stripped = undated
    trim = re.compile(rf"^{SEPARATOR}+|{SEPARATOR}+$|(?<={SEPARATOR}){SEPARATOR}+")
    for name, text in stripped.items():
        if (text := _DESCRIPTOR.sub("", text)) != name:
            stripped[name] = trim.sub("", text)
    return [stripped[name] for name in names]


def get_patient_key(patient: str) -> str:
    """Return the normalized id `patient` without descriptors: `p1_visit2` and `P 01 left` become `p1`."""
    return normalize_id(strip_descriptors([patient])[0] or patient)


def merge_spellings(names: Sequence[str]) -> list[str]:
    """Return one id for each of `names`, which is equal for names that differ only in descriptors and spelling."""
    stripped = {name: text or name for name, text in zip(names, strip_descriptors(names), strict=True)}
    ids_by_key: dict[str, str] = {}
    ids = {text: ids_by_key.setdefault(normalize_id(text), text) for text in sorted(set(stripped.values()))}
    return [ids[stripped[name]] for name in names]
