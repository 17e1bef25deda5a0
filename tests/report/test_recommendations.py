"""The commands that the report recommends."""

import shlex
from dataclasses import replace

from thermocnn.config.instantiation import validate_settings
from thermocnn.config.schema import StudyConfig
from thermocnn.launch import compose
from thermocnn.report.recommendations import build_recommendations
from thermocnn.study.defaults import apply_model_defaults

from ..helpers import read_metrics, run_command
from .helpers import AGE_DEPENDENCE, make_baseline, make_stress_results, make_summary

NEW_STUDY_OVERRIDES = {"cv=temporal", "data.overlap=age", "balance.covariate=age", "data.annotations=PATH"}


def test_recommended_commands_are_valid_and_balancing_command_runs(confounded_run):
    with_concerns = make_summary(
        confounded_run,
        baseline=make_baseline("age", 0.7, rivals=False),
        dependence=[AGE_DEPENDENCE],
        stress=make_stress_results("flattened"),
        is_partial=True,
    )
    steps = [*build_recommendations(make_summary(confounded_run)), *build_recommendations(with_concerns)]
    commands = [shlex.split(step.command) for step in steps if step.command]
    assert ["thermocnn", "evaluate", str(confounded_run), "data=folder", "data.root=OTHER_SITE"] in commands
    train_overrides = [arguments[2:] for arguments in commands if arguments[1] == "train"]
    for overrides in train_overrides:
        config = apply_model_defaults(validate_settings(StudyConfig, compose(overrides)))
        config.cv.build("cv")
        assert (config.name, config.data.arguments["shortcut"]) == ("classical", "date")
        assert (config.out != str(confounded_run)) == bool(NEW_STUDY_OVERRIDES & set(overrides))
    (balancing_overrides,) = (overrides for overrides in train_overrides if "balance.covariate=age" in overrides)
    run_command("train", *balancing_overrides)
    assert read_metrics(confounded_run.with_name("it's a run-balanced-age"))["covariate_left"] < 0.6


def test_recommendations_are_limited_and_agree_with_stress_tests(confounded_run):
    stress = [result.model_copy(update={"suspect": False}) for result in make_stress_results("flattened")]
    baselines = [make_baseline(name) for name in ("silhouette", "skin_temperature", "age", "date")]
    steps = build_recommendations(replace(make_summary(confounded_run, stress=stress), baselines=baselines))
    assert len(steps) == 3
    assert ["=age" in step.command for step in steps] == [True, True, False]
    assert steps[2].command.startswith("thermocnn evaluate")
