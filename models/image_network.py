"""The base class of image networks: input channels, flip averaging, prediction and attribution."""

from collections.abc import Iterator, Sequence
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from thermocnn.cohort.exams import get_exam_indices
from thermocnn.cohort.samples import PreprocessedSample
from thermocnn.config.types import FractionBelowOne, PositiveFloat, validate_arguments
from thermocnn.errors import UserError
from thermocnn.learning import Explanation
from thermocnn.ops.images import encode_frames
from thermocnn.runs.records import State

from .label_space import TensorLabelSpace
from .layers.channels import Channel, ChannelBuilder
from .network import Network

_BATCH_SIZE = 32
_MIN_IMAGES_FOR_KERNELS = 24  # predicting fewer images is faster than loading or compiling the fused kernels
_WARP_RANGES = ((1, 0.5, 0.5), (1, 1.5, 1.5))  # of each entry of the affine matrix, for a `warp` of 1


class ImageNetwork(Network):
    """Map images [N, 3, size, size] in [0, 1] to logits: [N] for two classes, or [N, classes].

    Args:
        window: The temperatures in °C that map to 0 and 1.
        inputs: Three derived channels that replace the image's channels.
        mirror: In eval mode, average the logits of the image and its horizontal flip.
        warp: The magnitude of a random affine transform in training. Unlike an augmentation, it is applied after
            `inputs`, so that asymmetry is computed about the true midline.
        fuse: Give all samples of an exam one score.
        classes: The number of classes.
        aspect: The region's width divided by its height, before it was resized to a square.
        preserve_mask: Encode frames so that cold skin differs from the background, for layers that need the mask.
    """

    memory_format = torch.channels_last  # of the weights
    input_memory_format: torch.memory_format | None = torch.channels_last
    warp_ranges: Tensor
    map_name = "Grad-CAM"  # the display name of the method of `coarse_maps`
    downsampling = (1, 1)  # rows and columns of the image that are averaged into one pixel of `inputs`

    @validate_arguments
    def __init__(
        self,
        window: tuple[float, float] = (20.0, 38.0),
        inputs: tuple[Channel, Channel, Channel] | None = None,
        mirror: bool = False,
        warp: FractionBelowOne = 0.0,
        fuse: bool = False,
        classes: int = 2,
        aspect: PositiveFloat = 1.0,
        preserve_mask: bool = False,
    ) -> None:
        super().__init__()
        self.window, self.inputs, self.mirror, self.fuse = window, inputs, mirror, fuse
        self.warp, self.aspect, self.preserve_mask = warp, aspect, preserve_mask
        self.label_space = TensorLabelSpace(classes)
        self._predicted_image_count = 0
        # A buffer, because a CUDA graph cannot contain a copy from the host.
        self.register_buffer("warp_ranges", warp * torch.tensor(_WARP_RANGES), persistent=False)

    @property
    def cam_layer(self) -> nn.Module:
        """The layer on which Grad-CAM is computed."""
        raise NotImplementedError

    def reduce_attribution(self, attribution: Tensor) -> Tensor:
        """Reduce `attribution`, in the output shape of `cam_layer`, to [N, h, w]."""
        return attribution.sum(1)

    def compute_logits(self, channels: Tensor) -> Tensor:
        """Return the logits for the result of `compute_channels`, [N, 3, H, W]."""
        raise NotImplementedError

    def encode_frames(self, frames: Tensor) -> Tensor:
        """Map preprocessed `frames` [N, size, size, C] to images [N, 3, size, size] in [0, 1]."""
        return encode_frames(frames, self.window, self.preserve_mask).expand(-1, 3, -1, -1)

    def compute_channels(self, images: Tensor) -> Tensor:
        """Map `images` [N, 3, H, W] to the input of the first layer, applying `inputs` and `warp`."""
        if self.inputs is not None:
            with torch.autocast(images.device.type, enabled=False):  # they are small differences of large values
                builder = ChannelBuilder(images, self.aspect, self.downsampling)
                images = torch.stack([builder.compute_channel(name) for name in self.inputs], -1).permute(0, 3, 1, 2)
        if self.warp and self.training:
            images = _warp_randomly(images, self.warp_ranges)
        return images.contiguous(memory_format=self.input_memory_format) if self.input_memory_format else images

    def forward_single_view(self, images: Tensor) -> Tensor:
        """Return the logits of `images` [N, 3, H, W], without flip averaging."""
        return self.compute_logits(self.compute_channels(images))

    def forward(self, images: Tensor) -> Tensor:
        if self.mirror and not self.training:
            return (self.forward_single_view(images) + self.forward_single_view(images.flip(-1))) / 2
        return self.forward_single_view(images)

    def apply_memory_format(self) -> Self:
        """Convert the weights to `memory_format` in place, and return `self`."""
        if self.memory_format == torch.channels_last:
            self.to(memory_format=torch.channels_last)
        return self

    def set_fused_kernels(self, enabled: bool) -> None:
        """Enable or disable the fused kernels. The fallback needs no compilation, and can be exported to ONNX."""
        for module in self.modules():
            if isinstance(module, FusedLayer):
                module.uses_kernels = enabled

    @classmethod
    def restore(cls, state: State) -> Self:
        network = super().restore(state)
        network.set_fused_kernels(False)
        return network.apply_memory_format()

    def iterate_batches(self, frames: Sequence[np.ndarray]) -> Iterator[Tensor]:
        """Yield preprocessed `frames`, each [size, size, C], as batches of images [B, 3, size, size]."""
        for start in range(0, len(frames), _BATCH_SIZE):
            batch = np.stack(frames[start : start + _BATCH_SIZE])
            yield self.encode_frames(torch.from_numpy(batch).to(next(self.parameters())))

    @torch.no_grad()
    def predict(self, samples: Sequence[PreprocessedSample]) -> np.ndarray:
        """Return the [len(samples), classes] probabilities, averaged over the frames of a sequence."""
        frames = [frame for sample in samples for frame in sample.pixels]
        self._predicted_image_count += len(frames)
        if self._predicted_image_count >= _MIN_IMAGES_FOR_KERNELS:
            self.set_fused_kernels(True)
        with self.use_inference_device():
            logits = torch.cat([self(images) for images in self.iterate_batches(frames)]).cpu()
        if self.fuse:
            exam_indices = np.repeat(
                get_exam_indices([sample.entry for sample in samples]), [len(sample.pixels) for sample in samples]
            )
            logits = self.label_space.fuse_exams(
                logits, torch.from_numpy(exam_indices), torch.ones(len(exam_indices), dtype=torch.bool)
            )
        by_sample = self.label_space.compute_probabilities(logits).split([len(sample.pixels) for sample in samples])
        return torch.stack([frame_scores.mean(0) for frame_scores in by_sample]).cpu().numpy()

    def coarse_maps(self, samples: Sequence[PreprocessedSample]) -> np.ndarray | None:
        """Return [len(samples), h, w] HiResCAM maps (Draelos and Carin 2020), or None if `cam_layer` gives none.

        This is Grad-CAM without spatial averaging of the gradients. The two agree for a head with global pooling; for a
        fully connected head, the average would highlight regions that the network does not use.
        """
        from captum.attr import LayerGradientXActivation

        try:
            method = LayerGradientXActivation(
                lambda x: self.label_space.compute_attribution_target(self.forward_single_view(x)), self.cam_layer
            )
            with self.use_inference_device():
                batches = self.iterate_batches([sample.pixels[0] for sample in samples])
                attributions = [cast(Tensor, method.attribute(images.requires_grad_())).detach() for images in batches]
            maps = self.reduce_attribution(torch.cat(attributions)).relu().float().cpu().numpy()
        except Exception:  # many networks have no spatial feature map; occlusion still works
            return None
        return maps if maps.ndim == 3 and len(maps) == len(samples) else None

    def explain(self, sample: PreprocessedSample) -> Explanation:
        """Return the first frame of `sample` with its attribution map, upsampled to the frame's size."""
        frames, maps = sample.pixels[:1], self.coarse_maps([sample])
        if maps is None:
            return Explanation(frames, {})
        upsampled = nn.functional.interpolate(torch.from_numpy(maps)[None], frames.shape[1:3], mode="bilinear")
        return Explanation(frames, {self.map_name: upsampled[0].numpy()})

    def for_export(self) -> nn.Module:
        """Return a CPU module from images [N, 3, size, size] to probabilities [N, classes], with no custom kernel."""
        if self.fuse:
            raise UserError(
                "model.fuse=true cannot be exported to ONNX, which takes single images. Use --out FILE.thermocnn."
            )
        self.set_fused_kernels(False)
        return _ProbabilityWrapper(self.cpu())


class FusedLayer(nn.Module):
    """A layer with fused kernels and an equivalent fallback in plain tensor operations."""

    uses_kernels = True


class _ProbabilityWrapper(nn.Module):
    def __init__(self, network: ImageNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.label_space.compute_probabilities(self.network(images), images.dtype)


def _warp_randomly(images: Tensor, ranges: Tensor) -> Tensor:
    """Randomly flip each of `images`, and apply an affine matrix within ±`ranges` [2, 3] of the identity."""
    image_count, device = len(images), images.device
    matrices = torch.eye(2, 3, device=device) + ranges * (2 * torch.rand(image_count, 2, 3, device=device) - 1)
    matrices[:, 0] *= 2 * torch.randint(2, (image_count, 1), device=device) - 1
    with torch.autocast(device.type, enabled=False):
        grid = nn.functional.affine_grid(matrices.to(images.dtype), list(images.shape), align_corners=False)
    return nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
