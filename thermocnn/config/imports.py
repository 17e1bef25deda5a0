"""Importing by dotted name. A name in a stored run is imported only if the user allows its module."""

import importlib
import pkgutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from ..errors import UserError


@contextmanager
def prepend_import_paths(*directories: Path) -> Iterator[None]:
    """Temporarily prepend `directories` to `sys.path`."""
    paths = [str(directory.resolve()) for directory in directories]
    sys.path[:0] = paths
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for path in paths:
            sys.path.remove(path)


def allow_config_dir_imports(config_dir: Path | None) -> AbstractContextManager[None]:
    """Return a context in which the modules in `config_dir` can be imported."""
    return prepend_import_paths(*([config_dir] if config_dir else []))


def locate(target: str) -> Any:
    """Import and return the dotted name `target`, from the working directory or an installed package."""
    is_built_in = str(target).startswith("thermocnn.")
    try:
        with prepend_import_paths(*([] if is_built_in else [Path.cwd()])):
            return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(
            f"{target} cannot be imported ({error}). It must be installed, or be in the working directory."
        ) from error


def find_targets(value: object) -> Iterator[str]:
    """Yield every `_target_` in the config `value`, at any depth."""
    if isinstance(value, Mapping):
        if "_target_" in value:
            yield str(value["_target_"])
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from find_targets(child)


def locate_if_allowed(target: str, allow: Sequence[str]) -> Any:
    """Import and return `target`, or raise `UserError` if its module is not allowed.

    Args:
        target: A dotted name. The layers of `torch.nn` and torchvision's models are always allowed.
        allow: Names of modules, or paths of their .py files.
    """
    module, _, name = target.rpartition(".")
    if _is_builtin_torch_module(module, name):
        return locate(target)
    files = [Path(entry).expanduser() for entry in allow if entry.endswith(".py")]
    modules = [*allow, *(file.stem for file in files)]
    if not _is_in_modules(target, modules):
        package = target.partition(".")[0]
        raise UserError(
            f"This run needs {target}, and importing that would run its code. If you trust it, add --allow {package}, "
            f'or in Python allow=["{package}"].'
        )
    with prepend_import_paths(*(file.parent for file in files)):
        located = locate(target)
    # An allowed module also exposes the names that it imports, such as os.system.
    if not _is_in_modules(f"{getattr(located, '__module__', '')}.", modules):
        raise UserError(f"This run needs {target}, which is defined outside the modules that are allowed.")
    return located


def _is_in_modules(target: str, modules: Sequence[str]) -> bool:
    return any(target.startswith(f"{module}.") for module in modules)


def _is_builtin_torch_module(module: str, name: str) -> bool:
    if module == "torchvision.models":
        return name in importlib.import_module(module).list_models()
    if module == "torch.nn":
        torch_nn = importlib.import_module(module)
        layer_class = getattr(torch_nn, name, None)
        return isinstance(layer_class, type) and issubclass(layer_class, torch_nn.Module)
    return False
