"""Conversion of an entry to a `PreprocessedSample`, through the disk cache."""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence

import numpy as np

from ...errors import UserError
from ..cache import CacheItem, load_or_compute
from ..entries import Entry, Listing
from ..fingerprints import compute_fingerprint, compute_frame_digest
from ..frames import resize_frames
from ..regions.annotations import Annotation, read_annotations
from ..regions.region_masks import resize_region_masks
from ..samples import PreprocessedSample, SampleMetadata
from .auto_settings import infer_preprocessing
from .masked_frames import MaskedFrames
from .normalization import normalize_to_skin
from .overview import encode_overview, trace_outline
from .protocols import SampleSource
from .settings import Preprocessing
from .statistics import compute_baseline_features, compute_sharpness, count_decimals, mask_fill_values
from .surround import compute_surround_curve
from .transforms import build_transform


class Preprocessor[SourceT: SampleSource]:
    """Reads entries, selects their region, and resizes and normalizes it.

    Args:
        source: Reads the frames of an entry.
        preprocessing: The resolved settings.
        annotations: User-defined regions by sample name.
    """

    def __init__(
        self, source: SourceT, preprocessing: Preprocessing, annotations: Mapping[str, Annotation] | None = None
    ) -> None:
        self.source, self.preprocessing, self.annotations = source, preprocessing, annotations or {}
        self.transform = build_transform(preprocessing)
        self._settings_digest = _hash_text(preprocessing.model_dump_json())

    @classmethod
    def from_listing(
        cls, source: SourceT, listing: Listing, stored: Preprocessing | None = None
    ) -> Preprocessor[SourceT]:
        """Create a preprocessor for `listing`, with a run's `stored` settings or else with inferred ones."""
        source = source.resolve_reader(listing, stored.reader if stored else None)
        path = source.annotations
        annotations = read_annotations(path, source.annotation_labels, listing) if path else {}
        if stored:
            return cls(source, stored.model_copy(update={"reader": source.reader}), annotations)
        return cls(source, infer_preprocessing(source, listing, annotations), annotations)

    def preprocess_entry(self, entry: Entry) -> PreprocessedSample:
        """Return the preprocessed sample of `entry`, from the cache if possible."""
        content_key = self.source.compute_content_key(entry)
        side = entry.side if self.preprocessing.atlas else ""  # it mirrors the atlas
        key = (
            None
            if content_key is None
            else [content_key, self._settings_digest, self.annotations.get(entry.sample), side]
        )
        arrays, metadata = load_or_compute(key, lambda: self._compute_cache_item(entry))
        features, fingerprint = (
            {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
            for prefix in ("features/", "fingerprint/")
        )
        return PreprocessedSample(
            entry,
            arrays["pixels"],
            features,
            fingerprint,
            SampleMetadata.model_validate(metadata),
            functools.partial(self._read_full_frames, entry),
            surround=arrays.get("surround"),
            times=arrays.get("times"),
            region_masks=arrays.get("region_masks"),
            overview=arrays["overview"],
        )

    def select_region(self, entry: Entry, frames: np.ndarray | None = None) -> MaskedFrames:
        """Apply `transform` to the [T, H, W, C] `frames` of `entry`, which are read from the source if None."""
        frames = self.source.read(entry).frames if frames is None else frames
        return self.transform(MaskedFrames.from_entry(entry, frames, self.annotations.get(entry.sample)))

    def _read_full_frames(self, entry: Entry) -> np.ndarray:
        return self._normalize_pixels(self.select_region(entry).crop_region())

    def _normalize_pixels(self, pixels: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
        return normalize_to_skin(pixels, reference) if self.preprocessing.relative else pixels

    def _compute_cache_item(self, entry: Entry) -> CacheItem:
        thermogram, settings = self.source.read(entry), self.preprocessing
        frames = thermogram.frames
        frame_digests = [compute_frame_digest(frame) for frame in frames]
        self._validate_frames(entry, frame_digests, is_recording=thermogram.is_recording)
        sample, first_frame = self.select_region(entry, frames), mask_fill_values(frames[0])

        traits = thermogram.traits | {"own_region": "yes" if sample.has_user_region else "no"}
        if settings.body_finder == "contrast" and settings.region == "body" and not entry.masks:
            traits["body_found"] = "yes" if sample.body.is_found else "no"
        mask_digest = hashlib.sha256(np.packbits(sample.masks).data).hexdigest() if entry.is_subregion else ""
        metadata = SampleMetadata(
            unit=thermogram.unit,
            digest=_hash_text("".join([*frame_digests, mask_digest])),
            frame_digests=frame_digests,
            width=frames.shape[2],
            height=frames.shape[1],
            box=sample.clipped_box,
            decimals=count_decimals(frames[0]) if thermogram.unit == "celsius" else 0,
            sharpness=compute_sharpness(first_frame),
            traits=traits,
            annotation=_hash_text(json.dumps(sample.annotation)) if sample.annotation else "",
            problem=sample.problem,
            confidence=sample.confidence,
            is_transferred=sample.is_transferred,
            is_inpainted=sample.has_inpainted_pixels,
            has_cold_patch=sample.has_cold_patch,
            outline="" if sample.problem else trace_outline(sample.masks[0]),
        )

        features = compute_baseline_features(first_frame, sample.body.mask)
        if sample.markers is not None:
            features["marker"] = sample.markers.features
        # The fingerprint covers the whole body, so that different crops of one frame are detected as duplicates.
        fingerprint = compute_fingerprint(frames[0], sample.body.mask if sample.body.mask.any() else sample.masks[0])
        resized = resize_frames(sample.crop_region(), settings.size, settings.size)
        arrays = {
            "pixels": self._normalize_pixels(resized),
            "overview": encode_overview(sample),
            **{f"features/{name}": array for name, array in features.items()},
            **{f"fingerprint/{name}": array for name, array in fingerprint.items()},
        }
        if settings.atlas:
            masks = sample.named_masks or {}
            if sample.annotation:
                masks = sample.annotation.rasterize_regions(sample.body.mask.shape, entry.sample)
            arrays["region_masks"] = resize_region_masks(settings.atlas, masks, sample.clipped_box, settings.size)
        if settings.kind == "sequences" and not np.isnan(resized).all():
            curve = compute_surround_curve(sample.frames, sample.masks, sample.body.mask, sample.markers)
            arrays["surround"] = self._normalize_pixels(curve, resized) - np.nanmedian(arrays["pixels"])
        if thermogram.times is not None:
            arrays["times"] = thermogram.times
        return arrays, metadata.model_dump()

    def _validate_frames(self, entry: Entry, digests: Sequence[str], is_recording: bool) -> None:
        if self.preprocessing.kind == "stills" and len(digests) > 1:
            raise UserError(f"{entry.sample} holds {len(digests)} frames. For sequences, set data.kind=sequences.")
        if self.preprocessing.kind == "sequences" and len(digests) < 2:
            raise UserError(f"Patient {entry.patient}: {entry.sample} is a single frame, but data.kind=sequences.")
        if len(digests) > 1 and len(set(digests)) == 1 and not is_recording:
            raise UserError(f"Patient {entry.patient}: all {len(digests)} frames of {entry.sample} are identical.")


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
