"""Accuracy of regions transferred from five examples, on real soles and torsos, and the time of `thermocnn measure`.

The method was developed on part of these images, so its figures are slightly optimistic.
"""

import csv
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import thermocnn
from thermocnn.cohort.regions.atlas import AtlasFrame, build_atlas, transfer_regions
from thermocnn.cohort.regions.body import find_body
from thermocnn.cohort.regions.masks import box_to_slices, encode_runs, get_bounding_box
from thermocnn.measurement.tables import ANGIOSOME_REFERENCES

from .harness import REAL_DATA, create_temporary_directory, extract_dataset, format_header, format_row, run_command
from .region import compute_iou, read_public_box

EXAMPLE_COUNT, DRAW_COUNT = 5, 5


def load_frame(path: Path, side: str, regions: dict[str, np.ndarray]) -> AtlasFrame:
    """Read the still `path` and segment its body."""
    frame = thermocnn.read_thermogram(path).frames[0]
    return AtlasFrame(frame, find_body(frame).mask, side, regions, path.name[:5])


def load_feet(plantar: Path, label_maps: Path) -> dict[Path, AtlasFrame]:
    """Return each sole of `plantar` with its true angiosomes from `label_maps`."""
    feet = {}
    for path in sorted(plantar.rglob("*.csv")):
        labels = np.asarray(Image.open(label_maps / path.parent.relative_to(plantar) / f"{path.stem}_angiosomes.png"))
        regions = {name: labels == index for index, name in enumerate(ANGIOSOME_REFERENCES, 1)}
        feet[path] = load_frame(path, "left" if path.stem.endswith("L") else "right", regions)
    return feet


def restore_overlap(foot: AtlasFrame) -> dict[str, np.ndarray]:
    """Return the angiosomes of `foot`, with MPA extended to the toes.

    In the dataset's cut-outs, MPA and LPA overlap in the medial forefoot, which a label map can give only to LPA.
    """
    _, _, right, bottom = box = get_bounding_box(foot.regions["MPA"])
    strip = np.zeros_like(foot.body)
    strip[:bottom, np.s_[:right] if foot.side == "left" else np.s_[box[0] :]] = True
    return {**foot.regions, "MPA": strip}


def transfer_from_examples(frames: Sequence[AtlasFrame]) -> Iterator[tuple[AtlasFrame, dict[str, np.ndarray]]]:
    """For each random draw of examples, yield every frame of another patient with its transferred masks."""
    for seed in range(DRAW_COUNT):
        shuffled = [frames[index] for index in np.random.default_rng(seed).permutation(len(frames))]
        examples = shuffled[:EXAMPLE_COUNT]
        others = [frame for frame in shuffled if frame.patient not in {example.patient for example in examples}]
        atlas = build_atlas(examples, others)
        for frame in others:
            yield frame, transfer_regions(atlas, frame.frame, frame.body, frame.side).masks


def _format_scores(title: str, scores: Sequence[float]) -> str:
    return format_row(title, *np.percentile(scores, (50, 10, 90)).tolist())


def _score_feet(feet: dict[Path, AtlasFrame], label_maps: Path) -> Iterator[str]:
    dices, errors = [], []
    for foot, masks in transfer_from_examples([*feet.values()]):
        for name, expected in foot.regions.items():
            dices.append(2 * (masks[name] & expected).sum() / (masks[name].sum() + expected.sum()))
            errors.append(abs(foot.frame[masks[name]].mean() - foot.frame[expected].mean()))
    yield _format_scores("Angiosomes, Dice", dices)
    yield _format_scores("Angiosomes, error of the mean (°C)", errors)
    with (label_maps / "angiosomes.csv").open() as file:
        expected_indices = {row["foot"]: float(row["tci"]) for row in csv.DictReader(file)}
    result = thermocnn.measure_regions(
        [foot.frame[..., 0] for foot in feet.values()], [restore_overlap(foot) for foot in feet.values()]
    )
    errors = [
        abs(row.tci - expected_indices[path.stem]) for path, row in zip(feet, result.thermal_changes, strict=True)
    ]
    yield _format_scores(f"Thermal change index from true regions, error (°C); maximum {max(errors):.4f}", errors)


def _score_torsos(matrices: Path, boxes: Path) -> str:
    frames = []
    for path in sorted(matrices.rglob("*.txt")):
        if (boxes / path.name).exists():
            mask = np.zeros((480, 640), bool)
            mask[box_to_slices(np.rint(read_public_box(boxes / path.name)).astype(int).clip(0))] = True
            frames.append(load_frame(path, "", {"breasts": mask}))

    ious = [
        compute_iou(*(np.array(get_bounding_box(regions["breasts"])) for regions in (masks, frame.regions)))
        for frame, masks in transfer_from_examples(frames)
    ]
    return _format_scores("Breast box, IoU", ious)


def write_examples(feet: dict[Path, AtlasFrame], path: Path) -> None:
    """Write the angiosomes of five of `feet` to the COCO file `path`."""
    images, annotations = [], []
    for file, foot in list(feet.items())[:: len(feet) // EXAMPLE_COUNT + 1]:
        images.append({"id": file.stem, "file_name": file.name, "height": len(foot.body), "width": len(foot.body.T)})
        annotations += [
            {"image_id": file.stem, "category_id": name, "segmentation": {"counts": encode_runs(mask)}}
            for name, mask in foot.regions.items()
        ]
    path.write_text(json.dumps({"images": images, "annotations": annotations}))


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        names = ("plantar", "plantar_angiosomes", "dmr_ir", "dmr_regions")
        plantar, label_maps, matrices, regions = (extract_dataset(name, directory) for name in names)
        if not (plantar and label_maps and matrices and regions):
            yield f"Skipped: {REAL_DATA} lacks one of {', '.join(names)}."
            return
        feet = load_feet(plantar, label_maps)
        yield format_header(f"{DRAW_COUNT} draws of {EXAMPLE_COUNT} examples", "Median", "10th percentile", "90th")
        yield from _score_feet(feet, label_maps)
        yield _score_torsos(matrices, regions / "boxes")

        write_examples(feet, directory / "atlas.json")
        yield ""
        yield format_header(f"{len(feet)} soles, empty cache", "Seconds")
        data = ("data=folder", f"data.root={plantar}", "data.positive=DM Group")
        for command, *arguments in (("check",), ("measure", f"data.atlas={directory / 'atlas.json'}")):
            (directory / command).mkdir()
            yield format_row(command, run_command(directory / command, command, *data, *arguments).seconds)
