# @package _global_
# Optuna on the AUC of validation patients. Other overrides with interval(), range() or choice() join the search.
defaults:
  - override /hydra/sweeper: optuna
  - _self_

cv:
  repeats: 1
  validation: 0.2
about: "Tuning with Optuna. The best trial is selected on this cohort; for an unbiased estimate, use cv=nested."
hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0 # the same command proposes the same trials, and so resumes
    params:
      model.learning_rate: tag(log, interval(1e-4, 1e-2))
      model.weight_decay: tag(log, interval(1e-3, 1))
