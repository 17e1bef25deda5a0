"""The Lightning module of the CNN family."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from .cnn import CNN
from .lightning.base import ModelSpec
from .lightning.image_module import ImageModule
from .lightning.trainer import TrainingSummary


class CNNModule(ImageModule):
    """Trains a `CNN`. It takes the arguments of `ImageModule` and `CNN`."""

    network_class = CNN
    default_arguments: ClassVar[Mapping[str, Any]] = {"centre": None}

    @classmethod
    def create_spec(cls, settings: Mapping[str, Any]) -> ModelSpec:
        # With the peak head, the convolutions are too small to gain from bfloat16.
        return replace(super().create_spec(settings), supports_bfloat16=settings.get("head") != "peak")

    def format_methods(self, training: TrainingSummary) -> str:
        centering_text = (
            "Its input was centred on the skin's mean, as was the background, and clipped to half the window. "
        )
        return (centering_text if self.arguments.get("centre") else "") + super().format_methods(training)
