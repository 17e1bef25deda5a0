# @package _global_
# The AUC against the number of training patients, on the study's test folds.
learning_curve:
  fractions: [0.125, 0.25, 0.5, 0.75]
