"""Lookup of descriptors by the names that `model.descriptor` and `model.features` use."""

from collections.abc import Callable

from torch import Tensor

from .cooccurrence import glcm
from .gabor_bank import gabor
from .hog import hog
from .lacunarity import lacunarity
from .local_patterns import lbp, ldn


def compute_descriptor(name: str, x: Tensor, window: tuple[float, float], as_printed: bool = False) -> Tensor:
    """Compute the descriptor `name` with its default parameters.

    Args:
        name: hog2, hog4, lbp, ldn, glcm, gabor or lvn.
        x: Frames [..., H, W], with NaN outside the region.
        window, as_printed: Passed to `glcm`, and ignored by the other descriptors.

    Returns:
        [..., D].
    """
    descriptors: dict[str, Callable[[Tensor], Tensor]] = {
        "hog2": lambda x: hog(x, windows=2),
        "hog4": lambda x: hog(x, windows=4),
        "lbp": lbp,
        "ldn": ldn,
        "glcm": lambda x: glcm(x, window=window, as_printed=as_printed),
        "gabor": gabor,
        "lvn": lacunarity,
    }
    return descriptors[name](x)
