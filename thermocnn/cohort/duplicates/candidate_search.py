"""Approximate nearest-neighbor search for the fingerprint pairs to verify geometrically."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..fingerprints import Fingerprint, mirror_descriptors, to_unit_vectors, to_unit_vectors_with_mirrors
from .geometric_verification import MIN_DESCRIPTOR_SIMILARITY

_NEIGHBOR_COUNT = 2  # votes per descriptor
_MIN_VOTES = 3
_PROBE_RANGE = (2, 8)  # minimum and maximum number of clusters searched per descriptor
_MAX_DOT_PRODUCTS = 10**9  # budget that determines the number of probes
_BLOCK_SIZE = 2**19  # dot products per block
_PATTERN_GRID = np.s_[9:55:5, 9:55:5]  # mirror-symmetric subsampling of a stretched pattern
_MIN_GRID_CORRELATION = 0.6


class _GroupedVectors(NamedTuple):
    values: np.ndarray
    groups: np.ndarray

    def take(self, rows: np.ndarray) -> _GroupedVectors:
        return _GroupedVectors(self.values[rows], self.groups[rows])


def find_candidate_pairs(
    queries: Sequence[Fingerprint],
    references: Sequence[Fingerprint],
    query_groups: np.ndarray,
    reference_groups: np.ndarray,
) -> list[tuple[int, int]]:
    """Find pairs of fingerprints that may be duplicates.

    Args:
        queries: Q fingerprints.
        references: R fingerprints to search.
        query_groups: Group ids, shape [Q].
        reference_groups: Group ids, shape [R]. Fingerprints with the same group id are never paired.

    Returns:
        Pairs of (query index, reference index): pattern matches first, then keypoint matches by vote count.
    """
    reference_count = len(references)
    reference_groups = np.tile(reference_groups, 2)  # for the original and the mirrored references
    query_patterns = _GroupedVectors(
        to_unit_vectors(np.stack([fingerprint["stretched"][_PATTERN_GRID] for fingerprint in queries])), query_groups
    )
    reference_patterns = _GroupedVectors(
        to_unit_vectors_with_mirrors(np.stack([fingerprint["stretched"][_PATTERN_GRID] for fingerprint in references])),
        reference_groups,
    )
    neighbors, products = _search_exact(query_patterns, reference_patterns, 1)
    pattern_pairs = [
        (int(row), int(neighbors[row, 0]) % reference_count)
        for row in np.flatnonzero(products >= _MIN_GRID_CORRELATION)
    ]

    (query_descriptors, query_indices), (reference_descriptors, reference_indices) = (
        _stack_descriptors(queries),
        _stack_descriptors(references),
    )
    if not len(query_descriptors) or not len(reference_descriptors):
        return pattern_pairs
    reference_descriptors, reference_indices = (
        np.concatenate([reference_descriptors, mirror_descriptors(reference_descriptors)]),
        np.concatenate([reference_indices, reference_indices + reference_count]),
    )
    neighbors, products = _search_approximate(
        _GroupedVectors(query_descriptors, query_groups[query_indices]),
        _GroupedVectors(reference_descriptors, reference_groups[reference_indices]),
    )
    pair_codes = query_indices[:, None] * 2 * reference_count + reference_indices[neighbors]
    pairs, votes = np.unique(pair_codes[products >= MIN_DESCRIPTOR_SIMILARITY], return_counts=True)
    ranked = pairs[np.argsort(-votes, kind="stable")[: np.count_nonzero(votes >= _MIN_VOTES)]]
    keypoint_pairs = zip((ranked // (2 * reference_count)).tolist(), (ranked % reference_count).tolist(), strict=True)
    return list(dict.fromkeys([*pattern_pairs, *keypoint_pairs]))


def _stack_descriptors(fingerprints: Sequence[Fingerprint]) -> tuple[np.ndarray, np.ndarray]:
    """Return all descriptors without padding, shape [M, 64], and their fingerprint indices, shape [M]."""
    stack = np.stack([fingerprint["descriptors"] for fingerprint in fingerprints])
    is_valid = stack.any(2)
    return stack[is_valid], np.nonzero(is_valid)[0]


def _search_approximate(queries: _GroupedVectors, references: _GroupedVectors) -> tuple[np.ndarray, np.ndarray]:
    """Approximate `_search_exact` with an inverted file index whose centroids are evenly spaced references."""
    cluster_size = math.isqrt(len(references.values))
    if len(queries.values) < 2 * cluster_size or cluster_size < 2 * max(_PROBE_RANGE):  # brute force is faster
        return _search_exact(queries, references, _NEIGHBOR_COUNT)
    probe_count = int(np.clip(_MAX_DOT_PRODUCTS // (len(queries.values) * cluster_size), *_PROBE_RANGE))
    seeds = references.values[::cluster_size]
    centroids = to_unit_vectors(seeds - seeds.mean(0))
    references_by_cluster = _group_by_cluster(_find_top_products(references.values, centroids, 1)[0], len(centroids))
    probes_by_cluster = _group_by_cluster(_find_top_products(queries.values, centroids, probe_count)[0], len(centroids))

    neighbors = np.zeros((len(queries.values) * probe_count, _NEIGHBOR_COUNT), np.int32)
    products = np.zeros(neighbors.shape, np.float32)
    for reference_indices, probe_indices in zip(references_by_cluster, probes_by_cluster, strict=True):
        if len(reference_indices) and len(probe_indices):
            nearest, products[probe_indices] = _search_exact(
                queries.take(probe_indices // probe_count), references.take(reference_indices), _NEIGHBOR_COUNT
            )
            neighbors[probe_indices] = reference_indices[nearest]
    neighbors, products = neighbors.reshape(len(queries.values), -1), products.reshape(len(queries.values), -1)
    best = np.argsort(-products, axis=1, kind="stable")[:, :_NEIGHBOR_COUNT]
    return np.take_along_axis(neighbors, best, 1), np.take_along_axis(products, best, 1)


def _group_by_cluster(assignments: np.ndarray, count: int) -> list[np.ndarray]:
    """Return, for each of `count` clusters, the flat indices at which it occurs in `assignments`."""
    ends = np.bincount(assignments.ravel(), minlength=count).cumsum()
    return np.split(np.argsort(assignments.ravel(), kind="stable"), ends[:-1])


def _search_exact(queries: _GroupedVectors, references: _GroupedVectors, count: int) -> tuple[np.ndarray, np.ndarray]:
    return _find_top_products(queries.values, references.values, count, (queries.groups, references.groups))


def _find_top_products(
    rows: np.ndarray, references: np.ndarray, count: int, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and values of each row's `count` largest dot products with `references`.

    Both have shape [len(rows), count]. Pairs with equal `groups` are skipped.
    """
    neighbors, largest = np.zeros((len(rows), count), np.int32), np.zeros((len(rows), count), np.float32)
    transposed, step = references.T.astype(np.float32), max(_BLOCK_SIZE // len(references), 32)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        products = rows[block].astype(np.float32) @ transposed
        if groups:
            products[groups[0][block, None] == groups[1]] = -np.inf
        row_indices = np.arange(len(products))
        for rank in range(count):
            best = neighbors[block, rank] = products.argmax(1)
            largest[block, rank] = products[row_indices, best]
            products[row_indices, best] = -np.inf
    return neighbors, largest
