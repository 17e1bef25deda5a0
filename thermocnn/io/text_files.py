"""Character decoding and CSV parsing."""

import csv
import io
import json
from typing import Annotated

import chardet
from pydantic import AfterValidator

from ..errors import UserError

Grid = list[list[str]]  # cell text by row and column

# Detection among all code pages is unreliable when a numeric table has only one or two non-ASCII characters.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_ASCII_PREFIX_BYTES = 2048  # enough to tell ASCII text from binary data


def decode_text(content: bytes) -> str:
    """Decode a file of numbers as UTF-8, UTF-16, UTF-32 or Windows-1252. Raise `UserError` if `content` is binary."""
    max_bytes = _ASCII_PREFIX_BYTES if content.isascii() and b"\0" not in content else len(content)
    encoding = chardet.detect(content, max_bytes=max_bytes, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise UserError("is binary, not text")
    return content.decode(encoding, errors="replace")


def decode_table_text(content: bytes, encoding: str | None) -> str:
    """Decode `content` without loss, with `encoding` or, for None, as UTF-8, UTF-16 or UTF-32.

    Code pages are not detected, because a table has too few non-ASCII characters to distinguish them.

    Raises:
        UserError: If `content` is invalid in that encoding.
    """
    try:
        return content.decode(encoding or json.detect_encoding(content)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"is not {encoding or 'Unicode'} text in line {line}. Save it as CSV UTF-8 or .xlsx, or set data.encoding "
            "to its code page: cp1252 (Western Europe and the Americas), cp1250, cp1251, gbk, cp932, …"
        ) from None


def _validate_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError("is not a text encoding, such as cp1252 or gbk") from None
    return encoding


Encoding = Annotated[str, AfterValidator(_validate_encoding)]


def parse_csv(text: str, delimiter: str) -> Grid:
    """Split `text` into rows of cells, skipping spaces after each `delimiter`."""
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
