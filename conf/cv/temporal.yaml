_target_: thermocnn.study.column_splits.Temporal
column: date
test: 0.3 # fraction of the patients, latest first
repeats: 1
validation: null # fraction of the training patients; null selects the model's default
