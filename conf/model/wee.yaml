# An approximation of Zhang et al.'s WEE.
defaults:
  - family/small_mlp@_global_
  - _self_

features: [wavelet_entropy]
