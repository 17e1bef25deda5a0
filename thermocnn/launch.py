"""Config composition for Python callers."""

from collections.abc import Sequence
from typing import Any

from .config.composition import ConfigDir, compose_with_hydra, resolve_config
from .config.overrides import quote_override


def compose(overrides: Sequence[str] = (), config_dir: ConfigDir = None) -> dict[str, Any]:
    """Return the resolved config that `thermocnn train` would use. A caller's own Hydra state is preserved.

    Args:
        overrides: Settings as on the command line, such as `["model=ltr", "cv.repeats=1"]`.
        config_dir: A directory with additional options for the config groups, such as `model/mine.yaml`.

    Returns:
        Nested plain values, for `thermocnn.study.runner.run_study`. None selects the model's default.
    """
    quoted_overrides = [quote_override(override, False) for override in overrides]
    config, choices = compose_with_hydra(quoted_overrides, config_dir)
    return resolve_config(config, quoted_overrides, choices, config_dir)
