# @package _global_
model:
  _target_: thermocnn.models.lightning.ltr_module.LTRModule
  descriptor: hog4 # hog2, hog4, lbp, ldn, glcm, gabor or lvn
  pooling: both # forward, backward or concat; or the ablations mean and shuffled
  solver: rank # equation 7, or svr
  kappa: 1.0
  hidden: 50
  as_printed: false # GLCM's D13, D16 and D17 as in the paper's table 1
  end_to_end: false
  front_end: auto # gabor, conv, or auto: gabor for that descriptor and conv for the others
  learning_rate: 3e-3
  weight_decay: 0.01
  patience: 30
data:
  kind: sequences
# Values for the settings that are null, by model.end_to_end.
mode_defaults:
  switch: end_to_end
  if_false:
    trainer: {max_epochs: 200}
  if_true:
    trainer: {max_epochs: 10}
    datamodule: {batch_size: 8}
