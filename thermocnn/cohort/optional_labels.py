"""Label encoding for commands that train nothing, so that any number of classes is valid."""

from collections.abc import Sequence

from ..errors import UserError
from .label_encoding import LabelEncoding, assign_labels, infer_binary_label, normalize_class_name

_MAX_CLASSES = 50


def assign_optional_labels(names: Sequence[str]) -> LabelEncoding:
    """Encode the class `names` of all samples as `assign_labels` does, or alphabetically where that is ambiguous.

    Unlabeled samples are kept, in a last class named "".

    Raises:
        UserError: If there are more than 50 classes.
    """
    try:
        class_names, label_by_class = assign_labels(names)
    except UserError:  # fewer than two classes, or no evident positive one
        ordered = sorted(set(names), key=lambda name: (infer_binary_label(name) != 0, name))
        spellings = {normalize_class_name(name): name for name in ordered if name}
        if len(spellings) > _MAX_CLASSES:
            raise UserError(
                f"There are {len(spellings)} classes; the limit is {_MAX_CLASSES}. "
                "If the directories are patients without labels, set data.patient=folder."
            ) from None
        labels = {key: label for label, key in enumerate(spellings)}
        class_names = list(spellings.values())
        label_by_class = {name: labels[normalize_class_name(name)] for name in set(names) if name}
    if unlabeled := set(names) - set(label_by_class):
        return LabelEncoding([*class_names, ""], label_by_class | dict.fromkeys(unlabeled, len(class_names)))
    return LabelEncoding(class_names, label_by_class)
