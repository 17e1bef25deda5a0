"""Transfer of named regions from a few annotated frames to any other frame of the same body part.

`build_atlas` registers the frames to their mean, the template, and fuses the examples' regions there.
`transfer_regions` registers one frame to the template and warps the regions back:

    atlas = build_atlas([AtlasFrame(frame, body, regions={"heel": heel})], unannotated_frames)
    masks = transfer_regions(atlas, other_frame, other_body).masks

`atlas_loading.load_atlas` builds the atlas of `data.atlas` from a listing.
"""

import base64
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

import cv2
import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt

from ...config.types import Settings
from .masks import Box, box_to_slices, compute_signed_distance, decode_runs, encode_runs, get_bounding_box
from .names import mirror_name
from .transfer import (
    GRID_SIZE,
    NormalizedBody,
    Pose,
    compute_coordinates,
    compute_mismatch,
    compute_template,
    estimate_flow,
    sample_image,
    to_gray_levels,
    warp_features,
)

MIN_TEXTURE_PATIENTS = 10  # a mean of fewer patients could resemble one of them, so it keeps only the outline
TEMPLATE_FRAME_COUNT = 20  # more frames do not improve the template

# Regions are stored at 3 times the grid's resolution, with a margin of half the grid for extremities.
_REGION_SHAPE = (6 * GRID_SIZE, 6 * GRID_SIZE)
_GRID_TO_REGION = np.array([[3, 0, 1.5 * GRID_SIZE + 1], [0, 3, 1.5 * GRID_SIZE + 1]])
_MAX_AFFINE_MISMATCH = 0.028  # about 0.02 for soles, and 0.035 for torsos
_MIN_FUSED_AREA = 0.7  # of the examples' mean area

type RegionKind = Literal["outline", "box", "background"]


def _decode_grid(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), np.uint8).reshape(GRID_SIZE, GRID_SIZE).astype(np.float32)


def _encode_grid(image: np.ndarray) -> str:
    return base64.b64encode(to_gray_levels(image).tobytes()).decode()


def _validate_grid(text: str) -> str:
    _decode_grid(text)
    return text


def _validate_runs(run_lengths: tuple[int, ...]) -> tuple[int, ...]:
    if sum(run_lengths) != np.prod(_REGION_SHAPE):
        raise ValueError(f"must sum to {np.prod(_REGION_SHAPE)}")
    return run_lengths


class AtlasRegion(Settings):
    """One named region in the template's coordinates."""

    name: str
    kind: RegionKind  # a box stays a box; a background region is not restricted to the body
    run_lengths: Annotated[tuple[NonNegativeInt, ...], AfterValidator(_validate_runs)]
    dice: float | None = None  # the mean leave-one-out Dice coefficient; None if only one example has the region


class Atlas(Settings):
    """A template with named regions. It is immutable and JSON-serializable, so other `Settings` can contain it.

    It holds no image of a patient: the 64×64 template is a mean outline, plus the mean band-passed texture if at least
    `MIN_TEXTURE_PATIENTS` patients contribute to it.
    """

    regions: Annotated[tuple[AtlasRegion, ...], Field(min_length=1)]
    template: Annotated[str, AfterValidator(_validate_grid)]  # base64 of uint8 [64, 64]
    silhouette: Annotated[str, AfterValidator(_validate_grid)]  # likewise: the mean body coverage × 255
    use_texture: bool
    side: str  # the template's side of the body, or "" if the examples state none
    is_symmetric: bool  # if so, a frame without a side is never mirrored
    flow_weight: Annotated[float, Field(ge=0, le=1)]  # 0 is an affine transfer
    example_count: int
    dice: float | None  # the mean leave-one-out Dice coefficient of the examples; None for one example

    @property
    def region_names(self) -> tuple[str, ...]:
        """The names of the regions, for a frame of the template's side."""
        return tuple(region.name for region in self.regions)


@dataclass(frozen=True)
class AtlasFrame:
    """One input of `build_atlas`. For a sequence, pass its temporal mean."""

    frame: np.ndarray  # [H, W, C] °C or RGB
    body: np.ndarray  # [H, W] mask
    side: str = ""  # "left" or "right" if the frame shows one of a pair of limbs
    regions: Mapping[str, np.ndarray] = field(default_factory=dict)  # [H, W] masks; a filled rectangle is a box
    patient: str = ""  # frames without one count as distinct patients


class RegionTransfer(NamedTuple):
    """The regions of an atlas on one frame."""

    masks: dict[str, np.ndarray]  # [H, W] by name, restricted to the body; empty if the region is out of view
    boxes: dict[str, Box]  # of the regions that were drawn as boxes
    confidence: float  # 0 to 1: the correlation of the frame with the template; it ranks, and is no probability


