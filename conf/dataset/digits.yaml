name: digits
path: null
size: 8
channels: 1
flip: false  # Whether a mirrored image keeps its class.
mean: 0.3
std: 0.4
rows:  # [start, stop] pins a split. Rows count through the training part, then the test part.
  train: null
  reference: null
  fit: null
  calibration: null
  test: null
