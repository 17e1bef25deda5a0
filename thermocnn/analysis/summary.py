"""All results of a run, and their conversion to and from metrics.json."""

import contextlib
import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .confounders import Baseline, MatchedBaseline, evaluate_baselines
from .evaluation import ModelMetrics, evaluate_model
from .run_data import RunData
from .supplement import Supplement, evaluate_supplement
from .verdict import Verdict, compute_verdict


@dataclass(frozen=True)
class RunSummary:
    """The output of the analysis of `run`, and the input of every report."""

    run: RunData
    baselines: Sequence[Baseline]
    metrics: ModelMetrics | None  # None for a data check, and before the first fold finishes

    @functools.cached_property
    def verdict(self) -> Verdict:
        return compute_verdict(self.run, self.baselines, self.metrics)

    @functools.cached_property
    def supplement(self) -> Supplement:
        return evaluate_supplement(self.run)

    @property
    def evaluated_baselines(self) -> list[Baseline]:
        """The baselines that have an AUC."""
        return [baseline for baseline in self.baselines if not baseline.not_run]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of metrics.json."""
        return {
            "verdict": self.verdict.to_dict(),
            "partial": self.run.is_partial,
            "folds": _count_folds(self.run),
            "repeats": len(self.run.repeats),
            "synthetic": self.run.cohort.synthetic,
            "selected": self.run.config.selected,
            "unit": self.run.patients.unit_level.name,
            "classes": self.run.cohort.classes,
            "controls": [baseline.to_dict() for baseline in self.baselines],
            **(self.metrics.to_dict() if self.metrics else {}),
            **self.supplement.to_dict(),
        }


def summarize_run(run: RunData) -> RunSummary:
    """Compute all results of `run` from its fold records."""
    return RunSummary(run, evaluate_baselines(run), evaluate_model(run) if run.repeats else None)


def load_summary(run: RunData) -> RunSummary:
    """Read the results of `run` from metrics.json, or compute them, which takes seconds, if it is invalid or stale."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads((run.path / "metrics.json").read_bytes())
        if stored["folds"] == _count_folds(run):
            baselines = [(MatchedBaseline if "pairs" in row else Baseline)(**row) for row in stored["controls"]]
            return RunSummary(run, baselines, ModelMetrics.model_validate(stored))
    return summarize_run(run)


def _count_folds(run: RunData) -> dict[str, int]:
    return {"finished": len(run.finished_records), "planned": len(run.splits)}
