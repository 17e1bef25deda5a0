"""With `report.pictures=false`, the pages and tables hold no patient id, path or free text."""

import shutil

from thermocnn.utils.files import read_csv

from ..helpers import read_metrics, run_command, save_matrix, simulate_torso, train_study
from .helpers import FAST_OVERRIDES


def test_shared_files_use_pseudonyms_and_count_exclusions_by_class(tmp_path, capsys):
    rows = ["patient,notes"]
    for index in range(20):
        directory = tmp_path / "Secret ward" / ("healthy", "sick")[index % 2] / f"Secret{index}"
        save_matrix(directory / "secret.txt", simulate_torso(index % 18))  # the last two are duplicates
        rows.append(f"Secret{index},secret remark {index}")
    (tmp_path / "secret.csv").write_text("\n".join(rows))
    data = ["data=folder", f"data.root={tmp_path / 'Secret ward'}", f"data.covariates={tmp_path / 'secret.csv'}"]
    run = train_study(tmp_path / "run", *data, "data.exclude=[Secret3]", "report.pictures=false", *FAST_OVERRIDES)
    for text in (capsys.readouterr().out, (run / "methods.txt").read_text("utf-8")):
        assert "0 of 9 healthy; 1 of 9 sick" in " ".join(text.split())
    assert {"Step": "Patients excluded entirely: sick", "Number": "1"} in read_csv(run / "tables/flow.csv")

    run_command("compare", run, shutil.copytree(run, tmp_path / "other"), "--out", tmp_path / "compared")
    patterns = ("run/report.html", "run/methods.txt", "run/tables/*", "run/checklists/*", "compared/*")
    files = [path for pattern in patterns for path in tmp_path.glob(pattern)]
    assert [path.name for path in files if b"secret" in path.read_bytes().lower()] == []
    assert read_csv(run / "predictions.csv")[0]["patient"].startswith("Secret")
    assert read_metrics(run)["patient"]["auc"]["mean"] is not None
    page = (tmp_path / "compared/comparison.html").read_text("utf-8")
    assert "could be chance" in page
    assert 'class="verdict passed"' not in page
    assert 'alt="ROC curves"' in page
