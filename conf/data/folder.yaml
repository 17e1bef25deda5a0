defaults:
  - common/files@_here_
  - _self_

_target_: thermocnn.cohort.sources.folder.Folder
patient: null # inferred; or a regular expression, "folder", "folder2", … or "file"
