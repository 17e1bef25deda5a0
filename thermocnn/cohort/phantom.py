"""Synthetic frontal thermograms of a torso. Lengths are in cm, with x to the right of the sternum and y downwards."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import cv2
import numpy as np

_FIELD_HEIGHT = 37.0  # cm
_SENSOR_NOISE = 0.04  # °C
_PERFUSION_LENGTH = 5.0  # cm; the decay length L of heat due to blood flow
_EXAM_SECONDS = 300.0
_VESSEL_STEP = 0.7  # cm


@dataclass(frozen=True)
class AcquisitionSettings:
    """The conditions of an exam. They do not alter the patient's thermal pattern, and the defaults add no artifact."""

    # high and low are raised poses with different outlines; one_down lowers the arm on a random side
    arms: Literal["up", "down", "one_down", "high", "low"] = "up"
    marker: float = 0.0  # cm, the side of a cold square below the breasts
    zoom: float = 1.0
    offset: float = 0.0  # °C added to every pixel
    drift: float = 0.0  # maximum displacement during a sequence, in pixels


_DEFAULT_ACQUISITION = AcquisitionSettings()


class Exam(NamedTuple):
    """Simulated frames with their ground truth."""

    frames: np.ndarray  # [T, H, W], °C
    body: np.ndarray  # [H, W]
    lesion_mask: np.ndarray  # [H, W]: where the lesion adds at least half of its peak
    lesion_strength: float  # that peak, °C
    breasts: np.ndarray  # [H, W]
    marker: np.ndarray  # [H, W]
    midline: float  # the column of the sternum, at the height of the breasts


class _Camera:
    """The mapping between body coordinates and pixels, with a random position, zoom and tilt."""

    def __init__(self, rng: np.random.Generator, height: int, zoom: float) -> None:
        self.shape = (height, height * 4 // 3)
        self.pixels_per_cm = height / _FIELD_HEIGHT * rng.uniform(0.9, 1.1) * zoom
        self.origin = np.array(self.shape[::-1]) / 2 + rng.normal(0, 1.2, 2) * self.pixels_per_cm
        tilt = rng.normal(0, 0.03)
        self.rotation = np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])
        pixels = np.stack(np.meshgrid(np.arange(self.shape[1]), np.arange(height)), -1)
        self.x, self.y = np.moveaxis((pixels - self.origin) / self.pixels_per_cm @ self.rotation, -1, 0).astype(
            np.float32
        )

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        return points @ self.rotation.T * self.pixels_per_cm + self.origin

    def blur_image(self, image: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma * self.pixels_per_cm)

    def sample_noise_field(self, rng: np.random.Generator, spacing: float) -> np.ndarray:
        """Return a smooth random field in body coordinates, with a grid of `spacing` cm and an SD near 1."""
        grid = rng.normal(size=(int(100 / spacing),) * 2).astype(np.float32)
        return cv2.remap(grid, (self.x + 50) / spacing, (self.y + 50) / spacing, cv2.INTER_CUBIC)


