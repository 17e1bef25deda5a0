"""Parsing of temperature matrices in text exported by cameras, pandas and spreadsheets."""

import itertools
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from .limits import validate_shape
from .pixel_list import is_pixel_list, pixel_list_to_image
from .thermogram import Measurement

_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
_PLAIN_NUMBER = re.compile(r"-?[0-9]++(?:[.,][0-9]++)?+")
_NUMERIC_TEXT = re.compile(r"[-.,;| \t]*+[0-9][-0-9.,;| \t]*+")
_MISSING_VALUES = ("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
_QUOTED_DECIMAL_COMMA = re.compile(r'"\s*(-?\d+),(\d+)\s*"')
_ALIGNED_ROW = re.compile(
    rb"\d{2,3}(?P<decimal_mark>[.,])(?P<decimals>\d{1,6})(?P<separator>[ ,;\t])"
    rb"(?:\d+(?P=decimal_mark)\d+(?P=separator))*\d+(?P=decimal_mark)\d+(?P<end>(?P=separator)?\r?\n)"
)
_UNIT_IN_CELL = re.compile(r"(?<=\d) ?(℃|℉|[°º](?: ?[CFK])?|[CFK])(?![^\W\d])")
_SIZE_LINE = re.compile(r"\s*([1-9]\d*)[,;|\s]+([1-9]\d*)[,;|\s]*")
_MIN_SIZE = 2  # minimum number of rows and of columns
_MAX_SNIFFED_LENGTH = 4096  # characters or cells of a line
_BLOCK_BYTES = 2**18  # larger temporary arrays are unmapped when freed, which causes page faults for every file


class _Line(NamedTuple):
    number: int
    text: str


def parse_aligned(content: bytes) -> Measurement | None:
    """Parse a matrix of fixed-width values, such as 31.25, by vectorized arithmetic on its bytes.

    Most cameras export this layout. This is several times faster than a general parser, and releases the GIL.

    Args:
        content: The bytes of the file.

    Returns:
        The float64 values [H, W], or None if `content` has any other layout.
    """
    first_row = _ALIGNED_ROW.match(content)
    if (
        first_row is None
        or first_row["decimal_mark"] == first_row["separator"]
        or len(content) % first_row.end()
        or len(content) == first_row.end()
    ):
        return None
    rows = np.frombuffer(content, np.uint8).reshape(-1, first_row.end())
    stride = first_row.end("separator")
    width, remainder = divmod(first_row.start("end") + 1, stride)
    validate_shape((len(rows), width))
    is_digit = rows[0] - np.uint8(ord("0")) < 10
    if remainder or (is_digit[stride : width * stride - 1] != is_digit[: (width - 1) * stride - 1]).any():
        return None
    zero_row, values = np.where(is_digit, np.uint8(ord("0")), rows[0]), np.empty((len(rows), width))
    rows_per_block = max(_BLOCK_BYTES // rows.shape[1], 1)
    for top in range(0, len(rows), rows_per_block):
        digits = rows[top : top + rows_per_block] - zero_row
        if (digits.max(0) > 9 * is_digit).any():
            return None
        mantissas = np.zeros((len(digits), width), np.int32)
        for offset in np.flatnonzero(is_digit[:stride]):
            mantissas *= 10
            mantissas += digits[:, offset : width * stride : stride]
        np.divide(mantissas, 10 ** len(first_row["decimals"]), out=values[top : top + rows_per_block])
    return Measurement(values)


def parse_matrix(text: str) -> Measurement:
    """Parse the numeric block in `text`, skipping titles, the header row, and label or index columns.

    Args:
        text: Delimited text with any common separator and decimal mark. A pixel list is converted to an image.

    Returns:
        The float64 values [H, W], with NaN for empty cells, and the text around the block, which may state the unit.

    Raises:
        UserError: If `text` is not a single complete matrix. The caller prepends the path to the message.
    """
    if '"' in text:
        text = _QUOTED_DECIMAL_COMMA.sub(r"\1.\2", text).replace('"', "")
    text, cell_unit = _strip_units(text)
    raw_lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n") if "\r" in text else text.split("\n")
    lines = [_Line(number, line) for number, line in enumerate(raw_lines, 1) if line.strip(" \x1a")]
    if not lines:
        raise UserError("is empty")
    separator, width = _sniff_dialect(lines)
    validate_shape((len(lines), width))

    first_index = next(i for i, line in enumerate(lines) if _is_data_row(line.text, separator, width))
    if stated_size := _parse_size_line(lines[first_index].text, len(lines) - first_index - 1, width):
        del lines[first_index]
        first_index = next(i for i, line in enumerate(lines) if _is_data_row(line.text, separator, width))
    last_index = next(i for i in reversed(range(len(lines))) if _is_data_row(lines[i].text, separator, width))
    notes = "\n".join(line.text for line in lines[:first_index] + lines[last_index + 1 :])
    body = lines[first_index : last_index + 1]
    if separator == " ":
        body = [_Line(number, _collapse_spaces(line)) for number, line in body]
    has_header = _is_index_row(list(filter(_NUMBER.fullmatch, map(str.strip, body[0].text.split(separator)))))
    header = lines[max(first_index + has_header - 1, 0)]
    body = body[has_header:]
    if len(body) < _MIN_SIZE:
        raise UserError("has only one numeric row")
    _validate_single_frame(body)

    value_lines = _drop_label_column(body, separator)
    values, label_count = _parse_values(value_lines, separator), int(value_lines is not body)
    if body[-1].number == len(raw_lines):
        _validate_last_value(body, separator)
    while values.shape[1] > _MIN_SIZE and _is_index(values[:, 0]):
        values, label_count = values[:, 1:], label_count + 1
    if is_pixel_list(values):
        return Measurement(pixel_list_to_image(values, notes), notes + cell_unit)
    if separator == "," and "." not in text:
        _validate_decimal_commas(values)
    # If empty cells encode the background, the empty rows around the block belong to the image.
    top_padding = 0 if has_header or notes.strip(separator + "\n") else first_index
    bottom_padding = len(lines) - 1 - last_index if top_padding == first_index or has_header else 0
    cell_rows = [line.text.split(separator)[label_count:] for line in (header, body[0])]
    values = _adjust_margins(values, cell_rows, top_padding, bottom_padding)
    if stated_size and sorted(stated_size) != sorted(values.shape):
        raise UserError(
            "is truncated or corrupt: its size line states {}×{}, but it has {} rows of {} values".format(
                *stated_size, *values.shape
            )
        )
    _validate_outer_rows(values, body)
    return Measurement(values, notes + cell_unit)


def _parse_size_line(line: str, row_count: int, width: int) -> tuple[int, int] | None:
    """Parse a `line` such as Optris's "640,480", if it states `row_count` or about `width`. Otherwise return None."""
    match = _SIZE_LINE.fullmatch(line[:_MAX_SNIFFED_LENGTH])
    if match is None or width <= 3:
        return None
    size = int(match[1]), int(match[2])
    return size if {row_count, width, width - 1} & set(size) else None  # a row may end in a separator


def _validate_outer_rows(values: np.ndarray, body: list[_Line]) -> None:
    """Raise `UserError` if the first or last row has a few values and all others are complete, so it is not pixels."""
    counts = values.shape[1] - np.isnan(values).sum(1)
    for index in (0, -1):
        if 0 < 2 * counts[index] < values.shape[1] and (counts < values.shape[1]).sum() == 1:
            raise UserError(f"is ragged: line {body[index].number} has {counts[index]} values, expected {counts.max()}")


def _strip_units(text: str) -> tuple[str, str]:
    """Remove the unit suffix from cells such as 21.7℃. Return the remaining text, and the unit as a line of notes."""
    middle = len(text) // 2
    matches = _UNIT_IN_CELL.findall(text[max(middle - 2000, 0) : middle + 2000])
    if len(matches) < 9:  # a header can also contain a few
        return text, ""
    unit = max(set(matches), key=matches.count)
    letter = unicodedata.normalize("NFKC", unit)[-1]
    return re.sub(rf"(?<=\d) ?{unit}", "", text), f"\n°{letter}"


def _sniff_dialect(lines: list[_Line]) -> tuple[str, int]:
    """Return the separator and the column count of the longest mostly numeric line."""
    for line in sorted((line.text for line in lines), key=len, reverse=True):
        prefix = line[:_MAX_SNIFFED_LENGTH]
        if _is_mostly_letters(prefix):
            continue
        separator = next((candidate for candidate in ";\t|" if candidate in line.strip(" ")), None)
        if separator is None:
            has_spaced_values = re.search(r"[\dN] +[-\dN]", prefix[len(prefix) // 4 :], re.I)
            separator = "," if "," in line and not has_spaced_values else " "
        width = (_collapse_spaces(line) if separator == " " else line).count(separator) + 1
        if width >= _MIN_SIZE and _is_data_row(line, separator, width):
            return separator, width
    raise UserError("contains no numeric matrix")


def _is_mostly_letters(text: str) -> bool:
    if _NUMERIC_TEXT.fullmatch(text):  # fast path for a purely numeric row
        return False
    return sum(map(str.isalpha, re.sub("(?i)nan?|null|none", "", text))) >= sum(map(str.isdigit, text))


def _collapse_spaces(line: str) -> str:
    return " ".join(line.split()) if "  " in line else line.strip()


def _is_data_row(line: str, separator: str, width: int) -> bool:
    """Return True for a matrix row, and False for a title, a camera setting or a row of only separators."""
    number, delimiter = _PLAIN_NUMBER.pattern, re.escape(separator)
    if re.fullmatch(rf"{delimiter}?{number}(?:{delimiter}{number})*+{delimiter}?", line):  # fast path
        return True
    cells = line.split(None if separator == " " else separator, _MAX_SNIFFED_LENGTH)[:_MAX_SNIFFED_LENGTH]
    cells = [cell.strip() for cell in cells]
    value_count = sum(bool(_NUMBER.fullmatch(cell)) or cell in _MISSING_VALUES[1:] for cell in cells)
    text_count = len(cells) - cells.count("") - value_count
    if text_count == 0:
        return value_count > 0
    # A spreadsheet pads "Emissivity;0.98" to the full width, and FLIR Tools starts the first row with "Frame 1".
    return 2 * value_count > min(width, _MAX_SNIFFED_LENGTH) or (
        text_count == 1 and re.fullmatch(r"(?i)frame ?\d+", cells[0]) is not None
    )


def _is_index_row(cells: list[str]) -> bool:
    return _is_index(np.array([float(cell.replace(",", ".")) for cell in cells]))


def _is_index(values: np.ndarray) -> bool:
    return len(values) >= _MIN_SIZE and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _validate_single_frame(body: list[_Line]) -> None:
    line_steps = np.diff([line.number for line in body])
    block_lengths = np.diff([0, *(np.flatnonzero(line_steps > line_steps.min()) + 1), len(body)])
    has_frame_labels = any(line.text[:5].lower() == "frame" for line in body[1:])
    if has_frame_labels or (len(block_lengths) > 1 and len(set(block_lengths)) == 1 and block_lengths[0] >= 8):
        raise UserError("appears to contain several vertically stacked frames; save one file per frame")


def _drop_label_column(body: list[_Line], separator: str) -> list[_Line]:
    """Drop the first column if it has a text label in every row, or only in the first row."""
    first_cells = [line.text.partition(separator)[0].strip() for line in body]
    is_label = [cell not in _MISSING_VALUES and not _NUMBER.fullmatch(cell) for cell in first_cells]
    if all(is_label) or (is_label[0] and not any(first_cells[1:])):
        return [_Line(number, line.partition(separator)[2]) for number, line in body]
    return body


def _parse_values(body: list[_Line], separator: str) -> np.ndarray:
    cell_counts = [line.text.count(separator) + 1 for line in body]
    if len(set(cell_counts)) > 1:  # trailing separators may occur in only some rows
        body = [_Line(number, line.rstrip(separator + " ")) for number, line in body]
        cell_counts = [line.text.count(separator) + 1 for line in body]
    column_count = max(set(cell_counts), key=cell_counts.count)
    for line, count in zip(body, cell_counts, strict=True):
        if count != column_count:
            raise UserError(f"is ragged or truncated: line {line.number} has {count} values, expected {column_count}")
    if (values := _parse_aligned_lines(body, separator, column_count)) is not None:
        return values

    import polars as pl  # lazy, as `report` imports this module but parses no matrix

    # Polars is fastest on one long column. Sentinel zeros prevent it from skipping leading and trailing empty cells.
    translation = bytes.maketrans(b"," + separator.encode(), b".\n")  # a comma separator maps to a newline
    column = b"\n".join([b"0", *(line.text.encode().translate(translation) for line in body), b"0"])
    try:
        parsed = pl.read_csv(column, has_header=False, separator="\0", schema={"value": pl.Float64}).to_series()
    except pl.exceptions.PolarsError:
        cells = pl.Series(column.decode().split("\n")).str.strip_chars()
        parsed = cells.cast(pl.Float64, strict=False)
        invalid_indices = (parsed.is_null() & ~cells.is_in(_MISSING_VALUES)).arg_true()
        if len(invalid_indices):
            row_index, column_index = divmod(invalid_indices[0] - 1, column_count)
            line = body[row_index]
            cell = line.text.split(separator)[column_index].strip()
            raise UserError(f"line {line.number}, value {column_index + 1}: {cell[:30]!r} is not a number") from None
    return parsed.to_numpy()[1:-1].reshape(len(body), column_count)


def _parse_aligned_lines(body: list[_Line], separator: str, column_count: int) -> np.ndarray | None:
    """Parse with `parse_aligned` all but the first column, which may be an index. Return None if it does not apply."""
    values = np.empty((len(body), column_count))
    value_count = column_count - body[0].text.endswith(separator)
    values[:, value_count:] = np.nan
    block_count = min(len(body) * len(body[0].text) // _BLOCK_BYTES + 1, len(body) // _MIN_SIZE)
    for start, stop in itertools.pairwise(np.linspace(0, len(body), block_count + 1, dtype=int)):
        first_cells, _, remainders = zip(*(line.text.partition(separator) for line in body[start:stop]), strict=True)
        if len(set(map(len, remainders))) > 1 or not all(map(_PLAIN_NUMBER.fullmatch, first_cells)):
            return None
        aligned = parse_aligned("\n".join([*remainders, ""]).encode())
        if aligned is None or aligned.values.shape != (stop - start, value_count - 1):
            return None
        values[start:stop, 0] = [float(cell.replace(",", ".")) for cell in first_cells]
        values[start:stop, 1:value_count] = aligned.values
    return values


def _validate_last_value(body: list[_Line], separator: str) -> None:
    """Raise `UserError` if only the last value has fewer decimals. Applies to text without a final newline."""
    previous_row, (*last_row, last_cell) = (line.text.split(separator)[1:] for line in body[-2:])
    decimals = [len(cell.strip().replace(",", ".").partition(".")[2]) for cell in (*previous_row, *last_row, last_cell)]
    is_fixed_precision = len(decimals) > 20 and len(set(decimals[:-1])) == 1
    if is_fixed_precision and decimals[-1] < decimals[0] and last_cell not in _MISSING_VALUES[1:]:
        raise UserError(f"is truncated: line {body[-1].number} ends inside its last value")


def _validate_decimal_commas(values: np.ndarray) -> None:
    """Raise `UserError` if the columns alternate between integer and fractional parts, as in "30,76,30,90"."""
    integer_parts, fractional_parts = values[:, 0:-1:2], values[:, 1::2]
    adjacent_difference = np.nansum(abs(integer_parts - fractional_parts))
    if integer_parts.shape[1] > 1 and adjacent_difference > 3 * np.nansum(abs(np.diff(integer_parts)) + 1):
        raise UserError("uses commas both as separators and as decimal marks; save it with semicolons")


def _adjust_margins(
    values: np.ndarray, cell_rows: list[list[str]], top_padding: int, bottom_padding: int
) -> np.ndarray:
    """Crop the empty columns around a complete block. Around a masked block they are background, so pad its rows.

    Args:
        values: [H, W], with NaN for missing values.
        cell_rows: The cells of the header and of the first row. A column that one of them names or fills is kept.
        top_padding, bottom_padding: The numbers of empty rows around `values`.
    """
    is_valid = ~np.isnan(values)
    is_used = is_valid.any(0)
    if is_valid.all() or not is_used.any():
        return values
    is_masked = not is_valid[:, is_used].all()
    for cells in cell_rows:
        is_filled = np.array([bool(cell.strip()) for cell in cells])
        if len(cells) == len(is_used) and (is_filled >= is_used).all():  # a title fills only some cells
            is_used = is_filled
    first, last = np.flatnonzero(is_used)[[0, -1]]
    if not is_masked:
        return values[:, first : last + 1]
    ends_in_separator = first == 0 and last == values.shape[1] - 2
    padding = ((top_padding, bottom_padding), (0, 0))
    return np.pad(values[:, :-1] if ends_in_separator else values, padding, constant_values=np.nan)
