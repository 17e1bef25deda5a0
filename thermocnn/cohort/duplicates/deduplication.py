"""Exclude duplicate images, merge the patient ids that they link, and detect duplicates of training samples."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ...errors import format_truncated_list
from ..entries import Entry, ExclusionStage, Listing
from ..fingerprints import to_unit_vectors, to_unit_vectors_with_mirrors
from ..samples import PreprocessedSample
from .candidate_search import find_candidate_pairs
from .geometric_verification import verify_match

_MAX_COHORT_FAILURES = 2  # failed verifications per image within a cohort
_MAX_QUERY_FAILURES = 6  # verifications per new image against a run's training samples
_MIN_PATTERN_CORRELATION = 0.7  # for runs that stored only stretched patterns


def deduplicate_samples(
    listing: Listing, samples: Sequence[PreprocessedSample], labels: Sequence[int]
) -> dict[int, str]:
    """Exclude exact duplicates and label conflicts, and merge the patient ids that duplicates link.

    Args:
        listing: N entries. Receives the exclusions and data issues.
        samples: The N preprocessed samples, in the same order.
        labels: Their N labels.

    Returns:
        The merged patient id of each retained entry, by entry index.
    """
    entries = listing.entries
    graph = _DuplicateGraph(samples, labels)
    exclusion_reasons: dict[int, tuple[str, ExclusionStage]] = {}
    for group in _get_components(graph.identical):
        if len({labels[i] for i in group}) > 1:
            is_exact = len({samples[i].facts.digest for i in group}) == 1
            names = [f"{entries[i].sample} ({entries[i].class_name})" for i in group]
            message = (
                f"{format_truncated_list(names[:-1])} and {names[-1]} are {'' if is_exact else 'nearly '}the same image"
            )
            listing.add_issue("label conflict", f"{message}; all are excluded.", *(entries[i].sample for i in group))
            exclusion_reasons.update(
                dict.fromkeys(group, ("label conflict: the same image is filed under different labels", "conflict"))
            )

    originals: dict[str, Entry] = {}
    for index, entry in enumerate(entries):
        original = originals.setdefault(samples[index].facts.digest, entry)
        if original is not entry and index not in exclusion_reasons:
            exclusion_reasons[index] = f"copy of {original.sample}", "duplicate"
            message = f"{entry.sample} is a duplicate of {original.sample} and counts once"
            listing.add_issue(
                "copy", f"{message}{_format_merged_patients([original, entry])}.", original.sample, entry.sample
            )

    for group in _get_components(graph.near_duplicates):
        kept = [entries[i] for i in group if i not in exclusion_reasons]
        if len({entry.patient for entry in kept}) > 1:
            listing.add_issue("near copy", _format_near_duplicates(kept), *(entry.sample for entry in kept))

    for index, reason in sorted(exclusion_reasons.items()):
        listing.add_exclusion(entries[index].sample, *reason)
    merged_ids = {patient: min(ids) for ids in graph.patients.subsets() for patient in ids}
    return {i: merged_ids[entry.patient] for i, entry in enumerate(entries) if i not in exclusion_reasons}


def report_duplicates(listing: Listing, samples: Sequence[PreprocessedSample], labels: Sequence[int]) -> None:
    """Add a data issue to `listing` for duplicates under different patient ids, and change nothing else."""
    for group in _get_components(_DuplicateGraph(samples, labels).near_duplicates):
        entries = [listing.entries[index] for index in group]
        if len({entry.patient for entry in entries}) > 1:
            names = [entry.sample for entry in entries]
            message = f"{format_truncated_list(names)} appear to be duplicates, but have different patient ids"
            listing.add_issue("patient rule", f"{message}. data.duplicates=true merges those ids.", *names)


class _DuplicateGraph:
    """Disjoint sets of identical images, of near duplicates, and of the patient ids that they link."""

    def __init__(self, samples: Sequence[PreprocessedSample], labels: Sequence[int]) -> None:
        self.samples, self.labels = samples, labels
        self.identical, self.near_duplicates = DisjointSet(range(len(samples))), DisjointSet(range(len(samples)))
        self.patients = DisjointSet(sample.entry.patient for sample in samples)
        self.verified_pairs: set[frozenset[int]] = set()

        first_indices: dict[str, int] = {}
        for index, sample in enumerate(samples):
            self.identical.merge(first_indices.setdefault(sample.facts.digest, index), index)
            for digest in sample.facts.frame_digests:
                self._link_samples(first_indices.setdefault(digest, index), index, is_identical=True)
        distinct = list({sample.facts.frame_digests[0]: index for index, sample in enumerate(samples)}.values())
        # Duplicates fill each other's candidate lists, so newly linked samples are searched again outside their group.
        queries = distinct
        while queries:
            queries = self._link_near_duplicates(queries, distinct)

    def _link_samples(self, source: int, target: int, is_identical: bool) -> None:
        entries = self.samples[source].entry, self.samples[target].entry
        self.near_duplicates.merge(source, target)
        self.patients.merge(*(entry.patient for entry in entries))
        if is_identical and not any(entry.is_subregion for entry in entries):
            self.identical.merge(source, target)

    def _get_group(self, index: int) -> tuple[str, int]:
        """Return the sample's (patient, label) group. Duplicates are searched only across groups."""
        return self.patients[self.samples[index].entry.patient], self.labels[index]

    def _link_near_duplicates(self, queries: Sequence[int], references: Sequence[int]) -> list[int]:
        """Link `queries` to their near duplicates among `references`, and return the indices that gained a link."""
        group_ids: dict[tuple[str, int], int] = defaultdict(lambda: len(group_ids))
        fingerprints = [[self.samples[i].fingerprint for i in indices] for indices in (queries, references)]
        groups = [
            np.array([group_ids[self._get_group(i)] for i in indices], np.int32) for indices in (queries, references)
        ]
        failure_counts: Counter[int] = Counter()
        linked: set[int] = set()
        for query, candidate in find_candidate_pairs(fingerprints[0], fingerprints[1], groups[0], groups[1]):
            source, target = queries[query], references[candidate]
            pair = frozenset((source, target))
            is_resolved = self._get_group(source) == self._get_group(target) or self.identical.connected(source, target)
            if is_resolved or pair in self.verified_pairs or failure_counts[source] >= _MAX_COHORT_FAILURES:
                continue
            self.verified_pairs.add(pair)
            match = verify_match(self.samples[source].fingerprint, self.samples[target].fingerprint)
            if match.is_same_patient:
                # One patient's visits can be nearly identical, and their labels may differ.
                is_one_id = self.samples[source].entry.patient == self.samples[target].entry.patient
                self._link_samples(source, target, match.is_same_image and not is_one_id)
                linked |= pair
            else:
                failure_counts.update(pair)
        return sorted(linked)


