"""LaTeX and CSV export."""

import re
import shutil
import subprocess

import pytest

from thermocnn.report.tables import Table


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_latex_compiles_and_fits_a4_with_special_characters(edge_case_directory, tmp_path):
    letters = "".join(map(chr, [*range(0x250), 0x2013, 0x2028, 0x1F600]))
    rows = [[letters[start : start + 40], "x"] for start in range(0, len(letters), 40)]
    Table(["[a]", "b"], [*rows, ["[1cm]", "*"], ["*", "e\u0301"]], [letters]).write(tmp_path / "letters")
    Table(["Class", *["Misclassified as WM"] * 12], [["temperature", *["0.812 (0.700–0.900)"] * 12]]).write(
        tmp_path / "wide"
    )
    tables = [*edge_case_directory.rglob("*.tex"), *tmp_path.glob("*.tex")]
    charts = list(edge_case_directory.glob("run/figures/*.pdf"))
    body = [path.read_text(encoding="utf-8") for path in tables]
    body += [rf"\includegraphics{{{shutil.copy(path, tmp_path) and path.name}}}" for path in charts]
    preamble = r"\documentclass[a4paper,12pt]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n\n".join([preamble, *body, r"\end{document}"]), encoding="utf-8")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True
    )
    assert process.returncode == 0, process.stdout[-1500:]
    assert not re.findall(rb"Overfull \\hbox.*", process.stdout)
    assert (len(tables), len(charts)) > (10, 6)


def test_csv_tables_start_with_a_byte_order_mark(edge_case_directory):
    assert {path.read_bytes()[:3] for path in edge_case_directory.glob("*/tables/*.csv")} == {b"\xef\xbb\xbf"}


def test_csv_has_a_byte_order_mark_for_excel(tmp_path):
    Table(["AUC"], [["0.8 (0.7–0.9)"]]).write(tmp_path / "table")
    assert (tmp_path / "table.csv").read_text("utf-8").splitlines() == ["\ufeffAUC", "0.8 (0.7–0.9)"]
