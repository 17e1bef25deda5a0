# @package _global_
model:
  _target_: thermocnn.models.cnn_module.CNNModule
  batch_norm: true
  dropout: 0.5
  activation: relu # relu or elu
  pooling: max # rank, max, average, l2 or strided
  alpha: 0.5
  channels: [16, 32, 64, 128]
  head: dense # or peak: a convolution and global max pooling replace the fully connected layers
  hidden: 128
  inputs: null # three of temperature, relative, asymmetry, detail, spot, focus and focal_asymmetry
  centre: null # subtract the mean skin temperature; by default if preprocessing is relative to the skin
  warp: 0 # magnitude of the random affine transform of those channels in training
  mirror: false # average with the horizontally flipped image at inference
  fuse: false # score the views or sides of a patient's exam together
  learning_rate: 1e-3
  weight_decay: 0.01
  cuda_graphs: true # false trains with Lightning's loop on a GPU too
  # Each takes a _target_ with its arguments.
  optimizer: null # by default AdamW
  scheduler: one_cycle # null keeps the learning rate constant
  loss: null # by default the cross-entropy
trainer:
  max_epochs: 30
datamodule:
  batch_size: 32
