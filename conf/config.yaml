defaults:
  - _self_
  - data: phantom
  - cv: kfold
  - trainer: default
  - augment: auto
  - model: cnn_bder
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: null # the run's label; by default the model's
source: null # the data's label
seed: 0
out: null # by default a stable name under runs/
threads: null # per fold. Scores depend on it, so a resumed run keeps its own.
workers: null # processes that share the folds; by default as many as the cores or GPUs allow
job: null # with a launcher, -m job=range(N) spreads one study over N jobs
weights: first # the repeats whose weights are stored: first, all or none
final: false # also fit one model on every patient, which predict and export then use
init_from: null # a run or a .thermocnn file whose weights each fold starts from
different_people: false # true declares that patient ids shared with init_from are other people
clinical: null # covariates such as [age,sex], for the added value of the image over a clinical model
learner: thermocnn.models.lightning.learner.LightningLearner
reporter: thermocnn.report.reporter.StudyReporter
# Null selects the model's default.
side_by_side: null # the number of folds that one process trains concurrently
datamodule:
  batch_size: null
balance:
  covariate: null # such as date; training weights make it independent of the label
  method: reweight # or match
  window: null # for match; by default 90 days, or a quarter of a numeric covariate's SD
target: # an operating point, chosen on validation patients
  sensitivity: null
  specificity: null
permutation: # a test that refits the pipeline on labels permuted by patient; experiment=permutation sets a count
  count: 0
  strata: null # covariates such as [site,age], within whose values the labels are permuted
  bins: 10 # a numeric covariate with more values is cut at this many quantiles
  repeats: null # of the study's, to refit; by default as many as test about every patient once
learning_curve:
  fractions: [] # of the training patients; experiment=learning_curve sets four
sample_size: # for thermocnn check
  assumed: [0.7, 0.8, 0.9] # true values of the AUC, sensitivity and specificity
  width: 0.1 # of the 95% CI to plan for
report:
  pictures: true # include patient images
  windows: null # for matched AUCs, as in {date:30,age:5}
  subgroups: null # cut points or sets of values, as in {age:[50,65],site:[[A,B],C]}
# Set by presets and sweeps.
selected: null
paper: null
about: null
sweep: null
swept: null

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/sweep/.hydra
  job:
    chdir: false
  callbacks:
    sweep:
      _target_: thermocnn.commands.sweeps.SweepCallback
  help:
    template: |
      Run a cross-validated study. thermocnn is a research tool, not a medical device.

      Usage: thermocnn train [-m] KEY=VALUE ...

      Choose one of each group, as in model=cnn_bd:

      $APP_CONFIG_GROUPS
      When to use each model:

        auto       If unsure: experiment=auto selects among the others inside each training fold.
        cnn_bder   The default, Zhang et al.'s network: for diffuse patterns, or many images.
        peak       For a focal hot spot and few patients; experiment=best sets its training.
        timm       For a pretrained network; with model.frozen=true, for few patients and diffuse patterns.
        blend      To average CNN-BDER with a frozen ResNet-18, without any selection.
        custom     For your own nn.Module or LightningModule.
        classical  For a fast baseline, with your choice of features and scikit-learn estimator.
        ltr        For sequences whose texture changes over time (Abdel-Nasser et al.).
        rewarming  For sequences in which a region rewarms differently from the skin around it.

      To reproduce Zhang et al.'s ablations and comparison:

        bcnn       The base CNN, without batch normalisation or dropout.
        cnn_bd     With batch normalisation and dropout.
        cnn_bde    cnn_bd with ELU.
        cnn_bdr    cnn_bd with rank pooling.
        nbc        Temperature statistics with naive Bayes.
        crnbc      Co-occurrence and run-length features with naive Bayes.
        crsvm      The same features with an SVM; try this classical preset first.
        wee        Wavelet entropies with an MLP.
        wesvm      Wavelet energies with an SVM.
        smmp       A self-organising map with an MLP.
        hmi        Hu's moments with an MLP.
        smfd       Temperature statistics and the fractal dimension with an SVM.

      Set any value, as in cv.repeats=1:

      $CONFIG
