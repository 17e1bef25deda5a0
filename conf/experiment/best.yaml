# @package _global_
# The training config that detects a lesion best on small cohorts.
defaults:
  - override /model: peak
  - override /augment: none
  - _self_

data:
  size: 64
datamodule:
  batch_size: 16
trainer:
  max_epochs: 100
selected: on lesions planted in DMR-IR's patients, and on validation patients of the INAOE plantar set
