# An approximation of Zhang et al.'s CRSVM.
defaults:
  - family/classical@_global_
  - _self_

features: [glcm, run_lengths]
estimator:
  _target_: sklearn.svm.SVC
