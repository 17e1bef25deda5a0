# @package _global_
# Tables 3 to 6 of Abdel-Nasser et al.
defaults:
  - override /model: ltr
  - override /cv: holdout
  - _self_

paper: ltr
model:
  as_printed: true
data:
  full_length: true
about: "Abdel-Nasser et al.'s tables 3 to 6: 7 descriptors × 4 poolings × ${cv.repeats} repeats."
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.descriptor: hog2,hog4,lvn,gabor,lbp,ldn,glcm
      model.pooling: concat,forward,backward,both
