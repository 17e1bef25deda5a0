defaults:
  - common/files@_here_
  - _self_

_target_: thermocnn.cohort.sources.mendeley.Mendeley
views: [anterior, oblleft, oblright]
per_breast: false