def _get_components(sets: DisjointSet) -> list[list[int]]:
    return sorted(sorted(group) for group in sets.subsets() if len(group) > 1)


def _format_near_duplicates(entries: Sequence[Entry]) -> str:
    original, *duplicates = entries
    verb = "is a near duplicate" if len(duplicates) == 1 else "are near duplicates"
    message = (
        f"{format_truncated_list(entry.sample for entry in duplicates)} {verb} of {original.sample}"
        f"{_format_merged_patients(entries)}."
    )
    if len({entry.class_name for entry in entries}) > 1:
        return f"{message} Their classes differ, but they may be separate images, so all are kept."
    return message


def _format_merged_patients(entries: Sequence[Entry]) -> str:
    patients = list(dict.fromkeys(entry.patient for entry in entries))
    if len(patients) == 1:
        return ""
    if all(entry.patient == entry.sample for entry in entries):
        return "; they are treated as one patient"
    return f"; {format_truncated_list(patients[:-1])} and {patients[-1]} are treated as one patient"


class TrainingSampleIndex:
    """An index of a run's training samples, for detecting duplicates of them."""

    def __init__(
        self, names: Sequence[str], frame_digests: Sequence[Sequence[str]], fingerprints: Mapping[str, np.ndarray]
    ) -> None:
        """Build the index.

        Args:
            names: The names of N training samples.
            frame_digests: The frame hashes of each sample.
            fingerprints: Arrays of shape [N, ...] by fingerprint field. Runs of version 0.1 have only `pattern`.
        """
        self.names = names
        self.name_by_digest = {
            digest: name for name, frames in zip(names, frame_digests, strict=True) for digest in frames
        }
        self.patterns = to_unit_vectors(fingerprints["pattern"]) if "pattern" in fingerprints else None
        self.fingerprints = [{key: array[row] for key, array in fingerprints.items()} for row in range(len(names))]

    def find_originals(self, samples: Sequence[PreprocessedSample]) -> list[str | None]:
        """Return the name of the training sample that each of `samples` duplicates, or None where there is none."""
        originals = [
            next(
                (self.name_by_digest[digest] for digest in sample.facts.frame_digests if digest in self.name_by_digest),
                None,
            )
            for sample in samples
        ]
        if self.patterns is not None:
            return [
                name or self._match_pattern(sample, self.patterns)
                for name, sample in zip(originals, samples, strict=True)
            ]
        if all(originals):
            return originals
        fingerprints = [sample.fingerprint for sample in samples]
        failure_counts: Counter[int] = Counter()
        for query, reference in find_candidate_pairs(
            fingerprints, self.fingerprints, np.zeros(len(fingerprints)), np.ones(len(self.fingerprints))
        ):
            if originals[query] is None and failure_counts[query] < _MAX_QUERY_FAILURES:
                if verify_match(fingerprints[query], self.fingerprints[reference]).is_same_patient:
                    originals[query] = self.names[reference]
                failure_counts[query] += 1
        return originals

    def _match_pattern(self, sample: PreprocessedSample, patterns: np.ndarray) -> str | None:
        correlations = (to_unit_vectors_with_mirrors(sample.fingerprint["stretched"][None]) @ patterns.T).max(0)
        return self.names[correlations.argmax()] if correlations.max() >= _MIN_PATTERN_CORRELATION else None
