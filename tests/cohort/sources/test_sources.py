"""Each source, on generated directory trees and on the real datasets."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from thermocnn.errors import UserError

from ...helpers import (
    TINY,
    build_test_cohort,
    read_scores,
    run_command,
    save_matrix,
    simulate_torso,
    train_study,
    write_class_directories,
)


def load_cohort(source, root, *overrides):
    return build_test_cohort(f"data={source}", f"data.root={root}", "data.size=32", *overrides)


def summarize_samples(cohort):
    return [(sample.name, sample.patient, sample.label) for sample in cohort.samples]


def save_image(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8((values > 27) * (values - 20) * 12)).save(path)


def test_dmr_ir_cohort_has_expected_counts_and_findings(real):
    cohort = load_cohort("dmr_ir", real("dmr_ir"))
    assert len(cohort.samples) == 171
    assert [len(set(cohort.patients[cohort.labels == label])) for label in (0, 1)] == [100, 54]
    messages_by_kind = {
        kind: " ".join(issue.message for issue in cohort.findings if issue.kind == kind) for kind, *_ in cohort.findings
    }
    assert messages_by_kind.keys() == {
        "label conflict",
        "copy",
        "near copy",
        "blurred",
        "window",
        "region",
        "region failed",
        "region transferred",
        "inpainted",
        "cold patch",
    }
    assert messages_by_kind["near copy"].endswith("T0104 and T0105 are treated as one patient.")
    assert "T0198" in messages_by_kind["label conflict"]
    assert all(name in messages_by_kind["copy"] for name in ("T0090", "T0091", "T0153", "T0154"))
    assert messages_by_kind["blurred"].count("blurred") == 1
    assert "T0003" in messages_by_kind["blurred"]


def test_plantar_dataset_has_no_false_merges(real):
    cohort = load_cohort("folder", real("plantar"), "data.positive=DM Group")
    assert (len(cohort.samples), len(set(cohort.patients))) == (334, 167)


@pytest.mark.slow
def test_palette_dataset_trains_with_patient_pattern(real, tmp_path):
    overrides = ["data=folder", f"data.root={real('palette')}", *TINY]
    with pytest.raises(UserError, match="data.patient="):
        train_study(tmp_path, *overrides)
    assert len(read_scores(train_study(tmp_path, *overrides, "data.patient=^([^-]+)"))) == 60


@pytest.fixture
def website_root(tmp_path):
    for number, directory in enumerate(["healthy", "healthy/T0001", "sick/2013/T0002", "sick/T0003"]):
        stem = f"{directory}/T000{number}.1"
        save_matrix(tmp_path / f"{stem}.1.S.2013-01-2{number}.00.txt", simulate_torso(number))
        save_image(tmp_path / f"{stem}.1.S.2013-01-2{number}.00.jpg", simulate_torso(number))
        save_matrix(tmp_path / f"{stem}.2.S.2013-01-2{number}.00.txt", simulate_torso(number + 10))
        for frame, values in enumerate(simulate_torso(number, frames=4)):
            save_matrix(tmp_path / f"{stem}.1.D.2013-01-2{number}.{frame:02d}.txt", values)
    return tmp_path


def test_dmr_ir_website_layout_lists_frontal_stills_or_sequences(website_root):
    stills, sequences = (load_cohort("dmr_ir", website_root, f"data.kind={kind}") for kind in ("stills", "sequences"))
    assert [row[1:] for row in summarize_samples(stills)] == [("T0000", 0), ("T0001", 0), ("T0002", 1), ("T0003", 1)]
    assert all(".1.S." in sample.name and sample.name.endswith(".txt") for sample in stills.samples)
    assert [len(sample.pixels) for sample in sequences.samples] == [4] * 4
    assert sequences.samples[2].entry.covariates == {"date": "2013-01-22"}


@pytest.mark.parametrize(
    ("corrupt_file", "error_pattern"),
    [
        (lambda file: file.unlink(), r"T0003.*frame 2.*\.01\.txt"),
        (lambda file: save_matrix(file, simulate_torso(3, height=60)), r"T0003.*02\.txt.*80×60"),
    ],
)
def test_invalid_sequence_error_names_patient_and_file(website_root, corrupt_file, error_pattern):
    corrupt_file(website_root / "sick/T0003/T0003.1.1.D.2013-01-23.02.txt")
    with pytest.raises(UserError, match=error_pattern):
        load_cohort("dmr_ir", website_root, "data.kind=sequences")


def test_exam_with_a_repeated_frame_is_kept_with_a_finding(website_root):
    file = website_root / "sick/T0003/T0003.1.1.D.2013-01-23.02.txt"
    file.write_bytes(file.with_name(file.name.replace("02.txt", "01.txt")).read_bytes())
    cohort = load_cohort("dmr_ir", website_root, "data.kind=sequences")
    assert [issue.samples for issue in cohort.findings if issue.kind == "repeated frames"] == [
        (cohort.samples[3].name,)
    ]


def create_segmented_dataset(root, sides):
    """Create a small dataset in the 56-patient layout. `sides` lists the segmented breasts of each class."""
    for number in range(10):
        label = number % 2
        name = "DOENTES" if label else ("SAUDÁVEIS", "SAUD╡VEIS")[number < 4]
        directory = (
            root / ("Desenvolvimento da Metodologia", "12 Novos Casos de Testes")[number < 4] / name / str(number)
        )
        (directory / "Segmentadas").mkdir(parents=True)
        for frame, values in enumerate(simulate_torso(number, frames=12)):
            save_matrix(directory / f"Matrizes/PAC_{60 + number}_DN{frame}.txt", values)
            for side in sides[label]:
                mask = np.zeros((48, 64, 2), np.uint8)
                mask[20:36, slice(18, 31) if side == "dir" else slice(33, 46)] = (90, 255)
                Image.fromarray(mask).save(directory / f"Segmentadas/PAC_{60 + number}_DN{frame}-{side}.png")
    return root


def test_each_segmented_breast_is_a_sequence_in_frame_order(tmp_path):
    cohort = load_cohort("dmr_ir", create_segmented_dataset(tmp_path, [("dir", "esq")] * 2), "data.kind=sequences")
    assert (len(cohort.samples), len(set(cohort.patients)), cohort.labels.sum()) == (20, 10, 10)
    entry = cohort.samples[0].entry
    assert [file.stem.partition("DN")[2] for file in entry.files] == [str(frame) for frame in range(12)]
    assert [mask.stem for mask in entry.masks] == [f"{file.stem}-esq" for file in entry.files]
    Image.new("LA", (64, 48)).save(entry.masks[5])
    with pytest.raises(UserError, match=rf"{entry.patient}.*mask.*DN5-esq.png"):
        load_cohort("dmr_ir", tmp_path, "data.kind=sequences")


def test_masks_associated_with_label_are_ignored(tmp_path):
    cohort = load_cohort(
        "dmr_ir", create_segmented_dataset(tmp_path, [("dir", "esq"), ("dir",)]), "data.kind=sequences"
    )
    assert [sample.entry.masks for sample in cohort.samples] == [()] * 10
    assert any(issue.kind == "masks" for issue in cohort.findings)


def test_mendeley_lists_samples_per_view_or_per_breast(tmp_path):
    rows = []
    for number in range(4):
        for index, view in enumerate(("anterior", "oblleft", "oblright")):
            name = f"{('Benign', 'Malignant')[number % 2]}/IIR000{number}/IIR000{number}_{view}.jpg"
            save_image(tmp_path / "Breast Thermography" / name, simulate_torso(3 * number + index, height=96))
        rows.append({"Image": f"IIR000{number}", "Left": ("PB", "PM")[number % 2], "Right": "N", "Age": 40 + number})
    pd.DataFrame(rows).to_excel(tmp_path / "Breast Thermography/Diagnostics.xlsx", index=False)
    per_view, per_breast = load_cohort("mendeley", tmp_path), load_cohort("mendeley", tmp_path, "data.per_breast=true")
    assert (len(per_view.samples), per_view.labels.sum(), len(set(per_view.patients))) == (12, 6, 4)
    assert per_view.samples[0].entry.covariates == {"view": "anterior", "age": "40"}
    assert [(sample.patient, sample.entry.side) for sample in per_breast.samples if sample.label] == [
        ("IIR0001", "left"),
        ("IIR0003", "left"),
    ]
    assert len(per_breast.samples) == 8


def test_predefined_split_is_pooled_and_grouped_by_patient(tmp_path):
    for number in range(4):
        for index, partition in enumerate(("train", "test")):
            directory = tmp_path / partition / ("benign", "malignant")[number % 2]
            directory.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(directory / f"PAC_{number}_00{index}.tiff", simulate_torso(number + 10 * index))
    assert sorted(load_cohort("folder", tmp_path).patients) == [f"PAC_{number // 2}" for number in range(8)]


def test_flat_class_directories_require_patient_setting(tmp_path):
    for number, name in enumerate(["normal", "Sick", "Unknown_class"] * 2):
        save_image(tmp_path / name / f"{number}.jpg", simulate_torso(number))
    with pytest.raises(UserError, match="data.patient=file"):
        load_cohort("folder", tmp_path)
    cohort = load_cohort("folder", tmp_path, "data.patient=file")
    assert (len(set(cohort.patients)), len(cohort.excluded)) == (4, 2)


def test_hidden_files_and_thumbnails_are_ignored(tmp_path):
    expected = summarize_samples(load_cohort("folder", write_class_directories(tmp_path)))
    for name in (
        ".DS_Store",
        "sick/p1/._front.txt",
        "__MACOSX/sick/p1/front.txt",
        "sick/p1/Thumbs.db",
        "sick/p1/front_thumb.jpg",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\0\1")
    save_image(tmp_path / "sick/p1/front.png", simulate_torso(1))
    assert summarize_samples(load_cohort("folder", tmp_path)) == expected


def test_unmatched_exclude_pattern_is_reported(tmp_path):
    cohort = load_cohort("folder", write_class_directories(tmp_path), "data.exclude=[p1,p99]")
    assert [exclusion.sample for exclusion in cohort.excluded] == ["sick/p1/front.txt"]
    assert [issue.message for issue in cohort.findings if issue.kind == "exclude"] == [
        "data.exclude has 'p99', which matches nothing."
    ]


def test_run_directories_under_root_are_skipped(tmp_path):
    expected = load_cohort("folder", write_class_directories(tmp_path))
    run_command("check", "data=folder", f"data.root={tmp_path}", "data.size=32", f"out={tmp_path / 'runs/first'}")
    rescanned = load_cohort("folder", tmp_path)
    assert (tmp_path / "runs/first/cohort.csv").exists()
    assert (summarize_samples(rescanned), rescanned.excluded) == (summarize_samples(expected), [])


def test_ambiguous_classes_and_mixed_units_raise_user_error(tmp_path):
    (write_class_directories(tmp_path) / "sick").rename(tmp_path / "group B")
    with pytest.raises(UserError, match="data.positive=NAME"):
        load_cohort("folder", tmp_path)
    assert load_cohort("folder", tmp_path, "data.positive=Group b").class_names == ["healthy", "group B"]
    save_image(tmp_path / "healthy/p9/front.png", simulate_torso(9))
    with pytest.raises(UserError, match="data.exclude.*healthy/p9/front.png"):
        load_cohort("folder", tmp_path, "data.positive=group B")


def test_numbered_frames_in_a_directory_form_a_sequence(tmp_path):
    for number in range(2):
        for frame, values in enumerate(simulate_torso(number, frames=11), 1):
            save_matrix(tmp_path / ("healthy", "sick")[number] / f"p{number}/visit1/ir_{frame}.csv", values, ",")
    sample = load_cohort("folder", tmp_path, "data.kind=sequences").samples[1]
    assert (sample.patient, [file.stem for file in sample.entry.files]) == ("p1", [f"ir_{n}" for n in range(1, 12)])


@pytest.fixture
def table(tmp_path):
    for number in range(4):
        save_matrix(tmp_path / f"images/{number}.txt", simulate_torso(number))
    return pd.DataFrame(
        {
            "path": [f"images/{number}.txt" for number in range(4)],
            "label": ["healthy", "sick"] * 2,
            "patient": ["007", "08", "9", "0010"],
            "date": ["2020-01-02", "2020-03-04", "2020-05-25", "2020-07-08"],
            "age": [41.5, 52.0, 63.0, 74.0],
        }
    )


@pytest.mark.parametrize(
    "save_table",
    [
        lambda table, path: table.to_csv(path),
        lambda table, path: table.to_csv(
            path, sep=";", decimal=",", index=False, encoding="utf-8-sig", lineterminator="\r\n"
        ),
        lambda table, path: table.to_csv(path, sep="\t", index=False, encoding="utf-16"),
        lambda table, path: table.rename(columns={"path": " Path", "label": "LABEL", "patient": "Patient ID"}).to_csv(
            path, quoting=1
        ),
        lambda table, path: table.assign(label=["Healthy", " sick", "healthy ", "SICK"]).to_csv(path),
        lambda table, path: table.assign(path=table.path.str.replace("/", "\\")).to_csv(path),
        lambda table, path: table.assign(path="C:\\Users\\me\\" + table.path.str.replace("/", "\\")).to_csv(path),
        lambda table, path: table.assign(date=pd.to_datetime(table.date).dt.strftime("%d/%m/%Y")).to_csv(path),
        lambda table, path: path.write_text("My study\n\n" + table.to_csv(index=False) + ",,,,\n\n"),
        lambda table, path: table.assign(date=pd.to_datetime(table.date)).to_excel(path.with_suffix(".xlsx")),
    ],
)
def test_table_export_variants_give_the_same_cohort(tmp_path, table, save_table):
    save_table(table, tmp_path / "table.csv")
    cohort = load_cohort("table", next(tmp_path.glob("table.*")))
    assert summarize_samples(cohort) == list(zip(table.path, table.patient, [0, 1, 0, 1], strict=True))
    assert [
        (sample.entry.covariates["date"], float(sample.entry.covariates["age"])) for sample in cohort.samples
    ] == list(zip(table.date, table.age, strict=True))


@pytest.mark.parametrize(
    ("modify_table", "error_pattern"),
    [
        (lambda table: table.assign(date="01/02/2020"), "data.date_format"),
        (lambda table: table.drop(columns="patient"), "path, patient"),
        (lambda table: table.assign(patient=["a", "", "c", "d"]), "row 3: patient"),
        (lambda table: table.assign(path=table.path.str.replace("2", "9")), "9.txt"),
        (lambda table: table.assign(crop="0 0 500 500"), "crop box"),
    ],
)
def test_invalid_table_error_names_the_column_or_file(tmp_path, table, modify_table, error_pattern):
    modify_table(table).to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(UserError, match=error_pattern):
        load_cohort("table", tmp_path / "table.csv")


def test_table_masks_crops_and_sides_select_the_region(tmp_path):
    ramp = np.tile(np.linspace(30, 36, 64), (48, 1))
    rows = ["a.txt,1,p,left,,", "a.txt,0,p,right,,", "b.txt,1,q,,m.png,", "c.txt,0,r,,,48 0 64 48"]
    for number, name in enumerate("abc"):
        save_matrix(tmp_path / f"{name}.txt", ramp + np.random.default_rng(number).normal(0, 0.2, ramp.shape))
    Image.fromarray(np.uint8(ramp < 31.5) * 255).save(tmp_path / "m.png")
    (tmp_path / "table.csv").write_text("\n".join(["path,label,patient,side,mask,crop", *rows]))
    means = {sample.name: np.nanmean(sample.pixels) for sample in load_cohort("table", tmp_path / "table.csv").samples}
    assert means == pytest.approx({"a.txt#left": 34.5, "a.txt#right": 31.5, "b.txt": 30.7, "c.txt": 35.3}, abs=0.1)


def test_covariates_are_joined_and_overlap_filters_samples(tmp_path):
    pd.DataFrame({"Patient": [f"P{n}" for n in range(8)], "Age": [20, 40, 45, 50, 55, 60, 65, 90]}).to_csv(
        tmp_path / "c.csv"
    )
    overrides = [write_class_directories(tmp_path / "data"), f"data.covariates={tmp_path / 'c.csv'}"]
    assert load_cohort("folder", *overrides).samples[1].entry.covariates == {"age": "45"}
    assert sorted(load_cohort("folder", *overrides, "data.overlap=Age").patients) == [f"p{n}" for n in range(1, 7)]
    with pytest.raises(UserError, match="data.overlap=date.*: age"):
        load_cohort("folder", *overrides, "data.overlap=date")
