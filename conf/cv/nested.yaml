defaults:
  - kfold
  - _self_

_target_: thermocnn.study.splits.Nested
inner_folds: 3
# Each line is overrides, with commas for alternatives.
candidates:
  - model.learning_rate=3e-4,1e-3,3e-3
