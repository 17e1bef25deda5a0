# @package _global_
defaults:
  - common/source@data
  - _self_

data:
  _target_: thermocnn.cohort.sources.phantom.Phantom
  patients: 160
  seed: 0
  lesion: 3.5 # °C, the typical peak; 0 makes the classes indistinguishable
  rewarming: 0 # °C, a drift over the exam whose sign is the class
  shortcut: none # background, date, marker, offset, framing or outline
  arms: up # down, one_down or mixed
  mastectomies: 0 # the fraction of patients with one breast removed, in every class
  unequal_breasts: 0 # the fraction of patients whose breasts differ in size
  markers_worn: 0 # the fraction of exams with a cold marker
  framing: 0 # the maximum relative variation of the camera's zoom
  camera_offset: 0 # °C, the SD of an offset that differs between exams
  drift: 0 # pixels by which a patient moves during a sequence
  frames: 20
  height: 120
# The demo uses a shorter cross-validation.
demo:
  repeats: 1
  folds: 5
