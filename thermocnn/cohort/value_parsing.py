"""Infer the type of a table column from its text values, and parse them."""

import datetime
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from ..errors import UserError

ColumnKind = Literal["date", "number", "category"]

_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?|Err:\d+")
_MISSING_VALUE = re.compile(
    r"unk(nown)?|missing|n[./]?[ad]\.?|nan|null|none|not (known|available|recorded|measured)|[-+]?inf|[-–—?.*x]+",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"(?P<number>[-+−]?"
    r"([1-9]\d{0,2}(?P<separator>[.,'’ ])\d{3}((?P=separator)\d{3})*((?!(?P=separator))[.,]\d+)?"  # grouped digits
    r"|(\d+([.,]\d*)?|\.\d+)(e[-+]?\d\d?)?))"
    r" ?(?P<unit>years?|yrs?|y|anos|años|kg|[cm]?m|°[CF]|%)?",
    re.IGNORECASE,
)
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # 1,200 is 1200 or 1.2
_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # NFKC would also turn 10² into 102
_OTHER_MARK = {".": ",", ",": "."}
_CLOCK_TIME = re.compile(r"(\d\d?):([0-5]\d)(:[0-5]\d)?")
_MIN_DISTINCT_NUMBERS = 5  # distinct values; "1, 2, 3, 3b" is categorical, not numeric with one invalid value

_TIME_OF_DAY = re.compile(r"(,? +|T)\d\d?[:h]\d\d.*|(?<=^\d{8})[T_ ]\d{4,6}Z?")
_DATE_CANDIDATE = re.compile(r"\d{8}|\d{4}-\d\d|\w{1,9}[-/.: ]+\w{1,9}[-/.:, ]+\d{1,4}")  # prefilter for strptime
_YEAR_FIRST_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y:%m:%d", "%Y%m%d", "%Y-%m")
_MONTH_NAME_FORMATS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y")
_DAY_FIRST_FORMATS = ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y")
_MONTH_FIRST_FORMATS = ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y", "%m/%d/%y")
_VALID_YEARS = range(1900, 2100)
_DATE_COLUMN_NAME = re.compile(r"date|fecha|datum|^data|^dob|birth")
_DATE_SERIAL = re.compile(r"([1-6]\d{4})([.,]\d+)?")  # a spreadsheet's day count, for the years 1927 to 2091
_SERIAL_EPOCH = datetime.date(1899, 12, 30)


class AmbiguousDateError(UserError):
    """The order of day and month cannot be determined for a column."""


class AmbiguousNumberError(UserError):
    """A separator in a column may be a decimal mark or a thousands separator."""


class ParsedColumn(NamedTuple):
    """The inferred type of a column, and its normalized values."""

    kind: ColumnKind
    values: list[str]  # YYYY-MM-DD, a float literal or a category; empty if missing


def parse_column(
    raw_values: Sequence[str], date_format: str | None = None, name: str = "", decimal_marks: Collection[str] = (".",)
) -> ParsedColumn:
    """Parse a column as the type of the majority of its values.

    Args:
        raw_values: The text of each row.
        date_format: A `strptime` format that takes precedence over the built-in ones.
        name: The normalized column name. If it denotes a date, a spreadsheet's day counts are dates.
        decimal_marks: Those of the whole table, from `find_decimal_marks`. Used if the column itself shows none.

    Returns:
        The type, and one value per row. Values of another type, such as `unknown` among ages, become empty.

    Raises:
        AmbiguousDateError: If the order of day and month is ambiguous or inconsistent.
        AmbiguousNumberError: If a value such as `1,200` has two readings.
    """
    raw_values = list(map(_normalize_text, raw_values))
    texts = {value for value in raw_values if value and not _SPREADSHEET_ERROR.fullmatch(value)}
    non_missing = {text for text in texts if not _MISSING_VALUE.fullmatch(text)}
    dates = _infer_dates(non_missing, date_format)
    if len(dates) > len(non_missing) / 2 or _DATE_COLUMN_NAME.search(name):
        dates = _parse_date_serials(non_missing) | dates
    if len(dates) > len(non_missing) / 2:
        return ParsedColumn("date", [dates.get(value, "") for value in raw_values])
    numbers = _extract_numbers(non_missing)
    non_numeric_count = len(non_missing) - len(numbers)
    if numbers and (not non_numeric_count or len(numbers) >= max(_MIN_DISTINCT_NUMBERS, 2 * non_numeric_count)):
        literals = _convert_to_literals(numbers, decimal_marks)
        return ParsedColumn("number", [literals.get(value, "") for value in raw_values])
    return ParsedColumn("category", [value if value in texts else "" for value in raw_values])


def strip_time_of_day(value: str) -> str:
    """Return the date string `value` without its time of day."""
    return _TIME_OF_DAY.sub("", value)


