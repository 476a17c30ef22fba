name: folder
path: null
size: 32
channels: 3
flip: true  # Whether a mirrored image keeps its class.
mean: 0.5
std: 0.25
rows:  # [start, stop] pins a split. Rows count through the training part, then the test part.
  train: null
  reference: null
  fit: null
  calibration: null
  test: null
