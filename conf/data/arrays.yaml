# For thermocnn.cross_validate, which supplies the samples.
defaults:
  - common/source@_here_
  - _self_

_target_: thermocnn.cohort.sources.arrays.Arrays
positive: null
negative: null
unit: null
scale: null
palette: auto
