"""Character encodings."""

import pytest

from thermocnn.cohort.sources.table import Table
from thermocnn.config.instantiation import validate_settings
from thermocnn.errors import UserError

from .utils import list_samples, raises_read_error
from .writers import save_bytes


def save_table(directory, label, encoding):
    return save_bytes(directory / "t.csv", f"path;label;patient\r\na.txt;{label};1\r\n".encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_table_needs_no_encoding(tmp_path, encoding):
    assert list_samples(save_table(tmp_path, "nódulo 健康", encoding)) == [("a.txt", "1", "nódulo 健康")]


@pytest.mark.parametrize(
    ("label", "encoding"), [("nódulo", "cp1252"), ("złośliwy", "cp1250"), ("рак", "cp1251"), ("恶性", "gbk")]
)
def test_code_page_requires_encoding(tmp_path, label, encoding):
    path = save_table(tmp_path, label, encoding)
    with raises_read_error("t.csv", "line 2", "data.encoding"):
        list_samples(path)
    assert list_samples(path, encoding=encoding) == [("a.txt", "1", label)]


@pytest.mark.parametrize("encoding", ["western", "base64"])
def test_unknown_encoding_raises(encoding):
    with pytest.raises(UserError, match="encoding"):
        validate_settings(Table, {"root": "t.csv", "encoding": encoding})
