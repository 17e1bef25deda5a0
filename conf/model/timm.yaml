# @package _global_
model:
  _target_: thermocnn.models.lightning.backbone_module.FineTuneModule
  name: resnet18.a1_in1k
  frozen: false # true fits only a logistic regression, on cached features and with no augmentation
  pretrained: true
  inputs: null # three of temperature, relative, asymmetry, detail and spot
  mirror: false # average with the horizontally flipped image at inference
  fuse: false # score the views or sides of a patient's exam together
  learning_rate: null # see mode_defaults; a frozen probe has none
  weight_decay: null # see mode_defaults; for a frozen probe, the ridge penalty
  # Each takes a _target_ with its arguments.
  optimizer: null # by default AdamW
  scheduler: one_cycle # null keeps the learning rate constant
  loss: null # by default the cross-entropy
# Values for the settings that are null, by model.frozen.
mode_defaults:
  switch: frozen
  if_false:
    model: {learning_rate: 1e-3, weight_decay: 0.01}
    trainer: {max_epochs: 10}
    datamodule: {batch_size: 32}
  if_true:
    model: {weight_decay: 30}
    trainer: {max_epochs: 1}
