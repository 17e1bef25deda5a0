# @package _global_
# Zhang et al.'s ablation.
paper: cnn
trainer:
  max_epochs: 481
about: >-
  Zhang et al.'s ablation: 5 models, with and without augmentation. That is 10 studies of ${cv.repeats}×${cv.folds}
  fits, each of ${trainer.max_epochs} epochs. Cost: two CPU cores train about 300 images a second, so with 200 images
  and 10×10 folds, 481 epochs take about 80 hours in all, and the 30 of experiment=paper_cnn_quick about 5.
  The same command resumes.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: bcnn,cnn_bd,cnn_bde,cnn_bdr,cnn_bder
      augment: lda16,none
