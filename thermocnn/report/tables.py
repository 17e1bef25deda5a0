"""Export of a table as CSV, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..utils.files import write_atomically, write_csv
from .latex import format_latex_table


class Table(NamedTuple):
    """A table of formatted cells."""

    header: Sequence[str]  # must have no empty cell, which a browser would drop when the table is copied
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def write(self, stem: Path, csv: bool = True, markdown: bool = True) -> None:
        """Write `stem`.tex and, if `csv` and `markdown` are set, `stem`.csv and `stem`.md."""
        if csv:
            self.write_csv(stem.with_suffix(".csv"))
        if markdown:
            write_atomically(stem.with_suffix(".md"), self._to_markdown(), durable=False)
        header, *rows = ([_normalize_whitespace(cell) for cell in row] for row in (self.header, *self.rows))
        latex = format_latex_table(header, rows, list(map(_normalize_whitespace, self.notes)))
        write_atomically(stem.with_suffix(".tex"), latex, durable=False)

    def write_csv(self, path: Path) -> None:
        """Write the cells to `path` with a byte order mark, without which Excel does not decode them as UTF-8."""
        write_csv(path, self.header, self.rows, byte_order_mark=True)

    def _to_markdown(self) -> str:
        from tabulate import tabulate

        header, *rows = ([escape_markdown(cell) for cell in row] for row in (self.header, *self.rows))
        table = tabulate(rows, header, "github", disable_numparse=True)
        return "\n\n".join([table, *map(escape_markdown, self.notes)]) + "\n"


def _normalize_whitespace(text: str) -> str:
    """Collapse whitespace to single spaces, and remove non-printable characters."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


def escape_markdown(text: str) -> str:
    """Escape `text`, except for underscores inside a word, which are not emphasis."""
    return re.sub(r"[\\`*\[\]|&~$]|<(?! )|(?<!\w)_|_(?!\w)", r"\\\g<0>", _normalize_whitespace(text))
