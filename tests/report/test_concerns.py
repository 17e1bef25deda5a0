"""The verdict and the text of its concerns."""

import pytest

from thermocnn.cohort.entries import DataIssue
from thermocnn.report.concerns import describe_concern, describe_passed_checks

from ..helpers import read_metrics, run_command
from .helpers import AGE_DEPENDENCE, ParsedPage, make_baseline, make_stress_results, make_summary


@pytest.mark.parametrize(
    ("changes", "expected_level", "expected_text"),
    [
        ({}, "passed", ""),
        ({"auc": 0.6, "auc_low": 0.45}, "chance", ""),
        ({"auc": None, "auc_low": None, "tested": [0, 30]}, "unknown", "No test patient is healthy"),
        ({"baseline": make_baseline(auc=0.85)}, "serious", "The date alone rivals the model"),
        ({"baseline": make_baseline(auc=0.98, p=0.01)}, "serious", "The date alone beats the model"),
        ({"baseline": make_baseline(auc=0.92)}, "serious", "that difference could be chance"),
        ({"baseline": make_baseline(matched_low=0.4)}, "serious", "which could be chance"),
        ({"baseline": make_baseline(matched_low=0.7)}, "caution", "also reads something else"),
        ({"baseline": make_baseline(rivals=False, matched_low=0.4)}, "caution", "may explain part"),
        ({"baseline": make_baseline(rivals=False, matched_low=0.7)}, "caution", "differs between the classes"),
        (
            {"baseline": make_baseline(auc=0.685, rivals=False, matched_low=0.4)},
            "passed",
            "differs between the classes",
        ),
        ({"baseline": make_baseline(auc=0.92, matched_low=0.7)}, "serious", "also reads something else"),
        ({"stress": make_stress_results("flattened"), "selected": "here"}, "serious", "reads the outline"),
        ({"stress": make_stress_results("zoomed")}, "caution", "30 % if the image is zoomed"),
        (
            {"dependence": [AGE_DEPENDENCE], "baseline": make_baseline("age", 0.7, rivals=False)},
            "caution",
            "the score follows age",
        ),
        ({"dependence": [AGE_DEPENDENCE]}, "passed", "not shown to differ"),
        ({"selected": "on this cohort"}, "caution", "optimistic"),
        ({"tested": [40, 9]}, "caution", "only 9 sick patients"),
    ],
)
def test_most_severe_concern_sets_verdict_and_is_listed_first(confounded_run, changes, expected_level, expected_text):
    summary = make_summary(confounded_run, **changes)
    assert summary.verdict.level == expected_level
    messages = [describe_concern(summary, concern) for concern in summary.verdict.concerns]
    assert expected_text in " ".join(messages[0]) if expected_text else not messages


def test_terminal_html_and_json_report_same_verdict(confounded_run, capsys):
    run_command("report", confounded_run)
    verdict, output = read_metrics(confounded_run)["verdict"], capsys.readouterr().out
    assert verdict["concerns"][0] == {"kind": "shortcut", "severity": "serious", "subject": "date"}
    overview = ParsedPage(confounded_run / "report.html").text.partition("Measures")[0]
    for text in (output.partition("Verdict: ")[2], overview):
        for expected in (verdict["headline"], "date alone beats the model", "at different times", "data.overlap=date"):
            assert expected in text


@pytest.mark.parametrize(("p", "is_reported"), [(0.2, False), (0.01, True)])
def test_pattern_is_credited_only_for_a_significant_fall(confounded_run, p, is_reported):
    unchanged, flattened = make_stress_results("flattened")
    stress = [unchanged, flattened.model_copy(update={"auc": 0.6, "suspect": False, "p": p})]
    statements = [message.statement for message in describe_passed_checks(make_summary(confounded_run, stress=stress))]
    assert ("The thermal pattern matters." in statements) == is_reported


def test_exclusion_bias_is_a_warning_with_its_message(confounded_run):
    summary = make_summary(confounded_run)
    summary.run.cohort = summary.run.cohort.model_copy(update={"findings": [DataIssue("exclusion_bias", "19 of 43.")]})
    assert summary.verdict.level == "caution"
    assert describe_concern(summary, summary.verdict.concerns[0]).statement == "19 of 43."
    assert not any("shortcut" in message.statement for message in describe_passed_checks(summary))
