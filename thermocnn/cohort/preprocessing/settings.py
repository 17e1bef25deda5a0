"""The preprocessing options that a user sets, and the resolved settings that a run stores."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from ...config.types import NameList, Settings
from ...io.reader import Reader
from ..regions.atlas import Atlas
from ..regions.breast_box import RelativeBox
from ..regions.marker_sites import MarkerSite
from .normalization import CENTERED_WINDOW_FRACTION, SKIN_TEMPERATURE

Kind = Literal["stills", "sequences"]
Region = Literal["breasts", "body", "whole"]
BodyFinder = Literal["contrast", "otsu", "none"]
Size = Annotated[int, Field(ge=8, le=2048)]


def _validate_window(window: tuple[float, float]) -> tuple[float, float]:
    if not -100 < window[0] < window[1] < 200:
        raise ValueError("must be [LOW,HIGH] in °C")
    return window


Window = Annotated[tuple[float, float], AfterValidator(_validate_window)]


_REGION_DESCRIPTIONS = {
    "breasts": "Each image was cropped to the breasts, which were located by geometry from the midline, the armpits "
    "and the inframammary folds, without labels",
    "body": "Each image was cropped to the body, and the background was masked",
    "whole": "Each image was used whole",
}


class PreprocessingOptions(Settings):
    """The `data` settings that define the model input. Each `auto`, and a `window` of None, is inferred per cohort."""

    body_window: ClassVar[tuple[float, float]] = (15.0, 40.0)  # the default window for absolute temperatures

    kind: Kind = "stills"
    size: Size = 128
    window: Window | None = None
    region: Literal["auto", Region] = "auto"
    annotations: Annotated[Path, AfterValidator(Path.expanduser)] | None = None
    atlas: Annotated[Path, AfterValidator(Path.expanduser)] | None = None
    annotation_labels: NameList = ()
    markers: Literal["auto", "remove", "keep"] = "auto"
    relative: Literal["auto", True, False] = "auto"
    body_finder: Literal["auto", BodyFinder] = "auto"
    align: bool = False


class Preprocessing(Settings):
    """The resolved settings of every step from file to model input. Part of the cache key, and reused for inference.

    A default reproduces the behavior from before its field existed, so runs stored without the field are unaffected.
    """

    reader: Reader = Reader()
    kind: Kind
    align: bool = False
    body_finder: BodyFinder = "otsu"
    markers: Literal["remove", "keep", "absent"] = "keep"  # absent: marker detection is skipped
    marker_sites: tuple[MarkerSite, ...] | None = None  # the patches that `remove` inpaints; None for all
    region: Region = "body"
    # Whether a wedge between the breasts is masked. None masks it only in the regions that the finder selects.
    wedge: bool | None = None
    breast_box: RelativeBox | None = None  # the cohort's typical box, for frames on which the finder is unreliable
    atlas: Atlas | None = None  # its regions replace `region`
    size: Size
    relative: bool = False  # whether `normalize_to_skin` is the last step
    window: Window  # the pixel range that maps to 0…1 in a network's input

    def describe_window(self, unit: str = "celsius") -> str:
        """Return a caption for the range that maps to black…white in the model input, for samples of `unit`."""
        low, high = self.window
        if unit != "celsius":
            return "levels relative to the median and spread of each patient's skin" if self.relative else "as rendered"
        if self.relative:
            low, high = low - SKIN_TEMPERATURE, high - SKIN_TEMPERATURE
            return f"{low:+g} to {high:+g} °C from the median of each patient's skin".replace("-", "−")
        return f"{low:g}–{high:g} °C"

    def describe_centered_window(self, unit: str = "celsius") -> str:
        """Like `describe_window`, for the input of the default network, which clips relative input further."""
        if not (self.relative and unit == "celsius"):
            return self.describe_window(unit)
        limit = (self.window[1] - self.window[0]) * CENTERED_WINDOW_FRACTION / 2
        return f"−{limit:g} to +{limit:g} °C from the mean of each patient's skin"

    def describe(self, unit: str = "celsius") -> str:
        """Return the preprocessing paragraph of the methods text, for samples of `unit`."""
        sentences = [self.reader.describe()]
        if self.align:
            sentences.append("The frames of each sequence were aligned to the first by a rotation and a shift.")
        if self.markers == "remove" and self.marker_sites:
            sentences.append("Cold, sharp-edged markers that recur across the cohort were inpainted.")
        elif self.markers == "remove":
            sentences.append("Markers, dressings and clothing were detected by their cold, sharp edges and inpainted.")
        region = _REGION_DESCRIPTIONS["whole" if self.region == "body" and self.body_finder == "none" else self.region]
        if self.atlas:
            region = (
                f"Each image was cropped to regions that were drawn on {self.atlas.example_count} of the images and "
                "transferred by registration to a mean template, without labels, and the rest was masked"
            )
        elif self.region == "breasts" and self.wedge is None:
            region += "; a strip along the midline and the background were masked, and images that showed no frontal "
            region += "torso were excluded"
        elif self.region == "breasts":
            region += (
                ". Where that was unreliable, the cohort's typical box was transferred. Side views were excluded. "
            )
            region += f"The background {'and a wedge along the midline were' if self.wedge else 'was'} masked"
        sentences.append(f"{region}. A mask, box or annotation, where one was given, replaced that region.")
        resized = f"The result was resized to {self.size}×{self.size} pixels"
        if unit == "celsius":
            sentences.append(
                f"{resized}, and temperatures passed through a fixed window of {self.describe_window(unit)}."
            )
        elif self.relative:
            sentences.append(f"{resized}, with its {self.describe_window(unit)}.")
        else:
            sentences.append(f"{resized}.")
        return " ".join(sentences).strip()
