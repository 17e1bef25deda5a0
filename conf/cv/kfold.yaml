_target_: thermocnn.study.splits.KFold
repeats: ${oc.select:demo.repeats,10}
folds: ${oc.select:demo.folds,10}
validation: null # fraction of each training fold; null selects the model's default
