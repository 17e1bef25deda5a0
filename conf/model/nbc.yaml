# An approximation of Zhang et al.'s NBC.
defaults:
  - family/classical@_global_
  - _self_

features: [statistics]
estimator:
  _target_: sklearn.naive_bayes.GaussianNB
