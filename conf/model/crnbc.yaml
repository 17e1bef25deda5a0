# An approximation of Zhang et al.'s CRNBC.
defaults:
  - family/classical@_global_
  - _self_

features: [glcm, run_lengths]
estimator:
  _target_: sklearn.naive_bayes.GaussianNB
