# @package _global_
# CNN-BDER averaged with a frozen pretrained probe.
defaults:
  - family/cnn@_global_
  - _self_

model:
  _target_: thermocnn.models.lightning.blend_module.BlendModule
  activation: elu
  pooling: rank
  inputs: [temperature, relative, asymmetry]
  mirror: true
  pretrained: true
  probe:
    name: resnet18.a1_in1k
    inputs: [temperature, relative, detail]
    mirror: true
  penalty: 30 # the probe's ridge penalty
