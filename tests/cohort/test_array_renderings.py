import matplotlib
import numpy as np
from PIL import Image

from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.sources.arrays import Arrays
from thermocnn.cohort.sources.folder import Folder

from ..helpers import simulate_torso


def test_color_arrays_are_preprocessed_as_files(tmp_path):
    labels, patients, images = ["healthy"] * 2 + ["sick"] * 2, ["p0", "p1", "p2", "p3"], []
    for index, (label, palette) in enumerate(zip(labels, ["jet", "jet", "inferno", "inferno"], strict=True)):
        images.append(matplotlib.colormaps[palette]((simulate_torso(index, height=96) - 20) / 18, bytes=True)[..., :3])
        (tmp_path / label).mkdir(exist_ok=True)
        Image.fromarray(images[-1]).save(tmp_path / label / f"{patients[index]}.png")
    sources = (
        Folder(root=tmp_path, patient="file", size=32),
        Arrays(images=images, labels=labels, patients=patients, size=32),
    )
    expected, actual = (np.stack([sample.pixels for sample in build_cohort(source).samples]) for source in sources)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    np.testing.assert_array_equal(actual[..., 0], actual[..., 2])
