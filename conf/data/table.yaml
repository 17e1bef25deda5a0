defaults:
  - common/files@_here_
  - _self_

_target_: thermocnn.cohort.sources.table.Table
patient: null # the patient column, if its name is not detected; or "file"
label_column: null # the label column, if its name is not detected; [LEFT,RIGHT] for one column per side; or "sheet"
images: null # the image directory of a table without paths; defaults to the table's directory
