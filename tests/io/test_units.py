"""Unit detection and conversion to °C."""

import re

import numpy as np
import pytest
import tifffile

from thermocnn import read_thermogram

from ..helpers import simulate_torso
from .utils import MATRIX, raises_read_error, read_content
from .writers import encode_matrix

EXPECTED = simulate_torso(0, height=36).astype(float).round(1)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: np.savetxt(path, EXPECTED, "%.1f℃", ",", encoding="utf-8"),
        lambda path: np.savetxt(path, EXPECTED, "%.1f °C", ";", encoding="cp1252"),
        lambda path: np.savetxt(path, EXPECTED, "%.1f°", " ", encoding="utf-16"),
        lambda path: np.savetxt(path, EXPECTED + 273.15, "%.2fK", "\t"),
        lambda path: np.savetxt(path, EXPECTED * 1.8 + 32, "%.2f°F", ",", encoding="utf-8"),
        lambda path: np.savetxt(path, EXPECTED, "%.1f", "\t", header="[Settings]\nImageWidth=48\n[Data]", comments=""),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.asc"])
def test_unit_suffixes_and_settings_header_are_parsed(tmp_path, write, name):
    write(tmp_path / name)
    np.testing.assert_allclose(read_thermogram(tmp_path / name).pixels, EXPECTED, atol=1e-4)


@pytest.mark.parametrize(
    ("unit", "header", "values"),
    [("kelvin", "Unit: K", MATRIX + 273.15), ("fahrenheit", "Temperature [°F]", MATRIX * 1.8 + 32)],
)
def test_unit_is_taken_from_argument_or_header(tmp_path, unit, header, values):
    path, text = tmp_path / "a.txt", encode_matrix(values)
    np.testing.assert_allclose(read_content(path, text, unit).pixels, MATRIX, atol=0.01)
    np.testing.assert_allclose(read_content(path, f"{header}\n{text}").pixels, MATRIX, atol=0.01)
    with raises_read_error("a.txt", f"data.unit={unit}"):
        read_content(path, encode_matrix(MATRIX), unit)


@pytest.mark.parametrize(
    ("values", "term"),
    [
        (MATRIX * 0, "zero"),
        (MATRIX + 273.15, "data.unit=kelvin"),
        (MATRIX * 1.8 + 32, "data.unit=fahrenheit"),
        (MATRIX * 100 + 27315, "data.unit=centikelvin"),
        (MATRIX * 400, "data.unit=rendered"),
    ],
)
def test_implausible_values_raise(tmp_path, values, term):
    with raises_read_error("a.txt", term):
        read_content(tmp_path / "a.txt", encode_matrix(values))


@pytest.mark.parametrize(("gain", "offset"), [(0.1, -273.15), (0.1, -100), (0.04, -273.15), (0.1, 0)])
def test_error_lists_each_plausible_conversion_with_its_range(tmp_path, gain, offset):
    path, values = tmp_path / "a.tif", ((EXPECTED - offset) / gain).round().astype(np.uint16)
    tifffile.imwrite(path, values)
    with raises_read_error("a.tif") as exc_info:
        read_thermogram(path)
    low, high = np.quantile(values, [0.01, 0.99]) * gain + offset
    assert exc_info.match(rf"data.gain={gain} data.offset={offset} [^;]*{low:.1f}–{high:.1f} °C")
    assert (len(re.findall(r"\d–\d", str(exc_info.value))) > 1) == ((gain, offset) == (0.1, -273.15))
    np.testing.assert_allclose(read_thermogram(path, gain=gain, offset=offset).pixels, EXPECTED, atol=0.051)


def test_only_conversions_that_give_skin_temperatures_are_suggested(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ((EXPECTED + 273.15) * 16).round().astype(np.uint16))
    with raises_read_error("a.tif", "data.gain=0.0625 data.offset=-273.15") as exc_info:
        read_thermogram(tmp_path / "a.tif")
    assert "centicelsius" not in str(exc_info.value)