def build_atlas(examples: Sequence[AtlasFrame], unannotated: Sequence[AtlasFrame] = ()) -> Atlas:
    """Build an atlas. The result is deterministic, and uses no class label.

    Args:
        examples: Frames with at least one non-empty region each. They need not all have every region.
        unannotated: Other frames of the cohort, which sharpen the template. Those that bring the total to
            `TEMPLATE_FRAME_COUNT` are used.
    """
    frames = [*examples, *unannotated[: max(TEMPLATE_FRAME_COUNT - len(examples), 0)]]
    bodies = [NormalizedBody(frame.frame, frame.body) for frame in frames]
    use_texture = len({frame.patient or index for index, frame in enumerate(frames)}) >= MIN_TEXTURE_PATIENTS
    is_symmetric = _is_symmetric(bodies)
    reference_index = next((index for index, example in enumerate(examples) if example.side), 0)
    side, silhouette = frames[reference_index].side, bodies[reference_index].compute_silhouette(Pose())
    for _ in range(2):  # the second pass matches the mean silhouette, which is more typical than one example
        poses = [
            body.estimate_pose(silhouette, _get_mirror_options(frame.side, side, is_symmetric))
            for frame, body in zip(frames, bodies, strict=True)
        ]
        silhouettes = [body.compute_silhouette(pose) for body, pose in zip(bodies, poses, strict=True)]
        silhouette = np.mean(silhouettes, 0)

    features = [body.compute_features(pose, use_texture) for body, pose in zip(bodies, poses, strict=True)]
    mirrored_features = [image[:, ::-1].copy() for image in features] if is_symmetric and not side else []
    template = compute_template(features + mirrored_features)
    registered = [
        _RegisteredExample(example, body.compute_matrix(pose), estimate_flow(template, image), pose.is_mirrored)
        for example, body, pose, image in zip(examples, bodies, poses, features, strict=False)
    ]
    # Where an affine map already aligns the outlines, the flow may only add noise, so it has to prove itself.
    mismatch = np.median([compute_mismatch(image, silhouette) for image in silhouettes])
    flow_weights = (0.0, 1.0) if len(frames) > 1 and mismatch <= _MAX_AFFINE_MISMATCH else (1.0,)
    fusion = max((_fuse_examples(registered, weight) for weight in flow_weights), key=lambda item: item.dice or 0)
    if not fusion.flow_weight:  # the texture would then only make the confidence depend on the disease
        outlines = [body.compute_features(pose, use_texture=False) for body, pose in zip(bodies, poses, strict=True)]
        template, use_texture = np.mean(outlines, 0), False
    return Atlas(
        regions=fusion.regions,
        template=_encode_grid(template),
        silhouette=_encode_grid(255 * silhouette),
        use_texture=use_texture,
        side=side,
        is_symmetric=is_symmetric,
        flow_weight=fusion.flow_weight,
        example_count=len(examples),
        dice=fusion.dice,
    )


def transfer_regions(atlas: Atlas, frame: np.ndarray, body: np.ndarray, side: str = "") -> RegionTransfer:
    """Transfer the regions of `atlas` to one frame. It is thread-safe, and depends on no other frame.

    Args:
        atlas: From `build_atlas`.
        frame: [H, W, C] °C or RGB. For a sequence, its temporal mean.
        body: The [H, W] body mask.
        side: "left" or "right" if the frame shows one of a pair of limbs. The template is mirrored if its side differs
            or, without sides, if that fits an asymmetric outline better. Mirroring swaps left and right in names.
    """
    normalized, template = NormalizedBody(frame, body), _decode_grid(atlas.template)
    mirror_options = _get_mirror_options(side, atlas.side, atlas.is_symmetric)
    pose = normalized.estimate_pose(_decode_grid(atlas.silhouette) / 255, mirror_options)
    features = normalized.compute_features(pose, atlas.use_texture)
    flow = np.zeros((GRID_SIZE, GRID_SIZE, 2), np.float32)
    if atlas.flow_weight:
        flow = atlas.flow_weight * estimate_flow(features, template)
    to_grid = cv2.invertAffineTransform(normalized.compute_matrix(pose))
    coordinates = cv2.transform(compute_coordinates(body.shape, to_grid, flow), _GRID_TO_REGION)

    masks, boxes = {}, {}
    for region in atlas.regions:
        name = mirror_name(region.name) if pose.is_mirrored else region.name
        mask = _sample_mask(decode_runs(region.run_lengths, _REGION_SHAPE), coordinates)
        if region.kind == "box" and mask.any() and not pose.angle:
            boxes[name], mask = _fit_box(mask), np.zeros_like(mask)
            mask[box_to_slices(boxes[name])] = True
        masks[name] = mask & (~body if region.kind == "background" else body)
    # The flow can make unlike bodies look alike, so the correlation before it counts as much as that after it.
    correlations = [_compute_correlation(features, image) for image in (template, warp_features(template, flow))]
    visible_fraction = np.mean([mask.any() for mask in masks.values()])
    return RegionTransfer(masks, boxes, round(float(np.prod(correlations) * visible_fraction), 4))


def _get_mirror_options(side: str, template_side: str, is_symmetric: bool) -> tuple[bool, ...]:
    if side and template_side:
        return (side != template_side,)
    return (False,) if is_symmetric else (False, True)


