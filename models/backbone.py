"""Pretrained timm backbones as plain networks: fine-tuned, or frozen under a linear probe."""

import functools
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thermocnn.cohort.samples import PreprocessedSample
from thermocnn.config.types import PositiveInt, validate_arguments
from thermocnn.errors import UserError
from thermocnn.learning import register
from thermocnn.utils.devices import disable_tf32

from .image_network import ImageNetwork
from .layers.mlp import StackedMLP

_MAX_HUB_TIMEOUT = 24 * 3600  # seconds


class Trunk(nn.Module):
    """A timm model without its head: images [N, 3, size, size] in [0, 1] -> [N, feature_count].

    It applies the input normalization of the pretrained weights.
    """

    mean: Tensor
    spread: Tensor  # the standard deviation; the name is a key of stored state dicts

    def __init__(self, name: str, size: int, pretrained: bool) -> None:
        super().__init__()
        self.model, self.size = _create_timm_model(name, size, pretrained), size
        self.feature_count = getattr(self.model, "head_hidden_size", self.model.num_features)
        for buffer, key in (("mean", "mean"), ("spread", "std")):
            self.register_buffer(buffer, torch.tensor(self.model.pretrained_cfg[key])[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return self.model((images - self.mean) / self.spread)

    @functools.cached_property
    def flops(self) -> int:
        """The floating-point operations of a forward pass on one image."""
        from torch.nn.attention import SDPBackend, sdpa_kernel
        from torch.utils.flop_counter import FlopCounterMode

        # Fused attention is counted on some devices only.
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self(self.mean.new_zeros(1, 3, self.size, self.size))
        return counter.get_total_flops()


@register("backbone")
class Backbone(ImageNetwork):
    """A timm model with a linear head.

    Args:
        name: The model's name in timm.
        frozen: Train only the head, on cached features.
        pretrained: Load the pretrained weights from the model hub.
        size: The side length of the input in pixels.
        seeds: If `frozen`, one head is created for each seed.
        **kwargs: The arguments of `ImageNetwork`.
    """

    pooling_cache_key = None
    uses_full_resolution = False

    @validate_arguments
    def __init__(
        self,
        name: str = "resnet18.a1_in1k",
        frozen: bool = False,
        pretrained: bool = True,
        size: PositiveInt = 128,
        seeds: Sequence[int] = (0,),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.is_frozen = frozen
        self.shared_modules = ("frozen",) if frozen else ()
        self.head: nn.Module
        if frozen:
            self.frozen = (_get_shared_trunk if pretrained else _create_frozen_trunk)(name, size, pretrained)
            self.head = StackedMLP(self.frozen.feature_count, 0, seeds, self.label_space.outputs)
        else:
            self.tuned = Trunk(name, size, pretrained)
            self.head = nn.Linear(self.tuned.feature_count, self.label_space.outputs)

    @property
    def trunk(self) -> Trunk:
        return self.frozen if self.is_frozen else self.tuned

    @property
    def cam_layer(self) -> nn.Module:
        model = self.trunk.model
        # With a class token, the last block's patch tokens do not affect the logits.
        return model.get_submodule(model.feature_info[-2 if self._prefix_token_count else -1]["module"])

    @property
    def output_parameters(self) -> tuple[Tensor, Tensor | None]:
        head: Any = self.head
        return (head.weights[-1], head.biases[-1]) if self.is_frozen else (head.weight, head.bias)

    @property
    def _prefix_token_count(self) -> int:
        return getattr(self.trunk.model, "num_prefix_tokens", 0)

    def reduce_attribution(self, attribution: Tensor) -> Tensor:
        if attribution.dim() == 3:
            patches = attribution[:, self._prefix_token_count :].sum(-1)
            return patches.unflatten(1, (round(patches.shape[1] ** 0.5), -1))
        return attribution.sum(1 if attribution.shape[-1] == attribution.shape[-2] else -1)

    @functools.cached_property
    def descriptor_cache_key(self) -> list[object]:
        """What `extract_descriptors` depends on. The sums identify the weights, which the hub may replace."""
        sums = [float(parameter.double().sum()) for parameter in self.trunk.parameters()]
        return [
            self.trunk.model.pretrained_cfg["architecture"],
            self.window,
            self.inputs,
            self.mirror,
            self.aspect,
            sums,
        ]

    def train(self, mode: bool = True) -> Backbone:
        super().train(mode)
        self.trunk.train(mode and not self.is_frozen)
        return self

    def extract_descriptors(self, frames: Tensor) -> Tensor:
        """Map preprocessed `frames` [T, size, size, C] to trunk features [T, D]."""
        return self.compute_input_features(self.encode_frames(frames))

    def compute_input_features(self, images: Tensor) -> Tensor:
        """Map `images` [N, 3, size, size] in [0, 1] to trunk features [N, D]."""
        views = [images, images.flip(-1)] if self.mirror else [images]
        return torch.stack([self.trunk(self.compute_channels(view)) for view in views]).mean(0)  # the head is linear

    @property
    def frozen_flops(self) -> int:
        """The floating-point operations of the frozen trunk for one prediction; 0 if it is fine-tuned."""
        return self.frozen.flops * (1 + self.mirror) if self.is_frozen else 0

    @property
    def shared_features_key(self) -> Hashable | None:
        """Equal for the restored models of a run, which share one frozen trunk; None if it is fine-tuned."""
        return (self.frozen, repr((self.window, self.inputs, self.mirror, self.aspect))) if self.is_frozen else None

    @torch.no_grad()
    def compute_features(self, samples: Sequence[PreprocessedSample]) -> Tensor:
        """Return the [len(samples), D] trunk features of each sample's first frame."""
        self.eval()
        with disable_tf32():
            return torch.cat(
                [
                    self.compute_input_features(images)
                    for images in self.iterate_batches([sample.pixels[0] for sample in samples])
                ]
            )

    @torch.no_grad()
    def predict_from_features(self, features: Tensor) -> np.ndarray:
        """Map `features` [N, D] to [N, classes] probabilities."""
        return self.label_space.compute_probabilities(self.head(features)[0]).cpu().numpy()

    def pool_descriptors(self, descriptors: Tensor) -> Tensor:
        """Map `descriptors` [..., 1, D] to [..., D]. Raises `UserError` for more than one frame."""
        if descriptors.shape[-2] > 1:
            raise UserError("is a sequence, and a frozen probe takes single images")
        return descriptors[..., 0, :]

    def compute_logits(self, channels: Tensor) -> Tensor:
        logits = self.head(self.trunk(channels))
        return logits[0] if self.is_frozen else self.label_space.to_logits(logits)


def _create_frozen_trunk(name: str, size: int, pretrained: bool) -> Trunk:
    with torch.random.fork_rng([]):  # random weights must be equal in all folds
        torch.default_generator.manual_seed(0)  # torch.manual_seed would reseed every GPU too
        return Trunk(name, size, pretrained).eval().requires_grad_(False)


_get_shared_trunk = functools.lru_cache(maxsize=1)(_create_frozen_trunk)  # avoids a hub request for each fold


def _create_timm_model(name: str, size: int, pretrained: bool) -> Any:
    import timm
    from huggingface_hub import constants

    # Some mirrors tell their users to set a timeout of decades, which overflows in the hub's HTTP client.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_HUB_TIMEOUT)
    # A name with a prefix could load code or files, and names also come from run directories.
    if not (re.fullmatch(r"[\w.-]+", name) and timm.is_model(name)):
        raise UserError(f"model.name={name} is not a timm model. `timm.list_pretrained()` lists them.")
    try:
        size_arguments: Any = (
            {"img_size": size} if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False) else {}
        )
        return timm.create_model(name, pretrained, num_classes=0, **size_arguments)
    except Exception as error:
        raise UserError(f"model.name={name} could not be loaded from the model hub: {error}") from error
