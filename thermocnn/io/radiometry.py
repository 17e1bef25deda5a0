"""Conversion of FLIR sensor counts to temperatures, by Planck's law and the camera's atmospheric model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from .thermogram import Traits

ZERO_CELSIUS = 273.15
CHANGED_SETTINGS = "changed_settings"  # the trait of a sequence whose frames have different camera parameters


class _Parameter(NamedTuple):
    template: str
    minimum: float  # with `maximum`, the plausible range for skin imaging
    maximum: float
    setting: str  # the field of `CalibrationOverrides`
    typical_value: float


_PARAMETERS = {  # by trait
    "emissivity": _Parameter("an emissivity of {}", 0.9, 1.0, "emissivity", 0.98),
    "reflected_temperature": _Parameter("a reflected temperature of {} °C", 10.0, 40.0, "reflected", 22),
    "air_temperature": _Parameter("an air temperature of {} °C", 10.0, 40.0, "air_temperature", 22),
    "window_transmission": _Parameter("a window transmission of {}", 0.99, 1.0, "window_transmission", 1),
    "distance": _Parameter("a distance of {} m", 0.0, 10.0, "distance", 1),
}
CALIBRATION_HINT = (
    f"{', '.join(f'data.{parameter.setting}' for parameter in _PARAMETERS.values())} override the stored parameters "
    "for all files"
)


class CalibrationOverrides(NamedTuple):
    """User values for the object parameters of a `Calibration`. None keeps the stored value."""

    emissivity: float | None = None
    reflected: float | None = None
    air_temperature: float | None = None
    window_transmission: float | None = None
    distance: float | None = None

    def override_calibration(self, calibration: Calibration) -> Calibration:
        """Return a copy of `calibration` with the values that are set."""
        values = {name: getattr(self, parameter.setting) for name, parameter in _PARAMETERS.items()}
        return replace(calibration, **{name: value for name, value in values.items() if value is not None})


@dataclass(frozen=True)
class Calibration:
    """The camera constants and object parameters that a FLIR file stores. Temperatures are in °C."""

    emissivity: float
    distance: float  # m
    reflected_temperature: float
    air_temperature: float
    window_temperature: float
    window_transmission: float
    humidity: float  # relative, in [0, 1]
    planck: tuple[float, float, float, float, float]  # R1, R2, B, F, O
    alphas: tuple[float, float]  # with `betas` and `x`, FLIR's atmospheric transmission constants
    betas: tuple[float, float]
    x: float

    @property
    def traits(self) -> Traits:
        """The object parameters that have a plausible range, rounded to two decimals."""
        return {name: f"{round(getattr(self, name), 2):g}" for name in _PARAMETERS}

    def convert_to_celsius(self, counts: np.ndarray) -> np.ndarray:
        """Convert uint16 `counts` [H, W] to float32 °C by a lookup table. Counts with no solution become NaN."""
        try:
            gain, offset = self._compute_gain_and_offset()
        except (ArithmeticError, ValueError) as error:
            raise UserError("has an invalid camera calibration") from error
        (r1, r2, b, f, o), min_count = self.planck, int(counts.min())
        with np.errstate(all="ignore"):
            object_counts = (np.arange(min_count, int(counts.max()) + 1) - offset) / gain
            kelvin = b / np.log(r1 / (r2 * (object_counts + o)) + f)
        table = np.where((kelvin > 0) & (kelvin < 10_000), kelvin - ZERO_CELSIUS, np.nan).astype(np.float32)
        return table.take(counts - counts.dtype.type(min_count))

    def _compute_gain_and_offset(self) -> tuple[float, float]:
        """Return the terms of counts = gain × blackbody counts + offset. The offset is reflected and path radiation."""
        air, window = self._compute_air_transmission(), self.window_transmission
        air_emission = (1 - air) * self._compute_blackbody_counts(self.air_temperature)
        reflection = (1 - self.emissivity) * self._compute_blackbody_counts(self.reflected_temperature)
        window_emission = 0 if window == 1 else (1 - window) * self._compute_blackbody_counts(self.window_temperature)
        offset = ((reflection * air + air_emission) * window + window_emission) * air + air_emission
        return self.emissivity * air * window * air, offset

    def _compute_blackbody_counts(self, celsius: float) -> float:
        r1, r2, b, f, o = self.planck
        return r1 / (r2 * (math.exp(b / (celsius + ZERO_CELSIUS)) - f)) - o

    def _compute_air_transmission(self) -> float:
        """Return the transmission over half of `distance`, since the model has the window at the midpoint."""
        t = self.air_temperature
        water_vapor = self.humidity * math.exp(1.5587 + 0.06939 * t - 0.00027816 * t**2 + 0.00000068455 * t**3)
        first, second = (
            math.exp(-math.sqrt(self.distance / 2) * (alpha + beta * math.sqrt(water_vapor)))
            for alpha, beta in zip(self.alphas, self.betas, strict=True)
        )
        return self.x * first + (1 - self.x) * second


def merge_frame_traits(frame_traits: Sequence[Traits]) -> Traits:
    """Return the first of `frame_traits`, with `CHANGED_SETTINGS` if a camera parameter differs among them."""
    changes = []
    for name, parameter in _PARAMETERS.items():
        values = [float(traits[name]) for traits in frame_traits if name in traits]
        if values and min(values) < max(values):
            changes.append(parameter.template.format(f"{min(values):g} to {max(values):g}"))
    return frame_traits[0] | ({CHANGED_SETTINGS: ", ".join(changes)} if changes else {})


def describe_implausible_settings(traits: Traits) -> list[str]:
    """Return a phrase for each camera parameter in `traits` that is implausible for skin or changes between frames."""
    phrases = [parameter.template.format(traits[name]) for name, parameter in _find_implausible(traits).items()]
    if CHANGED_SETTINGS in traits:
        phrases.append(f"settings that change between frames ({traits[CHANGED_SETTINGS]})")
    return phrases


def suggest_overrides(traits: Traits) -> str:
    """Return a sentence with the settings that replace the implausible camera parameters in `traits`."""
    settings = [f"data.{item.setting}={item.typical_value:g}" for item in _find_implausible(traits).values()]
    return f"Set the true values, such as {' '.join(settings)}" if settings else CALIBRATION_HINT


def _find_implausible(traits: Traits) -> dict[str, _Parameter]:
    return {
        name: parameter
        for name, parameter in _PARAMETERS.items()
        if name in traits and not parameter.minimum <= float(traits[name]) <= parameter.maximum
    }
