# @package _global_
# A logistic regression on the rewarming curves of the region and of the skin around it.
defaults:
  - family/classical@_global_
  - _self_

model:
  features: [rewarming, surround]
data:
  kind: sequences
