"""Feature vectors from the fixed stages of a network: computed once, and cached on disk by content."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from thermocnn.cohort.parallel import map_in_threads
from thermocnn.cohort.samples import PreprocessedSample
from thermocnn.errors import UserError
from thermocnn.features.caching import compute_source_digest, get_cached_features
from thermocnn.utils.devices import disable_tf32
from thermocnn.utils.numba_utils import torch_threads

_MIN_RELATIVE_STD = 1e-9  # a feature whose SD is below this fraction of its largest value is not scaled


class FeatureNetwork(Protocol):
    """A network whose first stages map a sample to one feature vector."""

    @property
    def uses_full_resolution(self) -> bool:
        """Whether it takes the frames before they are resized."""

    @property
    def descriptor_cache_key(self) -> Sequence[object] | None:
        """What `extract_descriptors` depends on; None if training changes it."""

    @property
    def pooling_cache_key(self) -> Sequence[object] | None:
        """What `pool_descriptors` depends on."""

    def extract_descriptors(self, frames: Tensor) -> Tensor:
        """Map `frames` [T, H, W, C] to descriptors [T, D]."""

    def pool_descriptors(self, descriptors: Tensor) -> Tensor:
        """Map `descriptors` [..., T, D] to [..., features]."""

    def parameters(self) -> Iterator[torch.nn.Parameter]: ...


def compute_standardization(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the [D] means and scales of `features` [N, D]."""
    std = features.std(0)
    return features.mean(0), torch.where(std > _MIN_RELATIVE_STD * features.abs().amax(0), std, 1)


def extract_features(samples: Sequence[PreprocessedSample], network: FeatureNetwork) -> Tensor:
    """Return the float64 [len(samples), D] features of `network`, on the CPU.

    Raises:
        UserError: The network cannot pool a sample's number of frames.
    """
    device = next(network.parameters()).device
    version = compute_source_digest(inspect.getfile(type(network)))

    def get_descriptors(sample: PreprocessedSample) -> Tensor:
        def compute() -> np.ndarray:
            frames = sample.full_frames() if network.uses_full_resolution else sample.pixels
            with torch.no_grad():
                return network.extract_descriptors(torch.from_numpy(frames).to(device)).cpu().numpy()

        key = [network.descriptor_cache_key, device.type, version]
        return torch.from_numpy(
            compute() if network.descriptor_cache_key is None else get_cached_features(sample, key, compute)
        )

    with torch_threads(1), disable_tf32():  # parallel over samples instead
        descriptors = map_in_threads("Extracting features", get_descriptors, samples)
    indices_by_length = defaultdict(list)
    for index, sequence in enumerate(descriptors):
        indices_by_length[len(sequence)].append(index)
    pooled: dict[int, Tensor] = {}
    for group in indices_by_length.values():
        try:
            pooled.update(
                zip(group, network.pool_descriptors(torch.stack([descriptors[index] for index in group])), strict=True)
            )
        except UserError as error:
            raise UserError(f"{samples[group[0]].name} {error}.") from error
    return torch.stack([pooled[index] for index in range(len(descriptors))]).double()
