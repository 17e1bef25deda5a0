"""The side of the body that a region's name states, as in `left_breast`, `KneeRight` or `heel L`."""

import re

_SIDE_PATTERN = re.compile(
    r"(?<![A-Za-z])(?:left|right|LEFT|RIGHT)(?![a-z])|(?:Left|Right)(?![a-z])|(?<![^\W_])[LRlr](?![^\W_])"
)
_OPPOSITES = {"left": "right", "right": "left", "l": "r", "r": "l"}


def split_side(name: str) -> tuple[str, str]:
    """Return the side in `name` ("left", "right" or "") and the rest of the name."""
    match = _SIDE_PATTERN.search(name)
    if match is None:
        return "", name
    before, after = name[: match.start()], name[match.end() :]
    return "left" if match[0][0] in "Ll" else "right", (before + after.lstrip("_-. ")).rstrip("_-. ")


def mirror_name(name: str) -> str:
    """Return `name` with its side replaced by the opposite one, in the same letter case."""

    def replace_side(match: re.Match[str]) -> str:
        opposite = _OPPOSITES[match[0].lower()]
        return opposite.upper() if match[0].isupper() else opposite.title() if match[0].istitle() else opposite

    return _SIDE_PATTERN.sub(replace_side, name, count=1)
