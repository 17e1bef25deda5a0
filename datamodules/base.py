"""The base class of the datamodules, and a loader that creates its batches on the device."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from thermocnn.cohort.cohort import Cohort
from thermocnn.runs.folds import TEST, TRAIN, VAL, FoldId, Splits, derive_seed
from thermocnn.study.balance import compute_class_counts, compute_patient_weights

from .augment import Augmentation
from .extraction import FeatureNetwork, compute_standardization, extract_features


@dataclass
class Batch:
    """A batch with loss weights. It unpacks and indexes as the pair `(inputs, labels)`, with int64 labels."""

    inputs: Any  # a tensor, or a list of sequences
    labels: Tensor  # class indices as floats
    weights: Tensor  # 0 for padding rows
    samples: Tensor  # indices into the cohort

    def __len__(self) -> int:
        return 2

    def __iter__(self) -> Iterator[Any]:
        return iter((self.inputs, self.labels.long()))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]


class Loader:
    """Iterates over `generate_batches(epoch)`. The data is already in memory, so it has no worker processes."""

    def __init__(
        self, datamodule: pl.LightningDataModule, generate_batches: Callable[[int], Iterator[Any]], length: int
    ) -> None:
        self.datamodule, self.generate_batches, self.length = datamodule, generate_batches, length
        self.epoch_counter = itertools.count()  # the epoch outside a Trainer

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        yield from self.generate_batches(
            self.datamodule.trainer.current_epoch if self.datamodule.trainer else next(self.epoch_counter)
        )


class FoldDataModule(pl.LightningDataModule):
    """The data of one fold, or of several folds that train together.

    Args:
        cohort: The preprocessed samples.
        splits: The role of each sample, by fold.
        repeat: The repeat index of each fold.
        fold: The fold index of each fold; it is broadcast with `repeat`.
        seed: The study's seed, from which each fold's is derived.
        augment: The augmentation of training batches.
        weights: The training weight of each sample, by fold. By default each patient has equal weight.
    """

    preserve_mask = False  # that of the `ImageNetwork` that receives the images

    def __init__(
        self,
        cohort: Cohort,
        splits: Splits,
        repeat: int | Sequence[int] = 0,
        fold: int | Sequence[int] = 0,
        seed: int = 0,
        augment: Augmentation | None = None,
        weights: Mapping[FoldId, np.ndarray] | None = None,
    ) -> None:
        super().__init__()
        self.cohort, self.augment = cohort, augment
        self.folds = [FoldId(*map(int, indices)) for indices in np.broadcast(np.array(repeat), np.array(fold))]
        self.seeds = [derive_seed(seed, *fold_id) for fold_id in self.folds]
        self.roles = np.stack([splits[fold_id] for fold_id in self.folds])  # [folds, samples]
        self.default_device = torch.device("cpu")  # outside a Trainer
        self.training_weights = [
            weights[fold_id] if weights else compute_patient_weights(cohort, splits[fold_id] == TRAIN)
            for fold_id in self.folds
        ]
        self.resamples = False  # whether training samples are drawn by weight, for a loss that ignores `Batch.weights`

    def setup(self, stage: str) -> None:
        if self.trainer:
            self.resamples = not getattr(self.trainer.lightning_module, "applies_sample_weights", False)
            self.preserve_mask = bool(getattr(self.trainer.lightning_module, "arguments", {}).get("preserve_mask"))

    @property
    def feeds_plain_module(self) -> bool:
        """Whether the Trainer's module is not one of thermocnn's, and so takes only `(inputs, labels)`."""
        return self.trainer is not None and not hasattr(self.trainer.lightning_module, "applies_sample_weights")

    def model_arguments(self) -> dict[str, Any]:
        """Return the module's constructor arguments that depend on the data, such as `size` and `window`."""
        preprocessing = self.cohort.preprocessing
        image_arguments = {"size": preprocessing.size, "relative": preprocessing.relative}
        return image_arguments | {"region_aspect": self.cohort.aspect} | self._get_common_arguments()

    def _get_common_arguments(self) -> dict[str, Any]:
        class_count = len(self.cohort.class_names)
        return {
            "window": self.cohort.window,
            "seeds": self.seeds,
            "class_counts": [compute_class_counts(self.cohort, weights).tolist() for weights in self.training_weights],
            **({"classes": class_count} if class_count > 2 else {}),
        }

    def create_loader(self, roles: Sequence[str]) -> Loader:
        """Return a loader of the samples whose role is in `roles`."""
        raise NotImplementedError

    def train_dataloader(self) -> Loader:
        return self.create_loader([TRAIN])

    def val_dataloader(self) -> Loader | list:
        return self.create_loader([VAL]) if (self.roles == VAL).any() else []

    def test_dataloader(self) -> Loader:
        return self.create_loader([TEST])

    def predict_dataloader(self) -> Loader:
        return self.create_loader([VAL, TEST])

    def get_sample_weights(self, fold_index: int, roles: Sequence[str]) -> np.ndarray:
        """Return the [samples] weights of fold `fold_index` in the loader of `roles`; 0 for the other samples."""
        if TRAIN in roles:
            return self.training_weights[fold_index].astype(np.float32)
        is_included = np.isin(self.roles[fold_index], roles)
        # Early stopping on a loss that counts images would move the scores away from the patients' class priors.
        return (compute_patient_weights(self.cohort, is_included) if roles == [VAL] else is_included).astype(np.float32)

    @property
    def device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else self.default_device

    @property
    def labels(self) -> Tensor:
        """The [samples] labels as floats, on the device."""
        return self.get_cached_tensor("labels", lambda: torch.from_numpy(self.cohort.labels).float())

    def move_to_device(self, *arrays: np.ndarray) -> list[Tensor]:
        """Return `arrays` as tensors on the device."""
        return [torch.from_numpy(np.ascontiguousarray(array)).to(self.device, non_blocking=True) for array in arrays]

    def get_cached_tensor(self, key: object, create: Callable[[], Tensor]) -> Tensor:
        """Return `create()` on the device, cached under `key` for all folds of the cohort."""
        if (key, self.device) not in self.cohort.derived:
            self.cohort.derived[key, self.device] = create().to(self.device)
        return self.cohort.derived[key, self.device]

    def get_features(self, network: FeatureNetwork) -> Tensor:
        """Return the [samples, D] features of `network` on the device, cached unless training changes them."""
        if network.descriptor_cache_key is None:
            return extract_features(self.cohort.samples, network).to(self.device)
        key = repr((network.descriptor_cache_key, network.pooling_cache_key))
        return self.get_cached_tensor(key, lambda: extract_features(self.cohort.samples, network))

    def compute_standardization(self, features: Tensor, fold_index: int) -> tuple[Tensor, Tensor]:
        """Return the [D] means and scales of `features` [samples, D] over the training samples of a fold."""
        return compute_standardization(features[torch.from_numpy(self.roles[fold_index] == TRAIN)])

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch
