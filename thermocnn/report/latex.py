"""LaTeX tables that fit the text width of an A4 page, and need no package other than booktabs.

Widths are estimates for Computer Modern, in em.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    **{character: f"{{{character}}}" for character in "[*`"},  # the preceding \\ would parse [ or * as its argument
    "\\": r"$\backslash$",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': "''",
    "±": r"$\pm$",
    "–": "--",
    "−": "$-$",
    "×": r"$\times$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "°": r"$^\circ$",
    "’": "'",
    "\N{NO-BREAK SPACE}": "~",
}
_NATIVE_LETTERS = "ßæÆøØœŒłŁ"  # non-ASCII letters without a decomposition that pdfLaTeX supports
_SUPPORTED_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_LATIN_EXTENDED_B_START = "\u0180"

_LINE_WIDTH, _COLUMN_PADDING = 32.0, 1.2  # the article class has 32.5 em at 12 pt, and 34.5 em at 10 pt
_SMALL_LINE_WIDTH, _SMALL_COLUMN_PADDING = 38.5, 0.7  # in \footnotesize, with 3 pt on each side of a column
_MAX_WORD_WIDTH = 10.0  # a wider word may be broken after any character
_CHARACTER_WIDTHS = (  # the first pattern that matches applies
    (re.compile(r"[ fijl.,:;'’!|\[\]-]"), 0.33),
    (re.compile(r"[rstI()]"), 0.4),
    (re.compile(r"[0-9aceogz–/]"), 0.5),
    (re.compile(r"[MWÆŒæœ]"), 1.05),
    (re.compile(r"[m%#]"), 0.84),
    (re.compile(r"[a-v]|[xy]"), 0.56),
)
_DEFAULT_CHARACTER_WIDTH, _CODE_POINT_WIDTH = 0.79, 5.5

Rows = Sequence[Sequence[str]]


def format_latex_table(header: Sequence[str], rows: Rows, notes: Sequence[str]) -> str:
    """Return a `tabular` of `rows` under `header`, with `notes` as comments. No text may contain a line break.

    A table that is too wide gets a smaller font and wrapped cells. If it is still too wide, its columns continue in
    further `tabular`s, which repeat the first column, or the first two if it does not identify a row.
    """
    lines = [f"% {note}" for note in (r"Needs \usepackage{booktabs}.", *notes)]
    columns = list(zip(header, *rows, strict=True))
    full_widths = np.array([max(map(_estimate_width, column)) for column in columns])
    if (full_widths + _COLUMN_PADDING).sum() <= _LINE_WIDTH:
        cells = [[_escape_text(cell) for cell in row] for row in (header, *rows)]
        return "\n".join([*lines, *_format_tabular("l" * len(header), cells, r"\\"), ""])

    word_widths = [max(_estimate_width(word) for cell in column for word in _split_words(cell)) for column in columns]
    min_widths = np.minimum(word_widths, _MAX_WORD_WIDTH) + _SMALL_COLUMN_PADDING
    lines.append(r"{\footnotesize\setlength{\tabcolsep}{3pt}%")
    key_count = 1 if len(set(columns[0][1:])) == len(rows) else min(len(columns), 2)
    for index, indices in enumerate(_partition_columns(min_widths, key_count)):
        widths = _distribute_width(min_widths[indices], full_widths[indices] + _SMALL_COLUMN_PADDING)
        fractions = np.floor(widths / _SMALL_LINE_WIDTH * 1000) / 1000
        specification = "".join(rf"p{{\dimexpr{fraction:.3f}\linewidth-6pt}}" for fraction in fractions)
        cells = [[_format_wrapped_cell(row[column]) for column in indices] for row in (header, *rows)]
        lines += [r"\par\medskip"] * (index > 0) + _format_tabular(specification, cells, r"\tabularnewline")
    return "\n".join([*lines, "}", ""])


def _format_tabular(specification: str, cells: Rows, row_terminator: str) -> list[str]:
    header, *rows = (f"{' & '.join(row)} {row_terminator}" for row in cells)
    opening = rf"\noindent\begin{{tabular}}{{{specification}}}"
    return [opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}%"]


def _partition_columns(min_widths: np.ndarray, key_count: int) -> Iterator[list[int]]:
    """Yield the column indices of each `tabular`. Each starts with the first `key_count` columns."""
    indices = list(range(key_count))
    for index in range(key_count, len(min_widths)):
        if min_widths[[*indices, index]].sum() > _SMALL_LINE_WIDTH:
            yield indices
            indices = list(range(key_count))
        indices.append(index)
    yield indices


def _distribute_width(min_widths: np.ndarray, full_widths: np.ndarray) -> np.ndarray:
    """Return column widths between `min_widths` and `full_widths` that fit the line, as a browser computes them."""
    extra_widths = np.maximum(full_widths - min_widths, 0)
    return min_widths + extra_widths * min((_SMALL_LINE_WIDTH - min_widths.sum()) / max(extra_widths.sum(), 1e-9), 1)


def _split_words(text: str) -> list[str]:
    return text.replace("± ", "±\N{NO-BREAK SPACE}").split(" ")


def _format_wrapped_cell(text: str) -> str:
    words = (
        _escape_text(word, r"\allowbreak{}" if _estimate_width(word) > _MAX_WORD_WIDTH else "")
        for word in _split_words(text)
    )
    return rf"\raggedright {' '.join(words)}"


def _estimate_width(text: str) -> float:
    return sum(map(_estimate_character_width, unicodedata.normalize("NFC", text)))


@functools.cache
def _estimate_character_width(character: str) -> float:
    if not _is_supported(character):
        return _CODE_POINT_WIDTH
    return next((width for pattern, width in _CHARACTER_WIDTHS if pattern.match(character)), _DEFAULT_CHARACTER_WIDTH)


def _escape_text(text: str, separator: str = "") -> str:
    """Escape `text`. pdfLaTeX prints an unsupported character as its code point; XeLaTeX and LuaLaTeX keep it."""
    return separator.join(
        _LATEX_ESCAPES.get(character, character)
        if _is_supported(character)
        else rf"{{\ifdefined\Umathcode {character}\else[U+{ord(character):04X}]\fi}}"
        for character in unicodedata.normalize("NFC", text)
    )


@functools.cache
def _is_supported(character: str) -> bool:
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_latin = base.isascii() and character < _LATIN_EXTENDED_B_START and set(accents) <= set(_SUPPORTED_ACCENTS)
    return is_latin or character in _LATEX_ESCAPES or character in _NATIVE_LETTERS
