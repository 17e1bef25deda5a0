"""Render temperatures as cameras and plotting libraries do."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

SCALE = (20.0, 38.0)
COMMON_PALETTES = ("jet", "turbo", "inferno", "hot", "viridis", "gray")
CUSTOM_PALETTE = LinearSegmentedColormap.from_list("custom", ["#204040", "#00c080", "#c0a0ff", "#ff2090", "#ffe080"])
RAINBOW_VARIANT = LinearSegmentedColormap.from_list(
    "rainbow_variant", ["#100060", "#0090c0", "#20a030", "#e0e040", "#d02020", "#ffd0d0"]
)


def apply_palette(celsius, palette):
    normalized = (np.asarray(celsius, float) - SCALE[0]) / (SCALE[1] - SCALE[0])
    return colormaps.get_cmap(palette)(normalized.clip(0, 1), bytes=True)[..., :3]


def render_image(celsius, palette, colorbar=None, text_seed=None):
    """Return a PIL image. `colorbar` is "right" or "below". `text_seed` adds random text, a logo and a crosshair."""
    image = Image.fromarray(apply_palette(celsius, palette))
    width, height = image.size
    draw = ImageDraw.Draw(image)
    if colorbar:
        length, thickness, is_vertical = int(0.7 * height), width // 32, colorbar == "right"
        ramp = np.tile(np.linspace(*SCALE, length), (thickness, 1))
        strip = Image.fromarray(apply_palette(ramp.T[::-1] if is_vertical else ramp, palette))
        left, top = (width - 2 * thickness, height // 7) if is_vertical else (width // 4, height - 2 * thickness)
        draw.rectangle((left - 1, top - 1, left + strip.width, top + strip.height), "black")
        image.paste(strip, (left, top))
    if text_seed is not None:
        rng, font = np.random.default_rng(text_seed), ImageFont.load_default(height / 14)
        draw.rectangle((0.02 * width, 0.02 * height, 0.27 * width, 0.12 * height), "black")
        draw.text((0.03 * width, 0.03 * height), f"Max {rng.uniform(33, 37):.1f}", "white", font)
        draw.text((0.88 * width, 0.03 * height), f"{rng.uniform(33, 38):.1f}", "white", font)
        draw.text((0.36 * width, 0.82 * height), "THERMO e=0.98", "white", font)
        x, y = rng.uniform(0.4, 0.6, 2) * (width, height)
        for dx, dy in ((height / 20, 0), (0, height / 20)):
            draw.line((x - dx, y - dy, x + dx, y + dy), "white", max(height // 240, 1))
    return image


def save_plot(celsius, palette, path):
    """Save a Matplotlib figure with axes, a title and a color bar, and return the box of the axes."""
    figure = Figure(figsize=(6.4, 4.8), dpi=100)
    axes = figure.add_subplot(title="Patient 17")
    figure.colorbar(axes.imshow(celsius, palette, vmin=SCALE[0], vmax=SCALE[1], interpolation="nearest"))
    figure.savefig(path)
    left, bottom, right, top = axes.bbox.extents.round().astype(int)
    return left, 480 - top, right, 480 - bottom


def render_gray_frames(frames, ranges=(SCALE,)):
    """Map `frames` [T, H, W] to uint8, with one (low, high) range for all frames or one per frame."""
    low, high = np.array(ranges).T[:, :, None, None]
    return np.uint8(((frames - low) / (high - low)).clip(0, 1) * 255 + 0.5)
