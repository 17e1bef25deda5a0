"""`data=phantom`: a seeded synthetic cohort."""

import dataclasses
import datetime
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from ...config.types import NonNegativeFloat, PositiveInt
from ...io.thermogram import Thermogram
from ..entries import Entry, Listing
from ..phantom import AcquisitionSettings, Exam, simulate_visit
from .base import BREAST_WINDOW, Source

_REVISIT_PROBABILITY = 0.1  # of a second visit, in every class
_MIN_MARKER_SIZE, _MAX_MARKER_SIZE = 2.5, 5.0  # cm
_START_DATE = datetime.date(2020, 1, 1)


class Phantom(Source):
    """A source of simulated patients. `conf/data/phantom.yaml` documents the settings."""

    body_window: ClassVar[tuple[float, float]] = BREAST_WINDOW
    patients: PositiveInt = 160
    seed: Annotated[int, Field(ge=0)] = 0
    lesion: NonNegativeFloat = 3.5
    rewarming: NonNegativeFloat = 0.0
    shortcut: Literal["none", "background", "date", "marker", "offset", "framing", "outline"] = "none"
    arms: Literal["up", "down", "one_down", "mixed"] = "up"
    mastectomies: Annotated[float, Field(ge=0, le=1)] = 0.0
    unequal_breasts: Annotated[float, Field(ge=0, le=1)] = 0.0
    markers_worn: Annotated[float, Field(ge=0, le=1)] = 0.0
    framing: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    camera_offset: Annotated[float, Field(ge=0, le=3)] = 0.0
    drift: NonNegativeFloat = 0.0
    frames: Annotated[int, Field(ge=2, le=200)] = 20
    height: Annotated[int, Field(ge=32, le=2048)] = 120

    @property
    def is_synthetic(self) -> bool:
        return True

    @property
    def _grades(self) -> tuple[str, ...]:
        """The class names in order of lesion strength. Three or more `data.classes` are evenly spaced grades."""
        return self.classes if len(self.classes) > 2 else ("healthy", "sick")

    def scan(self, listing: Listing) -> None:
        for index in range(self.patients):
            rng = np.random.default_rng([self.seed, index])
            patient, class_name = f"S{index:04d}", self._grades[index % len(self._grades)]
            is_sick = class_name == self._grades[-1]
            age = str(rng.integers(30, 80))
            for visit in range(1 + (rng.random() < _REVISIT_PROBABILITY)):
                day_offset = int(rng.integers(730)) + (600 * is_sick if self.shortcut == "date" else 0)
                covariates = {"date": str(_START_DATE + datetime.timedelta(day_offset)), "age": age}
                sample = f"{class_name}/{patient}/{visit + 1}"
                if self.wanted(sample, listing):
                    listing.entries.append(Entry(sample, patient, class_name, covariates=covariates))

    def simulate_exam(self, entry: Entry) -> Exam:
        """Simulate the frames of `entry`, and return them with their ground truth."""
        grade = self._grades.index(entry.class_name) / (len(self._grades) - 1)
        is_sick = grade == 1
        patient_seed, visit = (self.seed, int(entry.patient[1:])), int(entry.sample.rpartition("/")[2])
        return simulate_visit(
            patient_seed=patient_seed,
            visit=visit,
            lesion=self.lesion * grade,
            rewarming=self.rewarming * (2 * grade - 1),
            room_offset=2.0 * is_sick * (self.shortcut == "background"),
            frame_count=self.frames if self.kind == "sequences" else 1,
            height=self.height,
            acquisition=self._sample_acquisition(np.random.default_rng([*patient_seed, visit, 4]), is_sick),
            breast_scales=self._sample_breast_scales(np.random.default_rng([*patient_seed, 0, 5])),
        )

    def _sample_breast_scales(self, rng: np.random.Generator) -> tuple[float, float]:
        has_mastectomy, is_unequal = rng.random(2) < (self.mastectomies, self.unequal_breasts)
        smaller, larger = (rng.uniform(0.7, 0.9), rng.uniform(1.1, 1.25)) if is_unequal else (1.0, 1.0)
        scales = (0.0 if has_mastectomy else smaller, larger)
        return scales if rng.random() < 0.5 else scales[::-1]

    def _sample_acquisition(self, rng: np.random.Generator, is_sick: bool) -> AcquisitionSettings:
        has_arms_down = rng.random() < {"mixed": 0.5, "down": 1}.get(self.arms, 0)
        acquisition = AcquisitionSettings(
            arms="down" if has_arms_down else "one_down" if self.arms == "one_down" else "up",
            marker=rng.uniform(_MIN_MARKER_SIZE, _MAX_MARKER_SIZE) * (rng.random() < self.markers_worn),
            zoom=1 - self.framing * rng.random(),
            offset=self.camera_offset * rng.normal(),
            drift=self.drift,
        )
        match self.shortcut:
            case "marker":
                return dataclasses.replace(acquisition, marker=_MIN_MARKER_SIZE if is_sick else _MAX_MARKER_SIZE)
            case "offset":
                return dataclasses.replace(acquisition, offset=acquisition.offset + 2.0 * is_sick)
            case "framing":
                return dataclasses.replace(acquisition, zoom=acquisition.zoom * (0.75 if is_sick else 1))
            case "outline":
                return dataclasses.replace(acquisition, arms="high" if is_sick else "low")
        return acquisition

    def compute_content_key(self, entry: Entry) -> list[object] | None:
        if type(self) is not Phantom:  # the cache key does not cover the code of a subclass
            return None
        names = Phantom.model_fields.keys() - Source.model_fields.keys() - {"patients"} | {"kind", "classes", "frames"}
        return [{name: getattr(self, name) for name in sorted(names)}, entry.sample]

    def read(self, entry: Entry) -> Thermogram:
        frames = self.simulate_exam(entry).frames
        return Thermogram(frames if self.kind == "sequences" else frames[0], "celsius")
