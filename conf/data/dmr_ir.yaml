defaults:
  - common/files@_here_
  - _self_

_target_: thermocnn.cohort.sources.dmr_ir.DmrIr
masks: auto # cutouts, body, or auto: cutouts unless their availability is associated with the label
