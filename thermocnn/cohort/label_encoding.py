"""Map the class names of a dataset to integer labels."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..errors import UserError, format_truncated_list
from ..utils.text import normalize_name

_POSITIVE = re.compile(r"sick|malignant|cancer|doentes?|positive|pos|abnormal|diseased?|cases?|1|true|yes")
_NEGATIVE = re.compile(r"healthy|normal|benign|controls?|saud.*|negative|neg|0|false|no")
_UNLABELED = re.compile(r"unknown(class)?|unlabell?ed|n/?a|nan|\?|")
_SEVERITY_PATTERNS = (
    re.compile(r"healthy|normal|control.*|saud.*|sanos?|negative|neg|no|none|noanomaly|nofinding"),
    re.compile(r"benign[oa]?s?|mild|low"),
    re.compile(r"moderate|medium|intermediate|borderline|suspicious"),
)
_MAX_SEVERITY = re.compile(r"malign.*|c[aâá]ncer|severe|high")
_MAX_GRADES = 12  # more integer labels are assumed to be measurements, such as ages
_MAX_CLASSES = 50  # a column with more values is assumed to hold measurements or ids
_NAME_SEPARATOR = " / "  # joins the class names that share a label


class LabelEncoding(NamedTuple):
    """The mapping between a dataset's class names and integer labels.

    It applies to reading data only. `runs.label_space.LabelSpace` describes a model's outputs.
    """

    class_names: list[str]  # indexed by label; with two classes, the negative class is first
    label_by_class: dict[str, int]  # has every spelling in the dataset; classes without a key are excluded

    def find_label(self, class_name: str) -> int | None:
        """Return the label of any spelling of `class_name`, or None if it is not a class of the study."""
        key = normalize_class_name(class_name)
        return next((label for name, label in self.label_by_class.items() if normalize_class_name(name) == key), None)


def normalize_class_name(name: str) -> str:
    """Return the canonical form of the class `name` for comparison. A spreadsheet's `1.0` becomes `1`."""
    return re.sub(r"(?<=\d)\.0+$", "", normalize_name(name))


def infer_binary_label(name: str) -> int | None:
    """Return 1 if `name` is a conventional positive class name, 0 if it is a negative one, and otherwise None."""
    key = normalize_class_name(name)
    return 1 if _POSITIVE.fullmatch(key) else 0 if _NEGATIVE.fullmatch(key) else None


def assign_labels(
    names: Iterable[str],
    positive: Sequence[str] = (),
    negative: Sequence[str] = (),
    selected: Sequence[str] = (),
    run_class_names: Sequence[str] | None = None,
) -> LabelEncoding:
    """Assign an integer label to each class of a dataset.

    Args:
        names: The class name of each sample.
        positive: The classes with label 1 (`data.positive`).
        negative: The classes with label 0 (`data.negative`).
        selected: The classes to include, in label order (`data.classes`).
        run_class_names: The class names of a stored run, whose labels are then reused.

    Returns:
        The label of each included class, and the name of each label.

    Raises:
        UserError: If a setting names an unknown class, or the labels are ambiguous.
    """
    spellings = sorted(set(names))
    display_names = {normalize_class_name(name): name for name in spellings}
    for setting, requested in (("positive", positive), ("negative", negative), ("classes", selected)):
        for name in requested:
            if normalize_class_name(name) not in display_names:
                raise UserError(
                    f"data.{setting}={name} is not a class. "
                    f"The classes are: {format_truncated_list(display_names.values())}."
                )
    explicit_labels = dict.fromkeys(map(normalize_class_name, positive), 1)
    if any(normalize_class_name(name) in explicit_labels for name in negative):
        raise UserError("data.positive and data.negative name the same class.")
    explicit_labels |= dict.fromkeys(map(normalize_class_name, negative), 0)
    keys = [*map(normalize_class_name, selected)] or [key for key in display_names if not _UNLABELED.fullmatch(key)]
    names_by_key = {key: display_names[key] for key in (*keys, *explicit_labels)}

    if run_class_names is not None and len(run_class_names) > 2 and explicit_labels:
        raise UserError(f"The run has {len(run_class_names)} classes, so data.positive and data.negative do not apply.")
    if explicit_labels:
        labels = _complete_binary_labels(names_by_key, explicit_labels)
    elif run_class_names is not None:
        labels = _match_run_labels(names_by_key, run_class_names)
    else:
        labels = _infer_labels(names_by_key, is_ordered=bool(selected))
    if run_class_names is None and len(set(labels.values())) < 2:
        raise UserError(
            f"A study needs two classes, but only one was found: "
            f"{format_truncated_list(names_by_key.values()) or 'none'}."
        )

    label_by_class = {
        name: labels[normalize_class_name(name)] for name in spellings if normalize_class_name(name) in labels
    }
    if run_class_names is not None:
        return LabelEncoding(list(run_class_names), label_by_class)
    groups = [
        sorted(names_by_key[key] for key in labels if labels[key] == label) for label in sorted(set(labels.values()))
    ]
    return LabelEncoding([_NAME_SEPARATOR.join(group) for group in groups], label_by_class)


