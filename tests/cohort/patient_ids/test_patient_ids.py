"""Inference of patient ids from paths, and merging of ids that refer to one patient."""

import datetime
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thermocnn.cohort.patient_ids.normalization import get_patient_key, normalize_id
from thermocnn.cohort.sources.ambiguity import AmbiguousListingError
from thermocnn.cohort.sources.folder import Folder
from thermocnn.cohort.sources.table import Table
from thermocnn.errors import UserError

from ...helpers import save_matrix

NAMES = ["ana", "bea", "cleo", "dora", "eva", "fay", "gina", "hana", "ida", "june", "kim", "lea"]


def create_dataset(root, layout):
    """Create two files for each of 12 patients from the path template `layout`. Return the true id by path."""
    true_ids = {}
    for n in range(12):
        for v in range(2):
            day = datetime.date(2020, 1, 5) + datetime.timedelta(n // 4 + 400 * v)
            values = {"c": ("healthy", "sick")[n % 2], "n": n, "v": v, "day": day, "name": NAMES[n], "uid": 2 * n + v}
            values["k"] = n // 2
            path = re.sub(r"<(.*?)\|(.*?)>", rf"\{v + 1}", layout).format(**values)
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).touch()
            true_ids[path] = n
    return true_ids


def list_entries(root, **settings):
    return Folder(root=root, **settings).create_listing().entries


def group_paths(id_by_path):
    return {
        frozenset(path for path in id_by_path if id_by_path[path] == patient_id) for patient_id in id_by_path.values()
    }


def infer_groups(root, **settings):
    return group_paths({entry.sample: entry.patient for entry in list_entries(root, **settings)})


@pytest.mark.parametrize(
    "layout",
    [
        "{c}/{day:%Y%m%d}/p{n}/f.npy",
        "{c}/{day:%Y%m%d}/{name}/f.npy",
        "{c}/{day:%d-%m-%Y}/{n}/f.npy",
        "{c}/{day:%Y}/{n}/f.npy",
        "{c}/{day:%Y/%m/%d}/p{n}/f.npy",
        "{c}/<anterior|left oblique>/{name}/f.npy",
        "{c}/<frente|lado>/{name}/f.npy",
        "{c}/{name}/<frente|lado>/f.npy",
        "{c}/{n}/{day:%Y%m%d}/f.npy",
        "{c}/p{n}/e{uid}/f.npy",
        "{c}/{day:%Y%m%d}/p{n}_front.npy",
        "{c}/Patient {n} <front|side>.npy",
        "{day:%Y}/{c}/{name}/f.npy",
        "export/{c}/{name}/<a|b>.npy",
        "{c}/{n}00{n}/{uid}.npy",
        "{c}/<{n:03d}|{n}>/f.npy",
        "{c}/p{n}<| >/f.npy",
        "{c}/<p_|P >{n}/f.npy",
        "{c}/p{n}_visit{v}/f.npy",
        "{c}/{name}-<baseline|followup>/f.npy",
        "{c}/BC00{n}_{day:%d.%m.%Y}/f.npy",
        "{c}/BC00{n}_{day:%Y_%m_%d}/f.npy",
        "{c}/{day:%Y-%m-%d}_00{n}/f.npy",
        "{c}/{name}/P100{uid}.npy",
        "{c}/{c[0]}{k:03d}_<M|M>/<a|b>.npy",
        "<train|test>/{c}/{name}/images/f.npy",
        "{c}/{n}_{day:%Y-%m-%d}/f.npy",
    ],
)
def test_patient_ids_are_inferred_from_paths(tmp_path, layout):
    true_ids = create_dataset(tmp_path, layout)
    assert infer_groups(tmp_path) == group_paths(true_ids)


def test_year_like_numbers_are_valid_patient_ids(tmp_path):
    for number in (1001, 1002, 2001, 2002):
        save_matrix(tmp_path / ("healthy", "sick")[number > 2000] / f"{number}/f.txt", [[0]])
    assert [entry.patient for entry in list_entries(tmp_path)] == ["1001", "1002", "2001", "2002"]