def simulate_visit(
    patient_seed: tuple[int, int],
    visit: int,
    lesion: float,
    rewarming: float,
    room_offset: float,
    frame_count: int,
    height: int,
    acquisition: AcquisitionSettings = _DEFAULT_ACQUISITION,
    breast_scales: tuple[float, float] = (1.0, 1.0),
) -> Exam:
    """Simulate one exam. No random draw depends on `lesion` or `rewarming`, so classes differ in nothing else.

    Args:
        patient_seed: Seeds the anatomy.
        visit: Seeds the pose, the room and the sensor noise, together with `patient_seed`.
        lesion: The mean peak temperature increase of the tumor, in °C; 0 for none.
        rewarming: A zero-mean linear drift of both breasts over the exam, in °C.
        room_offset: Added to the room temperature, in °C.
        frame_count: 1 for a still; otherwise the frames span five minutes of rewarming after cooling by a fan.
        height: The frame height in pixels. The aspect ratio is 4:3.
        acquisition: The pose, marker, zoom, camera offset and motion.
        breast_scales: The relative size of the breast on the image's left and right; 0 is a mastectomy.

    Returns:
        [frame_count, H, W] temperatures with their ground truth.
    """
    anatomy_rng, visit_rng = (
        np.random.default_rng([*patient_seed, 0, 1]),
        np.random.default_rng([*patient_seed, visit, 2]),
    )
    acquisition_rng = np.random.default_rng([*patient_seed, visit, 3])
    camera = _Camera(visit_rng, height, acquisition.zoom)
    body, skin, breasts, breast_mask, centers, radius = _simulate_torso(
        anatomy_rng, camera, acquisition.arms, acquisition_rng, breast_scales
    )
    vessels = _simulate_vessels(anatomy_rng, camera, centers)
    skin += (
        vessels
        + 0.3 * camera.sample_noise_field(anatomy_rng, 5)
        + 0.12 * camera.sample_noise_field(anatomy_rng, 1.3)
        + visit_rng.normal(0, 0.3)
    )

    def sample_hot_spot() -> np.ndarray:
        center = centers[anatomy_rng.integers(2)] + anatomy_rng.uniform(-0.5, 0.5, 2) * radius
        return _compute_point_source(camera, center, depth=anatomy_rng.uniform(2.5, 4.0))

    skin += sample_hot_spot() * anatomy_rng.uniform(0, 0.8) * (anatomy_rng.random() < 0.4)  # benign, in both classes
    profile, strength = sample_hot_spot(), lesion * anatomy_rng.uniform(0.6, 1.4)
    seconds = np.linspace(0, _EXAM_SECONDS, frame_count, dtype=np.float32)[:, None, None]
    cooling_amplitude, time_constant = visit_rng.uniform(2, 3.5) * (frame_count > 1), anatomy_rng.uniform(120, 220)

    def simulate_rewarming(heat: np.ndarray) -> np.ndarray:
        cooling = cooling_amplitude * (1 - 0.3 * np.clip(vessels, 0, 1) - 0.4 * np.clip(heat, 0, 1))
        return skin + heat - cooling * np.exp(-seconds * (1 + 0.5 * heat) / time_constant)

    baseline = simulate_rewarming(0 * profile)
    skin = _match_quantiles(baseline, simulate_rewarming(strength * profile), body) if strength else baseline
    if frame_count > 1:
        skin = skin + rewarming * breasts * (seconds / _EXAM_SECONDS - 0.5)

    room = visit_rng.uniform(20, 23) + room_offset + 0.01 * visit_rng.normal() * camera.y
    x, y = acquisition_rng.normal(0, 0.6), centers[:, 1].mean() + radius * acquisition_rng.uniform(0.4, 1.3)
    marker = body & (np.maximum(abs(camera.x - x), abs(camera.y - y)) < acquisition.marker / 2)
    # A marker is nearly at room temperature.
    coverage = camera.blur_image(body, 0.2) * (1 - 0.7 * camera.blur_image(marker, 0.1))
    scene = (coverage * skin + (1 - coverage) * room).reshape(frame_count, *camera.shape).astype(np.float32)
    if acquisition.drift and frame_count > 1:
        scene = _apply_drift(scene, acquisition.drift, acquisition_rng)
    scene += _SENSOR_NOISE * visit_rng.standard_normal(scene.shape, np.float32) + np.float32(acquisition.offset)
    midline = float(camera.to_pixels(np.array([0, centers[:, 1].mean()]))[0])
    return Exam(scene.round(2), body, body & (profile >= 0.5) & (strength > 0), strength, breast_mask, marker, midline)