def _complete_binary_labels(names_by_key: dict[str, str], explicit_labels: dict[str, int]) -> dict[str, int]:
    """If only `data.positive` or `data.negative` is set, give the other label to the one remaining class."""
    if len(set(explicit_labels.values())) == 2:
        return explicit_labels
    remaining_keys = [key for key in names_by_key if key not in explicit_labels]
    remaining_label = 1 - next(iter(explicit_labels.values()))
    if len(remaining_keys) > 1:
        setting = ("negative", "positive")[remaining_label]
        raise UserError(
            f"The classes are: {format_truncated_list(names_by_key.values())}. "
            f"Also set data.{setting}=NAME, or a list such as [a,b]."
        )
    return explicit_labels | dict.fromkeys(remaining_keys, remaining_label)


def _infer_labels(names_by_key: dict[str, str], is_ordered: bool) -> dict[str, int]:
    conventional_labels = {key: label for key in names_by_key if (label := infer_binary_label(key)) is not None}
    # "normal", "benign" and "malignant" have two valid groupings, so only mojibake forms of "saudáveis" are merged.
    is_portuguese = all(key == "doentes" or key.startswith("saud") for key in names_by_key)
    if is_portuguese or (len(names_by_key) == 2 and sorted(conventional_labels.values()) == [0, 1]):
        return conventional_labels
    if not is_ordered and len(names_by_key) == 2:
        raise UserError(
            f"The classes are: {format_truncated_list(names_by_key.values())}. "
            "Select the positive class with data.positive=NAME."
        )
    is_numeric = all(re.fullmatch(r"-?\d+([.,]\d+)?", key) for key in names_by_key)
    if not is_ordered and is_numeric and (len(names_by_key) > _MAX_GRADES or not "".join(names_by_key).isdigit()):
        raise UserError(
            f"The labels look continuous: {format_truncated_list(names_by_key.values())}. Group them into classes, "
            "or list them in data.classes=[NAME,…] if they are classes."
        )
    if not is_ordered and len(names_by_key) > _MAX_CLASSES:
        raise UserError(
            f"There would be {len(names_by_key)} classes: {format_truncated_list(names_by_key.values())}. "
            "If those are the labels, list them in data.classes=[NAME,…]."
        )
    return {
        key: label
        for label, key in enumerate(names_by_key if is_ordered else sorted(names_by_key, key=_get_severity_sort_key))
    }


def _get_severity_sort_key(key: str) -> tuple[int, str]:
    """Return a sort key that orders classes by severity, then naturally: `grade2` before `grade10`."""
    matching_ranks = [index for index, pattern in enumerate(_SEVERITY_PATTERNS) if pattern.fullmatch(key)]
    rank = matching_ranks[0] if matching_ranks else len(_SEVERITY_PATTERNS) + bool(_MAX_SEVERITY.fullmatch(key))
    return rank, re.sub(r"\d+", lambda number: number[0].zfill(12), key)


def _match_run_labels(names_by_key: dict[str, str], run_class_names: Sequence[str]) -> dict[str, int]:
    run_labels = {
        normalize_class_name(name): label
        for label, names in enumerate(run_class_names)
        for name in (names, *names.split(_NAME_SEPARATOR))
    }
    labels = {key: run_labels[key] for key in names_by_key if key in run_labels}
    # Synonyms such as "healthy" and "normal" match, unless the run separates two of them ("normal" and "benign").
    allow_synonyms = len(run_class_names) == 2 and all(
        infer_binary_label(key) in (None, label) for key, label in run_labels.items()
    )
    for key in names_by_key.keys() - run_labels.keys():
        label = infer_binary_label(key) if allow_synonyms else None
        if label is None or label in labels.values():
            mapping_hint = ", or map them with data.positive and data.negative" if len(run_class_names) == 2 else ""
            raise UserError(
                f"The run's classes are {format_truncated_list(run_class_names)}, "
                f"and this cohort's are {format_truncated_list(names_by_key.values())}. "
                f"Select classes of the run with data.classes=[NAME,…]{mapping_hint}."
            )
        labels[key] = label
    return labels
