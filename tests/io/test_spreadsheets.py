"""Formulas, number formats and dates in workbooks."""

import datetime

import openpyxl
import pytest

from thermocnn.cohort.checks.covariates import normalize_covariates
from thermocnn.cohort.sources.table import Table
from thermocnn.io.tables import read_table

from .utils import list_samples, raises_read_error
from .writers import save_workbook


def test_formula_without_cached_value_raises(tmp_path):
    table = save_workbook(tmp_path / "t.xlsx", A=[["path", "label", "patient", "bmi"], ["a.txt", 1, 1, "=70/1.7^2"]])
    with raises_read_error("t.xlsx", "D2"):
        list_samples(table)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [(7, "000", "007"), (7, '"P-"000', "P-007"), (7, "\\T0000", "T0007"), (0.07, "0%", "7%"), (1200, "#,##0", "1200")],
)
def test_number_format_is_applied(tmp_path, value, number_format, expected):
    path = save_workbook(tmp_path / "t.xlsx", A=[["patient"], [value]])
    workbook = openpyxl.load_workbook(path)
    workbook["A"]["A2"].number_format = number_format
    workbook.save(path)
    assert read_table(path, [["patient"]])[0].cells == {"patient": expected}


def test_merged_data_cells_are_filled(tmp_path):
    rows = [["Study"], ["patient", "left", "right"], [], [1, "N", "PM"], [None, None, "PB"], [2, "N"], [3], ["Notes"]]
    workbook = openpyxl.load_workbook(path := save_workbook(tmp_path / "t.xlsx", A=rows))
    for cells in ("A1:C1", "A2:A3", "B2:B3", "C2:C3", "A4:A5", "B4:B5", "B6:C6", "A8:C8"):
        workbook["A"].merge_cells(cells)
    workbook.save(path)
    assert [list(row.cells.values()) for row in read_table(path, [["patient"]])] == [
        ["1", "N", "PM"],
        ["1", "N", "PB"],
        ["2", "N", "N"],
        ["3", "", ""],
        ["Notes", "", ""],
    ]


@pytest.mark.parametrize("date_format", [None, "%d/%m/%Y"])
def test_date_cells_and_text_dates_are_normalized(tmp_path, date_format):
    cells = [datetime.datetime(2020, 3, 4, 10, 30), "25/03/2020", datetime.date(2020, 12, 1), "02/01/2020"]
    rows = [[f"{index}.csv", index % 2, index, cell] for index, cell in enumerate(cells)]
    listing = Table(
        root=save_workbook(tmp_path / "t.xlsx", A=[["path", "label", "patient", "Date"], *rows])
    ).create_listing()
    normalize_covariates(listing, date_format)
    dates = [entry.covariates["date"] for entry in listing.entries]
    assert dates == ["2020-03-04", "2020-03-25", "2020-12-01", "2020-01-02"]
