"""Readers for .xlsx workbooks.

Both libraries are needed. calamine reads a 640×480 matrix over four times faster than openpyxl, but it does not expose
number formats, so it would read the id 007 (the number 7 with the format 000) as 7.
"""

import datetime
import io
import re
import zipfile
from typing import TYPE_CHECKING, NamedTuple

from ..errors import UserError
from .limits import MAX_FILE_BYTES, validate_shape
from .text_files import Grid

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

_UNCACHED_FORMULA = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(?:<v></v>|<v ?/>)?</c>')

_ID_FORMAT = re.compile(r'(?P<prefix>(?:"[^"]*"|\\.)*)(?P<digits>0+)')  # such as 000 or "P"000
_PERCENT_FORMAT = re.compile(r"[#0.,]+ ?%")


class MergedRange(NamedTuple):
    """The 0-based row and column indices of merged cells. Only the top left cell stores the value."""

    rows: range
    columns: range


def read_matrix_sheet(content: bytes) -> str:
    """Return the only visible, non-empty sheet of the workbook `content`, as tab-separated text."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    _validate_workbook(content)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
    grids = [rows for sheet in sheets if (rows := sheet.to_python(skip_empty_area=False))]
    if len(grids) != 1:
        raise UserError(f"has {len(grids)} non-empty sheets, expected 1; save one matrix per file")
    return "\n".join("\t".join(map(str, row)).replace("\n", " ") for row in grids[0])


def read_sheets(content: bytes) -> dict[str, Grid]:
    """Return the visible, non-empty sheets of the workbook `content` by name, with formatted ids and ISO dates."""
    import openpyxl

    _validate_workbook(content)
    grids = {}
    for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # the stored dimensions are often wrong
        rows = [[_format_cell(cell) for cell in row] for row in sheet.iter_rows()]
        if sheet.sheet_state == "visible" and any(map(any, rows)):
            grids[sheet.title] = rows
    return grids


def read_merged_ranges(content: bytes, sheet_name: str) -> list[MergedRange]:
    """Return the merged cells of one sheet of the workbook `content`, which `read_sheets` has validated."""
    from python_calamine import CalamineWorkbook

    sheet = CalamineWorkbook.from_filelike(io.BytesIO(content)).get_sheet_by_name(sheet_name, load_merged_cells=True)
    return [
        MergedRange(range(top, bottom + 1), range(left, right + 1))
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ()
    ]


def _validate_workbook(content: bytes) -> None:
    """Reject an excessive uncompressed size or cell range, and formulas without a cached value."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
        raise UserError(f"exceeds the limit of {MAX_FILE_BYTES >> 20} MiB when decompressed")
    for xml in (archive.read(name) for name in archive.namelist() if "worksheets/" in name):
        letters = max(set(re.findall(rb'c r="([A-Z]+)', xml)), key=lambda name: (len(name), name), default=b"A")
        column_count = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
        validate_shape((max(map(int, re.findall(rb'row r="(\d+)', xml)), default=1), column_count))
        if formula := _UNCACHED_FORMULA.search(xml):
            raise UserError(
                f"has a formula with no cached value in cell {formula[1].decode()}; "
                "open the workbook in a spreadsheet program and save it"
            )


def _format_cell(cell: ReadOnlyCell) -> str:
    if isinstance(value := cell.value, datetime.datetime):
        return value.date().isoformat()
    if type(value) is int and (match := _ID_FORMAT.fullmatch(cell.number_format)):
        return re.sub(r'["\\]', "", match["prefix"]) + str(value).zfill(len(match["digits"]))
    if isinstance(value, int | float) and _PERCENT_FORMAT.fullmatch(cell.number_format):
        return f"{100 * value:.12g}%"
    return "" if value is None else " ".join(str(value).splitlines())
