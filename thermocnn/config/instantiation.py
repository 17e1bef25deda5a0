"""Instantiation of `_target_` configs. An invalid value raises `UserError` with its command-line key."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ConfigDict, Field, ValidationError

from ..errors import UserError
from .imports import locate
from .types import Settings

_HYDRA_KEYS = ("_target_", "_partial_", "_recursive_", "_convert_")


class Component(Settings):
    """A class or function, named by `_target_`, with its arguments."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that the config sets."""
        return self.model_dump(exclude={"target"}, exclude_unset=True)

    def build(self, group: str, **arguments: Any) -> Any:
        """Call the target with its configured arguments and `arguments`. Errors name the config `group`."""
        return build_component(group, {"_target_": self.target, **self.arguments}, **arguments)


def validate_settings[T: Settings](settings_class: type[T], values: Mapping[str, Any], group: str = "") -> T:
    """Return `settings_class(**values)`, or raise `UserError` with the invalid keys of the config `group`."""
    try:
        return settings_class(**values)
    except ValidationError as error:
        raise _to_user_error(group, error) from error


def build_component(group: str, config: Mapping[str, Any], /, **arguments: Any) -> Any:
    """Call the `_target_` of `config`, passing `arguments` unchanged. Errors name the config `group`."""
    return call_with_settings(group, instantiate({**config, "_partial_": True}, locate, group), **arguments)


def call_with_settings(group: str, function: Callable[..., Any], /, *positional: Any, **arguments: Any) -> Any:
    """Call `function`, and convert its `TypeError` or `ValueError` to a `UserError` that names the config `group`."""
    try:
        return function(*positional, **arguments)
    except ValidationError as error:
        raise _to_user_error(group, error) from error
    except UserError:
        raise
    except (TypeError, ValueError) as error:
        raise UserError(f"{group}: {error}") from error


def instantiate(value: Any, locate_target: Callable[[str], Any], group: str) -> Any:
    """Recursively replace each mapping that has a `_target_` by the result of calling that target.

    `hydra.utils.instantiate` cannot replace this. It would interpolate a literal `${…}` in a path a second time, and
    it imports any target, whereas a stored run may import only the modules that the user allows.

    Args:
        value: A resolved config value. `_args_`, `_partial_` and `_recursive_` have Hydra's meaning.
        locate_target: Returns the object that a dotted name refers to.
        group: The dotted key of `value`, for error messages.
    """
    if isinstance(value, list):
        return [instantiate(element, locate_target, group) for element in value]
    if not isinstance(value, Mapping):
        return value
    arguments = {key: child for key, child in value.items() if key not in _HYDRA_KEYS}
    if value.get("_recursive_", True):
        arguments = {key: instantiate(child, locate_target, f"{group}.{key}") for key, child in arguments.items()}
    if "_target_" not in value:
        return arguments
    function = functools.partial(locate_target(value["_target_"]), *arguments.pop("_args_", ()), **arguments)
    return function if value.get("_partial_") else call_with_settings(group, function)


def _to_user_error(group: str, error: ValidationError) -> UserError:
    return UserError("\n".join(dict.fromkeys(_format_error_details(group, details) for details in error.errors())))


def _format_error_details(group: str, details: Mapping[str, Any]) -> str:
    path = [part for part in details["loc"] if isinstance(part, str) and part.isidentifier()]
    key = ".".join([group, *path[:1]] if group else path[:2])
    if details["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"{key} is not a setting."
    message = details["msg"].removeprefix("Value error, ")
    return f"{key}={details['input']}: {message}" if details["loc"] else message
