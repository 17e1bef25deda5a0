defaults:
  - family/cnn@_global_
  - _self_

activation: elu
pooling: rank
