"""Atomic file writes, and CSV files that are safe from formula injection."""

import csv
import io
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")
_LOCKABLE_SUFFIXES = (".csv", ".pdf")  # on Windows, Excel and Acrobat lock the files that they show


def write_atomically(path: Path, content: bytes | str, durable: bool = True) -> None:
    """Replace `path` by `content`. If `durable`, call fsync first, so that the file survives a power failure."""
    with replace_atomically(path, durable) as temporary_path:
        temporary_path.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


@contextmanager
def replace_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds.

    A table or figure that another program has locked is written beside it instead, where `read_csv` finds it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary_path
        if durable:
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        if path.suffix in _LOCKABLE_SUFFIXES:
            _replace_lockable_file(temporary_path, path)
        else:
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _get_fallback_path(path: Path) -> Path:
    return path.with_suffix(f".thermocnn-new{path.suffix}")


def _replace_lockable_file(source: Path, path: Path) -> None:
    fallback_path = _get_fallback_path(path)
    try:
        source.replace(path)
    except PermissionError:
        if not path.is_file():
            raise
        from .terminal import console

        source.replace(fallback_path)
        console.print(f"{path} is open in another program, so its new version is {fallback_path.name}.")
    else:
        fallback_path.unlink(missing_ok=True)


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], byte_order_mark: bool = False
) -> None:
    """Write `format_csv` of `header` and `rows` atomically. Excel needs a `byte_order_mark` to read UTF-8."""
    write_atomically(path, "\ufeff" * byte_order_mark + format_csv(header, rows))


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return `header` and `rows` as CSV. Text that starts like a formula is escaped with an apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows([_escape_value(value) for value in row] for row in (header, *rows))
    return text.getvalue()


def read_csv(path: Path) -> list[dict[str, str]]:
    """Return the rows of a file from `write_csv`, keyed by column name and unescaped."""
    path = fallback_path if (fallback_path := _get_fallback_path(path)).exists() else path
    with path.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = ([value.removeprefix("'") for value in row] for row in csv.reader(file))
    return [dict(zip(header, row, strict=True)) for row in rows]


def _escape_value(value: object) -> object:
    if not isinstance(value, str):
        return value
    value = value.replace("\0", "\N{REPLACEMENT CHARACTER}")  # other programs treat NUL as a terminator
    return f"'{value}" if value.startswith(_FORMULA_PREFIXES) else value
