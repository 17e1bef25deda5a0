"""Header detection and id matching in tables of labels and covariates."""

import re

import pandas as pd
import pytest

from thermocnn.cohort.sources.folder import Folder
from thermocnn.cohort.sources.table import Table
from thermocnn.errors import UserError

from ..helpers import compose_config
from .utils import list_samples, raises_read_error
from .writers import save_bytes, save_workbook

TWO_ROW_HEADER = [["Subject", "Age (years)", "RIGHT FOOT", None], [None, None, "General", "TCI"]]


def create_matrix_files(root, *names):
    for name in names:
        save_bytes(root / name, b"30 31\n" * 300)


def read_covariates(root, table, **options):
    source = Folder(root=root, covariates=table, **{"patient": "folder", **options})
    return {entry.patient: entry.covariates for entry in source.create_listing().entries}


def test_two_row_headers_are_merged_and_summary_cells_ignored(tmp_path):
    create_matrix_files(tmp_path / "data", "Control/CG001_M/L.csv", "DM/DM001_F/L.csv")
    table = save_workbook(
        tmp_path / "t.xlsx",
        Control=[*TWO_ROW_HEADER, ["CG001", 25, 26.5, 0.1, None, "LCA", 26.1], [None, None, 26.5, 0.1]],
        DM=[*TWO_ROW_HEADER, ["DM001", 55, 32.5, None]],
        Notes=[["Measured in 2019"]],
    )
    assert read_covariates(tmp_path / "data", table) == {
        "CG001_M": {"age(years)": "25", "rightfootgeneral": "26.5", "rightfoottci": "0.1"},
        "DM001_F": {"age(years)": "55", "rightfootgeneral": "32.5"},
    }
    assert read_covariates(tmp_path / "data", table, covariate_columns=["Age"])["DM001_F"] == {"age": "55"}
    with pytest.raises(UserError, match="'bmi'.*age"):
        read_covariates(tmp_path / "data", table, covariate_columns=["bmi"])
    assert list_samples(table) == [
        ("data/Control/CG001_M/L.csv", "CG001", "Control"),
        ("data/DM/DM001_F/L.csv", "DM001", "DM"),
    ]


def test_plantar_workbook_matches_pandas(real):
    path = real("plantar_subjects.xlsx")
    joined = read_covariates(real("plantar"), path, covariate_columns=["age", "gender", "IMC"])
    expected = pd.concat(pd.read_excel(path, sheet_name=None).values()).dropna(subset="Subject")
    assert len(joined) == 167
    ages = {patient[:5]: float(covariates["age"]) for patient, covariates in joined.items()}
    assert ages == dict(zip(expected["Subject"], expected["Age (years)"], strict=True))
    assert len(list_samples(path, images=real("plantar"))) == 334


def test_normalized_id_matches_disable_prefix_matching(tmp_path):
    create_matrix_files(tmp_path / "data", "a/007/x.csv", "b/1_2/x.csv", "b/P 3/x.csv")
    table = save_bytes(tmp_path / "t.csv", b"Record no,age\n7,40\n1,50\np_03,60\n")
    with raises_read_error("t.csv", "Record no, age", "data.id_column"):
        read_covariates(tmp_path / "data", table)
    joined = read_covariates(tmp_path / "data", table, id_column="Record no")
    assert joined == {"007": {"age": "40"}, "1_2": {}, "P 3": {"age": "60"}}


@pytest.mark.parametrize(
    "path_template", ["{}/front.csv", "{}.csv", "all/{}_anterior.csv", "{}_F/1.csv", "2020/{}/visit 1/2.csv"]
)
def test_table_without_path_column_matches_files_by_id(tmp_path, path_template):
    names = [path_template.format(patient) for patient in ("p01", "p02", "p20")]
    create_matrix_files(tmp_path, *names)
    table = save_bytes(tmp_path / "t.csv", b"Code,Diagnosis\nP1,benign\nP2,malignant\nP9,benign\n")
    options = {"patient": "Code", "label_column": "Diagnosis"}
    assert list_samples(table, **options) == [(names[0], "P1", "benign"), (names[1], "P2", "malignant")]
    listing = Table(root=table, **options).create_listing()
    assert [exclusion.sample for exclusion in listing.excluded] == names[2:]
    assert any(re.search(r"\b1 id\b.*P9", finding.message) for finding in listing.issues)
    assert listing.entries[0].covariates == {}


