"""The `scale` setting: the temperatures of the lowest and highest intensity of a rendering."""

import re
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from ..errors import UserError
from ..utils.text import escape_unprintable
from .file_utils import read_bytes, wrap_read_errors
from .limits import select_indices
from .spreadsheets import read_sheets
from .text_files import Grid, decode_text, parse_csv

TemperatureRange = tuple[float, float]  # (low, high) in °C
Scale = TemperatureRange | tuple[TemperatureRange, ...] | Path  # one range, one per frame, or a file of ranges

_NUMBER = r"-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"[\[(]?\s*({_NUMBER})\s*(?:°?C)?\s*(?:[,;:\s–-]|\.\.|to)\s*({_NUMBER})\s*(?:°?C)?\s*[\])]?")
_COLUMN_HEADERS = (re.compile(r"(?i)min|low"), re.compile(r"(?i)max|high"))


def parse_temperature_range(text: str) -> TemperatureRange | None:
    """Parse `text` such as "20 38", "20,5;38" or "[20, 38]". Return None for other text, such as a file name."""
    match = _RANGE.fullmatch(text.strip())
    return None if match is None else (_parse_number(match[1]), _parse_number(match[2]))


def _coerce_scale(scale: object) -> object:
    if isinstance(scale, str | Path):
        return parse_temperature_range(str(scale)) or Path(scale).expanduser()
    return scale.tolist() if isinstance(scale, np.ndarray) else scale


def validate_scale(scale: Scale) -> Scale:
    """Return `scale`, or raise `UserError` if a range is decreasing or implausible. A path is not opened."""
    for low, high in () if isinstance(scale, Path) else np.reshape(scale, (-1, 2)):
        if not (-100 < low < min(high, 50) and high < 1000):
            raise UserError(f"the scale {low:g} to {high:g} is not a plausible, increasing range in °C")
    return scale


ScaleSetting = Annotated[Scale, BeforeValidator(_coerce_scale), AfterValidator(validate_scale)]


def resolve_frame_ranges(scale: Scale, total_frames: int, frame_count: int) -> list[TemperatureRange]:
    """Return the range that `scale` gives each of `frame_count` evenly spaced frames out of `total_frames`."""
    rows = np.reshape(_read_scale_file(scale) if isinstance(scale, Path) else scale, (-1, 2))
    if len(rows) not in (1, total_frames):
        name = f"its scale {escape_unprintable(scale)}" if isinstance(scale, Path) else "its scale"
        raise UserError(f"has {total_frames:,} frames, but {name} has {len(rows):,} rows; expected 1, or 1 per frame")
    selected = np.broadcast_to(rows, (total_frames, 2))[select_indices(total_frames, frame_count)]
    return [(low, high) for low, high in selected.tolist()]


def _read_scale_file(path: Path) -> tuple[TemperatureRange, ...]:
    try:
        with wrap_read_errors(path):
            ranges = _parse_ranges(_read_grid(path))
            validate_scale(ranges)
    except UserError as error:
        raise UserError(f"has an invalid scale: {error}") from error
    return ranges


def _read_grid(path: Path) -> Grid:
    if path.suffix.lower() == ".xlsx":
        return next(iter(read_sheets(read_bytes(path)).values()), [])
    text = decode_text(read_bytes(path))
    return parse_csv(text, next((delimiter for delimiter in ";\t," if delimiter in text), " "))


def _parse_ranges(grid: Grid) -> tuple[TemperatureRange, ...]:
    """Parse one range per row, from the columns named Min and Max or else from the only two non-empty cells."""
    columns = None
    ranges: list[TemperatureRange] = []
    for row_number, row in enumerate(grid, 1):
        cells = [cell.strip() for cell in row]
        if not ranges and not any(re.fullmatch(_NUMBER, cell) for cell in cells):  # a title or the header
            low, high = ([i for i, cell in enumerate(cells) if header.search(cell)] for header in _COLUMN_HEADERS)
            columns = (low[0], high[0]) if low and high and low != high else columns
        elif any(cells):
            values = [cells[index] for index in columns if index < len(cells)] if columns else list(filter(None, cells))
            if len(values) != 2 or not all(re.fullmatch(_NUMBER, value) for value in values):
                raise UserError(f"requires two temperatures in row {row_number}, alone or in the columns Min and Max")
            ranges.append((_parse_number(values[0]), _parse_number(values[1])))
    return tuple(ranges)


def _parse_number(text: str) -> float:
    return float(text.replace(",", "."))
