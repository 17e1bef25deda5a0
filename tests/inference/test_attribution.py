import numpy as np
import pytest
import torch
from thermocnn.models.cnn import CNN

import thermocnn
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.frames import crop_frames, resize_frames
from thermocnn.cohort.preprocessing.preprocessor import Preprocessor
from thermocnn.cohort.sources.phantom import Phantom

from ..helpers import train_study


def compute_localization_accuracy(ensemble, source, samples):
    """Return, for each attribution method, the fraction of `samples` whose map has its maximum on the lesion."""
    is_on_lesion = []
    for sample in samples:
        exam = source.simulate_exam(sample.entry)
        region = Preprocessor(source, ensemble.metadata.preprocessing).select_region(sample.entry)
        lesion = (
            resize_frames(crop_frames(np.float32(exam.lesion_mask)[None, ..., None], region.masks, region.box), 64, 64)
            > 0.5
        )
        is_on_lesion.append([lesion.ravel()[values.argmax()] for values in ensemble.explain(sample).maps.values()])
    return np.mean(is_on_lesion, 0)


@pytest.mark.slow
def test_attribution_peaks_on_the_lesion_only_with_trained_weights(tmp_path):
    overrides = ["data.size=64", "data.patients=300", "data.height=64", "cv.folds=2", "threads=1", "workers=1"]
    # In a breast crop the lesion has the maximum temperature, where even the map of an untrained network peaks.
    ensemble = thermocnn.load(train_study(tmp_path, *overrides, "data.region=body"))
    source = Phantom(seed=1, patients=80, size=64, height=64, region="body")
    positives = [sample for sample in build_cohort(source).samples if sample.label]
    scores = ensemble.predict_probabilities(positives).mean(0)[:, 1]
    true_positives = [sample for sample, score in zip(positives, scores, strict=True) if score >= 0.5]
    assert len(true_positives) > 25
    assert compute_localization_accuracy(ensemble, source, true_positives).min() >= 0.8
    torch.manual_seed(0)
    for network in ensemble.predictors:
        network.load_state_dict(CNN(64).state_dict())
    assert compute_localization_accuracy(ensemble, source, true_positives).max() < 0.4
