defaults:
  - family/cnn@_global_
  - _self_

activation: relu
pooling: max