def test_id_suffix_is_ignored_only_if_no_id_matches(tmp_path):
    create_matrix_files(tmp_path / "data", "a/A0.csv", "b/A1.csv", "b/A2_left.csv")
    table = save_bytes(tmp_path / "t.csv", b"Image,Label,age\nA0_right,a,40\nA1_left,b,50\nA2_right,b,60\nA1_2,a,70\n")
    options = {"root": table, "images": tmp_path / "data", "patient": "file"}
    entries = Table(**options, exclude="A2*").create_listing().entries
    assert [(entry.files[0].name, entry.side, entry.class_name) for entry in entries] == [
        ("A0.csv", "right", "a"),
        ("A1.csv", "left", "b"),
    ]
    joined = read_covariates(tmp_path / "data", table, patient="file", exclude="A2*")
    assert joined == {"a/A0": {"age": "40"}, "b/A1": {"age": "50"}}
    assert "A2_left.csv" not in [entry.files[0].name for entry in Table(**options).create_listing().entries]


def test_label_columns_are_parsed_from_command_line(tmp_path):
    arguments = ["data=table", f"data.root={tmp_path}", "data.label_column=[Left (dx),RIGHT]"]
    assert compose_config(*arguments).data.build("data", full_length=False).label_column == ("Left (dx)", "RIGHT")


def test_mendeley_workbook_matches_pandas(real, tmp_path):
    path = real("mendeley_diagnostics.xlsx")
    expected = pd.read_excel(path, engine="openpyxl").set_index("Image")
    create_matrix_files(tmp_path, *(f"Benign/{name}/{name}_anterior.csv" for name in expected.index))
    joined = read_covariates(tmp_path, path, covariate_columns=["age"])
    assert {name: float(values["age"]) for name, values in joined.items()} == expected["Age(years)"].to_dict()
    samples = list_samples(path, images=tmp_path, patient="Image")
    assert [label for *_, label in samples] == expected[["Left", "Right"]].to_numpy().ravel().tolist()


def test_image_column_is_not_used_as_patient_id(tmp_path):
    create_matrix_files(tmp_path, "images/a1.csv", "images/a2.csv")
    with raises_read_error("t.csv", "patient", "data.patient"):
        list_samples(save_bytes(tmp_path / "t.csv", b"image,label\na1,0\na2,1\n"))
    table = save_bytes(tmp_path / "t.csv", b"image,label,subject\na1,0,x\na2.csv,1,x\n")
    assert list_samples(table) == [("images/a1.csv", "x", "0"), ("images/a2.csv", "x", "1")]
    create_matrix_files(tmp_path, "others/a1.csv")
    with pytest.raises(UserError, match=r"a1.*images/a1.csv.*others/a1.csv"):
        list_samples(table)


def test_left_and_right_label_columns_give_one_sample_per_side(tmp_path):
    create_matrix_files(tmp_path, "whole/IIR1_anterior.csv", "feet/IIR1_L.csv", "feet/IIR1_R.csv")
    table = save_workbook(tmp_path / "t.xlsx", A=[["Image", "Right", "Left"], ["IIR1", "N", "PM"]])
    entries = Table(root=table, images=tmp_path / "whole", patient="Image").create_listing().entries
    assert [(entry.side, entry.halve, entry.class_name, entry.covariates) for entry in entries] == [
        ("left", True, "PM", {}),
        ("right", True, "N", {}),
    ]
    samples = list_samples(table, images=tmp_path / "feet", patient="Image", label_column=["Right", "Left"])
    assert samples == [("feet/IIR1_L.csv", "IIR1", "PM"), ("feet/IIR1_R.csv", "IIR1", "N")]


def test_numbered_files_of_one_id_form_sequence(tmp_path):
    create_matrix_files(tmp_path, *(f"{patient}/{frame}.csv" for patient in (1, 2) for frame in range(1, 12)))
    table = save_bytes(tmp_path / "t.csv", b"patient,label\n1,0\n2,1\n")
    entries = Table(root=table, kind="sequences").create_listing().entries
    assert [file.relative_to(tmp_path).as_posix() for file in entries[1].files] == [f"2/{n}.csv" for n in range(1, 12)]
    assert entries[1].covariates == {}


def test_title_and_unit_rows_are_skipped_and_nfd_file_names_match(tmp_path):
    create_matrix_files(tmp_path, "Jose\u0301.csv")
    text = "Patient,list of 2020\npath,label,patient,date,age\n,,,(y-m-d),years\nJos\u00e9.csv,sick,1,2020-01-02,40\n"
    (entry,) = Table(root=save_bytes(tmp_path / "t.csv", text.encode())).create_listing().entries
    assert entry.files[0].exists()
    assert entry.covariates == {"date": "2020-01-02", "age": "40"}
