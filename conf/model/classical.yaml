# Features of the region, and a scikit-learn estimator.
defaults:
  - family/classical@_global_
  - _self_
