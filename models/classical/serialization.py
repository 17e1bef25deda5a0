"""Serialization of scikit-learn estimators with skops, which needs no pickle.

skops builds only trusted types. By default those are scikit-learn's estimators and NumPy's arrays.
"""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from thermocnn.config.imports import find_targets

CustomTypes = list[dict[str, str]]  # each as a `_target_`, so that loading a run checks them against what is allowed

# Parts of scikit-learn's estimators that hold or compute numbers, and do nothing else.
_NUMERIC_TYPES = (
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
    *(f"sklearn.gaussian_process.kernels.{name}" for name in ("ConstantKernel", "Product", "RBF")),
    "sklearn.metrics._classification.accuracy_score",
    "sklearn.metrics._ranking.roc_auc_score",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.model_selection._split._CVIterableWrapper",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.utils._bunch.Bunch",
    "numpy.dtype",
)
# skops distrusts trees, because compiled code follows their indices unchecked. `_validate_trees` checks them.
_TREE, _BOOSTED_TREE = "sklearn.tree._tree.Tree", "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"
_TRUSTED = (*_NUMERIC_TYPES, _TREE, _BOOSTED_TREE)
# A run may name these as networks without --allow, but skops would call them with unvalidated arguments.
_NEVER_TRUSTED = ("thermocnn.", "torch.", "torchvision.")
_TORCH_ADAPTER = "sklearn.externals.array_api_compat.torch"


def dump_estimator(estimator: BaseEstimator) -> tuple[np.ndarray, CustomTypes]:
    """Return `estimator` as a uint8 array, and the types in it that the user must allow before loading."""
    content = _import_skops().dumps(estimator)
    untrusted = [name for name in _import_skops().get_untrusted_types(data=content) if name not in _TRUSTED]
    return np.frombuffer(content, np.uint8), [{"_target_": name} for name in untrusted]


def load_estimator(content: np.ndarray, allowed: CustomTypes) -> BaseEstimator:
    """Return the estimator in `content`, trusting the types in `allowed`. Raises for any other custom type."""
    custom_names = [name for name in find_targets(allowed) if not name.startswith(_NEVER_TRUSTED)]
    estimator = _import_skops().loads(content.tobytes(), trusted=[*_TRUSTED, *custom_names])
    _validate_trees(estimator)
    return estimator


def _import_skops() -> ModuleType:
    """Import skops.io without scikit-learn's torch adapter, which its estimator discovery would import slowly."""
    blocks_adapter = "skops.io" not in sys.modules and _TORCH_ADAPTER not in sys.modules
    if blocks_adapter:
        sys.modules[_TORCH_ADAPTER] = None  # type: ignore[assignment]
    try:
        import skops.io
    finally:
        if blocks_adapter:
            del sys.modules[_TORCH_ADAPTER]
    return skops.io


def _validate_trees(estimator: BaseEstimator) -> None:
    """Raise `ValueError` unless every split node has later nodes as children and a valid feature index."""
    objects = list(walk_objects(estimator, set()))
    feature_count = max((getattr(nested, "n_features_in_", 0) for nested in objects), default=0)
    for nested in objects:
        type_name = f"{type(nested).__module__}.{type(nested).__name__}"
        if type_name == _TREE:
            nodes = nested.__getstate__()["nodes"]
            is_split, fields = nodes["left_child"] != -1, ("left_child", "right_child", "feature")
            is_valid = nested.node_count <= nested.capacity
        elif type_name == _BOOSTED_TREE:
            nodes = nested.nodes
            is_split, fields = nodes["is_leaf"] == 0, ("left", "right", "feature_idx")
            is_valid = not nodes["is_categorical"].any()  # our features are never categories
        else:
            continue
        left, right, feature = (nodes[field][is_split].astype(int) for field in fields)
        has_valid_children = (np.minimum(left, right) > np.flatnonzero(is_split)) & (
            np.maximum(left, right) < len(nodes)
        )
        if not (
            is_valid and len(nodes) and has_valid_children.all() and ((feature >= 0) & (feature < feature_count)).all()
        ):
            raise ValueError("a decision tree has an invalid node or feature index")


def walk_objects(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield `value` and every object reachable from it, except those whose id is in `seen`."""
    if id(value) in seen or isinstance(value, type):
        return
    seen.add(id(value))
    yield value
    children = [*getattr(value, "__dict__", {}).values()]
    if isinstance(value, dict):
        children += value.values()
    elif isinstance(value, list | tuple | set):
        children += value
    elif isinstance(value, np.ndarray) and value.dtype == object:
        children += value.flat
    for child in children:
        yield from walk_objects(child, seen)
