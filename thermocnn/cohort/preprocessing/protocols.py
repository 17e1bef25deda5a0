"""The interface that preprocessing requires of a data source."""

from pathlib import Path
from typing import ClassVar, Literal, Protocol, Self

from ...io.reader import Reader
from ...io.thermogram import Thermogram
from ..entries import Entry, Listing
from .settings import BodyFinder, Kind, Region


class SampleSource(Protocol):
    """The `PreprocessingOptions` and the reading methods of `sources.base.Source`, which documents them."""

    body_window: ClassVar[tuple[float, float]]
    kind: Kind
    size: int
    window: tuple[float, float] | None
    region: Literal["auto", Region]
    annotations: Path | None
    atlas: Path | None
    annotation_labels: tuple[str, ...]
    markers: Literal["auto", "remove", "keep"]
    relative: Literal["auto", True, False]
    body_finder: Literal["auto", BodyFinder]
    align: bool

    @property
    def reader(self) -> Reader: ...

    @property
    def has_custom_reader(self) -> bool: ...

    def resolve_reader(self, listing: Listing, trained: Reader | None, /) -> Self: ...

    def read(self, entry: Entry, /) -> Thermogram: ...

    def compute_content_key(self, entry: Entry, /) -> list[object] | None: ...
