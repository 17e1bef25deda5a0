_target_: thermocnn.datamodules.augment.Albumentations
# Images are float RGB in [0, 1].
transforms:
  - HorizontalFlip: {p: 0.5}
  - Affine: {rotate: [-15, 15], scale: [0.9, 1.1], translate_percent: [-0.05, 0.05], keep_ratio: true, p: 0.8}
