"""A reference implementation of the DMR-IR study: Lightning, albumentations in a DataLoader, sort pooling.

python -m benchmarks.plain_study ROOT eager|compiled|autocast prints the patient AUC of one 5-fold split.
"""

import os
import sys
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import cv2
import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from scipy.ndimage import binary_fill_holes
from skimage.filters import threshold_otsu
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from torch.utils.data import DataLoader, Dataset

from .baselines import build_reference_cnn

EXCLUDED_PATIENTS = ("T0198", "T0091", "T0154")  # a label conflict and duplicates, which thermocnn also excludes
TECHNIQUES = [
    A.RandomGamma((40, 160)),
    A.Affine(rotate=(-30, 30)),
    A.Affine(scale=(0.7, 1.3), keep_ratio=True),
    A.Affine(shear={"x": (-8.5, 8.5), "y": (0, 0)}),
    A.Affine(shear={"x": (0, 0), "y": (-8.5, 8.5)}),
    A.Affine(translate_px=(-15, 15)),
    A.RGBShift(50, 50, 50),
    A.GaussNoise((0.1, 0.1)),
]


def load_image(path: Path) -> np.ndarray:
    """Return the masked and cropped body in `path` as [128, 128, 3] in [0, 1]."""
    with path.open() as file:
        separator = ";" if ";" in file.readline() else " "
    celsius = pd.read_csv(path, sep=separator, header=None).to_numpy(np.float32)
    body_mask = binary_fill_holes(celsius > threshold_otsu(celsius))
    image = (np.clip((celsius - 20) / 18, 0, 1) * body_mask)[np.ix_(body_mask.any(1), body_mask.any(0))]
    return np.repeat(cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA)[..., None], 3, -1)


class ImageDataset(Dataset):
    def __init__(self, images: np.ndarray, labels: np.ndarray, augment: A.Compose | None = None) -> None:
        self.images, self.labels, self.augment = images, labels, augment

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, np.float32]:
        image = self.augment(image=self.images[index])["image"] if self.augment else self.images[index]
        return torch.from_numpy(np.ascontiguousarray(image)).permute(2, 0, 1), np.float32(self.labels[index])


class Classifier(pl.LightningModule):
    def __init__(self, compiled: bool) -> None:
        super().__init__()
        self.network = build_reference_cnn()
        self.training_forward = [torch.compile(self.network) if compiled else self.network]  # not a submodule

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.binary_cross_entropy_with_logits(self.training_forward[0](batch[0]), batch[1])

    def predict_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.network(batch[0]).sigmoid()

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.AdamW(self.parameters())
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, int(self.trainer.estimated_stepping_batches))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def main(root: Path, mode: str) -> None:
    """Print the patient-level AUC on the DMR-IR files in `root`. `mode` is eager, compiled or autocast."""
    pl.seed_everything(0)
    paths = [path for path in sorted(root.rglob("*.txt")) if path.parent.name not in EXCLUDED_PATIENTS]
    table = pd.DataFrame({"patient": [p.parent.name for p in paths], "label": [p.parts[-3] == "sick" for p in paths]})
    images, labels = np.stack([load_image(path) for path in paths]), table.label.to_numpy()
    augment = A.Compose([A.HorizontalFlip(), A.OneOf(TECHNIQUES, p=1)], seed=0)
    for train_indices, test_indices in StratifiedGroupKFold(5, shuffle=True, random_state=0).split(
        images, labels, table.patient
    ):
        trainer = pl.Trainer(
            precision="bf16-mixed" if mode == "autocast" else "32-true",
            max_epochs=30,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        model = Classifier(mode == "compiled")
        trainer.fit(
            model, DataLoader(ImageDataset(images[train_indices], labels[train_indices], augment), 32, shuffle=True)
        )
        scores = trainer.predict(model, DataLoader(ImageDataset(images[test_indices], labels[test_indices]), 32))
        table.loc[test_indices, "score"] = torch.cat(scores).float().numpy()
    patients = table.groupby("patient").mean()
    print(roc_auc_score(patients.label, patients.score))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
