"""The learning-to-rank pipeline of Abdel-Nasser et al. (2019) as a plain network."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np
import torch
from thermocnn.datamodules.extraction import extract_features
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from thermocnn import texture
from thermocnn.cohort.samples import PreprocessedSample
from thermocnn.config.types import PositiveFloat, PositiveInt, validate_arguments
from thermocnn.errors import UserError
from thermocnn.features.intensities import GRAY_WINDOW, LUMA_WEIGHTS
from thermocnn.learning import Explanation, register
from thermocnn.ops.sequence import Pooling, Solver, pool_sequence
from thermocnn.texture.histograms import straight_through

from .label_space import TensorLabelSpace
from .layers.front_ends import GaborParameters, LocalFilter
from .layers.mlp import StackedMLP
from .network import Network

Descriptor = Literal["hog2", "hog4", "lbp", "ldn", "glcm", "gabor", "lvn"]

DESCRIPTOR_SIZES = {"hog2": 36, "hog4": 144, "lbp": 59, "ldn": 64, "glcm": 88, "gabor": 48, "lvn": 2}
_SALIENCY_BLUR = 0.02  # a fraction of the frame's height; a histogram's gradient is noisy


@register("ltr")
class LTR(Network):
    """A texture descriptor for each frame, pooling over time, and an MLP.

    `self(self.encode_frames(frames))` gives the logits. Frames are [T, H, W, C] in °C or RGB, with NaN outside the
    mask. Gradients reach them in both modes.

    Args:
        descriptor: The texture descriptor.
        pooling: The pooling over time. "shuffled" is an ablation that permutes the frames first.
        solver: The solver of rank pooling.
        kappa: The weight of the loss in rank pooling, relative to the regularization.
        hidden: The width of the MLP's hidden layer.
        as_printed: Compute GLCM's D13, D16 and D17 as in the paper's table 1.
        end_to_end: Train a front end before the descriptor, on resized frames.
        front_end: That front end. "auto" is "gabor" for the Gabor descriptor, and otherwise "conv".
        window: The range of temperatures in °C that the descriptors quantize.
        frames: The sequence length that `pooling="concat"` requires.
        seeds: One MLP is created for each seed.
        classes: The number of classes.
    """

    @validate_arguments
    def __init__(
        self,
        descriptor: Descriptor = "hog4",
        pooling: Pooling | Literal["shuffled"] = "both",
        solver: Solver = "rank",
        kappa: PositiveFloat = 1.0,
        hidden: PositiveInt = 50,
        as_printed: bool = False,
        end_to_end: bool = False,
        front_end: Literal["auto", "gabor", "conv"] = "auto",
        window: tuple[float, float] = (20.0, 38.0),
        frames: PositiveInt = 20,
        seeds: Sequence[int] = (0,),
        classes: int = 2,
    ) -> None:
        super().__init__()
        if front_end == "gabor" and descriptor != "gabor":
            raise UserError("model.front_end=gabor needs model.descriptor=gabor.")
        if end_to_end and len(seeds) > 1:
            raise UserError("model.end_to_end=true needs side_by_side=1.")
        self.descriptor, self.solver, self.kappa, self.as_printed = descriptor, solver, kappa, as_printed
        self.pooling: Pooling = "both" if pooling == "shuffled" else pooling
        self.shuffled, self.window, self.frames = pooling == "shuffled", window, frames
        self.uses_full_resolution = not end_to_end
        self.bank = GaborParameters() if end_to_end and descriptor == "gabor" and front_end != "conv" else None
        self.filter = LocalFilter() if end_to_end and self.bank is None else None
        # What `extract_descriptors` depends on; None if training changes it.
        self.descriptor_cache_key = None if end_to_end else [descriptor, self.shuffled, as_printed, *window]
        self.pooling_cache_key = [self.pooling, solver, kappa]
        descriptor_count = {"both": 2, "concat": frames}.get(self.pooling, 1)
        self.label_space = TensorLabelSpace(classes)
        self.head = StackedMLP(DESCRIPTOR_SIZES[descriptor] * descriptor_count, hidden, seeds, self.label_space.outputs)

    @property
    def output_parameters(self) -> tuple[Tensor, Tensor | None]:
        return self.head.weights[-1], self.head.biases[-1]

    def extract_descriptors(self, frames: Tensor) -> Tensor:
        """Map `frames` [T, H, W, C] to descriptors [T, D]."""
        x, window = frames[..., 0], self.window
        if frames.shape[-1] == 3:
            window = low, high = GRAY_WINDOW
            x = low + (high - low) * (frames @ frames.new_tensor(LUMA_WEIGHTS))
        # A file's number of decimals can correlate with the label, and would leak through tied values.
        hundredths = (x.detach() * 100).round_()
        rounded = hundredths / hundredths.new_full((), 100)  # CUDA would multiply by the reciprocal of a plain number
        x = rounded + straight_through(x) if x.requires_grad else rounded
        if self.shuffled:  # seeded by the content, so the permutation is fixed for a sequence and differs between them
            seed = int(hundredths.nansum(dtype=torch.float64))
            x = x[torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))]
        if self.filter is not None:
            x = self.filter(x)
        if self.bank is not None:
            return texture.gabor(x, **self.bank())
        return texture.compute_descriptor(self.descriptor, x, window, self.as_printed)

    def pool_descriptors(self, descriptors: Tensor) -> Tensor:
        """Pool `descriptors` [..., T, D] over time to [..., features]."""
        if self.pooling == "concat" and descriptors.shape[-2] != self.frames:
            raise UserError(f"has {descriptors.shape[-2]} frames, and model.pooling=concat needs {self.frames}")
        return pool_sequence(descriptors, self.pooling, self.solver, self.kappa)

    def _compute_features(self, frames: Tensor) -> Tensor:
        return self.pool_descriptors(self.extract_descriptors(frames))

    def compute_input_features(self, sequences: Tensor | Sequence[Tensor]) -> Tensor:
        """Map N `sequences`, each [T, H, W] or [T, H, W, C], to the MLP's inputs [N, D] before standardization."""
        return torch.stack([self._compute_features(frames.reshape(*frames.shape[:3], -1)) for frames in sequences])

    def encode_frames(self, frames: Tensor) -> Tensor:
        """Apply the stages without trainable weights to `frames` [T, H, W, C], and return a batch of one."""
        return (self._compute_features(frames) if self.uses_full_resolution else frames)[None]

    def forward(self, inputs: Tensor | Sequence[Tensor]) -> Tensor:
        """Map N results of `encode_frames` to logits [folds, N], or [folds, N, classes]."""
        if not self.uses_full_resolution:  # activation checkpointing keeps one sequence in memory at a time
            inputs = torch.stack([checkpoint(self._compute_features, frames, use_reentrant=False) for frames in inputs])
        return self.head(inputs)

    @torch.no_grad()
    def predict(self, samples: Sequence[PreprocessedSample]) -> np.ndarray:
        with self.use_inference_device():
            features = extract_features(samples, self).to(self.head.mean.device)
            return self.label_space.compute_probabilities(self.head(features)[0]).cpu().numpy()

    def coarse_maps(self, samples: Sequence[PreprocessedSample]) -> None:
        """Return None: saliency is too slow to compute for every test sample."""
        return None

    def explain(self, sample: PreprocessedSample) -> Explanation:
        """Return the frames of `sample` with their saliency [T, H, W]: the blurred absolute gradient of the logit."""
        pixels = sample.full_frames() if self.uses_full_resolution else sample.pixels
        with self.use_inference_device():
            frames = torch.tensor(pixels, device=self.head.mean.device, requires_grad=True)
            (gradient,) = torch.autograd.grad(
                self.label_space.compute_attribution_target(self(self.encode_frames(frames))[0]).sum(), frames
            )
        saliency = gradient.nan_to_num().abs().sum(-1).cpu().numpy()
        blurred = np.stack([cv2.GaussianBlur(frame, (0, 0), _SALIENCY_BLUR * len(frame)) for frame in saliency])
        return Explanation(pixels, {"Saliency": blurred})
