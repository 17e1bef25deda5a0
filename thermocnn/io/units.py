"""Conversion of temperature units and integer encodings to °C."""

import functools
import re
from typing import Literal

import cv2
import numpy as np

from ..errors import UserError
from .pixel_formats import has_gray_level_range, sample_foreground
from .radiometry import describe_implausible_settings, suggest_overrides
from .thermogram import LinearConversion, Measurement, Traits

Unit = Literal["celsius", "kelvin", "centikelvin", "centicelsius", "fahrenheit", "rendered"]

# Bounds in °C on the upper quartile of an image. A stated conversion needs less evidence than a suggested one.
_ACCEPTED_RANGE, _SUGGESTED_RANGE = (10.0, 50.0), (15.0, 40.0)

_OPENCV_DTYPES = (np.dtype(np.uint16), np.dtype(np.float32), np.dtype(np.float64))

_UNIT_CONVERSIONS = {
    "celsius": LinearConversion(1, 0),
    "kelvin": LinearConversion(1, -273.15),
    "centikelvin": LinearConversion(0.01, -273.15),
    "centicelsius": LinearConversion(0.01, 0),
    "fahrenheit": LinearConversion(5 / 9, -160 / 9),
}
_IDENTITY = _UNIT_CONVERSIONS["celsius"]
_UNIT_PATTERNS = {
    "celsius": r"(?i:celsius)|[°º(\[]\s?C\b|℃",
    "kelvin": r"(?i:\bkelvin)|(?:[°º(\[]|(?i:deg_?|units?\W+))K\b",
    "centikelvin": r"(?i:centi-?kelvin)|\bcK\b",
    "centicelsius": r"(?i:centi-?celsius)",
    "fahrenheit": r"(?i:fahrenheit)|(?:[°º(\[]|(?i:deg|units?)[\W_]*)F\b|℉",
}
_INTEGER_ENCODINGS = {
    "tenths of a °C": LinearConversion(0.1, 0),
    "tenths of a °C plus 1000": LinearConversion(0.1, -100),
    "tenths of a kelvin": LinearConversion(0.1, -273.15),
    "steps of 1/16 K": LinearConversion(1 / 16, -273.15),
    "steps of 0.04 K": LinearConversion(0.04, -273.15),
    "steps of 0.02 K": LinearConversion(0.02, -273.15),
    "steps of 1/64 K": LinearConversion(1 / 64, -273.15),
    "thousandths of a kelvin": LinearConversion(0.001, -273.15),
}


def convert_to_celsius(
    measurement: Measurement, unit: Unit | None, conversion: LinearConversion | None = None
) -> np.ndarray:
    """Convert `measurement` to °C with the user's conversion or, if that is implausible, a unit that the file names.

    Args:
        measurement: Values [H, W] or [T, H, W], in which 0 and NaN are background.
        unit: Unit of the values. None means Celsius.
        conversion: Takes precedence over `unit`. Either applies to the stored values or, if that is implausible, to
            the result of the file's own scale.

    Returns:
        float32 of the same shape. Zeros become NaN unless the values are in °C already, or the file's scale makes 0 a
        possible temperature.

    Raises:
        UserError: The values are infinite, all background, or implausible for skin.
    """
    values, sample = measurement.values, sample_foreground(measurement.values)
    if measurement.is_calibrated:
        _validate_calibrated_values(sample, measurement.traits)
        return np.ascontiguousarray(values)
    if sample.size == 0:
        raise UserError("is blank: every value is empty or zero")
    _validate_finite(sample)
    selected = _find_stated_conversion(measurement, sample, unit, conversion)
    if selected is None:
        scaled = (measurement.stored_conversion or _IDENTITY).convert(sample.astype(np.float64))
        raise UserError(
            f"has values around {_compute_upper_quartile(scaled):.5g}, which are not skin temperatures with "
            f"{conversion or f'data.unit={unit or "celsius"}'}. {_suggest_conversions(scaled, measurement)}"
        )
    is_zero_valid = measurement.stored_conversion is not None and _is_within(selected.offset, _ACCEPTED_RANGE)
    return _apply_conversion(values, selected, mask_zeros=selected != _IDENTITY and not is_zero_valid)


def has_gray_levels(measurement: Measurement, unit: Unit | None, has_scale: bool) -> bool:
    """Return True if the integers of an image file are gray levels, and False if they are or may be temperatures.

    Args:
        measurement: The decoded values.
        unit: The user's setting. If it or a unit that the file names is plausible, the values are temperatures.
        has_scale: Whether the user gave the range of renderings, which then need less evidence.
    """
    if measurement.max_level is None or (sample := sample_foreground(measurement.values)).size == 0:
        return False
    is_stated = unit is not None or _find_named_units(measurement.metadata_text)
    if is_stated and _find_stated_conversion(measurement, sample, unit, None):
        return False
    if has_gray_level_range(sample, measurement.max_level / (8 if has_scale else 2)):
        return True
    return has_scale and unit is None and not _list_plausible_conversions(sample)