def find_decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the decimal marks that the unambiguous numbers among `texts` imply: `40.5` and `1,200,000` give "."."""
    matches = (match for text in texts if (match := _NUMBER.fullmatch(_normalize_text(text))))
    marks = {_get_decimal_mark(match) for match in matches if not _AMBIGUOUS_NUMBER.fullmatch(match["number"])}
    return marks - {""}


def _normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).translate(_FULL_WIDTH_TO_ASCII).split())


def _get_decimal_mark(match: re.Match[str]) -> str:
    """Return the decimal mark that a match of `_NUMBER` has or implies, or an empty string."""
    return _OTHER_MARK.get(match["separator"]) or next((mark for mark in ".," if mark in match["number"]), "")


def _convert_to_literals(numbers: Mapping[str, str], table_marks: Collection[str]) -> dict[str, str]:
    """Replace each value of `numbers` by a float literal, without thousands separators."""
    column_marks = find_decimal_marks(numbers.values())
    has_hundreds = any(re.fullmatch(r"\d{3}", number) for number in numbers.values())
    literals = {}
    for text, number in sorted(numbers.items()):
        match = _NUMBER.fullmatch(number)
        assert match is not None
        mark = _get_decimal_mark(match)
        if _AMBIGUOUS_NUMBER.fullmatch(number):
            separator = match["separator"]
            if separator in column_marks:
                mark = separator
            elif len(marks := column_marks or table_marks) == 1:
                (mark,) = marks
            elif separator == "." and not has_hundreds:
                mark = "."
            else:
                raise AmbiguousNumberError(f"{text} is {number.replace(separator, '')} or {number.replace(',', '.')}")
        digits = re.sub("['’ ]", "", number).replace(_OTHER_MARK.get(mark, ""), "")
        literals[text] = digits.replace(",", ".").replace("−", "-")
    return literals


def _parse_date_serials(texts: Iterable[str]) -> dict[str, str]:
    matches = {text: match for text in texts if (match := _DATE_SERIAL.fullmatch(text))}
    return {text: (_SERIAL_EPOCH + datetime.timedelta(int(match[1]))).isoformat() for text, match in matches.items()}


def _extract_numbers(texts: Collection[str]) -> dict[str, str]:
    """Map each number in `texts` to its text without the unit."""
    time_matches = {text: time_match for text in texts if (time_match := _CLOCK_TIME.fullmatch(text))}
    if len(time_matches) > len(texts) / 2:  # convert times of day to hours
        return {
            text: f"{int(time_match[1]) + int(time_match[2]) / 60:.3f}" for text, time_match in time_matches.items()
        }
    matches = {text: match for text in texts if (match := _NUMBER.fullmatch(text))}
    units = {match["unit"].lower().rstrip("s") for match in matches.values() if match["unit"]}
    return {text: match["number"] for text, match in matches.items() if len(units) == 1 or not match["unit"]}


def _infer_dates(texts: Collection[str], date_format: str | None) -> dict[str, str]:
    """Map each date in `texts` to YYYY-MM-DD. All dates must use the same order of day and month."""
    date_parts = {text: strip_time_of_day(text) for text in texts}
    candidates = {text: date_part for text, date_part in date_parts.items() if _DATE_CANDIDATE.fullmatch(date_part)}
    dates = _parse_dates(candidates, _YEAR_FIRST_FORMATS + _MONTH_NAME_FORMATS)
    if date_format:
        dates |= _parse_dates(date_parts, [date_format]) | _parse_dates({text: text for text in texts}, [date_format])
    unparsed = {text: date_part for text, date_part in sorted(candidates.items()) if text not in dates}
    day_first, month_first = _parse_dates(unparsed, _DAY_FIRST_FORMATS), _parse_dates(unparsed, _MONTH_FIRST_FORMATS)
    if len(dates) + len(day_first | month_first) <= len(texts) / 2:
        return dates
    day_first_only, month_first_only = sorted(day_first.keys() - month_first), sorted(month_first.keys() - day_first)
    if date_format and (day_first_only or month_first_only):
        raise AmbiguousDateError(
            f"{(day_first_only or month_first_only)[0]} does not fit data.date_format={date_format}"
        )
    if day_first_only and month_first_only:
        raise AmbiguousDateError(f"{day_first_only[0]} has the day first, and {month_first_only[0]} the month")
    if not day_first_only and not month_first_only:
        for text, date in day_first.items():
            if date != month_first[text]:
                raise AmbiguousDateError(f"{text} is {date} or {month_first[text]}")
    return dates | (month_first if month_first_only else day_first)


def _parse_dates(date_parts: Mapping[str, str], date_formats: Sequence[str]) -> dict[str, str]:
    dates = {date_part: _parse_date(date_part, date_formats) for date_part in set(date_parts.values())}
    return {text: dates[date_part] for text, date_part in date_parts.items() if dates[date_part]}


def _parse_date(text: str, date_formats: Sequence[str]) -> str:
    for date_format in date_formats:
        try:
            date = datetime.datetime.strptime(text, date_format).date()
        except ValueError:
            continue
        if date.year in _VALID_YEARS:
            return date.isoformat()
    return ""