def _apply_drift(frames: np.ndarray, max_displacement: float, rng: np.random.Generator) -> np.ndarray:
    """Translate `frames` along a random walk that starts at 0 and extends to `max_displacement` pixels."""
    walk = np.vstack([[0, 0], rng.normal(size=(len(frames) - 1, 2)).cumsum(0)])
    walk *= max_displacement / np.linalg.norm(walk, axis=1).max()
    shifted = (
        cv2.warpAffine(frame, np.c_[np.eye(2), shift], frame.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        for frame, shift in zip(frames, walk, strict=True)
    )
    return np.stack(list(shifted))


def _match_quantiles(reference: np.ndarray, frames: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Match the quantiles of `frames` inside `body` to `reference`, so that only the spatial pattern differs."""
    target_quantiles, source_quantiles = (
        np.quantile(array[:, body], [0.05, 0.25, 0.5, 0.75, 0.95], axis=1).T for array in (reference, frames)
    )
    return np.stack(
        [
            frame - np.interp(frame, source, source - target)
            for frame, source, target in zip(frames, source_quantiles, target_quantiles, strict=True)
        ]
    )


class _SimulatedTorso(NamedTuple):
    body: np.ndarray
    skin: np.ndarray  # °C
    breasts: np.ndarray  # weights in [0, 1]
    breast_mask: np.ndarray
    centers: np.ndarray
    radius: float


def _simulate_torso(
    rng: np.random.Generator,
    camera: _Camera,
    pose: str,
    acquisition_rng: np.random.Generator,
    breast_scales: tuple[float, float],
) -> _SimulatedTorso:
    x, y = camera.x, camera.y
    half_width, shoulder, radius = rng.uniform(14, 18), rng.uniform(-15, -12), rng.uniform(5.5, 8)
    waist = half_width * (1 - rng.uniform(0.05, 0.2) / (1 + np.exp(-(y - 10) / 3)))
    slope = rng.uniform(0.4, 1.1)
    slope, neck_width = {"high": (1.5, 8.5), "low": (0.3, 4.0)}.get(pose, (slope, 5.5))
    arm_axis = shoulder + 5 - (abs(x) - half_width) * slope
    trunk = (abs(x) < waist) & (y > shoulder + 0.004 * x**2)
    neck = (abs(x) < neck_width) & (y < 0)
    arms = (abs(x) > half_width - 4) & (abs(y - arm_axis) < 5.5)
    crease = np.zeros_like(x)
    if pose in ("down", "one_down"):  # touching the trunk, or slightly abducted
        lateral_offset = abs(x) - half_width - acquisition_rng.uniform(-0.08, 0.3) * np.maximum(y - shoulder - 8, 0)
        lowered_arms = (np.hypot(lateral_offset - 2.5, np.minimum(y - shoulder - 6.5, 0)) < 4.5) & (
            (lateral_offset > -0.5) | (y < shoulder + 10)
        )
        is_lowered = x * acquisition_rng.choice([-1, 1]) > 0 if pose == "one_down" else np.ones_like(arms)
        arms = np.where(is_lowered, lowered_arms, arms)
        crease = 1.2 * np.exp(-((lateral_offset / 0.7) ** 2)) * (y > shoulder + 9) * is_lowered
    body = trunk | neck | arms

    skin = rng.normal(32.8, 0.5) + 0.9 / (1 + np.exp((y - shoulder - 2) / 2)) * np.exp(-((x / 9) ** 2))
    skin += rng.uniform(0.6, 1.5) * np.exp(-((abs(x) - half_width) ** 2 + (y - shoulder - 9) ** 2) / 14)  # armpits
    centers = np.array([[-1, 1], [1, 1]]) * [half_width * 0.53, rng.uniform(2, 6)] + rng.normal(0, 0.35, (2, 2))
    breast_cooling, fold, elongation = rng.uniform(1.2, 2.2), rng.uniform(0.8, 2), rng.uniform(0.95, 1.25)
    breasts, breast_mask = np.zeros_like(x), np.zeros_like(body)
    for center, scale in zip(centers, breast_scales, strict=True):
        nipple_cooling, breast_radius = rng.uniform(0.5, 1.3), radius * scale
        if not scale:  # a mastectomy leaves a flat chest wall with a warm scar
            skin += 0.6 * np.exp(-(((y - center[1]) / 0.5) ** 2) - ((x - center[0]) / radius) ** 4)
            continue
        # A larger breast keeps its upper and medial edges.
        center += (breast_radius - radius) * np.array([np.sign(center[0]), elongation])
        cx, cy = center
        distance = np.hypot(x - cx, (y - cy) / elongation) / breast_radius
        breast_mask |= distance < 1
        breasts += np.exp(-(distance**2) * 1.5)
        skin += fold * np.exp(-(((distance - 1) * breast_radius / 0.7) ** 2)) * np.clip((y - cy) / breast_radius, 0, 1)
        skin -= nipple_cooling * np.exp(-((x - cx) ** 2 + (y - cy - 0.3 * breast_radius) ** 2) / 1.2)
    body = camera.blur_image(body | breast_mask, 1.0) > 0.5
    edge_weight = 1 - camera.blur_image(body, 1.2)  # emissivity falls at grazing angles
    return _SimulatedTorso(
        body, skin - breast_cooling * breasts - 2.5 * edge_weight + crease, breasts, breast_mask & body, centers, radius
    )


def _simulate_vessels(rng: np.random.Generator, camera: _Camera, centers: np.ndarray) -> np.ndarray:
    """Return the [H, W] heat of superficial veins: random walks from the sternum and armpits toward each breast."""
    heat = np.zeros(camera.shape, np.float32)
    for center in np.repeat(centers, rng.integers(4, 8), axis=0):
        start = np.array([center[0] * rng.uniform(0.1, 1.7), rng.uniform(-13, -3)])
        direction = center - start
        headings = np.arctan2(direction[1], direction[0]) + rng.normal(0, 0.3, rng.integers(10, 26)).cumsum()
        path = start + _VESSEL_STEP * np.stack([np.cos(headings), np.sin(headings)], 1).cumsum(0)
        line = np.zeros(camera.shape, np.uint8)
        cv2.polylines(line, [(camera.to_pixels(path) * 16).astype(np.int32)], False, 255, 1, cv2.LINE_AA, shift=4)
        heat += line * np.float32(rng.uniform(0.3, 1.0) * camera.pixels_per_cm / 255)
    return camera.blur_image(heat, 0.45)


def _compute_point_source(camera: _Camera, center: np.ndarray, depth: float) -> np.ndarray:
    """Return the steady-state solution e^(−r/L)/r of Pennes' bioheat equation on the skin, with a peak of 1."""
    distance = np.sqrt((camera.x - center[0]) ** 2 + (camera.y - center[1]) ** 2 + depth**2)
    return (depth / distance * np.exp((depth - distance) / _PERFUSION_LENGTH)).astype(np.float32)
