kind: stills # stills or sequences
size: 128
region: auto # breasts, body or whole; auto selects breasts for frontal torsos, and otherwise body
annotations: null # a COCO file, or a directory of YOLO or LabelMe files; overrides region, as do masks and crop boxes
atlas: null # annotations of a few images, in any format of annotations, which are transferred to all
annotation_labels: null # the labels to use; by default those with "breast" in their name, or else all
markers: auto # auto inpaints a marker that recurs across the cohort; remove, every cold patch with a sharp edge; or keep
relative: auto # true: relative to the patient's own skin; auto is true for breasts
body_finder: auto # contrast, otsu (one threshold) or none (the background is not masked)
align: false # align the frames of a sequence to the first
window: null # [LOW,HIGH], the °C range that is normalized to [0, 1]; the default depends on region
full_length: null # exclude sequences whose length differs from the most common one
exclude: [] # glob patterns for paths, path components or patient ids
merge_ids: null # false: names that differ in any way are different patients
duplicates: null # false: do not search for duplicates; report: name them, but merge and exclude nothing
covariates: null # a table to join, by patient or path
date_format: null
encoding: null # the code page of a CSV table that is not Unicode, such as cp1252
overlap: null # a covariate: keep only samples in the range common to all classes
classes: null # selects and orders the classes, such as [normal,benign,malignant]
