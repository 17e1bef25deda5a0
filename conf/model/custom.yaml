# @package _global_
model:
  _target_: thermocnn.models.lightning.custom_module.CustomModule
  network: null # the _target_ of any nn.Module or LightningModule, with its arguments
  inputs: null # three of temperature, relative, asymmetry, detail and spot
  mirror: false # average with the horizontally flipped image at inference
  fuse: false # score the views or sides of a patient's exam together
  learning_rate: 1e-3
  weight_decay: 0.01
  cuda_graphs: true # false trains with Lightning's loop on a GPU too
  # Each takes a _target_ with its arguments.
  optimizer: null # by default AdamW
  scheduler: one_cycle # null keeps the learning rate constant
  loss: null # by default the cross-entropy
# Also the fallback for any other network whose config leaves these null.
trainer:
  max_epochs: 30
datamodule:
  batch_size: 32
