"""The exception for user errors, and formatting helpers for its messages."""

import re
from collections.abc import Iterable

_MAX_LISTED_NAMES = 8
_FILE_PATH = re.compile(r"\S*[/\\]\S*|\S+\.[A-Za-z]\w{1,3}(?=[\s:,]|$)")


class UserError(ValueError):
    """Invalid input. The command line prints the message without a traceback."""


class DivergenceError(UserError):
    """The loss or the scores of a fold are not finite."""


def format_truncated_list(names: Iterable[object]) -> str:
    """Join the first eight `names` with commas, and append the number of omitted ones."""
    strings = [str(name) for name in names]
    omitted_count = len(strings) - _MAX_LISTED_NAMES
    return ", ".join(strings[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def group_error_messages(messages: Iterable[str]) -> list[str]:
    """Return one line for each group of `messages` that differ only in file paths and numbers, with its count."""
    groups: dict[str, list[str]] = {}
    for message in messages:
        groups.setdefault(re.sub(r"-?\d[\d.,]*", "", _FILE_PATH.sub("", message)), []).append(message)
    lines = []
    for first, *others in groups.values():
        paths = [" ".join(_FILE_PATH.findall(message)).rstrip(":,") or message for message in others]
        lines.append(f"{first} Likewise {len(others):,} more: {format_truncated_list(paths)}." if others else first)
    return lines


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type name if the message is empty."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
