# @package _global_
# Table 12 of Zhang et al.
paper: baselines
about: >-
  Zhang et al.'s comparison: approximations of eight classical methods, then CNN-BDER, on the same
  ${cv.repeats}×${oc.select:cv.folds,1} folds. The eight take a minute or two, and CNN-BDER most of the time.
  The same command resumes.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: nbc,crnbc,crsvm,wee,wesvm,smmp,hmi,smfd,cnn_bder
