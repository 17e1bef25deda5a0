"""An HTML parser, a data set with special characters, and modified run summaries."""

from html.parser import HTMLParser

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from thermocnn.analysis.confounders import Baseline, MatchedBaseline
from thermocnn.analysis.dependence import ScoreDependence
from thermocnn.analysis.metrics import Metric
from thermocnn.analysis.run_data import RunData
from thermocnn.analysis.stress import UNCHANGED, StressResult
from thermocnn.analysis.summary import RunSummary, load_summary
from thermocnn.runs.directory import RunDirectory

from ..helpers import save_matrix, simulate_torso

FAST_OVERRIDES = ["model=classical", "data.size=32", "cv.repeats=1", "cv.folds=2", "threads=1", "workers=1"]
FAST_PHANTOM_OVERRIDES = [*FAST_OVERRIDES, "data.patients=60", "data.height=48"]
SPECIAL_CLASS_NAMES = ["=1+1 & 50% #_{x}~\\ [é] 病 здоров", "<script>alert(1) $x^$"]
AGE_DEPENDENCE = ScoreDependence(covariate="age", class_name="sick", patients=30, correlation=0.9, p=0, suspect=True)


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text, self.attributes = [], [], "", set()
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def get_source_between(self, start, end):
        return self.source.partition(start)[2].partition(end)[0]


def load_events(run, name):
    return EventAccumulator(str(run / "tensorboard" / name)).Reload()


def write_edge_case_dataset(root):
    """Write 14 files that include a duplicate, a label conflict and a flat image. Return the overrides to read them."""
    file_name = "<img src=x onerror=y>" + "long" * 20 + ".txt"
    for index in range(10):
        save_matrix(root / SPECIAL_CLASS_NAMES[index % 2] / f"@p{index}" / file_name, simulate_torso(index))
    for label, patient_id, seed in [(0, "copy", 0), (0, "one", 20), (1, "other", 20)]:
        save_matrix(root / SPECIAL_CLASS_NAMES[label] / patient_id / file_name, simulate_torso(seed))
    save_matrix(root / SPECIAL_CLASS_NAMES[1] / "flat" / file_name, np.where(simulate_torso(21) > 28, 33.0, 22.0))
    table = root.parent / "covariates.csv"
    sites = ["_a & b", "</td>$\\end{tabular}"]
    rows = [f"@p{index},{40 + index},{sites[index // 5]}" for index in range(10)]
    table.write_text("\n".join(["patient,age,site", *rows]), encoding="utf-8")
    overrides = ["data=folder", f"data.root={root}", f"data.positive={SPECIAL_CLASS_NAMES[1]}"]
    return [*overrides, f"data.covariates={table}", "data.region=body"]


def make_baseline(control="date", auc=0.85, p=0.5, rivals=True, matched_low=None):
    """Return a baseline that is above chance. It has a matched AUC if `matched_low` is provided."""
    baseline = Baseline(control=control, auc=auc, low=0.7, high=0.99, suspect=True, p=p, rivals=rivals)
    if matched_low is None:
        return baseline
    pairs = {"window": "within 90 days", "pairs": 50, "cases": 10, "controls": 10}
    return MatchedBaseline(**baseline.to_dict(), **pairs, matched_auc=0.8, matched_low=matched_low, matched_high=0.9)


def make_stress_results(failed_test):
    return [
        StressResult(test=test, auc=0.9, flipped=0.3, low=0.8, high=1, suspect=test == failed_test)
        for test in (UNCHANGED, failed_test)
    ]


def make_summary(path, auc=0.9, auc_low=0.8, baseline=None, selected=None, is_partial=False, **metric_fields):
    """Return the summary of the run at `path`, with no concern other than those that the arguments cause."""
    run = RunData(RunDirectory(path))
    metrics = load_summary(run).metrics
    run.config, run.is_partial = run.config.replace(selected=selected), is_partial
    patient = metrics.patient | {Metric.AUC: metrics.patient_auc.model_copy(update={"mean": auc, "low": auc_low})}
    metrics = metrics.model_copy(update={"patient": patient, "stress": [], "dependence": [], **metric_fields})
    return RunSummary(run, [baseline] if baseline else [], metrics)