@pytest.mark.parametrize(
    "layout",
    [
        "{c}/{name}/e{uid}/f.npy",
        "{c}/<frente|lado>/{name}.npy",
        "{c}/{day:%y%m%d}/{name}_{uid}.npy",
        "{c}/BC00{n}<|_6m>/f.npy",
        "{c}/BC00{n}_<preop|postop>/f.npy",
        "{c}/{n}_<esq|dir>/f.npy",
        "{c}/{name}_{v}/f.npy",
        "{c}/{name}<| (2)>/f.npy",
        "{c}/F{n}<a|b>/f.npy",
        "{c}/{name}/<p1|p2>/f.npy",
        "{c}/<a|b>_{n}_<x|y>/f.npy",
    ],
)
def test_ambiguous_layout_stops_with_readings_that_their_advice_reproduces(tmp_path, layout):
    true_groups = group_paths(create_dataset(tmp_path / "data", layout))
    with pytest.raises(AmbiguousListingError) as error:
        list_entries(tmp_path / "data")
    error.value.write_manifests(tmp_path / "out")
    manifest_groups = []
    for count, options in re.findall(r"\n  (\d+) patients.*((?:\n    .*)+)", str(error.value)):
        for option in options.strip().split("\n"):
            settings = dict(item.removeprefix("data.").split("=") for item in shlex.split(option) if item != "or")
            source = Table if settings.pop("data", None) else Folder
            entries = source(**{"root": tmp_path / "data"} | settings).create_listing().entries
            assert len({entry.patient for entry in entries}) == int(count)
        manifest_groups.append(group_paths({entry.sample: entry.patient for entry in entries}))
    assert len(manifest_groups) > 1
    assert true_groups in manifest_groups


@pytest.mark.parametrize("layout", ["{c}/{k}/<a|b>.npy", "train/{c}/p{k}/<a|b>.npy"])
def test_ids_that_restart_in_each_class_stop_with_a_working_pattern(tmp_path, layout):
    true_ids = create_dataset(tmp_path, layout)
    with pytest.raises(UserError, match="6 patients") as error:
        list_entries(tmp_path)
    pattern = re.search(r"12 patients.*\n.*data.patient='(.*)'", str(error.value))[1]
    assert infer_groups(tmp_path, patient=pattern) == group_paths(true_ids)


def test_date_directory_is_not_a_patient_id(tmp_path):
    create_dataset(tmp_path, "{c}/{day:%Y%m%d}/{name}.npy")
    with pytest.raises(UserError, match="data.patient=file"):
        list_entries(tmp_path)


@pytest.mark.parametrize(
    "layout",
    [
        "<train|test>/{c}/img{n}_jpg.rf.{uid}abc.jpg",
        "{c}/T00{n:02d}.1.{v}.S.2013-01-22.00.txt",
        "{c}/{name}_<left|right>.npy",
    ],
)
def test_per_file_ids_are_merged_by_file_name(tmp_path, layout):
    true_ids = create_dataset(tmp_path, layout)
    assert infer_groups(tmp_path, patient="file") == group_paths(true_ids)


@pytest.mark.parametrize("layout", ["{c}/{name}/<a|b>.npy", "{c}/x{n}-{v}.npy"])
def test_per_file_ids_with_shared_stems_require_merge_ids(tmp_path, layout):
    create_dataset(tmp_path, layout)
    with pytest.raises(UserError, match="(?s)24 patients.*12 patients"):
        list_entries(tmp_path, patient="file")
    assert len(infer_groups(tmp_path, patient="file", merge_ids=False)) == 24


@pytest.mark.parametrize("layout", ["{c}/img_{uid}.npy", "{c}/IR_2020_{uid}.npy", "<train|test>/{c}/{k}.npy"])
def test_unrelated_per_file_ids_are_not_merged(tmp_path, layout):
    create_dataset(tmp_path, layout)
    assert len(infer_groups(tmp_path, patient="file")) == 24


