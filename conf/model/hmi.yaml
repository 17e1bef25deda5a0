# An approximation of Zhang et al.'s HMI.
defaults:
  - family/small_mlp@_global_
  - _self_

features: [hu]
