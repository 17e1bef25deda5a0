# An approximation of Zhang et al.'s WESVM.
defaults:
  - family/classical@_global_
  - _self_

features: [wavelet_energy]
estimator:
  _target_: sklearn.svm.SVC