def test_dataset_ids_in_file_names_override_patient_rule(tmp_path):
    true_ids = create_dataset(tmp_path, "{c}/T00{n:02d}.{v}.1.S.2013-01-22.00.txt")
    assert infer_groups(tmp_path, patient=r"T\d+\.\d") == group_paths(true_ids)


def test_common_prefix_does_not_merge_ids(tmp_path):
    for day in range(10, 30):
        save_matrix(tmp_path / ("healthy", "sick")[day % 2] / f"MRN-201912{day}/f.txt", [[0]])
    assert len(infer_groups(tmp_path)) == 20


@pytest.mark.parametrize(
    ("first_id", "second_id"), [("1_2", "12"), ("p1", "p10"), ("1-23", "12-3"), ("p1", "q1"), ("李", "王")]
)
def test_distinct_ids_have_distinct_keys(first_id, second_id):
    assert get_patient_key(first_id) != get_patient_key(second_id)


@given(st.integers(0, 9999), st.sampled_from(["p{}", "P {}", "p_{:05d}", " p-{} ", "Ｐ{}"]))  # noqa: RUF001
def test_normalize_id_ignores_case_padding_and_separators(number, spelling):
    assert normalize_id(spelling.format(number)) == f"p{number}"


def list_table_ids(directory, ids, **settings):
    rows = [f"{index}.txt,{index % 2},{patient}" for index, patient in enumerate(ids)]
    (directory / "table.csv").write_text("\n".join(["path,label,patient", *rows]), encoding="utf-8")
    return [entry.patient for entry in Table(root=directory / "table.csv", **settings).create_listing().entries]


@pytest.mark.parametrize(
    "ids",
    [[f"0{site}-0{n}" for site in range(8) for n in range(6)], [f"F{n}{twin}" for n in range(9) for twin in "ab"]],
)
def test_stated_ids_with_shared_stems_are_distinct_patients(tmp_path, ids):
    assert list_table_ids(tmp_path, ids) == ids


@pytest.mark.parametrize("ids", [["007", "7.0", "8"], ["José", "jose_visit2", "ana"]])
def test_stated_ids_that_differ_only_in_spelling_stop_and_are_never_merged(tmp_path, ids):
    with pytest.raises(UserError, match="data.merge_ids=false"):
        list_table_ids(tmp_path, ids)
    assert list_table_ids(tmp_path, ids, merge_ids=False) == ids


@pytest.mark.parametrize(
    ("layout", "pattern", "covariates"),
    [
        ("{c}/T00{n:02d}.1.1.S.{day:%Y-%m-%d}.00.txt", None, {"date": "2020-01-05"}),
        ("{c}/{day:%Y%m%d}/p{n}/f.npy", None, {"date": "2020-01-05"}),
        ("{c}/p{n}/IR_{day:%Y%m%d}_101500.npy", None, {"date": "2020-01-05"}),
        ("{c}/p{n}/V1_2{v}-4-2013_0.npy", None, {"date": "2013-04-20"}),
        ("{c}/{day:%Y}/<anterior|lateral>/p{n}/f.npy", None, {"year": "2020", "view": "anterior"}),
        ("<Training|valid>/{c}/p{n}/f.npy", None, {"split": "train"}),
        ("{c}/<a|b>-{n}-4{n}.npy", r"(?P<Room_No>\w)-(?P<patient>\d+)-(?P<age>\d+)", {"roomno": "a", "age": "40"}),
        ("{c}/<a|b>-{n}.npy", r"(?P<room>\w)-(\d+)", {"room": "a"}),
    ],
)
def test_covariates_are_extracted_from_paths(tmp_path, layout, pattern, covariates):
    true_ids = create_dataset(tmp_path, layout)
    entries = {entry.sample: entry for entry in list_entries(tmp_path, patient=pattern)}
    assert entries[next(iter(true_ids))].covariates == covariates
    assert infer_groups(tmp_path, patient=pattern) == group_paths(true_ids)
