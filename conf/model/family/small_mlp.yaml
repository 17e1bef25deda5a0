# @package _global_
defaults:
  - classical@_global_
  - _self_

model:
  estimator:
    _target_: sklearn.neural_network.MLPClassifier
    hidden_layer_sizes: [16]
    activation: tanh
    alpha: 1.0
    solver: lbfgs
    tol: 1e-3
    max_iter: 1000