def _validate_finite(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise UserError("contains infinite values")


def _apply_conversion(values: np.ndarray, conversion: LinearConversion, mask_zeros: bool) -> np.ndarray:
    """Return contiguous float32. A sequence is converted in slices of its slowest axis, which fit in the cache."""
    is_final = conversion == _IDENTITY and values.dtype == np.float32 and values.flags.carray
    celsius = values if is_final else np.empty(values.shape, np.float32)
    axis = int(np.argmax(values.strides)) if values.ndim == 3 else None
    sources, targets = (array[None] if axis is None else array.swapaxes(0, axis) for array in (values, celsius))
    for source, target in zip(sources, targets, strict=True):
        if not is_final:
            _convert_slice(source, target, conversion, mask_zeros)
        if values.dtype.kind == "f":
            _validate_finite(target)
    return celsius


def _convert_slice(source: np.ndarray, target: np.ndarray, conversion: LinearConversion, mask_zeros: bool) -> None:
    """Write the converted `source` to `target`. OpenCV transposes and looks up several times faster than NumPy."""
    supports_opencv = source.ndim == 2 and source.dtype in _OPENCV_DTYPES and target.flags.c_contiguous
    if supports_opencv and source.flags.f_contiguous:
        if source.dtype == target.dtype and conversion == _IDENTITY:
            cv2.transpose(source.T, target)
            return
        source = cv2.transpose(source.T)
    if supports_opencv and source.dtype == np.uint16:
        cv2.LUT(source, _create_lookup_table(conversion, mask_zeros), target)
    else:
        with np.errstate(over="ignore"):
            target[...] = source if conversion == _IDENTITY else _convert_values(source, conversion, mask_zeros)


def _convert_values(values: np.ndarray, conversion: LinearConversion, mask_zeros: bool) -> np.ndarray:
    converted = np.multiply(values, conversion.gain, dtype=np.float64)
    converted += conversion.offset
    if mask_zeros:
        converted[values == 0] = np.nan
    return converted


@functools.lru_cache(maxsize=8)
def _create_lookup_table(conversion: LinearConversion, mask_zeros: bool) -> np.ndarray:
    return _convert_values(np.arange(2**16), conversion, mask_zeros).astype(np.float32)


def _compute_upper_quartile(sample: np.ndarray) -> float:
    index = 3 * (sample.size - 1) // 4
    return float(np.partition(sample, index)[index])


def _is_within(celsius: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] <= celsius < bounds[1]


def _find_named_units(text: str) -> list[LinearConversion]:
    return [_UNIT_CONVERSIONS[name] for name, pattern in _UNIT_PATTERNS.items() if text and re.search(pattern, text)]


def _find_stated_conversion(
    measurement: Measurement, sample: np.ndarray, unit: Unit | None, provided: LinearConversion | None
) -> LinearConversion | None:
    """Return the first conversion that the user or the file states and that is plausible for `sample`, or None."""
    requested = provided or _UNIT_CONVERSIONS[unit or "celsius"]
    candidates = [requested, *_find_named_units(measurement.metadata_text)]
    if stored := measurement.stored_conversion:
        candidates = [LinearConversion(outer.gain * stored.gain, outer.convert(stored.offset)) for outer in candidates]
        candidates = candidates if requested == _IDENTITY else [requested, *candidates]
    upper_quartile = _compute_upper_quartile(sample)
    return next((item for item in candidates if _is_within(item.convert(upper_quartile), _ACCEPTED_RANGE)), None)


def _list_plausible_conversions(sample: np.ndarray) -> dict[str, LinearConversion]:
    """Return the usual conversions that give skin temperatures for `sample`, by the settings that select them."""
    conversions = {f"data.unit={name}": conversion for name, conversion in _UNIT_CONVERSIONS.items()}
    if (sample == sample.round()).all():
        conversions |= {f"{conversion} ({name})": conversion for name, conversion in _INTEGER_ENCODINGS.items()}
    upper_quartile = _compute_upper_quartile(sample)
    return {
        setting: conversion
        for setting, conversion in conversions.items()
        if _is_within(conversion.convert(upper_quartile), _SUGGESTED_RANGE)
    }


def _suggest_conversions(sample: np.ndarray, measurement: Measurement) -> str:
    """Return a message that lists each plausible conversion with the range that it gives."""
    value_range = np.quantile(sample, [0.01, 0.99])
    suggestions = [
        "{} gives {:.1f}–{:.1f} °C".format(setting, *conversion.convert(value_range))
        for setting, conversion in _list_plausible_conversions(sample).items()
    ]
    if not suggestions:
        return (
            "No temperature unit is plausible. For grey levels set data.unit=rendered; "
            "for raw values set data.gain and data.offset, where °C = gain × value + offset"
        )
    gray_hint = ". For grey levels set data.unit=rendered" if measurement.max_level else ""
    return f"Check the camera's manual for the conversion: {'; '.join(suggestions)}{gray_hint}"


def _validate_calibrated_values(sample: np.ndarray, traits: Traits) -> None:
    implausible = " and ".join(describe_implausible_settings(traits))
    if sample.size == 0 or (implausible and not _is_within(_compute_upper_quartile(sample), _ACCEPTED_RANGE)):
        cause = f"The camera stored {implausible}. {suggest_overrides(traits)}"
        raise UserError(
            f"gives no plausible skin temperatures. {cause if implausible else 'Its calibration is corrupt'}"
        )