def _is_symmetric(bodies: Sequence[NormalizedBody]) -> bool:
    """Return True if a typical silhouette resembles its mirror image more than it resembles the other silhouettes."""
    silhouettes = [body.compute_silhouette(Pose()) for body in bodies]
    asymmetries = [compute_mismatch(image, image[:, ::-1]) for image in silhouettes]
    distances = [
        min(compute_mismatch(first, second), compute_mismatch(first, second[:, ::-1]))
        for first, second in itertools.combinations(silhouettes, 2)
    ]
    return bool(np.median(asymmetries) <= np.median(distances or [0]))


def _sample_mask(mask: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    return sample_image(mask.view(np.uint8) * np.uint8(255), coordinates) > 127


def _fit_box(mask: np.ndarray) -> Box:
    """Return the box at half the maximum of the projections of `mask`. Its bounding box would follow every bulge."""
    columns, rows = (np.flatnonzero(counts > counts.max() / 2) for counts in (mask.sum(0), mask.sum(1)))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return max(np.corrcoef(first.ravel(), second.ravel())[0, 1], 0) if np.ptp(first) and np.ptp(second) else 0.0


class _Fusion(NamedTuple):
    regions: tuple[AtlasRegion, ...]
    flow_weight: float
    dice: float | None


class _WarpedRegion(NamedTuple):
    kind: RegionKind
    distance: np.ndarray  # signed, in the template
    domain: np.ndarray  # the pixels of the template on which the example defines the region


class _RegisteredExample:
    """An example with its [2, 3] grid-to-frame `matrix` and the `flow` from the template to it."""

    def __init__(self, example: AtlasFrame, matrix: np.ndarray, flow: np.ndarray, is_mirrored: bool) -> None:
        from scipy.ndimage import distance_transform_edt  # deferred: slow to import

        self.matrix, self.flow, self.body = matrix, flow, example.body
        nearest_body_pixel = tuple(distance_transform_edt(~self.body, return_distances=False, return_indices=True))
        self.regions: dict[str, tuple[RegionKind, np.ndarray]] = {}
        for name, mask in example.regions.items():
            if not mask.any():
                continue
            kind: RegionKind = "box" if mask[box_to_slices(get_bounding_box(mask))].all() else "outline"
            if not (mask & self.body).any():
                kind = "background"
            elif kind == "outline":  # a region that reaches the outline must also reach that of a wider body
                mask = mask[nearest_body_pixel]
            self.regions[mirror_name(name) if is_mirrored else name] = kind, mask

    def warp_regions(self, flow_weight: float) -> dict[str, _WarpedRegion]:
        """Return the regions in the template's coordinates, with the flow scaled by `flow_weight`."""
        to_grid = cv2.invertAffineTransform(_GRID_TO_REGION)
        coordinates = cv2.transform(compute_coordinates(_REGION_SHAPE, to_grid, flow_weight * self.flow), self.matrix)
        in_frame = cv2.inRange(coordinates, np.full(2, -0.5), np.array(self.body.shape[::-1]) - 0.5) > 0
        body = _sample_mask(self.body, coordinates)
        return {
            name: _WarpedRegion(
                kind,
                compute_signed_distance(_sample_mask(mask, coordinates)),
                in_frame & (~body if kind == "background" else body),
            )
            for name, (kind, mask) in self.regions.items()
        }


def _fuse_examples(examples: Sequence[_RegisteredExample], flow_weight: float) -> _Fusion:
    """Fuse each region of `examples`, and score `flow_weight` by predicting each example from the others."""
    warped_by_name: dict[str, list[_WarpedRegion]] = {}
    for example in examples:
        for name, warped in example.warp_regions(flow_weight).items():
            warped_by_name.setdefault(name, []).append(warped)
    regions = []
    for name, instances in warped_by_name.items():
        kinds = [instance.kind for instance in instances]
        run_lengths = encode_runs(_fuse_shapes([instance.distance for instance in instances]))
        is_inside, scores = np.array([instance.distance > 0 for instance in instances]), []
        for mask, instance in zip(is_inside, instances, strict=True) if len(instances) > 1 else ():
            votes = (is_inside.sum(0) - mask)[instance.domain] / (len(instances) - 1)
            expected, predicted = mask[instance.domain], votes >= 0.5
            scores.append(2 * (expected & predicted).sum() / max(expected.sum() + predicted.sum(), 1))
        dice = _average_scores(scores)
        regions.append(AtlasRegion(name=name, kind=max(kinds, key=kinds.count), run_lengths=run_lengths, dice=dice))
    return _Fusion(
        tuple(regions), flow_weight, _average_scores([item.dice for item in regions if item.dice is not None])
    )


def _average_scores(scores: Sequence[float]) -> float | None:
    return round(float(np.mean(scores)), 4) if scores else None


def _fuse_shapes(distances: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mask where the median of the signed `distances` is positive, so disjoint regions stay disjoint.

    The median ignores an example that was registered badly. Small regions that barely overlap would shrink or
    vanish, so they get the examples' mean area instead.
    """
    median, area_fraction = np.median(distances, 0), np.mean([(distance > 0).mean() for distance in distances])
    is_shrunk = (median > 0).mean() < _MIN_FUSED_AREA * area_fraction
    return median >= np.quantile(median, 1 - area_fraction) if is_shrunk else median > 0
