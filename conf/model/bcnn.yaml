defaults:
  - family/cnn@_global_
  - _self_

batch_norm: false
dropout: 0
