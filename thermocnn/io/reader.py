"""`Reader`: the settings that convert decoded files to thermograms."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from ..config.types import PositiveFloat, PositiveFraction
from ..errors import UserError
from .arrays import ArrayOptions, FrameAxis
from .file_utils import wrap_read_errors
from .formats import decode_file
from .frame_selection import normalize_times, select_frames
from .limits import MAX_FRAMES, select_indices, validate_shape
from .pixel_formats import convert_to_gray_rendering
from .radiometry import CalibrationOverrides, merge_frame_traits
from .renderings import AUTO, KEEP_COLORS, RenderingSettings, convert_rendering
from .scale import Scale, ScaleSetting, TemperatureRange, resolve_frame_ranges
from .thermogram import LinearConversion, Measurement, Rendering, Thermogram
from .units import Unit, convert_to_celsius, has_gray_levels


class Reader(RenderingSettings):
    """Read settings, which a run stores. Each default is a no-op, so runs that predate a setting read as before."""

    unit: Unit | None = None
    gain: PositiveFloat | None = None  # °C = gain × value + offset
    offset: FiniteFloat | None = None
    scale: ScaleSetting | None = None
    emissivity: PositiveFraction | None = None
    reflected: Annotated[float, Field(gt=-100, lt=500)] | None = None  # °C
    air_temperature: Annotated[float, Field(gt=-100, lt=100)] | None = None  # °C
    window_transmission: PositiveFraction | None = None
    distance: Annotated[float, Field(ge=0, le=10_000)] | None = None  # m
    variable: str | None = None  # the array of a container, or the channel of a TIFF
    frame_axis: FrameAxis | None = None
    frames: Annotated[int, Field(ge=2, le=MAX_FRAMES)] | None = None  # maximum number read from a sequence

    @model_validator(mode="after")
    def _validate_conversion(self) -> Reader:
        if self.linear_conversion and (self.scale is not None or self.unit not in (None, "celsius")):
            raise ValueError("gain and offset convert to °C, and cannot be combined with unit or scale.")
        return self

    @property
    def linear_conversion(self) -> LinearConversion | None:
        """The conversion that `gain` and `offset` define, or None if neither is set."""
        is_unset = self.gain is None and self.offset is None
        return None if is_unset else LinearConversion(self.gain or 1.0, self.offset or 0.0)

    @property
    def array_options(self) -> ArrayOptions:
        """The settings that select an array and its frame axis."""
        return ArrayOptions(self.variable, self.frame_axis)

    def decode_file(self, path: Path, has_scale: bool) -> Rendering | Measurement:
        """Decode `path`, and reinterpret its values as gray levels if `unit`, `has_scale` or their range implies it."""
        overrides = CalibrationOverrides(*(getattr(self, name) for name in CalibrationOverrides._fields))
        decoded = decode_file(path, self.frames, overrides, self.array_options)
        if isinstance(decoded, Rendering) or decoded.is_calibrated or self.linear_conversion:
            return decoded
        is_gray = self.unit == "rendered" or has_gray_levels(decoded, self.unit, has_scale)
        return convert_to_gray_rendering(decoded) if is_gray else decoded

    def read_file(self, path: Path, scale: Scale | None = None) -> Thermogram:
        """Read the image or sequence in `path`. A per-file `scale` takes precedence over `self.scale`."""
        scale = self.scale if scale is None else scale
        with wrap_read_errors(path):
            decoded = self.decode_file(path, scale is not None)
            if isinstance(decoded, Measurement):
                celsius = convert_to_celsius(decoded, self.unit, self.linear_conversion)
                thermogram = Thermogram(celsius, "celsius", decoded.traits, timestamp=decoded.timestamp)
            else:
                thermogram = self._convert_selected_frames(decoded, scale)
        times = decoded.selection.times
        return dataclasses.replace(thermogram, times=times, is_recording=decoded.is_recording or times is not None)

    def _convert_selected_frames(self, rendering: Rendering, scale: Scale | None) -> Thermogram:
        if conversion := self.linear_conversion:  # applies to the gray levels of an 8-bit image
            scale = (conversion.offset, conversion.convert(255.0))
        elif scale is not None:  # a scale has a row for each frame of the file
            ranges = resolve_frame_ranges(scale, rendering.total_frames, rendering.total_frames)
            scale = tuple(ranges[index] for index in rendering.selection.indices)
        selected = dataclasses.replace(rendering, selection=select_frames(rendering.frame_count, None))
        return convert_rendering(selected, scale, self)

    def read_files(self, files: Sequence[Path], patient: str, scale: Scale | None = None) -> Thermogram:
        """Read one file, or stack single-frame files into a sequence.

        Args:
            files: Paths in time order, of which up to `self.frames` are read.
            patient: The patient id, for error messages.
            scale: Takes precedence over `self.scale`.

        Returns:
            A thermogram with the unit and traits of the first file, and with times if every file has a timestamp.
        """
        if len(files) == 1:
            return self.read_file(files[0], scale)
        files, ranges = self.select_frame_files(files, scale)
        first = self.read_file(files[0], ranges[0] if ranges else None)
        with wrap_read_errors(files[0].parent):
            validate_shape((len(files), *first.frames.shape[1:3]))
        pixels = np.empty((len(files), *first.pixels.shape), np.float32)
        frame_traits, timestamps = [], []
        for index, path in enumerate(files):
            frame = self.read_file(path, ranges[index] if ranges else None) if index else first
            if frame.frames.shape != (1, *first.frames.shape[1:]):
                raise UserError(
                    f"Patient {patient}: the frames of a sequence must have the same size and unit, but {path} is "
                    f"{_format_shape(frame)} and {files[0].name} is {_format_shape(first)}."
                )
            pixels[index] = frame.pixels
            frame_traits.append(frame.traits)
            timestamps.append(np.nan if frame.timestamp is None else frame.timestamp)
        traits, times = merge_frame_traits(frame_traits), normalize_times(timestamps)
        return dataclasses.replace(first, pixels=pixels, traits=traits, times=times, timestamp=None)

    def select_frame_files(
        self, files: Sequence[Path], scale: Scale | None
    ) -> tuple[tuple[Path, ...], tuple[TemperatureRange, ...]]:
        """Return up to `self.frames` evenly spaced `files`, and their temperature ranges (empty without a scale)."""
        scale = self.scale if scale is None else scale
        with wrap_read_errors(files[0].parent):
            selected = tuple(files[index] for index in select_indices(len(files), self.frames))
            return selected, () if scale is None else tuple(resolve_frame_ranges(scale, len(files), len(selected)))

    def convert_thermogram(self, thermogram: Thermogram) -> Thermogram:
        """Apply `palette` and `scale` to an in-memory rendering, as `read_file` would. Other input is unchanged."""
        if thermogram.unit == "celsius" or "palette" in thermogram.traits:
            return thermogram
        frames = thermogram.frames
        rendering = Rendering(frames, select_frames(len(frames), None), thermogram.traits, thermogram.is_recording)
        return dataclasses.replace(convert_rendering(rendering, self.scale, self), times=thermogram.times)

    def describe(self) -> str:
        """Return the methods text for these settings, which is empty for the defaults."""
        sentences = []
        if self.unit not in (None, "celsius", "rendered"):
            sentences.append(f"Values were converted from {self.unit} to °C.")
        if conversion := self.linear_conversion:
            sentences.append("Raw values were converted to °C with gain {:g} and offset {:g}.".format(*conversion))
        if self.emissivity is not None:
            sentences.append(f"Radiometric files were converted with an emissivity of {self.emissivity:g}.")
        if self.reflected is not None:
            sentences.append(f"The reflected temperature was set to {self.reflected:g} °C.")
        if self.air_temperature is not None:
            sentences.append(f"The air temperature was set to {self.air_temperature:g} °C.")
        if self.window_transmission is not None:
            sentences.append(f"The window transmission was set to {self.window_transmission:g}.")
        if self.distance is not None:
            sentences.append(f"The object distance was set to {self.distance:g} m.")
        if self.survey is not None and self.palette != KEEP_COLORS:
            source = "its colour bar or a known palette" if self.palette == AUTO else f"the palette {self.palette}"
            sentences.append(f"The colours of each image were converted to scalar intensities using {source}.")
        if self.survey is not None and self.survey.hidden:
            sentences.append(
                f"Regions with colour bars or text ({self.survey.create_overlay_mask().mean():.0%} of the frame) were "
                "inpainted in every image."
            )
        if isinstance(self.scale, tuple) and np.ndim(self.scale) == 1:
            sentences.append("Image intensities were mapped linearly to {:g}–{:g} °C.".format(*self.scale))
        elif self.scale is not None:
            sentences.append("Image intensities were mapped linearly to °C with a scale for each frame.")
        if self.frames is not None:
            sentences.append(f"Up to {self.frames} evenly spaced frames of each sequence were used.")
        return " ".join(sentences)


def _format_shape(thermogram: Thermogram) -> str:
    frame_count, height, width, _ = thermogram.frames.shape
    return f"{width}×{height} {thermogram.unit}" + (f" with {frame_count} frames" if frame_count > 1 else "")
