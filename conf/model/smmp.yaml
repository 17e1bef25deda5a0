# An approximation of Zhang et al.'s SMMP.
defaults:
  - family/small_mlp@_global_
  - _self_

features: [som]
