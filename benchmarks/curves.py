"""Real rewarming curves (20 frames of nine mean temperatures) through rank pooling and the MLP, on 10×10 folds."""

from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from thermocnn.models.layers.mlp import StackedMLP

from thermocnn.analysis.aggregation import PatientIndex
from thermocnn.analysis.bootstrap import run_paired_test
from thermocnn.analysis.matching import compute_matched_auc
from thermocnn.analysis.scores import pool_folds
from thermocnn.cohort.covariates import Column
from thermocnn.ops.sequence import pool_sequence
from thermocnn.report.formatting import format_estimate, format_p_value, format_with_interval
from thermocnn.study.splits import KFold

from .harness import REAL_DATA, create_training_session, format_header, format_row


def run() -> Iterator[str]:
    if not (REAL_DATA / "dmr_ir_curves.csv").exists():
        yield "Skipped: THERMOCNN_DATA has no dmr_ir_curves.csv."
        return
    table = pd.read_csv(REAL_DATA / "dmr_ir_curves.csv").sort_values(["patient", "date", "frame"])
    exams = table[table.frame == 0]
    curves = torch.tensor(table.filter(regex=r"r\d\d").to_numpy()).view(len(exams), 20, 9)
    labels = (exams.label == "sick").to_numpy(int)
    patients = PatientIndex(exams.patient.tolist(), labels, [""] * len(labels))
    splits = KFold(repeats=10, folds=10, validation=0.15).split(exams.patient.to_numpy(str), labels, 0)
    samples = [SimpleNamespace(pixels=curve) for curve in curves]
    cohort = SimpleNamespace(
        labels=labels,
        class_names=["healthy", "sick"],
        samples=samples,
        derived={},
        window=(20, 38),
        preprocessing=SimpleNamespace(kind="sequences"),
    )

    yield format_header(f"{len(patients.ids)} patients", "AUC (95% CI)", "p against `mean`", "Matched on date")
    bootstrap_aucs = {}
    for pooling, solver, is_shuffled in [
        ("mean", "rank", 0),
        ("both", "rank", 0),
        ("both", "svr", 0),
        ("both", "rank", 1),
    ]:
        permutations = torch.tensor(np.random.default_rng(0).permuted(np.tile(np.arange(20), (len(curves), 1)), axis=1))
        session = create_training_session(["model=ltr"], cohort, splits)
        session.data.features = pool_sequence(
            curves.take_along_dim(permutations[..., None], 1) if is_shuffled else curves, pooling, solver
        )
        session.model.network.head = StackedMLP(session.data.features.shape[1], 50, session.data.seeds)
        fold_scores = dict(zip(splits, (result.scores for result in session.run(lambda _: None)), strict=True))
        scores = pool_folds(patients, patients.unit_level, splits, fold_scores)
        name = "shuffled" if is_shuffled else pooling + ", svr" * (solver == "svr")
        bootstrap_aucs[name] = scores.bootstrap_aucs
        p_value = (
            format_p_value(run_paired_test(bootstrap_aucs[name], bootstrap_aucs["mean"]).p) if name != "mean" else ""
        )
        matched = compute_matched_auc(scores, Column.parse(exams.date.tolist()))
        matched_auc = format_with_interval(matched.matched_auc, matched.matched_low, matched.matched_high)
        pairs = f"{matched.pairs:,} pairs of {matched.cases} cases and {matched.controls} controls, {matched.window}"
        yield format_row(name, format_estimate(bootstrap_aucs[name].estimate_auc()), p_value, f"{matched_auc}; {pairs}")
