"""The error rates of the verdict on simulated cohorts (synthetic). `THERMOCNN_DRAWS` sets the draws per cell.

Within a cell, the factors that its table does not show vary from draw to draw: the covariate design, `cv`, the number
of visits and the model's true signal.
"""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.special import expit

from thermocnn.analysis.added_value import compute_added_value
from thermocnn.analysis.confounders import evaluate_baselines
from thermocnn.analysis.dependence import compute_score_dependence
from thermocnn.analysis.evaluation import ModelMetrics
from thermocnn.analysis.metrics import Metric
from thermocnn.analysis.run_data import RunData
from thermocnn.analysis.subgroups import evaluate_held_out_groups
from thermocnn.analysis.verdict import CONFOUNDING_KINDS, ConcernKind, compute_verdict, has_matched_signal
from thermocnn.errors import UserError

from .harness import format_header, format_row
from .simulated_runs import DESIGNS, PROTOCOLS, LinearScorer, create_run, simulate_cohort

DRAW_COUNT = int(os.environ.get("THERMOCNN_DRAWS", 100))
CLASS_SIZES = ((8, 8), (100, 10), (20, 20), (90, 30), (300, 300))  # negative and positive patients
MODEL_AUCS = (0.5, 0.75, 0.93)

Trial = Callable[[np.random.Generator, tuple[int, int], str], Sequence[bool] | None]  # None if undefined


def find_flagged_confounders(run: RunData) -> set[str]:
    """Return the confounders that the verdict on `run` warns of. Only the metrics that it reads are computed."""
    metrics = ModelMetrics.model_construct(
        patient={Metric.AUC: run.unit_scores.bootstrap_aucs.estimate_auc()},
        tested=run.unit_scores.patient_counts,
        groups=list(evaluate_held_out_groups(run)),
        dependence=compute_score_dependence(run),
    )
    return {
        concern.subject
        for concern in compute_verdict(run, evaluate_baselines(run), metrics).concerns
        if concern.kind in (*CONFOUNDING_KINDS, ConcernKind.SCORE_DEPENDENCE) and concern.severity != "note"
    }


def _simulate_run(
    rng: np.random.Generator, sizes: tuple[int, int], design: str, protocol: str, confounder_auc: float
) -> tuple[RunData, LinearScorer]:
    cohort = simulate_cohort(rng, sizes, design, confounder_auc, visit_count=rng.choice([1, 1, 3]))
    scorer = LinearScorer(rng, cohort, rng.choice(MODEL_AUCS), nested=protocol == "nested")
    return create_run(cohort, scorer, *PROTOCOLS[protocol], seed=int(rng.integers(2**31))), scorer


def _detect_confounder(rng: np.random.Generator, sizes: tuple[int, int], design: str) -> list[bool]:
    run, _ = _simulate_run(rng, sizes, design, rng.choice(list(PROTOCOLS)), confounder_auc=0.9)
    return [DESIGNS[design][0] in find_flagged_confounders(run)]


def _flag_clean_cohort(rng: np.random.Generator, sizes: tuple[int, int], protocol: str) -> list[bool]:
    run, _ = _simulate_run(rng, sizes, rng.choice(list(DESIGNS)), protocol, confounder_auc=0.5)
    return [bool(find_flagged_confounders(run))]


def _cover_true_auc(rng: np.random.Generator, sizes: tuple[int, int], protocol: str) -> list[bool] | None:
    run, scorer = _simulate_run(rng, sizes, rng.choice(list(DESIGNS)), protocol, rng.choice([0.5, 0.75]))
    auc = run.unit_scores.bootstrap_aucs.estimate_auc()
    return None if auc.low is None else [auc.low <= np.mean(scorer.true_aucs) <= auc.high]


def _credit_repeated_covariate(rng: np.random.Generator, sizes: tuple[int, int], design: str) -> list[bool]:
    """Return whether a function of the covariate, with or without noise, survives matching and adds value."""
    cohort, name = simulate_cohort(rng, sizes, design, rng.choice([0.75, 0.9])), DESIGNS[design][0]
    scores = expit(4 * rng.normal(cohort.covariate_risk - 0.5, rng.choice([0, 0.1])))
    run = create_run(cohort, lambda _: scores, "cv.repeats=1", "cv.folds=5", f"clinical=[{name}]")
    baselines = [baseline for baseline in evaluate_baselines(run) if baseline.control == name]
    return [has_matched_signal(baselines[0]), (compute_added_value(run).rows[-1].gain_low or 0) > 0]


def measure_rates(trial: Trial, sizes: tuple[int, int], factor: str, draw_count: int) -> np.ndarray:
    """Return the rate of each outcome of `trial` in `draw_count` draws. An impossible split is drawn again."""
    outcomes = []
    for attempt in itertools.count():
        with contextlib.suppress(UserError):
            if outcome := trial(np.random.default_rng([*sizes, *factor.encode(), attempt]), sizes, factor):
                outcomes.append(outcome)
        if len(outcomes) == draw_count:
            break
    return np.mean(outcomes, 0)


def _format_table(title: str, trial: Trial, factors: Sequence[str], draw_count: int) -> Iterator[str]:
    yield format_header(f"{title} ({draw_count} draws per cell)", *("{} + {}".format(*s) for s in CLASS_SIZES), "All")
    for factor in factors:
        rates = [measure_rates(trial, sizes, factor, draw_count) for sizes in CLASS_SIZES]
        yield format_row(factor, *(", ".join(f"{rate:.1%}" for rate in cell) for cell in (*rates, np.mean(rates, 0))))
    yield ""


def run() -> Iterator[str]:
    yield from _format_table("A confounder of AUC 0.9 is flagged", _detect_confounder, list(DESIGNS), DRAW_COUNT)
    yield from _format_table("A clean cohort is flagged", _flag_clean_cohort, list(PROTOCOLS), DRAW_COUNT)
    yield from _format_table("The 95% CI covers the true AUC", _cover_true_auc, list(PROTOCOLS), 3 * DRAW_COUNT)
    yield from _format_table(
        "A repeated covariate survives matching, adds value", _credit_repeated_covariate, list(DESIGNS), DRAW_COUNT
    )
