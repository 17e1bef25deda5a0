# @package _global_
# Selects among pretrained, convolutional and classical models inside each training fold.
defaults:
  - override /model: auto
  - _self_

data:
  size: 224 # the largest input of any member
selected: on lesions planted in DMR-IR's patients, and on the INAOE plantar set
