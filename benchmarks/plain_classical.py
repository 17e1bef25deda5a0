"""A reference implementation of CRSVM on DMR-IR, with scikit-image and `cross_val_predict`.

python -m benchmarks.plain_classical ROOT prints the mean patient AUC of 10×10 folds.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import binary_fill_holes
from skimage.feature import graycomatrix, graycoprops
from skimage.filters import threshold_otsu
from skimage.transform import resize
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

EXCLUDED_PATIENTS = ("T0198", "T0091", "T0154")  # a label conflict and duplicates
PROPERTIES = ("contrast", "dissimilarity", "homogeneity", "ASM", "correlation", "mean", "variance", "entropy")


def read_quantized_image(path: Path) -> np.ndarray:
    """Return gray levels [128, 128]: 1 to 32 on the body, and 0 on the background."""
    with path.open() as file:
        separator = ";" if ";" in file.readline() else " "
    celsius = pd.read_csv(path, sep=separator, header=None).to_numpy(np.float32)
    body_mask = binary_fill_holes(celsius > threshold_otsu(celsius))
    crop = np.ix_(body_mask.any(1), body_mask.any(0))
    quantized = np.clip((resize(celsius[crop], (128, 128)) - 20) * 32 / 18, 0, 31).astype(np.uint8) + 1
    return quantized * resize(body_mask[crop], (128, 128), order=0)


def compute_run_length_features(lines: list[np.ndarray]) -> list[float]:
    """Return seven gray-level run-length statistics of `lines`, ignoring runs of background."""
    joined = np.concatenate([part for line in lines for part in (line, [0])])
    starts = np.flatnonzero(np.diff(joined, prepend=-1))
    runs = [values[joined[starts] > 0] for values in (joined[starts], np.diff(starts, append=len(joined)))]
    emphases = [np.mean(values**power) for values in runs for power in (-2.0, 2.0)]
    nonuniformities = [np.sum((np.bincount(values) / len(values)) ** 2) for values in runs]
    return [*emphases, *nonuniformities, 1 / runs[1].mean()]


def extract_features(quantized: np.ndarray) -> np.ndarray:
    """Return the co-occurrence and run-length features of `quantized` [128, 128] in four directions."""
    cooccurrences = graycomatrix(quantized, [5], np.radians([0, 45, 90, 135]), 33)[1:, 1:]
    diagonals = [[image.diagonal(k) for k in range(-127, 128)] for image in (quantized, quantized[::-1])]
    runs = [compute_run_length_features(lines) for lines in (list(quantized), list(quantized.T), *diagonals)]
    return np.concatenate([*(graycoprops(cooccurrences, name)[0] for name in PROPERTIES), *runs])


def main(root: Path) -> None:
    """Print the mean patient-level AUC on the DMR-IR files in `root`."""
    paths = [path for path in sorted(root.glob("*/*/*.txt")) if path.parent.name not in EXCLUDED_PATIENTS]
    features = np.stack([extract_features(read_quantized_image(path)) for path in paths])
    labels = np.array([path.parent.parent.name == "sick" for path in paths])
    patients = np.array([path.parent.name for path in paths])
    model = make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC(), cv=3, ensemble=False))
    aucs = []
    for repeat in range(10):
        folds = StratifiedGroupKFold(10, shuffle=True, random_state=repeat)
        scores = cross_val_predict(model, features, labels, groups=patients, cv=folds, method="predict_proba")[:, 1]
        means = pd.DataFrame({"label": labels, "score": scores}).groupby(patients).mean()
        aucs.append(roc_auc_score(means.label, means.score))
    print(np.mean(aucs))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
