"""Temperature matrices in text files and workbooks."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thermocnn import read_thermogram
from thermocnn.errors import UserError
from thermocnn.io.matrix import parse_aligned, parse_matrix

from .utils import MATRIX, raises_read_error, read_content
from .writers import encode_matrix


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@st.composite
def generate_matrix_files(draw):
    """Draw a matrix and its bytes in a random text dialect."""
    shape = draw(st.tuples(st.integers(3, 9), st.integers(6, 12)))
    values = np.random.default_rng(draw(st.integers(0, 999))).uniform(21, 37, shape).round(2)
    separator = draw(st.sampled_from([" ", "  ", "\t", ",", ", ", ";"]))
    rows = [[f"{value:.2f}" for value in row] for row in values]
    if "," not in separator and draw(st.booleans()):
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    is_space_separated = not separator.strip(" ")
    if draw(st.booleans()):
        values[1, 2], rows[1][2] = np.nan, draw(st.sampled_from(["nan", "NaN"] + [""] * (not is_space_separated)))
    first_column = draw(st.sampled_from([None, "index", "label"] + ["frame"] * (not is_space_separated)))
    if first_column:
        format_label = {"index": str, "label": "row{}".format, "frame": lambda i: "" if i else "Frame 1"}[first_column]
        rows = [[format_label(i), *row] for i, row in enumerate(rows)]
    if draw(st.booleans()):
        start = draw(st.integers(0, 1))
        rows.insert(0, [""] * bool(first_column) + [str(start + j) for j in range(shape[1])])
    lines = [separator.join(row) + separator * trailing for trailing in [draw(st.booleans())] for row in rows]
    preambles = [[], ["Patient 12, left side"], [f"File:{separator}IR_0042.jpg", f"Emissivity:{separator}0.98", ""]]
    text = draw(st.sampled_from(["\n", "\r\n"])).join(
        [*draw(st.sampled_from(preambles)), *lines, *[""] * draw(st.integers(0, 3))]
    )
    return values, text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])))


@given(generate_matrix_files())
def test_matrix_round_trips_in_any_text_dialect(directory, matrix_file):
    values, content = matrix_file
    np.testing.assert_array_equal(read_content(directory / "a.csv", content).pixels, values.astype(np.float32))


@given(st.integers(0, 999), st.sampled_from(" ,;\t"), st.integers(1, 6), st.sampled_from(["\n", "\r\n"]), st.data())
def test_parse_aligned_matches_parse_matrix_on_valid_and_corrupt_text(seed, separator, decimals, newline, data):
    values = np.random.default_rng(seed).uniform(10, 99, (3, 5))
    text = "".join(separator.join(f"{value:.{decimals}f}" for value in row) + newline for row in values)
    np.testing.assert_array_equal(parse_aligned(text.encode()).values, parse_matrix(text).values)
    index = data.draw(st.integers(0, len(text) - 1))
    corrupt = text[:index] + data.draw(st.sampled_from("7.,; -x\n")) + text[index + 1 :]
    if (aligned := parse_aligned(corrupt.encode())) is not None:
        np.testing.assert_array_equal(aligned.values, parse_matrix(corrupt).values)


def test_parse_aligned_validates_last_row_of_large_file():
    values = np.random.default_rng(0).uniform(10, 99, (301, 400)).round(2)
    text = encode_matrix(values)
    np.testing.assert_array_equal(parse_aligned(text.encode()).values, values)
    assert parse_aligned(f"{text[:-2]}x\n".encode()) is None


@given(st.integers(len(encode_matrix(MATRIX[:3])), len(encode_matrix(MATRIX)) - 2))
def test_truncated_matrix_raises_unless_last_row_is_complete(directory, length):
    text = encode_matrix(MATRIX)[:length]
    if "\n" in encode_matrix(MATRIX)[length - 1 : length + 1]:
        pixels = read_content(directory / "a.txt", text).pixels
        np.testing.assert_array_equal(pixels, MATRIX[: len(pixels)].astype(np.float32))
    else:
        with raises_read_error("a.txt", f"line {len(text.splitlines())}"):
            read_content(directory / "a.txt", text)


@pytest.mark.parametrize("last_value", ["", "3", "31.", "31.2"])
def test_truncated_last_value_raises(directory, last_value):
    with raises_read_error("a.txt", f"line {len(MATRIX)}"):
        read_content(directory / "a.txt", encode_matrix(MATRIX).rpartition(";")[0] + ";" + last_value)


def test_empty_cells_become_nan_and_preserve_shape(tmp_path):
    masked = np.where(MATRIX > 28, MATRIX, np.nan)
    masked[:2] = masked[-1] = masked[:, :3] = np.nan
    for options in ({}, {"header": False, "index": False}):
        pd.DataFrame(masked).to_csv(tmp_path / "a.csv", **options)
        np.testing.assert_array_equal(read_thermogram(tmp_path / "a.csv").pixels, masked.astype(np.float32))


@pytest.mark.parametrize(
    ("content", "terms"),
    [
        pytest.param("", ["empty"], id="empty"),
        pytest.param("just words\n", ["matrix"], id="text"),
        pytest.param("30 31 32\n30 31\n30 31 32\n", ["line 2", "2"], id="ragged"),
        pytest.param("30;31;32;33\n30;3l;32;33\n30;31;32;33\n", ["line 2", "2", "'3l'"], id="non_numeric"),
        pytest.param(encode_matrix(MATRIX, ",").replace(".", ","), ["decimal"], id="ambiguous_commas"),
        pytest.param(encode_matrix(MATRIX) + "\n" + encode_matrix(MATRIX), ["frames"], id="multiple_frames"),
    ],
)
def test_invalid_matrix_error_names_cause(directory, content, terms):
    with raises_read_error("a.txt", *terms):
        read_content(directory / "a.txt", content)


def test_dmr_ir_matrices_match_loadtxt(real):
    for path in sorted(real("dmr_ir").rglob("*.txt"))[::30]:
        expected = np.loadtxt(io.StringIO(path.read_text().replace(";", " ")), dtype=np.float32)
        np.testing.assert_array_equal(read_thermogram(path).pixels, expected)


@pytest.mark.parametrize("line_end", ["", ";"])
def test_aligned_values_after_an_index_are_parsed_without_polars(monkeypatch, line_end):
    values = np.random.default_rng(0).uniform(10, 99, (301, 400)).round(2)
    rows = [["", *map(str, range(400))]]
    rows += [[str(index), *(f"{value:.2f}".replace(".", ",") for value in row)] for index, row in enumerate(values)]
    text = "".join(f"{';'.join(row)}{line_end}\n" for row in rows)
    with monkeypatch.context() as patch:
        patch.delattr("polars.read_csv")
        np.testing.assert_array_equal(parse_matrix(text).values, values)
    last_digit_index = len(text) - len(line_end) - 2
    with pytest.raises(UserError, match="line 302, value 401"):
        parse_matrix(f"{text[:last_digit_index]}x{text[last_digit_index + 1 :]}")


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("is_padded", [False, True])
def test_size_line_is_skipped_and_verified(directory, separator, is_padded):
    height, width = MATRIX.shape
    size_line = f"{width}{separator}{height}{separator * (width - 2) * is_padded}\n"
    thermogram = read_content(directory / "a.csv", size_line + encode_matrix(MATRIX, separator))
    np.testing.assert_array_equal(thermogram.pixels, MATRIX.astype(np.float32))
    with raises_read_error("a.csv", "truncated"):
        read_content(directory / "a.csv", size_line + encode_matrix(MATRIX[:-1], separator))


def test_padded_line_of_settings_is_not_read_as_pixels(directory):
    with raises_read_error("a.csv", "line 1"):
        read_content(directory / "a.csv", "0.98" + ";" * (MATRIX.shape[1] - 1) + "\n" + encode_matrix(MATRIX))


@pytest.mark.parametrize("index", [np.s_[:, -1], np.s_[:, 0], np.s_[-1]])
@pytest.mark.parametrize("options", [{}, {"index": False, "na_rep": "nan"}, {"header": False, "na_rep": "NaN"}])
def test_emptied_outer_column_or_row_is_kept_if_file_states_it(directory, index, options):
    values = MATRIX.copy()
    values[index] = np.nan
    for frame in (pd.DataFrame(values), pd.DataFrame(values).add_prefix("c")):
        pixels = read_content(directory / "a.csv", frame.to_csv(**options)).pixels
        np.testing.assert_array_equal(pixels, values.astype(np.float32))
