_target_: thermocnn.study.splits.Holdout
repeats: 100
validation: 0.15
test: 0.15
