_target_: thermocnn.study.column_splits.Group
column: ??? # such as site or camera; each of its values is tested in turn
repeats: 1
validation: null # fraction of the training patients; null selects the model's default
