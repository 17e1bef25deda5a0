"""Name normalization, and formatting for messages."""

import re
import shlex
import sys
import unicodedata

_CONTROL_CODES = (*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_CONTROL_ESCAPES = {code: f"<{code:02X}>" for code in _CONTROL_CODES}
_SURROGATES_TO_LATIN1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def normalize_name(name: str) -> str:
    """Return `name` in the form used for comparison: case-folded, without inner spaces, underscores or hyphens."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"(?<=\S)[\s_-]+(?=\S)", "", folded)


def quote_for_shell(argument: str) -> str:
    """Quote `argument` if necessary. Double quotes are preferred, because Windows supports no others."""
    if sys.platform == "win32":
        return argument if re.fullmatch(r"[\w=.:/\\+-]+", argument) else '"' + argument.replace('"', '\\"') + '"'
    return (
        shlex.quote(argument)
        if argument == shlex.quote(argument) or re.search(r'["$`!\\]', argument)
        else f'"{argument}"'
    )


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def escape_unprintable(value: object) -> str:
    """Return `str(value)` with surrogate-escaped bytes decoded as Latin-1, and control characters as <XX>."""
    return str(value).translate(_SURROGATES_TO_LATIN1).translate(_CONTROL_ESCAPES)
