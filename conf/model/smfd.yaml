# An approximation of Zhang et al.'s SMFD.
defaults:
  - family/classical@_global_
  - _self_

features: [statistics, fractal]
estimator:
  _target_: sklearn.svm.SVC
