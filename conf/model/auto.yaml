# @package _global_
# A portfolio of models, from which each training fold selects. experiment=auto also sets its data.size.
learner: thermocnn.models.auto.learner.AutoLearner
model:
  _target_: thermocnn.models.auto.config.PortfolioConfig
  kind: ${data.kind}
  inner_folds: 2 # of the screening, by patient, inside each training fold
  max_members: 2 # the most members that a fold trains in full
  min_weight: 0.25 # a member with less weight is dropped
  # model.members.NAME=null removes a member. Each has these keys:
  #   variants: lines of overrides. Their models are averaged, and the first represents them in the screening.
  #   kind: the data.kind to which it applies; by default stills.
  #   size: the side of its input; by default data.size. It is halved for regions of a lower resolution...
  #   upsampling: ...as long as it stays this many times that resolution; by default 1.
  #   screening_epochs: the most epochs in the screening.
  #   optional: continue without it if it cannot be trained, as when its weights cannot be downloaded.
  members:
    probe:
      variants:
        - model=timm model.name=vit_small_patch14_dinov2.lvd142m model.frozen=true
      size: 224
      upsampling: 2
      optional: true
    peak:
      variants:
        - model=peak augment=none datamodule.batch_size=16 trainer.max_epochs=50
        - >-
          model=peak augment=none datamodule.batch_size=16 trainer.max_epochs=50 model.learning_rate=3e-3
          model.inputs=[spot,focus,focal_asymmetry]
        - >-
          model=peak augment=none datamodule.batch_size=16 trainer.max_epochs=100 model.learning_rate=3e-3
          model.inputs=null model.channels=[16,32,64]
      size: 64
      screening_epochs: 30
    cnn_bder:
      variants:
        - model=cnn_bder
      size: 128
      screening_epochs: 15
    texture:
      variants:
        - model=classical model.features=[statistics,glcm,run_lengths] model.estimator.max_iter=1000
      size: 128
      optional: true
    regions:
      variants:
        - model=classical model.features=[regions] model.estimator.max_iter=1000
      optional: true
    ltr:
      variants:
        - model=ltr
      kind: sequences
    time_mean:
      variants:
        - model=ltr model.pooling=mean
      kind: sequences
    rewarming:
      variants:
        - model=rewarming
      kind: sequences
      optional: true
