"""Label assignment for binary and multiclass datasets, and for evaluating a stored run."""

import pytest

from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.label_encoding import assign_labels
from thermocnn.cohort.sources.folder import Folder
from thermocnn.errors import UserError

from ..helpers import build_test_cohort, save_matrix, simulate_torso

THREE_CLASSES = ["normal", "benign", "malignant"]


@pytest.mark.parametrize(
    "order",
    [THREE_CLASSES, ["saudável", "benigno", "câncer"], ["Control", "grade 2", "grade 10"], ["0", "1", "2", "10"]],
)
def test_multiclass_labels_follow_severity_and_natural_order(order):
    encoding = assign_labels([*reversed(order), "unknown"])
    assert encoding == (order, {name: label for label, name in enumerate(order)})


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"selected": ["Malignant", "normal", "benign"]}, ["malignant", "normal", "benign"]),
        ({"selected": ["normal", "benign"]}, ["normal", "benign"]),
        ({"selected": ["malignant", "normal"]}, ["normal", "malignant"]),  # with two classes, the disease is positive
        ({"selected": ["benign", "normal"], "positive": ["benign"]}, ["normal", "benign"]),
        ({"positive": ["malignant"], "negative": ["normal", "benign"]}, ["benign / normal", "malignant"]),
    ],
)
def test_settings_select_order_and_group_classes(settings, names):
    assert assign_labels(THREE_CLASSES, **settings).class_names == names


@pytest.mark.parametrize(
    ("class_names", "run_class_names", "labels"),
    [
        (["Malignant"], THREE_CLASSES, [2]),
        (["normal", "malignant"], THREE_CLASSES, [0, 2]),
        (THREE_CLASSES, ["benign / normal", "malignant"], [0, 0, 1]),
        (["Normal", "cancer"], ["healthy", "sick"], [0, 1]),
        (["DM"], ["CG", "DM"], [1]),
    ],
)
def test_run_class_names_determine_labels(class_names, run_class_names, labels):
    assert assign_labels(class_names, run_class_names=run_class_names) == (
        run_class_names,
        dict(zip(class_names, labels, strict=True)),
    )


@pytest.mark.parametrize(
    ("class_names", "settings", "error_pattern"),
    [
        (THREE_CLASSES, {"selected": ["normal", "cyst"]}, "data.classes=cyst"),
        (THREE_CLASSES, {"selected": ["normal"]}, "two classes.*normal"),
        (THREE_CLASSES, {"positive": ["malignant"]}, "data.negative="),
        (map(str, range(99)), {}, "continuous.*data.classes="),
        (["normal", "cyst"], {"run_class_names": THREE_CLASSES}, "run.*data.classes="),
        (["malignant"], {"run_class_names": ["normal", "benign"]}, "run.*data.classes="),
        (THREE_CLASSES, {"run_class_names": ["benign", "malignant"]}, "run.*data.classes="),
    ],
)
def test_ambiguous_classes_raise_user_error(class_names, settings, error_pattern):
    with pytest.raises(UserError, match=error_pattern):
        assign_labels(class_names, **settings)


def test_multiclass_cohort_supports_conflicts_overlap_and_class_selection(tmp_path):
    for index in range(9):
        save_matrix(tmp_path / f"data/{THREE_CLASSES[index % 3]}/p{index}/f.txt", simulate_torso(index))
    save_matrix(tmp_path / "data/benign/p9/f.txt", simulate_torso(0))
    (tmp_path / "ages.csv").write_text("patient,age\n" + "".join(f"p{n},{40 + n}\n" for n in range(10)))
    data = ["data=folder", f"data.root={tmp_path / 'data'}", "data.size=32", f"data.covariates={tmp_path / 'ages.csv'}"]
    cohort = build_test_cohort(*data)
    assert cohort.class_names == THREE_CLASSES
    assert {sample.patient: sample.label for sample in cohort.samples} == {
        f"p{n}": n % 3 for n in range(1, 9)
    }  # p0 is a conflict
    assert sorted(build_test_cohort(*data, "data.overlap=age").patients) == [f"p{n}" for n in range(2, 7)]

    one_class = build_cohort(Folder(root=tmp_path / "data", classes="malignant"), cohort.preprocessing, THREE_CLASSES)
    assert (one_class.class_names, one_class.labels.tolist()) == (THREE_CLASSES, [2, 2, 2])
