defaults:
  - common/files@_here_
  - _self_

_target_: my_source.RawFiles
width: 160
