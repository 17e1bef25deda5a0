"""In-memory samples for `thermocnn.cross_validate` and `predict`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, SkipValidation

from ...errors import UserError
from ...io.file_utils import wrap_read_errors
from ...io.limits import validate_shape
from ...io.reader import Reader
from ...io.thermogram import Measurement, Thermogram
from ...io.units import convert_to_celsius
from ..entries import Entry, Listing
from .array_profiling import profile_arrays
from .base import Source

_MAX_VALUE_BY_DTYPE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}


class Arrays(Source):
    """A source of in-memory arrays, named `sample_<index>`. `labels` and `patients` are empty for prediction."""

    images: Annotated[Sequence[object], SkipValidation, Field(repr=False)] = ()  # each an array or a Thermogram
    labels: Sequence[str] = ()
    patients: Sequence[str] = ()
    columns: Mapping[str, Sequence[str]] = Field(default_factory=dict)  # covariates

    def scan(self, listing: Listing) -> None:
        if not self.images:
            raise UserError(
                "There are no arrays. data=arrays is for thermocnn.cross_validate(images, labels, patients)."
            )
        digit_count = len(str(len(self.images) - 1))  # zero padding keeps the input order when names are sorted
        for index in range(len(self.images)):
            name = f"sample_{index:0{digit_count}d}"
            patient, label = (self.patients[index], self.labels[index]) if self.labels else (name, "")
            covariates = {column: values[index] for column, values in self.columns.items() if values[index]}
            if self.wanted(name, listing):
                listing.entries.append(Entry(name, patient, label, covariates=covariates))

    def resolve_reader(self, listing: Listing, run_reader: Reader | None) -> Self:
        survey = None
        if run_reader is None and self.palette:
            survey = profile_arrays(listing, self.reader, self._get_first_rendered_frame)
        return self.model_copy(update={"survey": survey}) if survey else super().resolve_reader(listing, run_reader)

    def _get_first_rendered_frame(self, entry: Entry) -> np.ndarray | None:
        with suppress(UserError):  # errors are reported together when the samples are read
            thermogram = self._get_thermogram(entry)
            return thermogram.frames[0] if thermogram.unit != "celsius" and "palette" not in thermogram.traits else None
        return None

    def _get_thermogram(self, entry: Entry) -> Thermogram:
        image = self.images[int(entry.sample.partition("#")[0].removeprefix("sample_"))]
        return image if isinstance(image, Thermogram) else self._to_thermogram(np.asarray(image))

    def read(self, entry: Entry) -> Thermogram:
        with wrap_read_errors(Path(entry.sample)):
            return self.convert_thermogram(self._get_thermogram(entry))

    def _to_thermogram(self, image: np.ndarray) -> Thermogram:
        if _is_rgb(image):
            validate_shape(image.shape[:-1])
            return _convert_rendering(image)
        validate_shape(image.shape)
        if self.unit == "rendered":
            return _convert_rendering(np.repeat(image[..., None], 3, -1))
        return Thermogram(convert_to_celsius(Measurement(image), self.unit, self.linear_conversion), "celsius")


def unbatch_samples(image: object, kind: str) -> list[np.ndarray | Thermogram]:
    """Split an input into samples.

    Args:
        image: A `Thermogram`, an array of shape [H, W] or [H, W, C] (with a leading T axis for sequences), or a batch
            of such arrays along the first axis. C is 1 or 3.
        kind: `stills` or `sequences`.

    Returns:
        One element per sample. A channel axis of size 1 is removed.

    Raises:
        UserError: If the dtype is not numeric or the shape is invalid.
    """
    if isinstance(image, Thermogram):
        return [image]
    array = np.asarray(image)
    if array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    extra_axes = array.ndim - (2 + _is_rgb(array) + (kind == "sequences"))
    if array.dtype.kind not in "fiu" or extra_axes not in (0, 1):
        shapes = "[T, H, W] or [T, H, W, 3]" if kind == "sequences" else "[H, W] or [H, W, 3]"
        raise UserError(f"A sample must be numbers of shape {shapes}, not {array.dtype} of shape {list(array.shape)}.")
    return list(array) if extra_axes else [array]


def _is_rgb(array: np.ndarray) -> bool:
    return array.ndim >= 3 and array.shape[-1] == 3


def _convert_rendering(rgb: np.ndarray) -> Thermogram:
    scaled = rgb / np.float32(_MAX_VALUE_BY_DTYPE.get(rgb.dtype, 1))
    if np.nanmin(scaled) < 0 or np.nanmax(scaled) > 1:
        raise UserError("is a rendering, so it must be uint8, uint16, or floats from 0 to 1")
    return Thermogram(scaled.astype(np.float32), "rendered")
