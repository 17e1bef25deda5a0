"""Parser for exports with one line per pixel: two coordinates and a value."""

import re

import numpy as np

from ..errors import UserError
from .limits import validate_shape
from .text_files import decode_text
from .thermogram import Measurement

_ROW_HEADER = re.compile(r"(?i)(?<![a-z])(y|rows?|line|linha|zeile|fila)(?![a-z])")
_COLUMN_HEADER = re.compile(r"(?i)(?<![a-z])(x|col(umn)?s?|coluna|spalte|columna)(?![a-z])")
_FIRST_LINES = re.compile(
    rb"(?P<header>[^\d\n]*\n)?\d+(?P<separator>[,;\t ])\d+(?P=separator)\d+(?P<decimal_mark>[.,]?)\d*\r?\n"
)


def parse_pixel_list(content: bytes) -> Measurement | None:
    """Parse a three-column list with at most one header line to [H, W], or return None for other `content`.

    This fast path is thirty times faster than `parse_matrix`, which handles the other pixel lists.
    """
    match = _FIRST_LINES.match(content)
    if match is None or match["decimal_mark"] == match["separator"]:
        return None

    import polars as pl  # deferred, since reports import this module without using it

    header = match["header"] or b""
    try:
        table = pl.read_csv(
            content[len(header) :],
            has_header=False,
            separator=match["separator"].decode(),
            decimal_comma=match["decimal_mark"] == b",",
            schema=dict.fromkeys("abc", pl.Float64),
        ).to_numpy()
    except pl.exceptions.PolarsError:
        return None
    if not is_pixel_list(table) or np.isnan(table).any():
        return None
    header_text = decode_text(header) if header else ""
    return Measurement(pixel_list_to_image(table, header_text), header_text)


def is_pixel_list(table: np.ndarray) -> bool:
    """Return True if `table` [N, K] is too narrow and too long to be a camera image."""
    return table.shape[1] <= 5 and len(table) >= 12 * table.shape[1]


def pixel_list_to_image(table: np.ndarray, header_text: str) -> np.ndarray:
    """Scatter a pixel list into an image.

    Args:
        table: [N, 3], with the two coordinates first or last. Additional all-NaN columns are ignored.
        header_text: Lines that may name the row and column coordinates, and thus their order.

    Returns:
        [H, W] float64, with NaN for pixels that are not listed.
    """
    if table.shape[1] > 3:
        table = table[:, ~np.isnan(table).all(0)]  # a trailing separator adds an empty column
    is_coordinate = [bool(((column == column.round()) & (column >= 0)).all()) for column in table.T]
    if table.shape[1] != 3 or not (all(is_coordinate[:2]) or all(is_coordinate[1:])):
        raise UserError(
            f"is a list of {len(table):,} rows and {table.shape[1]} columns, not an image. "
            "A pixel list requires three columns: two coordinates and a temperature"
        )
    first, second, values = table.T if all(is_coordinate[:2]) else np.roll(table.T, -1, 0)
    rows, columns = (first, second) if _is_row_coordinate_first(first, second, header_text) else (second, first)
    rows, columns = rows - rows.min(), columns - columns.min()
    shape = int(rows.max()) + 1, int(columns.max()) + 1
    validate_shape(shape)
    indices = (rows * shape[1] + columns).astype(int)
    if np.bincount(indices).max() > 1:
        raise UserError("has duplicate pixel coordinates; save one file per frame")
    if len(indices) < shape[0] * shape[1] and np.array_equal(indices, np.arange(len(indices))):
        raise UserError("is truncated: its last row of pixels is incomplete")
    image = np.full(shape, np.nan)
    image.flat[indices] = values
    return image


def _is_row_coordinate_first(first: np.ndarray, second: np.ndarray, header_text: str) -> bool:
    for line in reversed(header_text.splitlines()):
        if (row := _ROW_HEADER.search(line)) and (column := _COLUMN_HEADER.search(line)):
            return row.start() < column.start()
    # Assume row-major order, in which the row coordinate changes less often.
    return bool(np.count_nonzero(np.diff(first)) <= np.count_nonzero(np.diff(second)))
