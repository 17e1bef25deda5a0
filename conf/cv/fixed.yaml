_target_: thermocnn.study.column_splits.Fixed
column: split # train, val and test, or the numbers of folds; directories with those names provide it
repeats: 1
validation: null # fraction of the training patients; null selects the model's default
