# @package _global_
defaults:
  - paper_cnn
  - _self_

trainer:
  max_epochs: 30
