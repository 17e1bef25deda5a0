"""Reader for CSV and XLSX tables of samples or covariates."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError, format_truncated_list
from ..utils.text import normalize_name
from .file_utils import read_bytes, wrap_read_errors
from .spreadsheets import MergedRange, read_merged_ranges, read_sheets
from .text_files import Grid, decode_table_text, parse_csv

RequiredColumns = Sequence[Collection[str]]  # the accepted names of each required column

MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
PATIENT_COLUMNS = ("patient", "subject", "subjectid", "participant", "participantid", "paciente")

_DELIMITERS = ",;\t|"
_MAX_HEADER_SEARCH_ROWS = 50
_COLUMN_ALIASES = {"patientid": "patient", "filename": "path", "filepath": "path", "file": "path", "maskpath": "mask"}


class Row(NamedTuple):
    """One data row of a table."""

    line: int  # 1-based row number
    cells: dict[str, str]  # by normalized column name
    sheet: str = ""  # set only if the table spans several sheets

    @property
    def location(self) -> str:
        """The row number and sheet, for error messages."""
        return f"row {self.line}" + (f" of sheet {self.sheet}" if self.sheet else "")


def read_table(path: Path, required: RequiredColumns, hint: str = "", encoding: str | None = None) -> list[Row]:
    """Read a table, detecting its delimiter and header row.

    Args:
        path: An .xlsx workbook or a delimited text file.
        required: The accepted normalized names of each required column.
        hint: Appended to the error message if no row has the required columns.
        encoding: The encoding of a text file (`data.encoding`), or None for Unicode.

    Returns:
        The non-empty data rows. For a workbook, those of all sheets that have the required columns.
    """
    with wrap_read_errors(path):
        content, suffix = read_bytes(path), path.suffix.lower()
        if suffix in (".xls", ".ods", ".numbers"):
            raise UserError("has an unsupported format; save it as .xlsx or .csv")
        grids = read_sheets(content) if suffix == ".xlsx" else _parse_with_each_delimiter(content, encoding)
        headers = {key: index for key, grid in grids.items() if (index := _find_header_row(grid, required)) is not None}
        if not headers:
            expected = ", ".join(next(iter(names)) for names in required)
            first_rows = (row for grid in grids.values() for row in grid[:5])
            actual = max((list(filter(None, row)) for row in first_rows), key=len, default=[])
            raise UserError(
                f"requires the columns {expected}; "
                f"its header has {format_truncated_list(actual) or 'none'}. {hint}".strip()
            )
        if suffix != ".xlsx":
            delimiter = max(headers, key=lambda key: len(grids[key][headers[key]]))
            return _parse_rows(grids[delimiter], headers[delimiter], required, (), strict=True)
        return [
            row._replace(sheet=sheet if len(headers) > 1 else "")
            for sheet, header_index in headers.items()
            for row in _parse_rows(
                grids[sheet], header_index, required, read_merged_ranges(content, sheet), strict=False
            )
        ]


def normalize_column_name(cell: str) -> str:
    """Apply `normalize_name` to the header `cell`, and resolve aliases such as "filename" for "path"."""
    name = normalize_name(cell.strip(' "'))
    return _COLUMN_ALIASES.get(name, name)


def extract_covariates(cells: Mapping[str, str], reserved: Collection[str]) -> dict[str, str]:
    """Return the `cells` whose column is not in `reserved` and whose value is not missing."""
    return {name: cell for name, cell in cells.items() if name not in reserved and cell.lower() not in MISSING_VALUES}


def _parse_with_each_delimiter(content: bytes, encoding: str | None) -> dict[str, Grid]:
    text = decode_table_text(content, encoding).rstrip("\x1a")
    return {delimiter: parse_csv(text, delimiter) for delimiter in _DELIMITERS}


def _find_header_row(grid: Grid, required: RequiredColumns) -> int | None:
    """Among the rows with all `required` columns, return the first with the most known names. A title can have one."""
    known_names = {"label", *itertools.chain(*required)}
    rows = [set(map(normalize_column_name, row)) for row in grid[:_MAX_HEADER_SEARCH_ROWS]]
    candidates = [index for index, names in enumerate(rows) if all(map(names.intersection, required))]
    return max(candidates, key=lambda index: len(rows[index] & known_names), default=None)


def _parse_header(grid: Grid, header_index: int, required: RequiredColumns) -> tuple[list[str], int]:
    """Return the column names of a header of one or two rows, and the index of the first data row."""
    names = list(map(normalize_column_name, grid[header_index]))
    key_columns = _find_key_columns(names, required)
    next_row = list(map(normalize_column_name, grid[header_index + 1])) if header_index + 1 < len(grid) else []
    is_text = any(next_row) and not any(re.fullmatch(r"[\d.,]+", name) for name in next_row)
    if is_text and not any(next_row[index] for index in key_columns if index < len(next_row)):
        return _merge_header_rows(names, next_row), header_index + 2
    if header_index and (duplicates := _find_duplicates(names)):
        merged = _merge_header_rows(list(map(normalize_column_name, grid[header_index - 1])), names)
        names = [merged[index] if name in duplicates else name for index, name in enumerate(names)]
    return names, header_index + 1


def _find_key_columns(names: Sequence[str], required: RequiredColumns) -> list[int]:
    return [index for index, name in enumerate(names) if any(name in accepted for accepted in required)]


def _fill_merged_cells(grid: Grid, merged: MergedRange, column_count: int, key_columns: Collection[int]) -> None:
    """Copy the value of `merged` to its cells in `grid`. A range across a key column is a heading, and is skipped."""
    rows, columns = grid[merged.rows.start : merged.rows.stop], range(column_count)[merged.columns.start :]
    columns = columns[: len(merged.columns)]
    if not rows or not columns or (len(merged.columns) > 1 and any(index in columns for index in key_columns)):
        return
    for row in rows:
        row += [""] * (columns.stop - len(row))
        row[columns.start : columns.stop] = [rows[0][columns.start]] * len(columns)


def _merge_header_rows(upper_row: list[str], lower_row: list[str]) -> list[str]:
    """Prefix each lower name with the upper name that spans it. Below a single-column name, a unit is dropped."""
    pairs = [*itertools.zip_longest(upper_row, lower_row, fillvalue=""), ("", "")]
    names, prefix = [], ""
    for (upper, lower), (next_upper, next_lower) in itertools.pairwise(pairs):
        prefix = upper or (prefix if lower else "")
        spans_one_column = upper and (next_upper or not next_lower)
        names.append(upper if spans_one_column else prefix + lower)
    return names


def _find_duplicates(names: list[str]) -> list[str]:
    return sorted({name for name in names if name and names.count(name) > 1})


def _parse_rows(
    grid: Grid, header_index: int, required: RequiredColumns, merged_ranges: Sequence[MergedRange], strict: bool
) -> list[Row]:
    """Return the data rows. `strict` rejects cells beyond the header, which in a CSV indicate an unquoted delimiter."""
    header, start = _parse_header(grid, header_index, required)
    if duplicates := _find_duplicates(header):
        raise UserError(f"has duplicate columns: {format_truncated_list(duplicates)}")
    key_columns = _find_key_columns(header, required)
    for merged in merged_ranges:
        if merged.rows.start >= start:
            _fill_merged_cells(grid, merged, len(header), key_columns)
    rows = []
    for line, raw_cells in enumerate(grid[start:], start + 1):
        cells = [re.sub(r"[\0\t\r\n]+", " ", cell).strip().strip('"') for cell in raw_cells]
        if not any(cells) or list(map(normalize_column_name, cells)) == header:
            continue
        if strict and any(cells[len(header) :]):
            raise UserError(f"has {len(cells)} cells in row {line} but {len(header)} columns; quote cells with commas")
        pairs = itertools.zip_longest(header, cells, fillvalue="")
        rows.append(Row(line, {name: cell for name, cell in pairs if name and not name.startswith("unnamed:")}))
    return rows
