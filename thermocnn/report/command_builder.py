"""Shell commands that repeat a run with some overrides changed."""

import re
from importlib import resources

from ..analysis.run_data import RunData
from ..utils.text import quote_for_shell

_CONFIG_GROUPS = ("data", "model", "augment", "cv", "trainer", "experiment")
_OMITTED_KEYS = ("out", "job", "hydra")
# A quoted name or path that Hydra parses identically without the quotes.
_REDUNDANT_QUOTES = re.compile(
    r"(?<=[=\[,])'(?!(?i:true|false|null|inf|nan)')((?:[A-Za-z/]|\.+/)[\w/.-]*)'(?=$|[\],])", re.A
)


def build_train_command(run: RunData, *overrides: str, suffix: str = "") -> str:
    """Build the `thermocnn train` command of `run` with `overrides` applied.

    Args:
        run: The run to repeat.
        *overrides: Hydra overrides, which replace the run's own for the same keys.
        suffix: Appended to the output directory's name. If empty, the command resumes `run`.

    Returns:
        The command, or "" if `run` is an evaluation or its data were in-memory arrays.
    """
    if run.metadata.kind == "evaluation" or run.config.data.target.endswith(".Arrays"):
        return ""
    new_keys = set(map(get_override_key, overrides))
    retained = [override for override in run.config.overrides if not _is_superseded(override, new_keys)]
    options = ["--config-dir", "YOUR_CONFIGS"] if any(map(_selects_custom_config, retained)) else []
    output_directory = format_run_path(run) + ("-" + re.sub(r"\W+", "-", suffix) if suffix else "")
    arguments = (
        _REDUNDANT_QUOTES.sub(r"\1", override) for override in (*retained, *overrides, f"out={output_directory}")
    )
    return " ".join(["thermocnn train", *map(quote_for_shell, arguments), *options])


def format_run_path(run: RunData) -> str:
    """Return the path of `run`, resolved if it does not end in a directory name."""
    return str(run.path.resolve() if run.path.name in ("", "..") else run.path)


def get_override_key(override: str) -> str:
    """Return the key of a Hydra `override`, such as "cv.folds" for "+cv.folds=5"."""
    return override.lstrip("+~").partition("=")[0]


def _is_superseded(override: str, new_keys: set[str]) -> bool:
    key = get_override_key(override)
    return (
        key in new_keys
        or re.split("[./]", key)[0] in _OMITTED_KEYS
        or override == "experiment=tune"
        or ("cv" in new_keys and key.startswith("cv.") and key != "cv.validation")  # options of the replaced protocol
    )


def _selects_custom_config(override: str) -> bool:
    """Return True if `override` selects a config from --config-dir, whose path a run does not store."""
    group, _, choice = override.partition("=")
    is_group_choice = group in _CONFIG_GROUPS and choice != "null"
    return is_group_choice and not (resources.files("thermocnn.conf") / group / f"{choice}.yaml").is_file()
