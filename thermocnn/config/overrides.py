"""Quoting of KEY=VALUE overrides, so that Hydra's grammar reads text values literally.

Without it, Hydra parses the id 1_2 as 12, rejects "data (1)" and accents in lists, splits "Smith, J" in a sweep, and
interpolates the ${y} in a path.
"""

import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_PATH_KEYS = ("out", "init_from", "data.root", "data.covariates", "data.annotations", "data.atlas", "data.images")
_NAME_LIST_KEYS = (
    "data.positive",
    "data.negative",
    "data.classes",
    "data.exclude",
    "data.annotation_labels",
    "data.covariate_columns",
    "data.label_column",
    "clinical",
)
_UNSWEPT_KEYS = ("data.patient", "cv.candidates")  # commas are part of their values
_TEXT_KEYS = (
    *(*_PATH_KEYS, *_NAME_LIST_KEYS, *_UNSWEPT_KEYS),
    *("name", "source", "selected", "data.date_format", "data.overlap", "balance.covariate", "cv.column"),
    *("data.id_column", "data.encoding", "data.palette"),
)
# These groups accept any argument of their `_target_`, so their keys need no "+" prefix.
_OPEN_KEY_PATTERN = re.compile(
    r"\+?(model\.(network|optimizer|scheduler|loss|estimator|tune)|trainer\.(callbacks|logger))(\..+)?"
)
_INTERPOLATION_PATTERN = (
    r"(oc\.\w+|hydra|now):|(name|source|seed)}|(model|data|cv|trainer|augment|datamodule|balance)\."
)
_QUOTED_PATTERN = r"'[^']*'|\"[^\"]*\""


def quote_literal(value: str) -> str:
    """Quote `value`, and escape each `${…}` that names neither a setting nor one of Hydra's resolvers."""
    return quote_string(re.sub(rf"(\\*)\$\{{(?!{_INTERPOLATION_PATTERN})", r"\1\1\\${", value))


def quote_string(value: str) -> str:
    """Return `value` as a single-quoted string of Hydra's override grammar."""
    return QuotedString(value, Quote.single).with_quotes()


def quote_override(argument: str, is_sweep: bool) -> str:
    """Return the KEY=VALUE `argument` with its text values quoted. If `is_sweep`, commas separate values."""
    key, _, value = argument.partition("=")
    if argument.startswith(("-", "~")) or not value:
        return argument
    if _OPEN_KEY_PATTERN.fullmatch(key):
        return f"++{key.lstrip('+')}={value}"
    name = key.lstrip("+")
    if value == "null" or re.fullmatch(f"({_QUOTED_PATTERN})(,({_QUOTED_PATTERN}))*", value):
        return argument
    if name in _NAME_LIST_KEYS and value.startswith("[") and value.endswith("]"):
        lists = value[1:-1].split("],[") if is_sweep else [value[1:-1]]
        return f"{key}={','.join(map(_quote_list, lists))}"
    if name == "cv.candidates" and value.startswith("["):
        return argument
    if name not in _TEXT_KEYS and (not name.startswith("data.") or _is_valid_override(argument)):
        return argument
    is_single_value = (
        not is_sweep or name in _UNSWEPT_KEYS or (name in _PATH_KEYS and Path(value).expanduser().exists())
    )
    return f"{key}={','.join(map(quote_literal, [value] if is_single_value else re.split(',(?! )', value)))}"


def _quote_list(items: str) -> str:
    names = (name.strip() for name in re.findall(rf"\s*({_QUOTED_PATTERN}|(?:\\.|[^,])+)", items))
    quoted_names = (
        name if re.fullmatch(_QUOTED_PATTERN, name) else quote_literal(re.sub(r"\\([ ,()\[\]])", r"\1", name))
        for name in names
    )
    return f"[{','.join(quoted_names)}]"


def _is_valid_override(argument: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([argument])
    except HydraException:
        return False
    return True
