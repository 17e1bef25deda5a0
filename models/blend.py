"""A CNN and a frozen pretrained probe, as one network."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thermocnn.config.types import PositiveInt, validate_arguments
from thermocnn.learning import register

from .backbone import Backbone
from .cnn import CNN
from .image_network import ImageNetwork


@register("blend")
class Blend(ImageNetwork):
    """Average the probabilities of a CNN and a frozen probe, which misclassify different patients.

    `probe` and `pretrained` go to `Backbone`, `**cnn_arguments` to `CNN`, and the other arguments to both.
    """

    shared_modules = ("probe.frozen",)

    @validate_arguments
    def __init__(
        self,
        probe: dict[str, Any],
        pretrained: bool = True,
        size: PositiveInt = 128,
        window: tuple[float, float] = (20.0, 38.0),
        fuse: Literal[False] = False,
        classes: int = 2,
        **cnn_arguments: Any,
    ) -> None:
        super().__init__(window, classes=classes, preserve_mask=cnn_arguments.get("preserve_mask", False))
        self.cnn = CNN(size, window=window, classes=classes, **cnn_arguments)
        self.probe = Backbone(frozen=True, pretrained=pretrained, size=size, window=window, classes=classes, **probe)
        self.has_probe = True  # False while the CNN trains

    @property
    def cam_layer(self) -> nn.Module:
        return self.cnn.cam_layer

    def forward_single_view(self, images: Tensor) -> Tensor:
        return self.cnn.forward_single_view(images)

    def forward(self, images: Tensor) -> Tensor:
        if not self.has_probe:
            return self.cnn(images)
        logits = torch.stack([self.cnn(images), self.probe(images)])
        if self.label_space.classes > 2:
            return logits.log_softmax(-1).logsumexp(0)
        return F.logsigmoid(logits).logsumexp(0) - F.logsigmoid(-logits).logsumexp(0)
