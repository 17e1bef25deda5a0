"""What a run can contribute to the items of a reporting checklist. Each statement is derived from its records."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..analysis.characteristics import compute_cohort_flow, count_patients_by_class
from ..analysis.evaluation import ModelMetrics
from ..analysis.metrics import PRIMARY_METRICS, Metric
from ..analysis.summary import RunSummary
from ..runs.folds import FINAL, TEST, TRAIN, VAL
from ..utils.text import format_count
from .formatting import METRIC_TITLES, format_estimate, format_list
from .model_description import describe_model
from .narrative import describe_decision_rule
from .supplement import describe_supplement, describe_supplement_methods
from .terminology import get_sample_noun

_ROLE_NAMES = {TRAIN: "training", VAL: "validation", TEST: "test"}


def _join_sentences(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


@dataclass(frozen=True)
class ChecklistEvidence:
    """The statements about a finished study or evaluation. A method returns "" if the run has nothing to state."""

    summary: RunSummary
    metrics: ModelMetrics
    paper_files: Collection[str]  # the paths that exist, relative to the run directory

    def cite_files(self, *paths: str) -> str:
        """Return a reference to those of `paths` that the run has."""
        existing = [path for path in paths if path in self.paper_files]
        return f"See {format_list(existing)}." if existing else ""

    @property
    def is_evaluation(self) -> bool:
        return self.summary.run.metadata.evaluation is not None

    def describe_study_goal(self) -> str:
        if self.is_evaluation:
            return "An existing model was tested on another cohort, without refitting."
        return "A classifier of thermograms was developed and tested within one cohort."

    def describe_cohort(self) -> str:
        run = self.summary.run
        by_class = format_list(map("{:,} {}".format, count_patients_by_class(run), run.cohort.classes, strict=True))
        samples = format_count(len(run.labels), "synthetic " * run.cohort.synthetic + get_sample_noun(run))
        return f"{samples} of {format_count(len(run.patients.ids), 'patient')} ({by_class})."

    def describe_dates(self) -> str:
        return " ".join(
            f"The covariate {name} ranges from {column.format_value(np.nanmin(column.values))} to "
            f"{column.format_value(np.nanmax(column.values))}."
            for name, column in self.summary.run.covariates.items()
            if column.kind == "date" and not np.isnan(column.values).all()
        )

    def describe_exclusions(self) -> str:
        flow = compute_cohort_flow(self.summary.run)
        excluded_count = flow.found_count - flow.sample_count
        return f"Of the {flow.found_count:,} inputs found, {excluded_count:,} were excluded" + (
            "; excluded.csv gives each reason." if excluded_count else "."
        )

    def describe_flow(self) -> str:
        files = self.cite_files("figures/flow.pdf", "tables/flow.csv")
        return _join_sentences(self.describe_exclusions(), f"That left {self.describe_cohort()}", files)

    def describe_characteristics(self) -> str:
        names = self.summary.run.cohort.covariates
        return f"tables/cohort.csv gives {format_list(names)} by class, but not by partition." if names else ""

    def describe_preprocessing(self) -> str:
        run = self.summary.run
        return run.metadata.preprocessing.describe(run.cohort.unit)

    def describe_subsets(self) -> str:
        name = self.summary.run.config.data.overlap
        return f"The cohort was restricted to the range of {name} that the classes share." if name else ""

    def describe_missing_values(self) -> str:
        run = self.summary.run
        missing_counts = {name: int(np.isnan(column.values).sum()) for name, column in run.covariates.items()}
        noun = get_sample_noun(run)
        phrases = [f"{name} for {format_count(count, noun)}" for name, count in missing_counts.items() if count]
        return f"Covariates are missing: {format_list(phrases)}." if phrases else ""

    def describe_outcome(self) -> str:
        classes = self.summary.run.cohort.classes
        return f"The classes are {format_list(classes)}" + (
            f"; {classes[1]} is positive." if len(classes) == 2 else "."
        )

    def describe_partitions(self) -> str:
        run = self.summary.run
        if self.is_evaluation:
            return f"All {len(run.patients.ids):,} patients of this cohort were test patients."
        patient_indices = run.patients.image_level.patient_indices
        counts = {
            name: [len(np.unique(patient_indices[roles == role])) for roles in run.splits.values()]
            for role, name in _ROLE_NAMES.items()
        }
        sizes = format_list(f"{_format_range(values)} {name}" for name, values in counts.items() if any(values))
        rule = f"by {run.config.cv.column}" if run.config.cv.column else f"with seed {run.config.seed}"
        return (
            f"Patients were split {rule} into {format_count(len(run.splits), 'fold')} over "
            f"{format_count(len({fold.repeat for fold in run.splits}), 'repeat')}, with {sizes} patients per fold. "
            "methods.txt has the protocol, and splits.csv each assignment."
        )

    def describe_disjointness(self) -> str:
        run = self.summary.run
        if self.is_evaluation:
            return ""
        level = run.patients.image_level
        first_samples = np.unique(level.patient_indices, return_index=True)[1][level.patient_indices]
        if any((roles != roles[first_samples]).any() for roles in run.splits.values()):
            return "Some patient ids are in more than one partition of a fold."
        return "By patient id: no id is in more than one partition of a fold."

    def describe_model(self) -> str:
        config = self.summary.run.metadata.training
        if config.candidates:
            return f"Each fold selected one of {len(config.candidates)} candidates, which run.json specifies."
        return describe_model(config)

    def describe_software(self) -> str:
        return " ".join(
            f"Installed: {format_list(f'{name} {version}' for name, version in environment.versions.items())}, "
            f"on {environment.device}."
            for environment in self.summary.run.environments
        )

    def describe_initialization(self) -> str:
        config = self.summary.run.metadata.training
        is_pretrained = not config.candidates and config.model.arguments.get("pretrained") is True
        return "The architecture's pretrained weights were loaded." if is_pretrained else ""

    def describe_training(self) -> str:
        return _join_sentences(*dict.fromkeys(record.metadata.methods for record in self.summary.run.records.values()))

    def describe_selection(self) -> str:
        run = self.summary.run
        config = run.metadata.training
        return _join_sentences(
            f"Each fold chose among {len(config.candidates)} candidates by inner cross-validation."
            if config.candidates
            else None,
            config.selected and f"The settings had been selected {config.selected}.",
            "A final model was fitted on all patients, and was not tested." if run.directory.has_fold(FINAL) else None,
        )

    def describe_balancing(self) -> str:
        balance = self.summary.run.metadata.training.balance
        verb = "matched" if balance.method == "match" else "given overlap weights"
        return f"Training patients were {verb} on {balance.covariate}." if balance.covariate else ""

    def describe_output(self) -> str:
        rule = describe_decision_rule(self.summary.run, self.metrics.priors, past_tense=True)
        return f"The model outputs a score between 0 and 1 for each class. {rule}"

    def describe_metrics(self) -> str:
        titles = [METRIC_TITLES[metric] for metric in Metric if metric in self.metrics.patient]
        files = self.cite_files("figures/roc.pdf", "figures/calibration.pdf", "figures/decision_curve.pdf")
        return f"Per {self.summary.run.patients.unit_level.name}: {'; '.join(titles)}. {files}"

    def describe_uncertainty(self) -> str:
        return _join_sentences(
            "methods.txt describes the 95% CIs." if self.metrics.patient_auc.low is not None else None,
            describe_supplement_methods(self.summary.supplement).get("permutation"),
        )

    def describe_robustness(self) -> str:
        titles = {"controls": "confounder baselines", "stress": "stress tests", "learning_curve": "a learning curve"}
        paths = {title: f"tables/{name}.csv" for name, title in titles.items()}
        analyses = [f"{title} ({path})" for title, path in paths.items() if path in self.paper_files]
        return f"The run has {format_list(analyses)}." if analyses else ""

    def describe_saliency(self) -> str:
        map_count = sum(len(record.maps) for record in self.summary.run.records.values())
        return _join_sentences(
            f"Saliency maps were computed for {format_count(map_count, 'test sample')}." if map_count else None,
            describe_supplement(self.summary.supplement).get("saliency_check"),
        )

    def describe_internal_test(self) -> str:
        return "" if self.is_evaluation else f"On held-out patients of this cohort: {self._format_estimates()}."

    def describe_external_test(self) -> str:
        if self.is_evaluation:
            return f"On this cohort, which the model was not trained on: {self._format_estimates()}."
        return "This run tested no other cohort."

    def describe_performance(self) -> str:
        return _join_sentences(
            f"{self._format_estimates()}.",
            describe_supplement(self.summary.supplement).get("permutation"),
            self.cite_files("tables/measures.csv", "tables/classes.csv", "tables/subgroups.csv"),
        )

    def describe_subgroups(self) -> str:
        names = dict.fromkeys(result.covariate for result in self.metrics.subgroups)
        return f"tables/subgroups.csv gives the performance by {format_list(names)}." if names else ""

    def describe_learning_curve(self) -> str:
        return describe_supplement(self.summary.supplement).get("learning_curve", "")

    def describe_updating(self) -> str:
        return "The model and its threshold were not updated." if self.is_evaluation else ""

    def describe_verdict(self) -> str:
        return f"The report's verdict, which report.html explains: {self.summary.verdict.headline}"

    def _format_estimates(self) -> str:
        metrics = self.metrics.patient
        estimates = ", ".join(
            f"{METRIC_TITLES[metric]} {format_estimate(metrics[metric])}" for metric in PRIMARY_METRICS
        )
        return f"{estimates}, per {self.summary.run.patients.unit_level.name} with 95% CIs"


def _format_range(counts: Sequence[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
