"""Digests of the user's own modules, which are part of a study's identity."""

import ast
import contextlib
import functools
import importlib.util
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from ..config.imports import find_targets, locate, prepend_import_paths
from ..config.schema import StudyConfig
from ..errors import UserError
from ..runs.identity import compute_digest


def compute_code_digests(config: StudyConfig) -> dict[str, str]:
    """Return a digest by name of each module that `config` names or that those import, except installed ones.

    Comments and formatting have no effect. Of a script or notebook, only the classes and functions count.
    """
    targets = [*find_targets(config.to_dict()), *(training.learner for training in config.training_configs)]
    pending = []
    for target in targets:
        if not _is_installed(target.partition(".")[0]):  # importing a library can take seconds
            with contextlib.suppress(UserError):  # reported with its setting when the target is instantiated
                pending.append(getattr(locate(target), "__module__", ""))
    digests: dict[str, str] = {}
    while pending:
        name = pending.pop()
        if name not in digests and (module := sys.modules.get(name)) and (source := _read_user_source(module)):
            with contextlib.suppress(SyntaxError):  # the file was edited after its import
                tree = ast.parse(source)
                digests[name] = compute_digest(ast.unparse(tree))
                pending += _find_imports(tree, module.__package__)
    return digests


def _read_user_source(module: ModuleType) -> bytes | str | None:
    if module.__name__ == "__main__":
        sources = []
        for _, value in inspect.getmembers(module, lambda value: getattr(value, "__module__", "") == "__main__"):
            with contextlib.suppress(OSError, TypeError):
                sources.append(inspect.getsource(value))
        return "\n".join(sources)
    path = Path(getattr(module, "__file__", None) or "")
    is_library = _is_library(module.__name__.partition(".")[0], path)
    return path.read_bytes() if path.suffix == ".py" and path.is_file() and not is_library else None


def _is_installed(package: str) -> bool:
    """Return whether the top-level `package` is thermocnn or a library, without importing it."""
    spec = None
    with prepend_import_paths(Path.cwd()), contextlib.suppress(ValueError):  # an imported module can lack a spec
        spec = importlib.util.find_spec(package)
    return _is_library(package, Path(spec.origin or "") if spec else Path())


def _is_library(package: str, path: Path) -> bool:
    return package == "thermocnn" or any(map(path.is_relative_to, _get_library_paths()))


@functools.cache
def _get_library_paths() -> list[str]:
    package_paths = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    return [sysconfig.get_path("stdlib"), site.getusersitepackages(), *package_paths]


def _find_imports(tree: ast.Module, package: str | None) -> Iterator[str]:
    """Yield the names that the module-level imports in `tree` may denote as modules.

    Imports inside functions are skipped, since whether they have run would change the digests.
    """
    for node in tree.body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
