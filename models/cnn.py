"""The CNN family of Zhang et al. (2021) as a plain network."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thermocnn.cohort.samples import PreprocessedSample
from thermocnn.config.types import FractionBelowOne, PositiveFraction, PositiveInt, validate_arguments
from thermocnn.errors import UserError
from thermocnn.learning import register
from thermocnn.ops import rank_weighted_pool2d
from thermocnn.ops.centering import center_images, center_with_torch
from thermocnn.ops.fused_block import can_fuse, can_fuse_convolution, convolve_norm_activate_pool, norm_activate_pool
from thermocnn.ops.kernels.pool2x2_cpu import Weighting
from thermocnn.ops.pooling_reference import pool_by_sorting_network

from .image_network import FusedLayer, ImageNetwork

Activation = Literal["relu", "elu"]
Pooling = Literal["rank", "max", "average", "l2", "strided"]

_MAX_UNPOOLED_ASPECT = 1.7
_POOLING_WEIGHTS: dict[str, tuple[Weighting, float, float]] = {
    "max": ("ranks", 1, 0),
    "average": ("ranks", 0.25, 1),
    "l2": ("squares", 0.25, 0),
    "strided": ("corner", 1, 0),
}


class ConvBlock(FusedLayer):
    """3×3 convolution, batch norm, activation and 2×2 pooling."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        batch_norm: bool,
        activation: Activation,
        pooling: Pooling,
        alpha: float,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=not batch_norm)
        self.norm = nn.BatchNorm2d(out_channels) if batch_norm else None
        self.activation, self.pooling, self.alpha = activation, pooling, alpha
        self.pooling_weights: tuple[Weighting, float, float] = (
            ("ranks", alpha, 1 - alpha) if pooling == "rank" else _POOLING_WEIGHTS[pooling]
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.uses_kernels and can_fuse_convolution(x, self.conv, self.norm, self.pooling_weights[0]):
            pooled = convolve_norm_activate_pool(x, self.conv, self.norm, self.activation, *self.pooling_weights)
        else:
            x = self.conv(x.contiguous(memory_format=torch.channels_last))
            if self.uses_kernels and can_fuse(x, self.pooling_weights[0]):
                pooled = norm_activate_pool(x, self.norm, self.activation, *self.pooling_weights)
            else:
                x = x if self.norm is None else self.norm(x)
                pooled = self._pool(F.elu(x) if self.activation == "elu" else F.relu(x))
        # The clamp keeps the gradient of an all-zero window finite.
        return pooled.clamp_min(1e-12).sqrt().to(x.dtype) if self.pooling == "l2" else pooled

    def _pool(self, x: Tensor) -> Tensor:
        match self.pooling:
            case "rank":
                return (rank_weighted_pool2d if self.uses_kernels else pool_by_sorting_network)(x, alpha=self.alpha)
            case "max":
                return F.max_pool2d(x, 2)
            case "average":
                return F.avg_pool2d(x, 2)
            case "l2":
                return F.avg_pool2d(x.to(torch.promote_types(x.dtype, torch.float32)).square(), 2)
            case "strided":
                return x[..., :-1:2, :-1:2]


class Centering(FusedLayer):
    """Subtract the mean of the skin from images [N, 3, H, W], and set the background to zero."""

    def forward(self, images: Tensor) -> Tensor:
        return (center_images if self.uses_kernels else center_with_torch)(images)


class Dropout(nn.Dropout):
    """On the CPU, uniform draws are five times faster than `nn.Dropout`'s Bernoulli draws."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and self.p > 0):
            return super().forward(x)
        return x * torch.rand(x.shape).ge_(self.p).div_(1 - self.p).to(x.dtype)


@register("cnn")
class CNN(ImageNetwork):
    """Map images [N, 3, size, size] in [0, 1] to logits. The defaults are CNN-BDER.

    Args:
        size: The side length of the input in pixels.
        channels: The output channels of each `ConvBlock`.
        hidden: The width of the dense head's hidden layer.
        batch_norm: Whether each block has batch normalization.
        dropout: The dropout probability in the dense head.
        activation: The activation of the blocks and the dense head.
        pooling: The 2×2 pooling of each block.
        alpha: The weight of the largest value in rank pooling.
        head: "peak" replaces the fully connected layers with one convolution and global max pooling. It is
            translation invariant, so it needs far fewer patients to detect a lesion.
        centre: Subtract the mean of the skin, and set the background to zero.
        **kwargs: The arguments of `ImageNetwork`.
    """

    input_memory_format = None  # the first block converts its input if it needs to

    @validate_arguments
    def __init__(
        self,
        size: PositiveInt = 128,
        channels: Sequence[PositiveInt] = (16, 32, 64, 128),
        hidden: PositiveInt = 128,
        batch_norm: bool = True,
        dropout: FractionBelowOne = 0.5,
        activation: Activation = "elu",
        pooling: Pooling = "rank",
        alpha: PositiveFraction = 0.5,
        head: Literal["dense", "peak"] = "dense",
        centre: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if head == "peak" and (hidden != 128 or dropout not in (0, 0.5)):
            raise UserError(
                "model.head=peak has no fully connected layers, so model.hidden and model.dropout do not apply."
            )
        if centre and self.inputs:
            raise UserError("model.centre=true and model.inputs each replace the input channels: set one of them.")
        self.centering = Centering() if centre else nn.Identity()
        map_size = size >> len(channels)
        if map_size == 0:
            raise UserError(f"{len(channels)} conv blocks need data.size of at least {1 << len(channels)}, not {size}.")
        widths = [3, *channels]
        self.blocks = nn.Sequential(
            *(ConvBlock(*pair, batch_norm, activation, pooling, alpha) for pair in itertools.pairwise(widths))
        )
        self.has_peak_head = head == "peak"
        self.head: nn.Module
        if self.has_peak_head:
            self.map_name = "Evidence"
            if map_size > 1:  # restores approximately square pixels in an elongated region
                self.downsampling = (
                    2 if self.aspect > _MAX_UNPOOLED_ASPECT else 1,
                    2 if 1 / self.aspect > _MAX_UNPOOLED_ASPECT else 1,
                )
            self.head = nn.Conv2d(widths[-1], self.label_space.outputs, 3, padding=1)
        else:
            self.head = nn.Sequential(
                nn.Flatten(),
                Dropout(dropout),
                nn.Linear(widths[-1] * map_size * map_size, hidden),
                nn.ELU() if activation == "elu" else nn.ReLU(),
                Dropout(dropout),
                nn.Linear(hidden, self.label_space.outputs),
            )

    @property
    def cam_layer(self) -> nn.Module:
        return self.blocks[:2][-1]  # later blocks are too coarse to localize a lesion

    @property
    def output_parameters(self) -> tuple[Tensor, Tensor | None]:
        layer: Any = self.head[-1] if isinstance(self.head, nn.Sequential) else self.head
        return layer.weight, layer.bias

    def compute_channels(self, images: Tensor) -> Tensor:
        return super().compute_channels(self.centering(images))

    def compute_logits(self, channels: Tensor) -> Tensor:
        outputs = self.head(self.blocks(channels))
        return self.label_space.to_logits(outputs.amax((2, 3)) if self.has_peak_head else outputs)

    def compute_logit_maps(self, images: Tensor) -> Tensor:
        """Return the peak head's logit maps [N, outputs, h, w]. Their spatial maxima are the logits of `images`."""
        maps = self.head(self.blocks(self.compute_channels(images)))
        if self.mirror and not self.training:
            return (maps + self.head(self.blocks(self.compute_channels(images.flip(-1)))).flip(-1)) / 2
        return maps

    def forward(self, images: Tensor) -> Tensor:
        if self.has_peak_head:
            return self.label_space.to_logits(self.compute_logit_maps(images).amax((2, 3)))
        return super().forward(images)

    def coarse_maps(self, samples: Sequence[PreprocessedSample]) -> np.ndarray | None:
        """Return [len(samples), h, w] maps. For the peak head, they are the exact score at each position."""
        if not self.has_peak_head:
            return super().coarse_maps(samples)
        with torch.no_grad(), self.use_inference_device():
            maps = torch.cat(
                [
                    self.compute_logit_maps(images)
                    for images in self.iterate_batches([sample.pixels[0] for sample in samples])
                ]
            )
        predicted_classes = maps.amax((2, 3)).argmax(1)
        return maps[range(len(maps)), predicted_classes].sigmoid().float().cpu().numpy()
