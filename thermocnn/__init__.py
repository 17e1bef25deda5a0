"""Classification of medical thermograms. A research tool, not a medical device."""

import importlib
from typing import Any

_SUBPACKAGES = ("ops", "texture")
_MODULE_BY_NAME = {
    "read_thermogram": ".io.api",
    "Thermogram": ".io.thermogram",
    "load": ".inference.loading",
    "cross_validate": ".api",
    "measure_regions": ".commands.measure_api",
}

__all__ = [*_SUBPACKAGES, *_MODULE_BY_NAME]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    # Imports are lazy, so that `--help` does not import torch.
    if name in _SUBPACKAGES:
        return importlib.import_module(f".{name}", __name__)
    if name in _MODULE_BY_NAME:
        return getattr(importlib.import_module(_MODULE_BY_NAME[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
