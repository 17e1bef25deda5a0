# @package _global_
learner: thermocnn.models.classical.learner.ClassicalLearner
model:
  _target_: thermocnn.models.classical.config.ClassicalModelConfig
  # Any of statistics, regions, run_lengths, wavelet_energy, wavelet_entropy, som, hu, fractal, hog2, hog4, lbp, ldn, glcm,
  # gabor and lvn; for sequences also rewarming and surround.
  features: [statistics]
  estimator: # any scikit-learn classifier, with its arguments
    _target_: sklearn.linear_model.LogisticRegression
  # These use the training fold only, and split it by patient.
  standardise: true
  tune: null # a parameter grid, as in {alpha:[0.1,1,10]}
  calibrate: auto # true or false; auto calibrates all but a logistic regression
  inner_folds: 3
