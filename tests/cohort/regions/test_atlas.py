"""Transfer of named regions from a few examples."""

import numpy as np
import pytest
from pydantic import ValidationError

from thermocnn.cohort.regions.atlas import Atlas, AtlasFrame, build_atlas, transfer_regions
from thermocnn.cohort.regions.atlas_loading import describe_unreliable_regions
from thermocnn.cohort.regions.body import find_body
from thermocnn.cohort.regions.names import mirror_name, split_side

from ...measurement.feet import compute_dice, simulate_foot
from ..scenes import simulate_exam


def create_frame(seed, side="left", states_side=True, **arguments):
    values, masks = simulate_foot(seed, side, **arguments)
    return AtlasFrame(values[..., None], values > 0, side * states_side, masks)


@pytest.fixture(scope="module")
def atlas():
    return build_atlas([create_frame(0), create_frame(1, "right")])


@pytest.mark.parametrize("states_side", [True, False])
@pytest.mark.parametrize(
    ("side", "angle", "zoom"), [("left", 0, 1), ("right", 0, 3), ("right", 0.5, 1), ("left", 3, 2)]
)
def test_transfer_follows_side_rotation_and_zoom(atlas, states_side, side, angle, zoom):
    target = create_frame(7, side, states_side, angle=angle, zoom=zoom)
    masks = transfer_regions(atlas, target.frame, target.body, target.side).masks
    assert min(compute_dice(masks[name], expected) for name, expected in target.regions.items()) > 0.88
    assert np.sum([*masks.values()], 0).max() == 1


def test_other_shape_has_lower_confidence(atlas):
    target = create_frame(7)
    triangle = np.tri(96, dtype=bool)
    confidences = [transfer_regions(atlas, target.frame, body).confidence for body in (triangle, target.body)]
    assert 0 <= confidences[0] < confidences[1] - 0.1 < 1


def test_atlas_survives_json_and_rejects_corruption(atlas):
    assert Atlas.model_validate_json(atlas.model_dump_json()) == atlas
    for change in ({"template": "AAAA"}, {"regions": [{"name": "a", "kind": "box", "run_lengths": [10**12]}]}):
        with pytest.raises(ValidationError, match=next(iter(change))):
            Atlas(**atlas.model_dump() | change)


def test_atlas_of_few_patients_is_independent_of_temperatures():
    example = create_frame(0)
    uniform = AtlasFrame(np.float32(30 * example.body[..., None]), example.body, example.side, example.regions)
    assert build_atlas([example]) == build_atlas([uniform])


def test_mirrored_transfer_swaps_side_in_name():
    example, target = create_frame(0), create_frame(1, "right")
    atlas = build_atlas([AtlasFrame(example.frame, example.body, "left", {"left_heel": example.regions["MCA"]})])
    masks = transfer_regions(atlas, target.frame, target.body, "right").masks
    assert compute_dice(masks["right_heel"], target.regions["MCA"]) > 0.85


def test_small_regions_that_do_not_overlap_keep_their_area_and_are_flagged():
    examples = [create_frame(0) for _ in range(2)]
    for example, row in zip(examples, (28, 34), strict=True):
        example.regions.clear()
        example.regions["spot"] = np.hypot(*(np.indices((96, 96)) - np.reshape((row, 50), (2, 1, 1)))) < 2.5
    atlas = build_atlas(examples)
    assert "spot" in describe_unreliable_regions(atlas)
    mask = transfer_regions(atlas, examples[0].frame, examples[0].body).masks["spot"]
    assert mask.sum() == pytest.approx(examples[0].regions["spot"].sum(), rel=0.35)


def test_box_on_torso_follows_shift_and_is_not_mirrored():
    frames = [simulate_exam(index).frames[0][..., None] for index in range(10)]
    box = np.zeros((120, 160), bool)
    box[60:90, 84:112] = True
    inputs = [AtlasFrame(frame, find_body(frame).mask, regions={"left_breast": box}) for frame in frames]
    atlas = build_atlas(inputs[:1], inputs[1:])
    assert atlas.use_texture
    assert atlas.is_symmetric
    shifted = np.pad(frames[0], ((0, 0), (40, 0), (0, 0)), "edge")
    boxes = transfer_regions(atlas, shifted, find_body(shifted).mask).boxes
    assert boxes["left_breast"] == pytest.approx((124, 60, 152, 90), abs=3)


@pytest.mark.parametrize(
    ("name", "side", "remainder", "mirrored"),
    [
        ("left_breast", "left", "breast", "right_breast"),
        ("KneeRight", "right", "Knee", "KneeLeft"),
        ("heel L", "left", "heel", "heel R"),
        ("p1_R.csv", "right", "p1_csv", "p1_L.csv"),
        ("cleft", "", "cleft", "cleft"),
        ("LPA", "", "LPA", "LPA"),
        ("L4", "", "L4", "L4"),
    ],
)
def test_side_in_name(name, side, remainder, mirrored):
    assert split_side(name) == (side, remainder)
    assert mirror_name(name) == mirrored
