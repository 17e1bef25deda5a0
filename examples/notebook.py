"""Cross-validation on arrays, as in a notebook. Arguments are config overrides: python notebook.py cv.folds=3"""

import sys

import numpy as np

import thermocnn

# Synthetic data: a 32 °C disk on a 22 °C background, with a hot spot in every second patient.
rng = np.random.default_rng(0)
y, x = np.mgrid[:64, :64]
labels = np.arange(40) % 2
images = np.where(np.hypot(x - 32, y - 32) < 28, 32.0, 22.0) + rng.normal(0, 0.3, (40, 64, 64))
for image in images[labels == 1]:
    center_x, center_y = rng.uniform(20, 44, 2)
    image += 4 * np.exp(-((x - center_x) ** 2 + (y - center_y) ** 2) / 50)
patients = [f"p{index}" for index in range(40)]

overrides = ["data.size=32", "cv.repeats=1", "cv.folds=4", "out=runs/notebook", *sys.argv[1:]]
run = thermocnn.cross_validate(images[:36], labels[:36], patients[:36], overrides=overrides)
print(run.metrics["patient"]["auc"])
print(run.predictions.head())

for prediction in thermocnn.load(run).predict(images[36:]):
    print(prediction.sample, prediction.score, prediction.call)
