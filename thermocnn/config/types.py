"""Constrained types for settings, and the base class of frozen configs."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, validate_call

PositiveInt = Annotated[int, Field(ge=1)]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False)]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
ProperFraction = Annotated[float, Field(gt=0, lt=1)]
NameList = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else () if value is None else [value]),
]

validate_arguments = validate_call(config=ConfigDict(arbitrary_types_allowed=True))


class Settings(BaseModel):
    """An immutable config that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced. They are not validated."""
        return self.model_copy(update=changes)
