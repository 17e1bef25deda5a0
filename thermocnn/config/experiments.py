"""The settings of the permutation test, the learning curve and the sample size calculation."""

from typing import Annotated

from pydantic import Field

from .types import NameList, PositiveInt, ProperFraction, Settings

_MAX_PERMUTATION_COUNT = 100_000


class PermutationConfig(Settings):
    count: Annotated[int, Field(ge=0, le=_MAX_PERMUTATION_COUNT)] = 0
    strata: NameList = ()
    bins: Annotated[int, Field(ge=2)] = 10
    repeats: PositiveInt | None = None


class LearningCurveConfig(Settings):
    fractions: tuple[Annotated[float, Field(gt=0, le=1)], ...] = ()


class SampleSizeConfig(Settings):
    assumed: Annotated[tuple[ProperFraction, ...], Field(min_length=1)] = (0.7, 0.8, 0.9)
    width: Annotated[float, Field(ge=0.001, lt=1)] = 0.1
