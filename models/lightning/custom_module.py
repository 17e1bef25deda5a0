"""The Lightning module of `model=custom`."""

from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl

from thermocnn.config.imports import locate

from ..custom import Custom, create_custom_network
from .adapter import LightningModuleAdapter
from .base import ModelSpec
from .image_module import ImageModule


class CustomModule(ImageModule):
    """Trains a user's `nn.Module`. For a LightningModule, its spec selects `LightningModuleAdapter` instead."""

    network_class = Custom

    def create_network(self) -> Custom:
        return create_custom_network(self.arguments)

    @classmethod
    def create_spec(cls, settings: Mapping[str, Any]) -> ModelSpec:
        network = settings.get("network")
        target = locate(network["_target_"]) if isinstance(network, dict) and network.get("_target_") else None
        is_lightning_module = isinstance(target, type) and issubclass(target, pl.LightningModule)
        return LightningModuleAdapter.create_spec(settings) if is_lightning_module else super().create_spec(settings)
