# @package _global_
# A small fully convolutional network with global max pooling.
defaults:
  - family/cnn@_global_
  - _self_

model:
  activation: elu
  pooling: rank
  channels: [16, 16]
  head: peak
  inputs: [temperature, focus, focal_asymmetry]
  warp: 0.2
  mirror: true
