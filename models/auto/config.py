"""The settings of `model=auto`, and the composition of its members' training configs."""

import functools
import shlex
from typing import Annotated, Literal

from pydantic import Field

from thermocnn.config.instantiation import validate_settings
from thermocnn.config.schema import TrainingConfig
from thermocnn.config.types import PositiveFraction, PositiveInt, Settings
from thermocnn.errors import UserError
from thermocnn.launch import compose

_MEMBER_CONFIG_GROUPS = ("model", "augment", "trainer", "datamodule")


class MemberConfig(Settings):
    """One candidate of the portfolio. conf/model/auto.yaml documents the fields."""

    variants: Annotated[list[str], Field(min_length=1)]
    kind: Literal["stills", "sequences"] = "stills"
    size: PositiveInt | None = None
    upsampling: PositiveInt = 1
    screening_epochs: PositiveInt | None = None
    optional: bool = False


class PortfolioConfig(Settings):
    """The `model` settings of `model=auto`. conf/model/auto.yaml documents them."""

    kind: Literal["stills", "sequences"]
    members: dict[str, MemberConfig | None]
    inner_folds: Annotated[int, Field(ge=2)]
    max_members: PositiveInt
    min_weight: PositiveFraction
    # The composed configs, by member name and variant number. They are stored as part of the study's identity.
    recipes: dict[str, dict[str, TrainingConfig]] | None = None

    @property
    def active_members(self) -> dict[str, MemberConfig]:
        """The members that are not null and whose `kind` is that of the data."""
        return {name: member for name, member in self.members.items() if member and member.kind == self.kind}

    def compose_recipes(self) -> dict[str, dict[str, TrainingConfig]]:
        """Return `recipes`, composing them if they are unset. Raises `UserError` if there is no active member."""
        if not self.active_members:
            raise UserError(f"model.members has no member for data.kind={self.kind}.")
        return self.recipes or {
            name: {str(number): _compose_variant(name, variant) for number, variant in enumerate(member.variants, 1)}
            for name, member in self.active_members.items()
        }


@functools.cache
def _compose_variant(member_name: str, variant: str) -> TrainingConfig:
    overrides = shlex.split(variant, posix=False)
    for override in overrides:
        if override.lstrip("+").partition("=")[0].partition(".")[0] not in _MEMBER_CONFIG_GROUPS:
            raise UserError(
                f"model.members.{member_name}.variants: {override} is not a setting of "
                f"{', '.join(_MEMBER_CONFIG_GROUPS)}. The data and the protocol are common to all members."
            )
    values = compose(overrides)
    if "members" in values["model"]:
        raise UserError(f"model.members.{member_name}.variants: model=auto cannot be a member of itself.")
    return validate_settings(TrainingConfig, {key: values[key] for key in TrainingConfig.model_fields if key in values})
