"""The CLAIM and TRIPOD+AI checklists, and the supplementary analyses that a default run has."""

import re
import shutil

from thermocnn.analysis.run_data import RunData
from thermocnn.analysis.summary import load_summary
from thermocnn.report.checklists import write_checklists
from thermocnn.runs.directory import RunDirectory
from thermocnn.utils.files import read_csv

from ..helpers import read_metrics, read_patient_auc


def read_checklist(run, name):
    """Return the status and the evidence of each item."""
    lines = (run / "checklists" / f"{name}.md").read_text("utf-8").splitlines()
    rows = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)] for line in lines if re.match(r"\| \d", line)]
    assert {len(row) for row in rows} == {7}
    return {row[1]: (row[3], row[4]) for row in rows}


def test_every_item_is_listed_and_cites_only_existing_files(cnn_run, edge_case_directory):
    for run in (cnn_run, edge_case_directory / "run"):
        claim, tripod = read_checklist(run, "claim"), read_checklist(run, "tripod_ai")
        assert list(claim) == list(map(str, range(1, 45)))
        assert len(tripod) == 52
        assert {int(number.rstrip("abcdefg")) for number in tripod} == set(range(1, 28))
        assert f"{read_patient_auc(run):.3f}" in claim["37"][1]
        assert claim["11"] == tripod["17"] == tripod["24"] == ("open", "")
        evidence = " ".join(text for _, text in [*claim.values(), *tripod.values()])
        paths = set(re.findall(r"[\w/]+\.(?:csv|pdf|txt|json|html)", evidence))
        assert len(paths) > 8
        assert all((run / path).exists() for path in paths)
        assert not re.search(r"permutation|learning curve|(?<!\\)<script", evidence, re.IGNORECASE)


def test_saliency_check_is_reported_only_for_a_model_with_maps(cnn_run, confounded_run):
    assert read_metrics(cnn_run)["saliency_check"]["maps"] > 10
    assert (cnn_run / "tables/saliency_check.tex").exists()
    assert "randomised" in read_checklist(cnn_run, "claim")["31"][1]
    assert read_metrics(confounded_run)["saliency_check"] is None
    assert read_checklist(confounded_run, "claim")["31"] == ("open", "")


def test_data_check_has_a_sample_size_and_no_checklist(edge_case_directory):
    assert len(read_csv(edge_case_directory / "check/tables/sample_size.csv")) == 9
    assert not (edge_case_directory / "check/checklists").exists()


def test_edited_checklist_is_kept(confounded_run, tmp_path):
    run = shutil.copytree(confounded_run, tmp_path / "run")
    summary, path = load_summary(RunData(RunDirectory(run))), run / "checklists/claim.md"
    original = path.read_bytes()
    path.write_bytes(edited := original.replace(b"| open |", b"| page 3 |"))
    write_checklists(summary, is_enabled=True)
    assert path.with_name("claim.new.md").read_bytes() == original
    write_checklists(summary, is_enabled=False)
    assert [path.read_bytes() for path in path.parent.iterdir()] == [edited]
