"""The items of CLAIM (2024 update) and TRIPOD+AI (2024): their numbers, with our own summary of each."""

from typing import NamedTuple

from .checklist_evidence import ChecklistEvidence


class ChecklistItem(NamedTuple):
    """One row of a checklist."""

    number: str
    topic: str
    evidence: str = ""  # what the run states
    is_complete: bool = False  # whether `evidence`, if there is any, leaves nothing for the author to add


def list_claim_items(evidence: ChecklistEvidence) -> list[ChecklistItem]:
    """Return the 44 items of CLAIM, filled in from `evidence`."""
    item, cite_files = ChecklistItem, evidence.cite_files
    return [
        item("1", "Title or abstract names the kind of AI"),
        item("2", "Abstract"),
        item("3", "Background and intended use"),
        item("4", "Aims and hypotheses"),
        item("5", "Prospective or retrospective"),
        item("6", "Goal of the study", evidence.describe_study_goal()),
        item("7", "Origin of the data", evidence.describe_cohort()),
        item("8", "Eligibility", evidence.describe_exclusions()),
        item("9", "Preprocessing", evidence.describe_preprocessing(), is_complete=True),
        item("10", "Subsets of the data", evidence.describe_subsets()),
        item("11", "De-identification"),
        item("12", "Missing data", evidence.describe_missing_values()),
        item("13", "Camera and imaging protocol"),
        item("14", "How the diagnosis was established", evidence.describe_outcome()),
        item("15", "Why that reference standard"),
        item("16", "Who supplied the labels"),
        item("17", "How the test set was labelled"),
        item("18", "Agreement between and within raters"),
        item("19", "Assignment to partitions", evidence.describe_partitions(), is_complete=True),
        item("20", "What separates the partitions", evidence.describe_disjointness()),
        item("21", "Planned size of the test set"),
        item("22", "The model", evidence.describe_model()),
        item("23", "Software", evidence.describe_software(), is_complete=True),
        item("24", "Initial weights", evidence.describe_initialization()),
        item("25", "Training", f"{evidence.describe_training()} {evidence.describe_balancing()}"),
        item("26", "Choice of the final model", evidence.describe_selection()),
        item("27", "Ensembles"),
        item("28", "Metrics", evidence.describe_metrics(), is_complete=True),
        item("29", "Significance and uncertainty", evidence.describe_uncertainty(), is_complete=True),
        item("30", "Robustness", evidence.describe_robustness(), is_complete=True),
        item("31", "Explanation methods", evidence.describe_saliency()),
        item("32", "Internal testing", evidence.describe_internal_test(), is_complete=True),
        item("33", "External testing", evidence.describe_external_test()),
        item("34", "Trial registration"),
        item("35", "Numbers included and excluded", evidence.describe_flow()),
        item("36", "Patient characteristics by partition", evidence.describe_characteristics()),
        item("37", "Performance with uncertainty", evidence.describe_performance(), is_complete=True),
        item("38", "Diagnostic accuracy", cite_files("tables/measures.csv", "tables/confusion.csv"), is_complete=True),
        item("39", "Analysis of errors", "tables/patients.csv counts each patient's misclassifications."),
        item("40", "Limitations", evidence.describe_verdict()),
        item("41", "Meaning for practice"),
        item("42", "Protocol or technical details", "run.json holds every setting."),
        item("43", "Access to code, model and data"),
        item("44", "Funding and the funders' role"),
    ]


def list_tripod_items(evidence: ChecklistEvidence) -> list[ChecklistItem]:
    """Return the 52 items and sub-items of TRIPOD+AI, filled in from `evidence`."""
    item = ChecklistItem
    return [
        item("1", "Title"),
        item("2", "Abstract"),
        item("3a", "Clinical context and existing models"),
        item("3b", "Target population, purpose and users"),
        item("3c", "Known health inequalities"),
        item("4", "Objectives", evidence.describe_study_goal()),
        item("5a", "Origin of the data", evidence.describe_cohort()),
        item("5b", "Dates of collection", evidence.describe_dates()),
        item("6a", "Setting and centres"),
        item("6b", "Eligibility"),
        item("6c", "Treatments"),
        item("7", "Preprocessing and quality checks", evidence.describe_preprocessing()),
        item("8a", "The outcome and its assessment", evidence.describe_outcome()),
        item("8b", "Who assessed the outcome"),
        item("8c", "Blinding of that assessment"),
        item("9a", "Choice of predictors"),
        item("9b", "Measurement of predictors"),
        item("9c", "Who assessed the predictors"),
        item("10", "Reason for the study size", evidence.describe_learning_curve()),
        item("11", "Missing data", f"{evidence.describe_exclusions()} {evidence.describe_missing_values()}"),
        item("12a", "Partitions", f"{evidence.describe_partitions()} {evidence.describe_disjointness()}", True),
        item("12b", "Transformation of predictors", evidence.describe_preprocessing()),
        item(
            "12c",
            "Model, tuning and internal validation",
            f"{evidence.describe_model()} {evidence.describe_training()} {evidence.describe_selection()}",
        ),
        item("12d", "Method for differences between clusters"),
        item("12e", "Metrics and plots", f"{evidence.describe_metrics()} {evidence.describe_uncertainty()}"),
        item("12f", "Method of updating", evidence.describe_updating(), is_complete=True),
        item("12g", "How predictions were computed", "predictions.csv holds each test score."),
        item("13", "Class imbalance", evidence.describe_balancing()),
        item("14", "Fairness", evidence.describe_subgroups()),
        item("15", "Output and threshold", evidence.describe_output(), is_complete=True),
        item("16", "Differences between training and evaluation data"),
        item("17", "Ethical approval and consent"),
        item("18a", "Funding"),
        item("18b", "Conflicts of interest"),
        item("18c", "Protocol"),
        item("18d", "Registration"),
        item("18e", "Access to the data"),
        item("18f", "Access to the code", evidence.describe_software()),
        item("19", "Involvement of patients and the public"),
        item("20a", "Flow of participants", evidence.describe_flow()),
        item("20b", "Their characteristics", evidence.describe_characteristics()),
        item("20c", "Comparison with the development cohort"),
        item("21", "Numbers in each analysis", f"{evidence.describe_cohort()} {evidence.describe_partitions()}"),
        item("22", "The full model, for reuse"),
        item("23a", "Performance with CIs", evidence.describe_performance(), is_complete=True),
        item("23b", "Performance by cluster", evidence.describe_subgroups()),
        item("24", "Results of updating", evidence.describe_updating(), is_complete=True),
        item("25", "Interpretation"),
        item("26", "Limitations", evidence.describe_verdict()),
        item("27a", "Poor or missing inputs in use"),
        item("27b", "What users must do and know"),
        item("27c", "Further research"),
    ]
