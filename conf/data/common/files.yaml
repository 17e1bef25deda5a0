defaults:
  - source@_here_
  - _self_

root: ???
positive: null # the positive class, if it cannot be inferred from the class names
negative: null
unit: null # kelvin, centikelvin, centicelsius, fahrenheit or rendered
gain: null # for raw values: °C = gain × value + offset
offset: null
scale: null # [LOW,HIGH]: the °C of a rendering's minimum and maximum intensity; or a file with one row per frame
palette: auto # or a name, such as iron or jet; colours keeps RGB values; null also keeps color bars and text overlays
emissivity: null # overrides the emissivity stored in FLIR files; skin has 0.98
reflected: null # overrides the reflected temperature stored in FLIR files, in °C
air_temperature: null # likewise, in °C
window_transmission: null # likewise; 1 means no window
distance: null # likewise, in m
variable: null # the array in a .mat, HDF5 or .npz file, or the channel of a TIFF, if there are several
frame_axis: null # first for arrays [T,H,W], last for [H,W,T]; by default last only for .mat
frames: null # the number of frames per sequence, evenly spaced in time; defaults to 30 for long recordings
id_column: null # a table's id column, if its name is not detected
covariate_columns: null # the covariates to keep; by default all
